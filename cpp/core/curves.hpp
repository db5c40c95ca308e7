// Curves that are linear between shared knots, and flat beyond them.
#pragma once

#include "core/isa.hpp"
#include "core/matrix.hpp"

namespace elsewise {

// Writes (curves, count) values at x, from (curves, knots) heights. They are zero where x is NaN.
// The knots must rise. There are few, so every segment is visited and none is searched for.
template <Isa>
void interpolate(const double* knots, const Input& heights, const double* x, Index count,
                 double* out);

}  // namespace elsewise
