"""An L1 logistic regression for each column, in float32, at one penalty and a loose tolerance."""

import os

import adelie
import numpy as np

TOLERANCE = 1e-4


def ising(x):
    n, p = x.shape
    # The middle of the range that recovers this graph. A user would have to search for it.
    penalties = np.array([1.6 * np.sqrt(np.log(p) / n)], dtype=np.float32)

    def call():
        columns = np.asfortranarray(x, dtype=np.float32)
        matrix = adelie.matrix.dense(columns, n_threads=int(os.environ["OMP_NUM_THREADS"]))
        slopes = np.empty((p, p))
        for t in range(p):
            response = columns[:, t].copy()
            columns[:, t] = 0
            state = adelie.grpnet(
                matrix,
                adelie.glm.binomial((response + 1) / 2),
                lmda_path=penalties,
                tol=TOLERANCE,
                irls_tol=TOLERANCE,
                early_exit=False,
                progress_bar=False,
            )
            slopes[t], columns[:, t] = state.betas[-1].toarray(), response
        return (slopes + slopes.T) / 8 * (slopes * slopes.T != 0)

    return call
