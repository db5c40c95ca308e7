// The vector operations that kernels are made of, each run as fast as the processor allows.
#pragma once

#include "core/isa.hpp"
#include "core/matrix.hpp"

namespace elsewise::bench {

enum class Operation { read, copy, fma, exp, log, uniform, normal };

// Does the operation on `count` values, a multiple of 4096. Only `read` and `copy` go through all
// of `in` and `out`; the rest stay in the first-level cache.
template <Isa>
void perform(Operation operation, const double* in, double* out, Index count);

}  // namespace elsewise::bench
