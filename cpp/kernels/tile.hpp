// A run of rows, held column by column in cache, so that lanes run across rows.
#pragma once

#include <algorithm>

#include "kernels/simd.hpp"

namespace elsewise::ELSEWISE_ISA {

constexpr Index kTileRows = 128;

class Tile {
 public:
  explicit Tile(Index columns) : values_(columns * kStride), pointers_(columns) {
    for (Index column = 0; column < columns; ++column) {
      pointers_[column] = values_.data() + column * kStride;
    }
  }
  Tile(const Tile&) = delete;

  double* operator[](Index column) const { return pointers_[column]; }
  double* const* columns() const { return pointers_.data(); }

  void fill(Index column, double value) { std::fill_n(pointers_[column], kTileRows, value); }

  // Copies the rows from `first` on. Past the source's end its last row repeats, so that spare
  // lanes compute on ordinary numbers.
  void read(const Input& source, Index first) {
    const Index rows = std::min(kTileRows, source.rows - first);
    const Squares squares(source, rows);
    for (Index row = 0; row < squares.rows; row += kLanes) {
      for (Index column = 0; column < squares.columns; column += kLanes) {
        prefetch(&source(first + row, 0), kLanes * (source.row_stride + column), kLanes * kLanes);
        transpose(&source(first + row, column), source.row_stride, pointers_[column] + row,
                  kStride);
      }
    }
    for (Index column = 0; column < source.columns; ++column) {
      const Index done = column < squares.columns ? squares.rows : 0;
      if (source.row_stride == 1)
        prefetch(&source(first, column), 2 * source.column_stride, kTileRows);
      copy(&source(first, column), source.row_stride, pointers_[column], 1, done, rows);
      std::fill(pointers_[column] + rows, pointers_[column] + kTileRows,
                pointers_[column][rows - 1]);
    }
  }

  // The same as `read`, for a tile that will not write to these columns: if the source has them
  // whole and they would not crowd the same cache sets, it just points there.
  void view(const Input& source, Index first) {
    const bool direct = source.row_stride == 1 && first + kTileRows <= source.rows &&
                        source.column_stride % kCrowdingStride != 0;
    for (Index column = 0; column < source.columns; ++column) {
      pointers_[column] =
          direct ? const_cast<double*>(&source(first, column)) : values_.data() + column * kStride;
    }
    if (!direct) read(source, first);
  }

  void write(const Output& target, Index first) const {
    const Index rows = std::min(kTileRows, target.rows - first);
    const Squares squares(target, rows);
    for (Index row = 0; row < squares.rows; row += kLanes) {
      for (Index column = 0; column < squares.columns; column += kLanes) {
        prefetch(&target(first + row, 0), kLanes * (target.row_stride + column), kLanes * kLanes);
        transpose(pointers_[column] + row, kStride, &target(first + row, column),
                  target.row_stride);
      }
    }
    for (Index column = 0; column < target.columns; ++column) {
      const Index done = column < squares.columns ? squares.rows : 0;
      copy(pointers_[column], 1, &target(first, column), target.row_stride, done, rows);
    }
  }

 private:
  // One cache line more than the rows need, or every column would fall in the same few cache sets.
  static constexpr Index kStride = kTileRows + 8;
  static constexpr Index kCrowdingStride = 512;

  // The part of a row-major matrix that can move as whole squares of vectors.
  struct Squares {
    Index rows, columns;
    template <class T>
    Squares(const View<T>& matrix, Index height)
        : rows(matrix.column_stride == 1 ? height / kLanes * kLanes : 0),
          columns(matrix.columns / kLanes * kLanes) {}
  };

  // Runs this short end before the processor's own prefetcher has noticed them. The address is
  // made as an integer because it may lie past the end of the matrix, which is harmless.
  static void prefetch(const double* base, Index offset, Index count) {
    const auto address = reinterpret_cast<std::uintptr_t>(base) + offset * sizeof(double);
    for (Index i = 0; i < count; i += 8) {
      __builtin_prefetch(reinterpret_cast<const void*>(address + i * sizeof(double)), 0, 2);
    }
  }

  template <Index First>
  struct Alternating {
    static constexpr std::uint64_t get(std::size_t lane, std::size_t lanes) {
      return First + lane / 2 + lane % 2 * lanes;
    }
  };

  template <Index First>
  static Vec interleave(Vec a, Vec b) {
    return xsimd::shuffle(a, b, xsimd::make_batch_constant<std::uint64_t, Alternating<First>>());
  }

  [[gnu::flatten]] static void transpose(const double* from, Index from_stride, double* to,
                                         Index to_stride) {
    Vec square[kLanes];
    for (Index i = 0; i < kLanes; ++i) square[i] = load(from + i * from_stride);
    // Repeated perfect shuffles. xsimd's own transpose goes through memory on AVX-512.
    for (Index round = 1; round < kLanes; round *= 2) {
      Vec next[kLanes];
      for (Index i = 0; i < kLanes / 2; ++i) {
        next[2 * i] = interleave<0>(square[i], square[i + kLanes / 2]);
        next[2 * i + 1] = interleave<kLanes / 2>(square[i], square[i + kLanes / 2]);
      }
      for (Index i = 0; i < kLanes; ++i) square[i] = next[i];
    }
    for (Index i = 0; i < kLanes; ++i) store(to + i * to_stride, square[i]);
  }

  static void copy(const double* from, Index from_stride, double* to, Index to_stride, Index begin,
                   Index end) {
    if (from_stride == 1 && to_stride == 1) {
      std::copy(from + begin, from + end, to + begin);
    } else {
      for (Index i = begin; i < end; ++i) to[i * to_stride] = from[i * from_stride];
    }
  }

  Buffer values_;
  std::vector<double*> pointers_;
};

}  // namespace elsewise::ELSEWISE_ISA
