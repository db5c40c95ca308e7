#include "core/layout.hpp"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "core/parallel.hpp"

namespace elsewise {
namespace {

Index checked(std::uint64_t code, Index end) {
  if (code >= static_cast<std::uint64_t>(end))
    throw std::invalid_argument("a code is out of range");
  return static_cast<Index>(code);
}

}  // namespace

std::vector<std::int64_t> rank_integers(Codes values, std::int64_t low, Index span,
                                        std::int64_t* places) {
  std::vector<std::int64_t> table(span, -1), examples;
  for (Index row = 0; row < values.columns; ++row) {
    places[row] = checked(static_cast<std::uint64_t>(values.data[row]) - low, span);
    table[places[row]] = row;
  }
  for (std::int64_t& entry : table) {
    if (entry < 0) continue;
    examples.push_back(entry);
    entry = static_cast<Index>(examples.size()) - 1;
  }
  if (static_cast<Index>(examples.size()) < span) {
    for (Index row = 0; row < values.columns; ++row) places[row] = table[places[row]];
  }
  return examples;
}

Index arrange_rows(Codes units, Codes times, Codes period_of_time, View<std::int64_t> rows) {
  for (Index t = 0; t < rows.rows; ++t) std::fill_n(&rows(t, 0), rows.columns, -1);
  for (Index row = 0; row < units.columns; ++row) {
    const auto period = period_of_time.data[checked(times.data[row], period_of_time.columns)];
    std::int64_t& cell = rows(checked(period, rows.rows), checked(units.data[row], rows.columns));
    if (cell >= 0) return row;
    cell = row;
  }
  return -1;
}

void gather_cells(Input columns, View<const std::int64_t> rows, double* cells) {
  // A few units at a time, so that a table sorted by unit is read from memory only once.
  constexpr Index kUnits = 256, kTaskCells = Index{1} << 15;
  const Index step = round_up(ceil_divide(kTaskCells, rows.rows + 1), kUnits);
  parallel_for(ceil_divide(rows.columns, step), [=](Index task, const Worker&) {
    const Index end = std::min(rows.columns, (task + 1) * step);
    for (Index first = task * step; first < end; first += kUnits) {
      const Index count = std::min(kUnits, end - first);
      for (Index t = 0; t < rows.rows; ++t) {
        for (Index c = 0; c < columns.rows; ++c) {
          const double* column = &columns(c, 0);
          double* out = cells + (c * rows.rows + t) * rows.columns + first;
          for (Index i = 0; i < count; ++i) {
            const std::int64_t row = rows(t, first + i);
            out[i] = row < 0 ? NAN : column[checked(row, columns.columns) * columns.column_stride];
          }
        }
      }
    }
  });
}

void fill_gaps(const double* values, Index periods, Index units, bool backward, double* filled) {
  const auto fill = [units](const double* own, const double* other, double* out) {
    for (Index i = 0; i < units; ++i) {
      const double first = own[i], second = other[i];
      out[i] = first == first ? first : second;
    }
  };
  for (Index t = 0; t < periods; ++t) {
    fill(values + t * units, t ? filled + (t - 1) * units : values, filled + t * units);
  }
  if (!backward) return;
  const std::vector<double> zeros(units);
  for (Index t = periods - 1; t >= 0; --t) {
    double* row = filled + t * units;
    fill(row, t + 1 < periods ? row + units : zeros.data(), row);
  }
}

}  // namespace elsewise
