// The gamma function's relatives, and draws that need a loop.
#pragma once

#include <cmath>
#include <numeric>

#include "kernels/random.hpp"

namespace elsewise::ELSEWISE_ISA {

// Arguments are raised by this much, from where six terms of Stirling's series are within 2e-14.
constexpr int kStirlingShift = 8;

// log Γ(a + b) − log Γ(a), for a and a + b above zero. The error is relative to b · log(a + b),
// and so stays small where a is huge.
[[gnu::noinline]] inline Vec log_rising(Vec a, Vec b) {
  constexpr double kStirling[] = {1. / 12,    -1. / 360, 1. / 1260,
                                  -1. / 1680, 1. / 1188, -691. / 360360};
  const auto series = [&](Vec inverse) {
    return inverse * polynomial(inverse * inverse, kStirling);
  };
  Vec from = a, to = a + b, lower(1.), upper(1.);
  for (int k = 0; k < kStirlingShift; ++k, from += 1., to += 1.) {
    lower *= from;
    upper *= to;
  }
  const Vec inverse = 1. / from;
  return (from - 0.5) * log1p(b * inverse) + b * (log(to) - 1.) + series(1. / to) -
         series(inverse) + log(lower / upper);
}

// The derivative of log Γ, for x above zero.
[[gnu::noinline]] inline Vec digamma(Vec x) {
  constexpr double kSeries[] = {1. / 12, -1. / 120, 1. / 252, -1. / 240, 1. / 132, -691. / 32760};
  Vec product(1.), slope(0.);  // Their ratio is Σ 1 / (x + k), at the cost of one division.
  for (int k = 0; k < kStirlingShift; ++k, x += 1.) {
    slope = fma(slope, x, product);
    product *= x;
  }
  const Vec inverse = 1. / x, square = inverse * inverse;
  return log(x) - 0.5 * inverse - square * polynomial(square, kSeries) - slope / product;
}

// A function's values at the first few whole numbers, where most counts lie.
class Tabulated {
 public:
  template <class Function>
  explicit Tabulated(Function function) {
    std::iota(values_, values_ + kSize, 0.);
    for (double* at = values_; at < values_ + kSize; at += kLanes) store(at, function(load(at)));
  }

  static bool covers(Vec x) {
    return xsimd::all(clamp((x + 0x1p52) - 0x1p52, 0., kSize - 1.) == x);
  }
  Vec at(Vec x) const { return Vec::gather(values_, bits_of(x + 0x1p52) & Bits(kSize - 1)); }

 private:
  static constexpr int kSize = 128;
  double values_[kSize];
};

// Each round of a rejection loop accepts at least 70%, so only a lane of NaN gets this far.
constexpr int kMostRounds = 100;

// A gamma number with a mean of 1, by Marsaglia and Tsang's method. Give it a stream of its own.
inline Vec draw_gamma(double shape, Random random) {
  const double d = shape + (shape < 1) - 1. / 3, c = 1 / std::sqrt(9 * d);
  const Vec scale = shape < 1 ? exp(log(random.uniform()) / shape) : Vec(1.);
  Vec cube(1.);
  Mask open(true);
  for (int round = 0; round < kMostRounds && xsimd::any(open); ++round) {
    const Vec normal = random.normal(), root = fma(normal, Vec(c), Vec(1.));
    const Vec proposal = root * root * root;
    const Vec bound = 0.5 * normal * normal + d * (1. - proposal + log(proposal));
    const Mask accepted = open & (root > Vec(0.)) & (log(random.uniform()) < bound);
    cube = select(accepted, proposal, cube);
    open &= ~accepted;
  }
  return scale * cube * (d / shape);
}

// By inversion for a small mean, and else by Hörmann's transformed rejection. In both the count
// rises with the first uniform number, so that two plans on one stream have like noise.
inline Vec draw_poisson(Vec mean, Random random) {
  constexpr double kLeastRejected = 10, kLargest = 1e15;
  mean = min(mean, Vec(kLargest));
  Vec uniform = random.uniform(), count(0.);
  Mask open = mean >= Vec(kLeastRejected);

  Vec mass = exp(-mean), left = select(open, Vec(0.), uniform) - mass;
  for (int k = 1; k < kMostRounds && xsimd::any(left > Vec(0.)); ++k) {
    count += select(left > Vec(0.), Vec(1.), Vec(0.));
    mass *= mean * (1. / k);
    left -= mass;
  }
  if (xsimd::none(open)) return count;

  const Vec b = 0.931 + 2.53 * sqrt(mean), a = -0.059 + 0.02483 * b;
  const Vec height = 1.1239 + 1.1328 / (b - 3.4), log_mean = log(mean);
  for (int round = 0; round < kMostRounds && xsimd::any(open); ++round) {
    const Vec centred = uniform - 0.5, margin = 0.5 - abs(centred);
    const Vec k = xsimd::floor((2. * a / margin + b) * centred + mean + 0.43);
    const Vec hat = log(random.uniform() * height / (a / (margin * margin) + b));
    const Vec log_mass = k * log_mean - mean - log_rising(1., max(k, Vec(0.)));
    const Mask accepted = open & (k >= Vec(0.)) & (hat <= log_mass);
    count = select(accepted, k, count);
    open &= ~accepted;
    uniform = random.uniform();
  }
  return count;
}

}  // namespace elsewise::ELSEWISE_ISA
