// Keys for rows that have no id.
#pragma once

#include <cstdint>
#include <vector>

#include "core/matrix.hpp"

namespace elsewise {

// Hashes each row of standardised values into `keys`, which start at zero. Values are first rounded
// to a grid far coarser than a change of the user's units can disturb.
void hash_rows(const Input& x, std::uint64_t* keys);

// Numbers the distinct keys in the order in which they first occur, and returns those places.
std::vector<std::int64_t> number_keys(const std::uint64_t* keys, Index count,
                                      std::int64_t* numbers);

}  // namespace elsewise
