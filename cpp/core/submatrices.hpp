// Gaussian conditioning, where each unit sees its own subset of the cells.
#pragma once

#include <cstdint>

#include "core/isa.hpp"
#include "core/matrix.hpp"

namespace elsewise {

// Every array is row-major and contiguous.
struct Submatrices {
  const double* matrix = nullptr;       // (cells, cells), positive definite.
  const bool* chosen = nullptr;         // (units, cells)
  const double* weights = nullptr;      // (units)
  const double* values = nullptr;       // (units, columns, cells)
  const std::int64_t* order = nullptr;  // (count): the units to visit, each at most once.
  Index count = 0;
  Index columns = 0;
  Index cells = 0;
};

// With s a unit's chosen cells, writes matrix[s, s]⁻¹ values[s] to those cells of `solutions`, and
// adds weight · matrix[s, s]⁻¹ to `inverses`. Units with the same cells share one inversion if
// they are neighbours in `order`.
template <Isa>
void solve_submatrices(const Submatrices& problem, double* solutions, double* inverses);

}  // namespace elsewise
