// Looks out for cells that lie off a bounded support or have no finite field. It rides along in the
// loss's own loop, where it costs next to nothing.
#pragma once

#include <cmath>

#include "core/support.hpp"
#include "kernels/simd.hpp"

namespace elsewise::ELSEWISE_ISA {

// `Inner` is whether there may be levels between the ends.
template <bool Inner>
class StrayWatch {
 public:
  explicit StrayWatch(const Support& support)
      : low_(support.count ? support.low() : -INFINITY),
        high_(support.count ? support.high() : INFINITY),
        deepest_(support.kind == Support::Kind::levels ? INFINITY : 0),
        values_(support.values),
        count_(support.count) {}

  void see(Vec x, Vec field) {
    Vec away = abs(min(min(x - low_, high_ - x), deepest_));
    for (Index i = 1; Inner && i + 1 < count_; ++i) away = min(away, abs(x - values_[i]));
    furthest_ = max(furthest_, away);
    zero_ = fma(x + field, Vec(0.), zero_);  // An infinity or a NaN turns it into NaN.
  }

  bool saw_any() const {
    return !xsimd::all(furthest_ + zero_ <= Support::kRounding * (high_ - low_));
  }

 private:
  Vec low_, high_;
  Vec deepest_;  // How far inside the ends still counts as a distance.
  const double* values_;
  Index count_;
  Vec furthest_ = 0., zero_ = 0.;
};

}  // namespace elsewise::ELSEWISE_ISA
