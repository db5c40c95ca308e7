#include "core/hash.hpp"

#include <algorithm>
#include <cstring>

#include "core/parallel.hpp"

namespace elsewise {

void hash_rows(const Input& x, std::uint64_t* keys) {
  constexpr Index kRows = 1024;
  constexpr double kRounder = 0x1.8p40;      // Adding it rounds to a multiple of 2⁻¹².
  constexpr double kShift = 0.37 * 0x1p-12;  // Moves round numbers off the grid's boundaries.
  parallel_for(ceil_divide(x.rows, kRows), [&](Index task, const Worker&) {
    const Index end = std::min(x.rows, (task + 1) * kRows);
    for (Index column = 0; column < x.columns; ++column) {
      for (Index row = task * kRows; row < end; ++row) {
        const double rounded = (x(row, column) + kShift) + kRounder;
        std::uint64_t bits = 1;
        if (rounded == rounded) std::memcpy(&bits, &rounded, sizeof bits);  // All NaNs are alike.
        const std::uint64_t product = (keys[row] + bits) * 0x9e3779b97f4a7c15;
        keys[row] = product ^ (product >> 29);
      }
    }
  });
}

}  // namespace elsewise
