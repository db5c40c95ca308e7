#include "core/curves.hpp"

#include <algorithm>

#include "kernels/simd.hpp"

namespace elsewise {

using namespace ELSEWISE_ISA;

template <>
void interpolate<kIsa>(const double* knots, const Input& heights, const double* x, Index count,
                       double* out) {
  constexpr Index kVectors = 8, kRun = kVectors * kLanes;
  const Index segments = heights.columns - 1;
  Buffer covered(segments * kRun);  // The share of each segment that lies below each x.
  for (Index first = 0; first < count; first += kRun) {
    const Index length = std::min(kRun, count - first);
    double run[kRun] = {}, values[kRun];
    std::copy_n(x + first, length, run);
    for (Index k = 0; k < segments; ++k) {
      const double start = knots[k], scale = 1 / (knots[k + 1] - start);
      for (Index i = 0; i < kRun; i += kLanes) {
        store(&covered[k * kRun + i], clamp((load(run + i) - start) * scale, 0., 1.));
      }
    }
    for (Index curve = 0; curve < heights.rows; ++curve) {
      Vec sums[kVectors];
      std::fill_n(sums, kVectors, Vec(heights(curve, 0)));
      for (Index k = 0; k < segments; ++k) {
        const Vec rise(heights(curve, k + 1) - heights(curve, k));
        for (Index v = 0; v < kVectors; ++v) {
          sums[v] = fma(rise, load(&covered[k * kRun + v * kLanes]), sums[v]);
        }
      }
      double* to = length == kRun ? out + curve * count + first : values;
      for (Index v = 0; v < kVectors; ++v) {
        const Vec at = load(run + v * kLanes);
        store(to + v * kLanes, select(at == at, sums[v], Vec(0.)));
      }
      if (to == values) std::copy_n(values, length, out + curve * count + first);
    }
  }
}

}  // namespace elsewise
