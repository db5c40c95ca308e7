#include "core/gram.hpp"

#include "core/parallel.hpp"
#include "kernels/products.hpp"

namespace elsewise {

using namespace ELSEWISE_ISA;

template <>
void gram<kIsa>(const Input& a, const Input& b, double* out) {
  constexpr Index kDepth =
      512;  // Rows at a time: two panels of them fit in the second-level cache.
  const Index panel = std::max(a.columns, b.columns) > 384 ? 96 : 24;
  const bool symmetric = a.data == b.data && a.columns == b.columns;
  const Index across = ceil_divide(b.columns, panel), whole = a.rows / kLanes * kLanes;

  std::vector<std::pair<Index, Index>> corners;
  for (Index i = 0; i < ceil_divide(a.columns, panel); ++i) {
    for (Index j = 0; j < (symmetric ? i + 1 : across); ++j)
      corners.push_back({i * panel, j * panel});
  }
  parallel_for(static_cast<Index>(corners.size()), [&](Index task, const Worker&) {
    const auto [i0, j0] = corners[task];
    const Index height = std::min(panel, a.columns - i0), width = std::min(panel, b.columns - j0);
    std::vector<const double*> left(height), right(width);
    for (Index row = 0; row < whole; row += kDepth) {
      for (Index i = 0; i < height; ++i) left[i] = &a(row, i0 + i);
      for (Index j = 0; j < width; ++j) right[j] = &b(row, j0 + j);
      add_dot_products({left.data(), height}, {right.data(), width}, std::min(kDepth, whole - row),
                       out + i0 * b.columns + j0, b.columns, symmetric && i0 == j0);
    }
    for (Index i = i0; i < i0 + height; ++i) {
      for (Index j = j0; j < (symmetric ? std::min(j0 + width, i + 1) : j0 + width); ++j) {
        double& total = out[i * b.columns + j];
        for (Index row = whole; row < a.rows; ++row) total += a(row, i) * b(row, j);
        if (symmetric) out[j * b.columns + i] = total;
      }
    }
  });
}

}  // namespace elsewise
