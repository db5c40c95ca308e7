// The paper's estimate of a unit's measurement errors: eq. (17) at the field of eq. (20).
#pragma once

#include "core/matrix.hpp"

namespace elsewise {

// For each row i, minimises Σ_t terms(i, t) exp(slopes(i, t) Σ_j coupling(t, j) Δ_j) over the Δ
// with at most `most` entries that are not zero and |Δ_j| ≤ bounds[j]. Every choice of entries is
// tried, and the loss is convex in each. `errors` starts at zero.
void find_sparse_errors(const Input& terms, const Input& slopes, const Input& coupling,
                        const double* bounds, Index most, const Output& errors);

}  // namespace elsewise
