// Keys for rows that have no id.
#pragma once

#include <cstdint>

#include "core/matrix.hpp"

namespace elsewise {

// Hashes each row of standardised values into `keys`, which start at zero. Values are first rounded
// to a grid far coarser than a change of the user's units can disturb.
void hash_rows(const Input& x, std::uint64_t* keys);

}  // namespace elsewise
