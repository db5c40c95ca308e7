// Rows as patterns: each cell reduced to a place in a small table of its column.
//
// A mixture over such tables needs no transcendental function a cell, only look-ups and counts.
// Every array is row-major and contiguous.
#pragma once

#include <cstdint>

#include "core/matrix.hpp"

namespace elsewise {

// A cell's place is (bin of its prediction) · levels + (its level).
struct Places {
  const std::uint16_t* data = nullptr;
  Index rows = 0;
  Index columns = 0;
  Index size = 0;  // Every place is below this.
};

// Each column's linear prediction from the columns before it.
struct Predictions {
  const std::uint8_t* levels = nullptr;   // (rows, columns)
  const double* scores = nullptr;         // (rows, columns): the centred value of each level.
  const double* fitted = nullptr;         // (rows, columns)
  const double* shares = nullptr;         // (rows): each row's share of the regression's weight.
  const double* precisions = nullptr;     // (columns): of the residuals.
  const double* bins_per_unit = nullptr;  // (columns)
  Index rows = 0;
  Index columns = 0;
  Index level_count = 0;
  Index bins = 0;  // Centred on a prediction of zero.
};

// Takes each row's own influence out of its predictions, and writes the places.
void place_cells(const Predictions& predictions, std::uint16_t* places);

// Adds each row's `weights` (rows, components) to `counts` (components, columns, size).
void tally_places(const Places& places, const double* weights, Index components, double* counts);

// Adds each row's entries of `tables` (columns, size, components) to `totals` (rows, components).
void total_places(const Places& places, const double* tables, Index components, double* totals);

}  // namespace elsewise
