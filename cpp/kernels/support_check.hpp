// Finds cells that lie off a bounded support or have no finite field. It runs inside the loss's own
// loop, where it costs next to nothing, and draws the same line as `Family.contains` in Python.
#pragma once

#include <algorithm>
#include <cmath>

#include "core/support.hpp"
#include "kernels/simd.hpp"

namespace elsewise::ELSEWISE_ISA {

// `Inner` is whether there may be levels between the ends.
template <bool Inner>
class SupportCheck {
 public:
  explicit SupportCheck(const Support& support)
      : low_(support.count ? support.low() : -INFINITY),
        high_(support.count ? support.high() : INFINITY),
        deepest_(support.discrete ? INFINITY : 0),
        values_(support.values),
        count_(support.count) {
    if (!support.count) return;
    const double width = support.high() - support.low();
    if (support.discrete) {
      tolerance_ = Support::kRounding * width;
    } else {
      // A far end must not loosen a near one.
      const auto slack = [width](double end) {
        return Support::kRounding * std::min(width, std::max(std::abs(end), 1.));
      };
      low_ -= slack(support.low());
      high_ += slack(support.high());
    }
  }

  void see(Vec x, Vec field) {
    Vec away = abs(min(min(x - low_, high_ - x), deepest_));
    for (Index i = 1; Inner && i + 1 < count_; ++i) away = min(away, abs(x - values_[i]));
    furthest_ = max(furthest_, away);
    zero_ = fma(x + field, Vec(0.), zero_);  // An infinity or a NaN turns it into NaN.
  }

  bool failed() const { return !xsimd::all(furthest_ + zero_ <= Vec(tolerance_)); }

 private:
  Vec low_, high_;
  Vec deepest_;  // How far inside the ends still counts as a distance.
  const double* values_;
  Index count_;
  double tolerance_ = 0;
  Vec furthest_ = 0., zero_ = 0.;
};

}  // namespace elsewise::ELSEWISE_ISA
