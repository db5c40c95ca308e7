"""The screening loss on ±1, compiled in float64, with the data already on the device.

Gradients are written out, and rows are taken in blocks: both are faster than `jax.grad`.
"""

import jax
import jax.numpy as jnp
import numpy as np

jax.config.update("jax_enable_x64", True)


def _screening(x, field, coupling, *, rows, fields_of, gradient_of):
    def step(sums, block):
        values, offsets = block
        cells = jnp.exp(-values * (offsets + 2 * fields_of(values))) / len(x)
        slopes = -values * cells
        return (sums[0] + cells.sum(), sums[1] + gradient_of(slopes, values)), slopes

    scan = jax.jit(lambda blocks: jax.lax.scan(step, (0.0, jnp.zeros_like(coupling)), blocks))
    blocks = [jnp.asarray(a.reshape(-1, rows, x.shape[1])) for a in (x, field)]

    def call():
        (value, gradient), slopes = scan(blocks)
        return float(value), np.asarray(slopes).reshape(x.shape), np.asarray(gradient)

    return call


def dense_screening(x, field, coupling):
    def gradient_of(slopes, values):
        one_sided = slopes.T @ values
        return one_sided + one_sided.T

    return _screening(
        x, field, coupling, rows=1000, fields_of=lambda v: v @ coupling, gradient_of=gradient_of
    )


def sparse_screening(x, field, coupling):
    t, u = np.nonzero(coupling)
    neighbours, weights = (a.reshape(len(coupling), -1) for a in (u, coupling[t, u]))

    def fields_of(values):
        return sum(w[:, None] * values.T[k] for w, k in zip(weights.T, neighbours.T, strict=True)).T

    def gradient_of(slopes, values):
        return (slopes.T[t] * values.T[u] + slopes.T[u] * values.T[t]).sum(axis=1)

    return _screening(
        x, field, coupling[t, u], rows=100, fields_of=fields_of, gradient_of=gradient_of
    )
