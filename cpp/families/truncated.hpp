// The family on an interval: exp(field x + curvature x²), for a curvature of either sign.
#pragma once

#include <cmath>
#include <utility>

#include "core/quadrature.hpp"
#include "families/exponential_family.hpp"
#include "families/truncated/power_series.hpp"
#include "families/truncated/rejection.hpp"

namespace elsewise::ELSEWISE_ISA {

class Truncated : public ExponentialFamily<Truncated> {
 public:
  static constexpr std::string_view kName = "Interval";
  static constexpr bool kDiscrete = false;
  static constexpr Index kRandomWords = 2;

  static bool accepts(const Support& support) { return support.count == 2 && support.tables == 0; }
  static Index shapes(const Support&) { return 1; }

  Truncated(const Support& support, const double* shape)
      : ExponentialFamily(shape),
        parabola_{support.low(), support.high(), shape[0]},
        rule_(gauss_legendre()) {}

  // By a series if the density is gentle, and else by quadrature over the stretch that holds the
  // mass. Closed forms need erfc and Dawson's integral, and lose their digits in the tails; this is
  // within 1e-9 everywhere.
  template <bool Second>
  Moments<kCapacity> moments(Vec field) const {
    // The slope and the curvature, with the interval mapped to [-1, 1].
    const double half = parabola_.half(), curvature = parabola_.curvature * half * half;
    const Vec slope = (field + 2 * parabola_.curvature * parabola_.middle()) * half;
    Vec origin(parabola_.middle()), powers[kPowers] = {0., 0., 0., 0., 0.};
    if (PowerSeries::suits(curvature) && xsimd::all(abs(slope) <= Vec(PowerSeries::kSteepest))) {
      if (!std::exchange(expanded_, true)) series_.expand(curvature);
      series_.integrate<powers_for(Second)>(slope, powers);
      double scale = half;
      for (int k = 0; k < powers_for(Second); ++k, scale *= half) powers[k] *= scale;
    } else {
      const auto sides = parabola_.split(field);
      origin = select(parabola_.rise(field, sides[0].top, sides[1].top) > Vec(0.), sides[1].top,
                      sides[0].top);
      for (const Slope& side : sides) {
        const Vec length = min(side.length, side.reach(parabola_.curvature, kNegligible));
        integrate<Second>(field, origin, side.top - origin, side.direction * length, powers);
      }
    }
    return about<Second>(field, origin, powers);
  }

  Vec draw(Vec field, Random& random) const {
    double values[kLanes];
    store(values, field);
    draw_many<1>(&random, 1, values);
    return load(values);
  }

  template <Index Most>
  void draw_many(Random* streams, Index count, double* values) const {
    Rejection<Most>(parabola_, streams, count, values).run();
  }

 private:
  static constexpr int kPowers = PowerSeries::kPowers;
  static constexpr double kNegligible = 36;  // e⁻³⁶ is about one ulp.

  static constexpr int powers_for(bool second) { return second ? kPowers : 3; }

  // Adds the integrals of dᵏ density(origin + d) / density(origin) over d from `start` on.
  template <bool Second>
  void integrate(Vec field, Vec origin, Vec start, Vec extent, Vec (&powers)[kPowers]) const {
    const Vec derivative = fma(Vec(2 * parabola_.curvature), origin, field), width = abs(extent);
    for (int node = 0; node < Quadrature::kNodes; ++node) {
      const Vec d = fma(extent, Vec(rule_.nodes[node]), start);
      Vec term =
          exp(d * fma(Vec(parabola_.curvature), d, derivative)) * (width * rule_.weights[node]);
      for (int k = 0; k < powers_for(Second); ++k, term *= d) powers[k] += term;
    }
  }

  template <bool Second>
  Moments<kCapacity> about(Vec field, Vec origin, const Vec (&powers)[kPowers]) const {
    const Vec inverse = 1. / powers[0], first = powers[1] * inverse, second = powers[2] * inverse;
    Moments<kCapacity> m;
    m.log_normaliser = parabola_.rise(field, 0., origin) + log(powers[0]);
    m.mean[0] = origin + first;
    m.mean[1] = fma(origin, fma(Vec(2.), first, origin), second);
    if constexpr (Second) {
      const Vec variance = second - first * first, twice = 2. * origin;
      const Vec mixed = powers[3] * inverse - first * second;
      m.covariance[0][0] = variance;
      m.covariance[1][0] = fma(twice, variance, mixed);
      m.covariance[1][1] =
          fma(twice, m.covariance[1][0] + mixed, powers[4] * inverse - second * second);
    }
    return m;
  }

  Parabola parabola_;
  const Quadrature& rule_;
  // Left unset until its first use, since draws have none for it.
  mutable PowerSeries series_;
  mutable bool expanded_ = false;
};

}  // namespace elsewise::ELSEWISE_ISA
