#include "core/columns.hpp"

#include <algorithm>
#include <cmath>

#include "core/parallel.hpp"
#include "kernels/simd.hpp"

namespace elsewise {
namespace ELSEWISE_ISA {
namespace {

// Calls `action(values, row, count)` on each vector of a column. Spare lanes read as missing.
template <class Action>
void for_each_vector(const double* column, Index rows, Action action) {
  Index row = 0;
  for (; row + kLanes <= rows; row += kLanes) action(load(column + row), row, kLanes);
  if (row == rows) return;
  double padded[kLanes];
  std::fill(std::copy(column + row, column + rows, padded), padded + kLanes, NAN);
  action(load(padded), row, rows - row);
}

ColumnProfile profile(const double* column, Index rows) {
  Vec count(0.), sum(0.), least(INFINITY), most(-INFINITY);
  for_each_vector(column, rows, [&](Vec value, Index, Index) {
    count += select(value == value, Vec(1.), Vec(0.));
    sum += select(value == value, value, Vec(0.));
    least = select(value < least, value, least);
    most = select(value > most, value, most);
  });
  const double seen = xsimd::reduce_add(count), low = xsimd::reduce_min(least);
  const double high = xsimd::reduce_max(most), rough = xsimd::reduce_add(sum) / std::max(seen, 1.);
  Vec gaps(0.), squares(0.);
  Mask middle(false);
  for_each_vector(column, rows, [&](Vec value, Index, Index) {
    const Vec gap = select(value == value, value - rough, Vec(0.));
    gaps += gap;
    squares = fma(gap, gap, squares);
    middle |= (value > Vec(low)) & (value < Vec(high));
  });
  // The gaps would sum to zero but for the first sum's rounding, which this takes out again.
  const double error = xsimd::reduce_add(gaps) / std::max(seen, 1.);
  return {static_cast<Index>(seen),
          rough + error,
          std::max(xsimd::reduce_add(squares) - seen * error * error, 0.),
          low,
          high,
          xsimd::any(middle)};
}

bool standardise(const double* column, Index rows, const ColumnScale scale, double* out) {
  const Vec low(scale.low), high(scale.high);
  Mask outside(false), between(false);
  for_each_vector(column, rows, [&](Vec value, Index row, Index count) {
    outside |= (value < low) | (value > high);
    between |= (value > low) & (value < high);
    double scaled[kLanes];
    store(count == kLanes ? out + row : scaled, (value - scale.centre) / scale.scale);
    if (count < kLanes) std::copy_n(scaled, count, out + row);
  });
  return xsimd::any(outside) || (scale.ends_only && xsimd::any(between));
}

// A thread takes columns in runs, so that each has fresh pages of its own to write to.
template <class Action>
void for_each_column(const TableColumns& table, Action action) {
  constexpr Index kTaskCells = Index{1} << 19;
  const Index count = static_cast<Index>(table.columns.size());
  const Index run = ceil_divide(kTaskCells, table.rows + 1);
  parallel_for(ceil_divide(count, run), [&](Index task, const Worker&) {
    for (Index c = task * run; c < std::min(count, (task + 1) * run); ++c) action(c);
  });
}

}  // namespace
}  // namespace ELSEWISE_ISA

using namespace ELSEWISE_ISA;

template <>
void profile_columns<kIsa>(const TableColumns& table, ColumnProfile* profiles) {
  for_each_column(table, [&](Index c) { profiles[c] = profile(table.columns[c], table.rows); });
}

template <>
void standardise_columns<kIsa>(const TableColumns& table, const ColumnScale* scales, double* out,
                               bool* flagged) {
  for_each_column(table, [&](Index c) {
    flagged[c] = standardise(table.columns[c], table.rows, scales[c], out + c * table.rows);
  });
}

}  // namespace elsewise
