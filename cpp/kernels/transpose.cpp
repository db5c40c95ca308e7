#include "core/transpose.hpp"

#include "core/parallel.hpp"
#include "kernels/tile.hpp"

namespace elsewise {

using namespace ELSEWISE_ISA;

template <>
void copy_matrix<kIsa>(const Input& from, const Output& to) {
  constexpr Index kWidth = 256, kHeight = 16 * kTileRows;
  const Index across = ceil_divide(from.columns, kWidth);
  parallel_for(across * ceil_divide(from.rows, kHeight), [&](Index task, const Worker&) {
    const Index left = task % across * kWidth, top = task / across * kHeight;
    const Index width = std::min(kWidth, from.columns - left);
    Tile tile(width);
    for (Index row = top; row < std::min(from.rows, top + kHeight); row += kTileRows) {
      tile.read(from.columns_from(left, width), row);
      tile.write(to.columns_from(left, width), row);
    }
  });
}

}  // namespace elsewise
