// Gibbs sampling of a row's true values given its record, in which cells are missing or may be
// wrong.
#pragma once

#include "core/conditionals.hpp"
#include "core/isa.hpp"

namespace elsewise {

// An error of size d, recorded less true, falls in bin kErrorBins / 2 + kBinsPerFold asinh(d),
// rounded down. The outermost bins have no end.
constexpr Index kErrorBins = 128;
constexpr double kBinsPerFold = 8;

// Real data has heavier tails than a Gaussian, which must not pass for errors. So a right record on
// the real line is weighed by a mixture of the conditional with itself stretched by these factors.
constexpr Index kStretchCount = 5;
constexpr double kStretches[kStretchCount] = {0.6, 1, 1.7, 3, 6};

// A variable is one column, or a category: a run of two-level columns of which at most one is high.
// In a suspect row it is wrong with the chance in `rates`. A wrong level is any of the others
// alike, and a wrong number is off by an amount with the density in `sizes`.
struct Records {
  Input recorded;  // NaN where missing. A number may lie outside its support, but not a level.
  Input start;     // Like `recorded`, on the supports.
  Input suspect;   // (rows, 1): zero, or a suspect row's weight in `counts`.
  const std::uint64_t* keys = nullptr;
  std::uint64_t seed = 0;
  Index sweeps = 0;
  Index averaged = 0;  // How many of the last sweeps go into `mean`, `chance` and `counts`.

  Index variables = 0;
  const std::int64_t* edges = nullptr;  // Variable v has the columns [edges[v], edges[v + 1]).
  const double* rates = nullptr;
  const double* sizes = nullptr;  // (variables, kErrorBins)
  const double* tails = nullptr;  // (variables, kStretchCount): the weight of each stretch.

  Output state;
  Output mean;               // Like `recorded`.
  Output chance;             // (rows, variables): that a recorded value is wrong.
  double* counts = nullptr;  // Like `sizes`, starting at zero: the expected errors in each bin.
};

template <Isa>
void sample_posterior(const Conditionals& model, const Records& records);

}  // namespace elsewise
