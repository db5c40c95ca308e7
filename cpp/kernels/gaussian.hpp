// The conditional on the real line.
#pragma once

#include <cmath>

#include "core/support.hpp"
#include "kernels/moments.hpp"
#include "kernels/random.hpp"

namespace elsewise::ELSEWISE_ISA {

// The curvature must be negative.
class Gaussian {
 public:
  static constexpr int kCapacity = 2;

  Gaussian(const Support&, const double* shape)
      : variance_(-0.5 / shape[0]),
        deviation_(std::sqrt(variance_)),
        log_width_(0.5 * std::log(0x1.921fb54442d18p2 * variance_)) {}

  static constexpr Index statistics() { return 2; }
  static Vec statistic(Index which, Vec x) { return which == 0 ? x : x * x; }

  template <bool Second>
  Moments<kCapacity> moments(Vec field) const {
    const Vec mean = field * variance_;
    Moments<kCapacity> m;
    m.log_normaliser = fma(0.5 * field, mean, Vec(log_width_));
    m.mean[0] = mean;
    m.mean[1] = fma(mean, mean, Vec(variance_));
    if constexpr (Second) {
      m.covariance[0][0] = variance_;
      m.covariance[1][0] = mean * (2 * variance_);
      m.covariance[1][1] = fma(2. * mean, mean, Vec(variance_)) * (2 * variance_);
    }
    return m;
  }

  Vec draw(Vec field, Random& random) const {
    return fma(random.normal(), Vec(deviation_), field * variance_);
  }

 private:
  double variance_, deviation_, log_width_;
};

}  // namespace elsewise::ELSEWISE_ISA
