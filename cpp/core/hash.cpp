#include "core/hash.hpp"

#include <algorithm>
#include <cstring>
#include <unordered_map>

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

std::vector<std::int64_t> number_keys(const std::uint64_t* keys, Index count,
                                      std::int64_t* numbers) {
  std::vector<std::int64_t> firsts;
  std::unordered_map<std::uint64_t, std::int64_t> known;
  for (Index i = 0; i < count; ++i) {
    const auto [entry, fresh] = known.try_emplace(keys[i], firsts.size());
    if (fresh) firsts.push_back(i);
    numbers[i] = entry->second;
  }
  return firsts;
}

}  // namespace elsewise
