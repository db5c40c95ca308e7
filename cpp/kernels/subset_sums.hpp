// The product of a matrix of bits and one of numbers, by the method of four Russians: the sixteen
// sums of subsets of four rows are tabulated, and then one addition does the work of four products.
#pragma once

#include <algorithm>

#include "kernels/simd.hpp"

namespace elsewise::ELSEWISE_ISA {

class SubsetSums {
 public:
  using Word = std::uint64_t;  // As wide as a lane, though only its low half is used.
  static constexpr Index kWordBits = 32, kGroupBits = 4;
  static constexpr Index kStrip = 4 * kLanes;

  // Adds to row i of `out` each row k of `rows` for which bit k % 32 of words[k / 32][i] is set.
  // Rows are contiguous, and come in whole strips; those of `rows` also in whole groups.
  void add(const Word* words, const Input& rows, const Output& out) {
    for (Index column = 0; column < out.columns; column += kStrip) {
      for (Index first = 0; first < rows.rows; first += kWordBits) {
        const Index groups = std::min(kWordBits, rows.rows - first) / kGroupBits;
        for (Index group = 0; group < groups; ++group) {
          tabulate(&rows(first + group * kGroupBits, column), rows.row_stride, tables_[group]);
        }
        const Word* word = words + first / kWordBits * out.rows;
        const Output strip = out.columns_from(column, kStrip);
        groups == kGroups ? look_up(word, kGroups, strip) : look_up(word, groups, strip);
      }
    }
  }

 private:
  // A word's tables stay in the first-level cache.
  static constexpr Index kGroups = kWordBits / kGroupBits, kSubsets = 1 << kGroupBits;
  static constexpr Index kVectors = kStrip / kLanes;
  using Table = Vec[kSubsets][kVectors];

  static void tabulate(const double* rows, Index stride, Table& table) {
    for (Index v = 0; v < kVectors; ++v) {
      Vec sums[kSubsets];
      sums[0] = 0.;
#pragma GCC unroll 4
      for (Index bit = 0; bit < kGroupBits; ++bit) {
        const Vec row = load(rows + bit * stride + v * kLanes);
        const Index known = 1 << bit;
#pragma GCC unroll 8
        for (Index subset = 0; subset < known; ++subset) {
          sums[subset + known] = subset ? sums[subset] + row : row;
        }
      }
#pragma GCC unroll 16
      for (Index subset = 0; subset < kSubsets; ++subset) table[subset][v] = sums[subset];
    }
  }

  [[gnu::always_inline]] void look_up(const Word* words, Index groups, const Output out) const {
    for (Index i = 0; i < out.rows; ++i) {
      double* const row = &out(i, 0);
      const Word word = words[i];
      Vec sums[kVectors];
      for (Index v = 0; v < kVectors; ++v) sums[v] = load(row + v * kLanes);
#pragma GCC unroll 8
      for (Index group = 0; group < groups; ++group) {
        const Vec* entry = tables_[group][(word >> group * kGroupBits) % kSubsets];
        for (Index v = 0; v < kVectors; ++v) sums[v] += entry[v];
      }
      for (Index v = 0; v < kVectors; ++v) store(row + v * kLanes, sums[v]);
    }
  }

  Table tables_[kGroups];
};

}  // namespace elsewise::ELSEWISE_ISA
