// Products of lists of columns, blocked to stay in registers. The columns are scattered and short,
// which BLAS cannot take without a copy.
#pragma once

#include "kernels/tile.hpp"

namespace elsewise::ELSEWISE_ISA {

// The side of a square of running sums that, with its operands, fills the vector registers.
constexpr int kSquare = kIsa == Isa::avx512 ? 4 : 3;

// A list of columns. Asking past its end gives the last one, so that a ragged edge can reuse the
// full-size code and discard the surplus.
struct Columns {
  const double* const* pointers;
  Index count;
  const double* operator[](Index i) const { return pointers[std::min(i, count - 1)]; }
};

// out[i * stride + j] += a[i] · b[j] over `length` rows, a multiple of the lanes. With `lower`,
// only the entries with j ≤ i are sure to be added.
template <int Height = kSquare, int Width = kSquare>
void add_dot_products(Columns a, Columns b, Index length, double* out, Index stride,
                      bool lower = false) {
  for (Index i0 = 0; i0 < a.count; i0 += Height) {
    for (Index j0 = 0; j0 < (lower ? std::min(b.count, i0 + Height) : b.count); j0 += Width) {
      const double *left[Height], *right[Width];
      Vec sums[Height][Width];
      for (int i = 0; i < Height; ++i) left[i] = a[i0 + i];
      for (int j = 0; j < Width; ++j) right[j] = b[j0 + j];
      for (auto& row : sums) std::fill_n(row, Width, Vec(0.));
      for (Index row = 0; row < length; row += kLanes) {
        for (int i = 0; i < Height; ++i) {
          const Vec value = load(left[i] + row);
          for (int j = 0; j < Width; ++j) sums[i][j] = fma(value, load(right[j] + row), sums[i][j]);
        }
      }
      double totals[Height][Width];
      for (int i = 0; i < Height; ++i) {
        for (int j = 0; j < Width; ++j) totals[i][j] = xsimd::reduce_add(sums[i][j]);
      }
      for (Index i = 0; i < std::min<Index>(Height, a.count - i0); ++i) {
        for (Index j = 0; j < std::min<Index>(Width, b.count - j0); ++j) {
          out[(i0 + i) * stride + j0 + j] += totals[i][j];
        }
      }
    }
  }
}

// out[i] = start[i] + Σ_j weights(i, j) source(j), over a tile, for Height results at once.
// Without `start` the sums begin at zero.
template <int Height, class Source>
void combine(Source source, const Input& weights, const double* const* start, double* const* out) {
  constexpr int kVectors = Height == 1 ? 8 : Height == 4 && kIsa == Isa::avx512 ? 4 : 2;
  for (Index row = 0; row < kTileRows; row += kVectors * kLanes) {
    Vec sums[Height][kVectors];
    for (int i = 0; i < Height; ++i) {
      for (int v = 0; v < kVectors; ++v) {
        sums[i][v] = start ? load(start[i] + row + v * kLanes) : Vec(0.);
      }
    }
    for (Index j = 0; j < weights.columns; ++j) {
      const double* column = source(j) + row;
      for (int i = 0; i < Height; ++i) {
        const Vec weight(weights(i, j));
        for (int v = 0; v < kVectors; ++v) {
          sums[i][v] = fma(weight, load(column + v * kLanes), sums[i][v]);
        }
      }
    }
    for (int i = 0; i < Height; ++i) {
      for (int v = 0; v < kVectors; ++v) store(out[i] + row + v * kLanes, sums[i][v]);
    }
  }
}

// The same for every row of a dense matrix of weights.
inline void combine_dense(const double* const* columns, Input weights, const double* const* start,
                          double* const* out) {
  const auto source = [columns](Index j) { return columns[j]; };
  for (Index i = 0; i < weights.rows;) {
    Input rest = weights;
    rest.data = &weights(i, 0);
    const bool four = i + 4 <= weights.rows;
    (four ? combine<4, decltype(source)>
          : combine<1, decltype(source)>)(source, rest, start ? start + i : nullptr, out + i);
    i += four ? 4 : 1;
  }
}

// out = start + Σ coefficients[s] tile[sources[s]], over `count` slots.
inline void combine_sparse(const Tile& tile, const std::int64_t* sources,
                           const double* coefficients, Index count, const double* start,
                           double* out) {
  combine<1>([&](Index slot) { return tile[sources[slot]]; }, Input{coefficients, 1, count, 0, 1},
             start ? &start : nullptr, &out);
}

inline void multiply(const double* a, const double* b, double* out) {
  for (Index row = 0; row < kTileRows; row += kLanes)
    store(out + row, load(a + row) * load(b + row));
}

inline void add_scaled(double scale, const double* a, double* out) {
  for (Index row = 0; row < kTileRows; row += kLanes) {
    store(out + row, fma(Vec(scale), load(a + row), load(out + row)));
  }
}

}  // namespace elsewise::ELSEWISE_ISA
