// Gibbs sampling, one chain a row.
#pragma once

#include "core/conditionals.hpp"
#include "core/isa.hpp"

namespace elsewise {

// A sweep draws each column in turn from its conditional. Given columns are clamped. The model has
// no scores: to sample a hidden factor, make it a column.
struct Chains {
  Input start;
  Input offset;  // Optional, like `start`: added to the field.
  Input free;    // Optional, like `start`: a cell that is zero here is clamped too.
  const std::uint64_t* keys = nullptr;  // With the seed, a row's key fixes its random numbers.
  std::uint64_t seed = 0;
  Index sweeps = 0;
  Index averaged = 0;  // How many of the last sweeps go into `mean`.

  Output state;  // Optional: where each chain ends.
  Output mean;   // Optional: averaged conditional means, which vary less than draws do.
};

template <Isa>
void run_chains(const Conditionals& model, const Chains& chains);

}  // namespace elsewise
