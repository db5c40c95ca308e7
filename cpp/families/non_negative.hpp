// An amount above zero with a mean of eʰ: a gamma, whose shape parameter is the log of its shape.
//
// Its score is linear in the amount, so a fitted mean holds whatever the tail is really like.
// Whether there is any amount is an equation of its own: see `Equation::gate`.
#pragma once

#include "families/family.hpp"
#include "kernels/special.hpp"

namespace elsewise::ELSEWISE_ISA {

class NonNegative : public Family<NonNegative> {
 public:
  static constexpr std::string_view kName = "NonNegative";
  static constexpr bool kDiscrete = false;
  static constexpr Index kRandomWords = 2;

  static bool accepts(const Support& support) { return support.count == 0 && support.tables == 0; }
  static Index shapes(const Support&) { return 1; }

  NonNegative(const Support&, const double* shape)
      : shape_(std::exp(shape[0])),
        log_peak_((shape_ + 1) * shape[0] - shape_ - log_rising(1., shape_).get(0)),
        peak_slope_(shape_ * (shape[0] - digamma(shape_).get(0))) {}

  template <bool Derivatives>
  Evaluation evaluate(Vec x, Vec h) const {
    const Vec log_ratio = log(x) - h, surplus = expm1(log_ratio);
    const Vec curvature = shape_ * (surplus + 1.);
    return {exp(h), shape_ * (log_ratio - surplus), shape_ * surplus, curvature, -curvature};
  }

  Vec log_base(Vec x) const { return log_peak_ - log(x); }

  template <class Use>
  void for_each_shape(const EvaluatedCell& at, Use use) const {
    const Evaluation cell = evaluate<true>(at.x, at.h);
    use(0, ShapeDerivatives{cell.log_density + peak_slope_, cell.score, cell.curvature});
  }

  Vec draw(Vec h, Random& random) const { return exp(h) * draw_gamma(shape_, random.fork()); }

 private:
  double shape_;
  double log_peak_, peak_slope_;  // The density of log x at h, and its derivative in log shape.
};

}  // namespace elsewise::ELSEWISE_ISA
