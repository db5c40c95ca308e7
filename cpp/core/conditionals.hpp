// Every column's distribution given the others, as one sparse matrix of coefficients.
#pragma once

#include <cstdint>
#include <vector>

#include "core/support.hpp"

namespace elsewise {

// Row t holds the coefficients of column t's conditional, in compressed form with rising sources:
//
//   [0, p)          a column of the data
//   [p, p + k)      a score, x · basis[:, j]
//   p + k           the constant 1
//   p + k + 1 + a   shape parameter a; one that is left out is zero
//
// The field is the sum of coefficient × source over the first three kinds. Each position in
// `sources` and `coefficients` is a "slot".
struct Conditionals {
  std::vector<Support> supports;
  const std::int64_t* starts = nullptr;
  const std::int64_t* sources = nullptr;
  const double* coefficients = nullptr;
  Input basis;  // (p, k)

  Index columns() const { return static_cast<Index>(supports.size()); }
  Index constant() const { return columns() + basis.columns; }
  Index slots() const { return starts[columns()]; }

  // Where column t's slots for the field end and those for the shape begin.
  Index shape_start(Index t) const {
    Index slot = starts[t + 1];
    while (slot > starts[t] && sources[slot - 1] > constant()) --slot;
    return slot;
  }
  // The statistic that a shape slot multiplies: 1 for x², and so on.
  Index statistic(Index slot) const { return sources[slot] - constant(); }

  struct Shape {
    double values[kMostStatistics - 1] = {};
  };
  Shape shape(Index t) const {
    Shape result;
    for (Index slot = shape_start(t); slot < starts[t + 1]; ++slot) {
      result.values[statistic(slot) - 1] = coefficients[slot];
    }
    return result;
  }

  // Whether every Gaussian column curves downwards.
  bool normalisable() const {
    for (Index t = 0; t < columns(); ++t) {
      if (supports[t].gaussian && !(shape(t).values[0] < 0)) return false;
    }
    return true;
  }
};

}  // namespace elsewise
