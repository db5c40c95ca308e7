// The conditional on an interval: exp(field x + curvature x²), for a curvature of either sign.
#pragma once

#include <array>
#include <cmath>

#include "core/support.hpp"
#include "kernels/moments.hpp"
#include "kernels/random.hpp"

namespace elsewise::ELSEWISE_ISA {

class Truncated {
 public:
  static constexpr int kCapacity = 2;

  Truncated(const Support& support, const double* shape)
      : low_(support.low()), high_(support.high()), curvature_(shape[0]), rule_(gauss_legendre()) {}

  static constexpr Index statistics() { return 2; }
  static Vec statistic(Index which, Vec x) { return which == 0 ? x : x * x; }

  // By quadrature over the stretch that holds the mass. Closed forms need erfc, Dawson's integral
  // and a series between them, and lose their digits in the tails; this is within 1e-9 everywhere.
  template <bool Second>
  Moments<kCapacity> moments(Vec field) const {
    const double middle = (low_ + high_) / 2, half = (high_ - low_) / 2;
    const Vec steepest = abs(field + 2 * curvature_ * middle) + 2 * std::abs(curvature_) * half;
    Vec origin(middle), powers[5] = {0., 0., 0., 0., 0.};
    if (xsimd::all(steepest * half < Vec(kGentle))) {
      integrate<Second>(field, origin, Vec(-half), Vec(2 * half), powers);
    } else {
      const auto slopes = split(field);
      origin =
          select(rise(field, slopes[0].top, slopes[1].top) > Vec(0.), slopes[1].top, slopes[0].top);
      for (const Slope& slope : slopes) {
        const Vec length = min(slope.length, slope.reach(curvature_, kNegligible));
        integrate<Second>(field, origin, slope.top - origin, slope.direction * length, powers);
      }
    }
    return about<Second>(field, origin, powers);
  }

  // Exact, by rejection under exponential envelopes: tangents where the log-density is concave and
  // chords where it is convex. At least a third of the proposals pass.
  Vec draw(Vec field, Random& parent) const {
    Random random = parent.fork();
    const double half = (high_ - low_) / 2;
    const bool nearly_straight = std::abs(curvature_) * half * half <= 1;
    return clamp(nearly_straight ? draw_whole(field, random) : draw_by_slope(field, random), low_,
                 high_);
  }

 private:
  static constexpr double kGentle = 10;      // One rule spans the interval below this steepness.
  static constexpr double kNegligible = 36;  // e⁻³⁶ is about one ulp.
  static constexpr double kTiny = 1e-100;

  struct Proposal {
    Vec x, log_ratio;
  };

  template <class Propose>
  static Vec first_accepted(Random& random, Propose propose) {
    Vec x(0.);
    for (Mask done(false); !xsimd::all(done);) {
      // Two at once overlap their latencies, and make it predictable that the loop ends.
      const Proposal pair[] = {propose(), propose()};
#pragma GCC unroll 2
      for (const Proposal& proposal : pair) {
        x = select(done, x, proposal.x);
        // A NaN ends the loop too.
        done |= (random.uniform() <= exp(proposal.log_ratio)) | xsimd::isnan(proposal.log_ratio);
      }
    }
    return x;
  }

  // Under one envelope, parallel to the log-density at the middle.
  Vec draw_whole(Vec field, Random& random) const {
    const double middle = (low_ + high_) / 2, half = (high_ - low_) / 2;
    const Vec derivative = field + 2 * curvature_ * middle;
    const Vec rate = max(abs(derivative), Vec(kTiny)), decay = expm1(-2 * half * rate);
    const Vec sign = select(derivative < Vec(0.), Vec(-1.), Vec(1.)), scale = sign / rate;
    const double excess = std::max(curvature_, 0.) * half * half;
    const auto propose = [&] {
      const Vec offset = fma(log1p(random.uniform() * decay), scale, sign * half);
      return Proposal{middle + offset, fma(curvature_ * offset, offset, Vec(-excess))};
    };
    return curvature_ == 0 ? propose().x : first_accepted(random, propose);
  }

  Vec draw_by_slope(Vec field, Random& random) const {
    const auto slopes = split(field);
    const Envelope left(slopes[0], curvature_), right(slopes[1], curvature_);
    const Vec advantage =
        rise(field, slopes[0].top, slopes[1].top) + right.log_height - left.log_height;
    const Vec lift = exp(-abs(advantage));
    const Mask right_higher = advantage > Vec(0.);
    const Vec left_mass = left.area * select(right_higher, lift, Vec(1.));
    const Vec total = left_mass + right.area * select(right_higher, Vec(1.), lift);

    return first_accepted(random, [&] {
      const Mask on_left = random.uniform() * total < left_mass;
      const auto pick = [&](Vec a, Vec b) { return select(on_left, a, b); };
      const Vec distance =
          -log1p(random.uniform() * pick(left.decay, right.decay)) * pick(left.scale, right.scale);
      return Proposal{pick(slopes[0].top + slopes[0].direction * distance,
                           slopes[1].top + slopes[1].direction * distance),
                      curvature_ * (distance - pick(left.near, right.near)) *
                          (distance - pick(left.far, right.far))};
    });
  }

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

  // A line that lies above a slope's log-density and meets it at `near` and `far`.
  struct Envelope {
    Vec near, far, log_height, scale, decay, area;

    Envelope(const Slope& slope, double curvature) {
      near = curvature < 0 ? min(0.5 * slope.length, slope.reach(2 * curvature, 1)) : Vec(0.);
      far = curvature < 0 ? near : slope.length;
      const Vec rate = max(slope.steepness - curvature * (near + far), Vec(kTiny));
      log_height = -curvature * near * far;
      scale = 1. / rate;
      decay = expm1(-rate * slope.length);
      area = -decay * scale;
    }
  };

  // The log-density at `to` less that at `from`.
  Vec rise(Vec field, Vec from, Vec to) const {
    return (to - from) * fma(Vec(curvature_), to + from, field);
  }

  // The two sides of the parabola's vertex, of which one may be empty.
  std::array<Slope, 2> split(Vec field) const {
    const double bend =
        std::abs(curvature_) < kTiny ? std::copysign(kTiny, curvature_ + 0.) : curvature_;
    const Vec vertex = clamp(field * (-0.5 / bend), low_, high_);
    const auto slope = [&](Vec top, Vec length, double direction) {
      const Vec derivative = fma(Vec(2 * curvature_), top, field);
      return Slope{top, length, max(-direction * derivative, Vec(0.)), direction};
    };
    if (curvature_ < 0) return {slope(vertex, vertex - low_, -1), slope(vertex, high_ - vertex, 1)};
    return {slope(low_, vertex - low_, 1), slope(high_, high_ - vertex, -1)};
  }

  // Adds the integrals of dᵏ density(origin + d) / density(origin) over d from `start` on.
  template <bool Second>
  void integrate(Vec field, Vec origin, Vec start, Vec extent, Vec (&powers)[5]) const {
    const Vec derivative = fma(Vec(2 * curvature_), origin, field), width = abs(extent);
    for (int node = 0; node < Quadrature::kNodes; ++node) {
      const Vec d = fma(extent, Vec(rule_.nodes[node]), start);
      Vec term = exp(d * fma(Vec(curvature_), d, derivative)) * (width * rule_.weights[node]);
      for (int k = 0; k < (Second ? 5 : 3); ++k, term *= d) powers[k] += term;
    }
  }

  template <bool Second>
  Moments<kCapacity> about(Vec field, Vec origin, const Vec (&powers)[5]) const {
    const Vec inverse = 1. / powers[0], first = powers[1] * inverse, second = powers[2] * inverse;
    Moments<kCapacity> m;
    m.log_normaliser = rise(field, 0., origin) + log(powers[0]);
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

  double low_, high_, curvature_;
  const Quadrature& rule_;
};

}  // namespace elsewise::ELSEWISE_ISA
