// The log-density field x + curvature x² on an interval, cut where it turns.
#pragma once

#include <array>
#include <cmath>

#include "kernels/simd.hpp"

namespace elsewise::ELSEWISE_ISA {

constexpr double kTiny = 1e-100;

// A stretch along which the log-density falls by steepness u - curvature u², u from `top`.
struct Slope {
  Vec top, length, steepness;
  double direction;

  // The distance at which it has fallen by `drop`, or one past its end if it never does.
  Vec reach(double curvature, double drop) const {
    const Vec discriminant = fma(steepness, steepness, Vec(-4 * curvature * drop));
    return 2 * drop / (steepness + sqrt(max(discriminant, Vec(kTiny))));
  }
};

struct Parabola {
  double low, high, curvature;

  double middle() const { return (low + high) / 2; }
  double half() const { return (high - low) / 2; }

  // The log-density at `to` less that at `from`.
  Vec rise(Vec field, Vec from, Vec to) const {
    return (to - from) * fma(Vec(curvature), to + from, field);
  }

  // The two sides of the parabola's vertex, of which one may be empty.
  std::array<Slope, 2> split(Vec field) const {
    const double nonzero =
        std::abs(curvature) < kTiny ? std::copysign(kTiny, curvature + 0.) : curvature;
    const Vec vertex = clamp(field * (-0.5 / nonzero), low, high);
    const auto slope = [&](Vec top, Vec length, double direction) {
      const Vec derivative = fma(Vec(2 * curvature), top, field);
      return Slope{top, length, max(-direction * derivative, Vec(0.)), direction};
    };
    if (curvature < 0) return {slope(vertex, vertex - low, -1), slope(vertex, high - vertex, 1)};
    return {slope(low, vertex - low, 1), slope(high, high - vertex, -1)};
  }
};

}  // namespace elsewise::ELSEWISE_ISA
