// From a long table's rows to a grid of periods by units.
#pragma once

#include <cstdint>
#include <vector>

#include "core/matrix.hpp"

namespace elsewise {

using Codes = View<const std::int64_t>;  // One contiguous row.

// Writes each value's place among the distinct ones, and returns the last position of each of
// those. Values run from `low` to under `low + span`, and a table of that length is made.
std::vector<std::int64_t> rank_integers(Codes values, std::int64_t low, Index span,
                                        std::int64_t* places);

// Writes the table's row for each period and unit, or −1. Returns a row whose cell an earlier one
// holds, or −1. Throws std::invalid_argument if a code is out of range.
Index arrange_rows(Codes units, Codes times, Codes period_of_time, View<std::int64_t> rows);

// Writes (columns, periods, units) cells from (columns, table rows) values, NaN where `rows` is −1.
void gather_cells(Input columns, View<const std::int64_t> rows, double* cells);

// Writes (periods, units) values with each NaN replaced by the unit's last number before it. If
// `backward` too, one with none before it gets the first number after it, or else zero.
void fill_gaps(const double* values, Index periods, Index units, bool backward, double* filled);

}  // namespace elsewise
