#include "core/patterns.hpp"

#include <algorithm>

#include "core/parallel.hpp"

namespace elsewise {
namespace {

template <class Function>
void for_each_row(Index rows, const Function& function) {
  constexpr Index kRows = 1024;
  parallel_for(ceil_divide(rows, kRows), [&](Index task, const Worker&) {
    for (Index row = task * kRows; row < std::min(rows, (task + 1) * kRows); ++row) function(row);
  });
}

// Sums `kWidth` neighbouring components at once, in registers.
template <Index kWidth>
void add_entries(const Places& places, Index row, const double* tables, Index components,
                 double* totals) {
  double sums[kWidth] = {};
  for (Index t = 0; t < places.columns; ++t) {
    const Index place = places.data[row * places.columns + t];
    const double* entries = tables + (t * places.size + place) * components;
    for (Index k = 0; k < kWidth; ++k) sums[k] += entries[k];
  }
  for (Index k = 0; k < kWidth; ++k) totals[k] += sums[k];
}

}  // namespace

void place_cells(const Predictions& given, std::uint16_t* places) {
  constexpr double kMostLeverage = 0.9;
  // So few columns overfit little, and give a prediction so few values that moving one across a
  // bin's edge would give the cell's own level away.
  constexpr Index kFewColumns = 8;
  const auto bins = static_cast<double>(given.bins);
  for_each_row(given.rows, [&](Index row) {
    // Residuals from earlier columns are uncorrelated, so leverage is a running sum of squares.
    const double share = given.shares[row];
    double leverage = 0;
    for (Index t = 0, cell = row * given.columns; t < given.columns; ++t, ++cell) {
      const double residual = given.scores[cell] - given.fitted[cell];
      const double held_out =
          given.scores[cell] - residual / (1 - std::min(leverage, kMostLeverage));
      if (t >= kFewColumns) leverage += share * residual * residual * given.precisions[t];
      const double bin =
          std::min(bins - 1, std::max(0., held_out * given.bins_per_unit[t] + bins / 2));
      places[cell] = static_cast<std::uint16_t>(static_cast<Index>(bin) * given.level_count +
                                                given.levels[cell]);
    }
  });
}

void tally_places(const Places& places, const double* weights, Index components, double* counts) {
  parallel_for(components, [&](Index k, const Worker&) {
    double* own = counts + k * places.columns * places.size;
    for (Index row = 0; row < places.rows; ++row) {
      const double weight = weights[row * components + k];
      if (weight == 0) continue;
      const std::uint16_t* cells = places.data + row * places.columns;
      for (Index t = 0; t < places.columns; ++t) own[t * places.size + cells[t]] += weight;
    }
  });
}

void total_places(const Places& places, const double* tables, Index components, double* totals) {
  for_each_row(places.rows, [&](Index row) {
    double* own = totals + row * components;
    Index k = 0;
    for (; k + 4 <= components; k += 4)
      add_entries<4>(places, row, tables + k, components, own + k);
    for (; k < components; ++k) add_entries<1>(places, row, tables + k, components, own + k);
  });
}

}  // namespace elsewise
