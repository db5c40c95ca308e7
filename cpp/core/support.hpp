// The values a column can take.
#pragma once

#include "core/matrix.hpp"

namespace elsewise {

// A column's sufficient statistics are x, x², and for levels any tabulated ones. Their natural
// parameters are the field and the "shape": the curvature, then the weight of each table.
constexpr Index kMostStatistics = 12;

struct Support {
  enum class Kind { given, levels, interval, real };  // A given column has no conditional.

  static constexpr double kRounding = 1e-7;  // Of the range: how far off a value may lie.

  Kind kind = Kind::given;
  Index count = 0;                 // Of levels, or 2 for the ends of an interval.
  Index tables = 0;                // Of tabulated statistics, each with mean zero over the levels.
  const double* values = nullptr;  // Levels or ends in rising order, then one row for each table.

  bool two_levels() const { return kind == Kind::levels && count == 2; }
  double low() const { return values[0]; }
  double high() const { return values[count - 1]; }
  double tabulated(Index table, Index level) const { return values[(table + 1) * count + level]; }
};

// Gauss-Legendre quadrature on [0, 1].
struct Quadrature {
  static constexpr int kNodes = 20;
  double nodes[kNodes];
  double weights[kNodes];
};

const Quadrature& gauss_legendre();

}  // namespace elsewise
