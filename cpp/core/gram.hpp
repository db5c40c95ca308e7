// Cross-products of tall matrices, with the same bits on any number of threads.
#pragma once

#include "core/isa.hpp"
#include "core/matrix.hpp"

namespace elsewise {

// Writes aᵀb to `out`, which is row-major and starts at zero. When a and b are one object,
// half the work is saved.
template <Isa>
void gram(const Input& a, const Input& b, double* out);

}  // namespace elsewise
