// The values a column can take, and what code outside families/ may know of its distribution.
#pragma once

#include <string_view>

#include "core/matrix.hpp"

namespace elsewise {

// A column's sufficient statistics are x, x², and for levels any tabulated ones. Their natural
// parameters are the field and the "shape": the curvature, then the weight of each table.
constexpr Index kMostStatistics = 12;

// The default is that of a column that is taken as given, and has no conditional.
struct Support {
  static constexpr double kRounding = 1e-7;  // Of the range: how far off a value may lie.

  // Knots are the numbers that define the support. In an undirected model they are its levels in
  // rising order, or the two ends of an interval, or none for the real line.
  Index count = 0;                 // Of knots.
  Index tables = 0;                // Of tabulated statistics, each with mean zero over the levels.
  const double* values = nullptr;  // The knots, then one row for each table.

  // From the family's class. See families/family.hpp.
  Index family = -1;  // Its place in the registry.
  Index shapes = 0;
  bool gaussian = false, binary = false, discrete = false, undirected = true;

  bool given() const { return family < 0; }
  bool interval() const { return undirected && !discrete && count == 2; }
  double low() const { return values[0]; }
  double high() const { return values[count - 1]; }
  double tabulated(Index table, Index level) const { return values[(table + 1) * count + level]; }
};

// `family` is the name of a Python class. Throws std::invalid_argument unless a registered family
// of that name takes so many knots and tables.
Support make_support(std::string_view family, Index count, Index tables, const double* values);

}  // namespace elsewise
