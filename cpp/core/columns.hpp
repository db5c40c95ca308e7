// Passes over a table's columns, each of which is contiguous and NaN where missing.
#pragma once

#include <vector>

#include "core/isa.hpp"
#include "core/matrix.hpp"

namespace elsewise {

struct TableColumns {
  std::vector<const double*> columns;
  Index rows = 0;
};

// Of the values that are there.
struct ColumnProfile {
  Index count;
  double mean, squares;  // The sum of squares is about the mean.
  double low, high;
  bool has_middle;  // Whether a value lies strictly between the two.
};

template <Isa>
void profile_columns(const TableColumns& table, ColumnProfile* profiles);

// A column's scale, and the values that need no closer look: those from `low` to `high`, or with
// `ends_only` just those two.
struct ColumnScale {
  double centre, scale, low, high;
  bool ends_only;
};

// Writes (value − centre) / scale, column after column, and marks each that needs a closer look.
template <Isa>
void standardise_columns(const TableColumns& table, const ColumnScale* scales, double* out,
                         bool* flagged);

}  // namespace elsewise
