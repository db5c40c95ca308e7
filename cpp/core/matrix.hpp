// Views of memory that the caller owns.
#pragma once

#include <cstddef>

namespace elsewise {

using Index = std::ptrdiff_t;

// A matrix with any strides, counted in elements. A stride of zero repeats a row or a column, and
// a view with no data stands for an argument that was left out.
template <class T>
struct View {
  T* data = nullptr;
  Index rows = 0;
  Index columns = 0;
  Index row_stride = 0;
  Index column_stride = 0;

  T& operator()(Index row, Index column) const {
    return data[row * row_stride + column * column_stride];
  }
  View columns_from(Index first, Index count) const {
    return {data + first * column_stride, rows, count, row_stride, column_stride};
  }
  explicit operator bool() const { return data != nullptr; }
};

using Input = View<const double>;
using Output = View<double>;

constexpr Index ceil_divide(Index count, Index step) { return (count + step - 1) / step; }
constexpr Index round_up(Index count, Index step) { return ceil_divide(count, step) * step; }

}  // namespace elsewise
