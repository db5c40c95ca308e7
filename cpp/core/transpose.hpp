// Changing a matrix's layout at the speed of a copy.
#pragma once

#include "core/isa.hpp"
#include "core/matrix.hpp"

namespace elsewise {

// The two have the same shape, and any strides.
template <Isa>
void copy_matrix(const Input& from, const Output& to);

}  // namespace elsewise
