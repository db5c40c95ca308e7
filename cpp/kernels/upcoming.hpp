// Runs of a tile's length that will soon be read. Fetching them a line at a time, from within a
// loop that is busy with arithmetic, hides the wait for memory and for the second-level cache.
#pragma once

#include "kernels/tile.hpp"

namespace elsewise::ELSEWISE_ISA {

class Upcoming {
 public:
  void add(const double* run) { add(run, 0); }

  // Over all the columns, the shares make up the tile of `source` that starts at row `first`.
  void add_share(const Input& source, Index first, Index column) {
    if (!source) return;
    const Index step = source.row_stride == 1 ? source.column_stride : kTileRows;
    add(source.data, first * source.row_stride + column * step);
  }

  void fetch(Index row) const {
    if (row % kLine) return;
    for (int i = 0; i < count_; ++i) {
      __builtin_prefetch(reinterpret_cast<const void*>(runs_[i] + row * sizeof(double)));
    }
  }

 private:
  static constexpr int kMost = 16;  // More would crowd the first-level cache.
  static constexpr Index kLine = 8;

  // Addresses are integers because they may lie past the end of a matrix, which is harmless.
  void add(const double* base, Index offset) {
    if (count_ < kMost)
      runs_[count_++] = reinterpret_cast<std::uintptr_t>(base) + offset * sizeof(double);
  }

  std::uintptr_t runs_[kMost];
  int count_ = 0;
};

}  // namespace elsewise::ELSEWISE_ISA
