// The family on the real line.
#pragma once

#include "families/exponential_family.hpp"

namespace elsewise::ELSEWISE_ISA {

// A value less its mean, with a precision for each lane. Directed equations use it as it stands,
// since their predictor is the mean, and their shape parameter the log precision.
class GaussianNoise {
 public:
  GaussianNoise() = default;
  explicit GaussianNoise(Vec precision)
      : precision_(precision),
        deviation_(1. / sqrt(precision)),
        log_peak_(0.5 * log(precision * (1 / kTwoPi))) {}

  Vec precision() const { return precision_; }

  // The log-density is the sum of these two.
  Vec log_peak() const { return log_peak_; }
  Vec log_kernel(Vec residual) const { return -0.5 * precision_ * residual * residual; }

  // Of `count` residuals whose squares, times the precision, add up to `squares`.
  Vec log_likelihood(Vec count, Vec squares) const { return count * log_peak_ - 0.5 * squares; }
  static Vec log_precision_score(Vec count, Vec squares) { return 0.5 * (count - squares); }

  Vec draw(Vec mean, Random& random) const { return fma(random.normal(), deviation_, mean); }

 private:
  static constexpr double kTwoPi = 0x1.921fb54442d18p2;

  Vec precision_, deviation_, log_peak_;
};

// The same in natural parameters. The curvature must be negative.
class Gaussian : public ExponentialFamily<Gaussian> {
 public:
  static constexpr std::string_view kName = "Real";
  static constexpr bool kDiscrete = false, kGaussian = true;
  static constexpr Index kRandomWords = 2;

  static bool accepts(const Support& support) { return support.count == 0 && support.tables == 0; }
  static Index shapes(const Support&) { return 1; }

  Gaussian(const Support&, const double* shape)
      : ExponentialFamily(shape), noise_(-2 * shape[0]), variance_(-0.5 / shape[0]) {}

  const GaussianNoise& noise() const { return noise_; }
  Vec mean(Vec field) const { return field * variance_; }

  template <bool Second>
  Moments<kCapacity> moments(Vec field) const {
    const Vec centre = mean(field);
    Moments<kCapacity> m;
    m.log_normaliser = xsimd::fms(0.5 * field, centre, noise_.log_peak());
    m.mean[0] = centre;
    m.mean[1] = fma(centre, centre, variance_);
    if constexpr (Second) {
      m.covariance[0][0] = variance_;
      m.covariance[1][0] = centre * (2. * variance_);
      m.covariance[1][1] = fma(2. * centre, centre, variance_) * (2. * variance_);
    }
    return m;
  }

  Vec draw(Vec field, Random& random) const { return noise_.draw(mean(field), random); }

 private:
  GaussianNoise noise_;
  Vec variance_;
};

}  // namespace elsewise::ELSEWISE_ISA
