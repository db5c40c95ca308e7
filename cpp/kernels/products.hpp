// Products of lists of columns, blocked to stay in registers. The columns are scattered and short,
// which BLAS cannot take without a copy.
#pragma once

#include "kernels/tile.hpp"

namespace elsewise::ELSEWISE_ISA {

// Keeps the compiler from loading a vector afresh for each product that it enters.
inline Vec in_register(Vec value) {
#ifdef ELSEWISE_X86
  __asm__("" : "+v"(value.data));
#endif
  return value;
}

// A list of columns. Asking past its end gives the last one, so that a ragged edge can reuse the
// full-size code and discard the surplus.
struct Columns {
  const double* const* pointers;
  Index count;
  const double* operator[](Index i) const { return pointers[std::min(i, count - 1)]; }
};

// Adds the totals of the first `count` vectors to as many numbers.
template <int Width>
[[gnu::always_inline]] inline void add_totals(const Vec (&sums)[Width], Index count, double* out) {
  double totals[Width];
  if constexpr (Width == kLanes) {
    const Vec together = xsimd::haddp(sums);
    if (count >= Width) return store(out, load(out) + together);
    store(totals, together);
  } else {
    for (int j = 0; j < Width; ++j) totals[j] = xsimd::reduce_add(sums[j]);
  }
  for (Index j = 0; j < std::min<Index>(Width, count); ++j) out[j] += totals[j];
}

// out[i * stride + j] += a[i] · b[j] over `length` rows, a multiple of the lanes. With `lower`,
// only the entries with j ≤ i are sure to be added. The default block of running sums fills the
// vector registers, and each of its rows reduces to one vector.
template <int Height = 3, int Width = kLanes>
void add_dot_products(Columns a, Columns b, Index length, double* out, Index stride,
                      bool lower = false) {
  for (Index j0 = 0; j0 < b.count; j0 += Width) {
    const double* right[Width];
    for (int j = 0; j < Width; ++j) right[j] = b[j0 + j];
    for (Index i0 = lower ? j0 : 0; i0 < a.count; i0 += Height) {
      const double* left[Height];
      Vec sums[Height][Width];
      for (int i = 0; i < Height; ++i) {
        left[i] = a[i0 + i];
        for (int j = 0; j < Width; ++j) sums[i][j] = 0.;
      }
      for (Index row = 0; row < length; row += kLanes) {
        Vec values[Height];
        for (int i = 0; i < Height; ++i) values[i] = load(left[i] + row);
        for (int j = 0; j < Width; ++j) {
          const Vec other = in_register(load(right[j] + row));
          for (int i = 0; i < Height; ++i) sums[i][j] = fma(values[i], other, sums[i][j]);
        }
      }
#pragma GCC unroll 4
      for (int i = 0; i < Height; ++i) {
        if (i0 + i < a.count) add_totals(sums[i], b.count - j0, out + (i0 + i) * stride + j0);
      }
    }
  }
}

// Adds a · b[j] over a tile to vector j of `sums`. Totalling its lanes can wait for many tiles.
inline void add_lane_products(const double* a, Columns b, double* sums) {
  constexpr int kVectors = kIsa == Isa::avx512 ? 16 : 8, kChains = 4;
  for (Index row = 0; row < kTileRows; row += kVectors * kLanes) {
    Vec held[kVectors];
    for (int v = 0; v < kVectors; ++v) held[v] = in_register(load(a + row + v * kLanes));
    for (Index j = 0; j < b.count; ++j) {
      const double* column = b.pointers[j] + row;
      Vec parts[kChains];
      for (int v = 0; v < kVectors; ++v) {
        const Vec other = load(column + v * kLanes);
        parts[v % kChains] =
            v < kChains ? held[v] * other : fma(held[v], other, parts[v % kChains]);
      }
      double* sum = sums + j * kLanes;
      store(sum, load(sum) + ((parts[0] + parts[1]) + (parts[2] + parts[3])));
    }
  }
}

// out[i] = start[i] + Σ_j weights(i, j) source(j), over a tile, for Height results at once.
// Without `start` the sums begin at zero.
template <int Height, class Source>
void combine(Source source, const Input& weights, const double* const* start, double* const* out) {
  constexpr int kVectors = (Height == 1 ? 8 : 2) * (kIsa == Isa::avx512 ? 2 : 1);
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
  Index i = 0;
  const auto take = [&](auto height) {
    for (; i + height() <= weights.rows; i += height()) {
      Input rest = weights;
      rest.data += i * weights.row_stride;
      combine<height()>(source, rest, start ? start + i : nullptr, out + i);
    }
  };
  take(std::integral_constant<int, 6>{});
  take(std::integral_constant<int, 2>{});
  take(std::integral_constant<int, 1>{});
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
