// Small dense linear algebra, with a different matrix in each lane. Matrices are row-major. All is
// inlined, so that a constant size unrolls its loops.
#pragma once

#include <algorithm>

#include "kernels/simd.hpp"

namespace elsewise::ELSEWISE_ISA {

// Σ a[k · a_step] b[k · b_step]. Either side may hold plain numbers, shared by the lanes.
template <class A, class B>
[[gnu::always_inline]] inline Vec dot(Index count, const A* a, const B* b, Index a_step = 1,
                                      Index b_step = 1) {
  Vec even(0.), odd(0.);
  Index k = 0;
  for (; k + 1 < count; k += 2) {
    even = fma(Vec(a[k * a_step]), Vec(b[k * b_step]), even);
    odd = fma(Vec(a[(k + 1) * a_step]), Vec(b[(k + 1) * b_step]), odd);
  }
  if (k < count) even = fma(Vec(a[k * a_step]), Vec(b[k * b_step]), even);
  return even + odd;
}

// Overwrites the lower triangle with its Cholesky factor, whose diagonal is stored inverted.
// The matrix is a posterior precision, which is at least the identity if the likelihood is concave.
// A floor on the pivots keeps Newton's step uphill where it is not, or where rounding has spoilt
// one.
[[gnu::always_inline]] inline void factorise(Index d, Vec* matrix) {
  constexpr double kLeastPivot = 0.1;
  for (Index j = 0; j < d; ++j) {
    Vec* row = matrix + j * d;
    for (Index k = 0; k < j; ++k) {
      row[k] = (row[k] - dot(k, row, matrix + k * d)) * matrix[k * d + k];
    }
    row[j] = 1. / sqrt(max(row[j] - dot(j, row, row), Vec(kLeastPivot)));
  }
}

// Overwrites x with the solution of factor · solution = x.
[[gnu::always_inline]] inline void solve_lower(Index d, const Vec* factor, Vec* x) {
  for (Index j = 0; j < d; ++j) x[j] = (x[j] - dot(j, factor + j * d, x)) * factor[j * d + j];
}

// The same for factorᵀ.
[[gnu::always_inline]] inline void solve_upper(Index d, const Vec* factor, Vec* x) {
  for (Index j = d - 1; j >= 0; --j) {
    for (Index k = j + 1; k < d; ++k) x[j] -= factor[k * d + j] * x[k];
    x[j] *= factor[j * d + j];
  }
}

// The same for factor · factorᵀ.
[[gnu::always_inline]] inline void solve(Index d, const Vec* factor, Vec* x) {
  solve_lower(d, factor, x);
  solve_upper(d, factor, x);
}

[[gnu::always_inline]] inline void invert(Index d, const Vec* factor, Vec* inverse) {
  std::fill_n(inverse, d * d, Vec(0.));
  for (Index j = 0; j < d; ++j) {
    inverse[j * d + j] = 1.;
    solve(d, factor, inverse + j * d);
  }
}

}  // namespace elsewise::ELSEWISE_ISA
