"""Eq. (9) as an exponential-cone program, over the entries above the diagonal."""

import cvxpy as cp
import numpy as np


def joint(x, basis):
    n, p = x.shape

    def call():
        scores = cp.Variable((n, basis.shape[1]))
        upper = cp.vec_to_upper_tri(cp.Variable(p * (p - 1) // 2), strict=True)
        field, coupling = scores @ basis.T, upper + upper.T
        loss = cp.sum(cp.exp(-cp.multiply(field + 2 * x @ coupling, x))) / n
        # With indicators for a basis, a bound on the scores is the bound on the fields.
        limits = [scores >= -1, scores <= 1, cp.norm1(coupling, axis=1) <= 1]
        gaps = {"tol_gap_abs": 1e-6, "tol_gap_rel": 1e-6, "tol_feas": 1e-6}
        cp.Problem(cp.Minimize(loss), limits).solve(cp.CLARABEL, **gaps)
        return np.asarray(field.value), np.asarray(coupling.value)

    return call
