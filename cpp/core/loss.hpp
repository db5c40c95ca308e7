// The sum over rows and columns of a loss on each cell's conditional, and its derivatives.
#pragma once

#include "core/conditionals.hpp"
#include "core/isa.hpp"

namespace elsewise {

enum class Loss {
  pseudolikelihood,  // -log of the conditional density
  screening,         // exp(-natural parameters · statistics centred under the uniform measure)
};

// The parameters are the slots, followed by the last `learned` columns of the basis, column by
// column. Second derivatives are Gauss-Newton's: exact for the slots, where the field is linear.
struct LossPass {
  Loss loss = Loss::pseudolikelihood;
  Input x;
  Input offset;   // Optional, like x: added to the field.
  Input weights;  // Optional, like x.
  Index learned = 0;

  // Sums, which start at zero. All but the first two are optional.
  double* value = nullptr;
  double* gradient = nullptr;
  double* blocks = nullptr;  // Each column's square over its own slots; read the lower triangle.
  double* mixed = nullptr;   // (slots, p): a slot against a step in its column's field along x_u.
  double* outer = nullptr;   // (pairs l ≤ j, p, p): learned columns j and l; the lower triangles.

  // Of the screening loss: above zero if a cell lies off its support or has no finite field.
  Index* off_support = nullptr;

  // Results by row, all optional.
  Output cell_gradient;   // Like x: the derivative with respect to the field.
  Output cell_curvature;  // Like x: the second derivative.
  Output row_gradient;    // (rows, parameters), with contiguous columns.
  double* row_value = nullptr;
};

// The lengths of a pass's sums.
struct LossSizes {
  Index gradient, blocks = 0, mixed, outer;

  LossSizes(const Conditionals& model, Index learned)
      : gradient(model.slots() + learned * model.columns()),
        mixed(model.slots() * model.columns()),
        outer(learned * (learned + 1) / 2 * model.columns() * model.columns()) {
    for (Index t = 0; t < model.columns(); ++t) {
      const Index size = model.starts[t + 1] - model.starts[t];
      blocks += size * size;
    }
  }
};

// The value is infinite, and nothing else is written, if a conditional cannot be normalised.
template <Isa>
void evaluate_loss(const Conditionals& model, const LossPass& pass);

}  // namespace elsewise
