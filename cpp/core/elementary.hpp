// The core's own elementary functions, exposed so that tests can hold them to their stated error.
#pragma once

#include "core/isa.hpp"
#include "core/matrix.hpp"

namespace elsewise {

enum class Elementary { exp, expm1, log, log1p };

template <Isa>
void apply_elementary(Elementary function, const double* x, Index count, double* out);

}  // namespace elsewise
