"""The screening loss on ±1 in NumPy and SciPy: in place, in blocks of rows that stay in cache."""

import subprocess
import sys

import numpy as np
from scipy import sparse

SPARSE_ROWS, DENSE_ROWS = 200, 512


def _differentiate(minus_field, x, n):
    """Turns minus the fields into the loss's derivatives there, and returns the loss."""
    minus_field *= x
    np.exp(minus_field, out=minus_field)
    value = minus_field.sum() / n
    minus_field *= x
    minus_field *= -1 / n
    return value


def sparse_screening(x, field, coupling):
    coupling, (n, p) = sparse.csr_array(coupling), x.shape

    def call():
        factor, neighbours = -2 * coupling, coupling.indices.reshape(p, -1)
        value, cells, sums = 0.0, np.empty_like(x), np.zeros(neighbours.shape)
        for first in range(0, n, SPARSE_ROWS):
            rows = slice(first, first + SPARSE_ROWS)
            block = np.ascontiguousarray(x[rows].T)
            work = np.subtract((factor @ block).T, field[rows], out=cells[rows])
            value += _differentiate(work, x[rows], n)
            sums += (block[neighbours] @ np.ascontiguousarray(work.T)[..., None])[..., 0]
        one_sided = sparse.csr_array((sums.ravel(), coupling.indices, coupling.indptr))
        return value, cells, (one_sided + one_sided.T).data

    return call


def dense_screening(x, field, coupling):
    def call():
        factor, value, cells, one_sided = -2 * coupling, 0.0, np.empty_like(x), 0 * coupling
        for first in range(0, len(x), DENSE_ROWS):
            rows = slice(first, first + DENSE_ROWS)
            work = np.matmul(x[rows], factor, out=cells[rows])
            work -= field[rows]
            value += _differentiate(work, x[rows], len(x))
            one_sided += work.T @ x[rows]
        return value, cells, one_sided + one_sided.T

    return call


def startup():
    return lambda: subprocess.check_call([sys.executable, "-c", "import numpy, scipy.linalg"])
