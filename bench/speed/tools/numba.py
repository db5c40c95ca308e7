"""Gibbs sampling in numba, on tiles of chains, so that the loops over a tile vectorise."""

import math

import numba
import numpy as np
from scipy import sparse

TILE = 64
compiled = numba.njit(fastmath=True, error_model="numpy")
inlined = numba.njit(fastmath=True, error_model="numpy", inline="always")


@inlined
def _uniform(counter):
    """SplitMix64, which is several times as fast as numba's own generator."""
    z = np.uint64(counter) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return (np.int64((z ^ (z >> np.uint64(31))) >> np.uint64(12)) + 0.5) * 2.0**-52


@compiled
def _draw_spins(h, curvature, x, counter, rng):
    for i in range(len(h)):
        h[i] = math.exp(-2 * h[i])
    for i in range(len(h)):
        x[i] = 1.0 if _uniform(counter + i) * (1 + h[i]) < 1 else -1.0


@inlined
def _standard_between(low, high, rng):
    """Robert's (1995) choice of a uniform, normal or exponential proposal, for low + high ≥ 0."""
    if high - low < 1 / max(low, 1.0):
        while True:
            z = low + (high - low) * rng.random()
            if 2 * rng.standard_exponential() > z * z - max(low, 0.0) ** 2:
                return z
    while low < 0.4:
        z = rng.standard_normal()
        z = abs(z) if low > 0 else z
        if low <= z <= high:
            return z
    rate = (low + math.sqrt(low * low + 4)) / 2
    while True:
        z = low + rng.standard_exponential() / rate
        if z <= high and 2 * rng.standard_exponential() > (z - rate) ** 2:
            return z


@compiled
def _draw_truncated(h, curvature, x, counter, rng):
    deviation = math.sqrt(-0.5 / curvature)
    for i in range(len(h)):
        mean = abs(h[i]) * deviation**2
        z = _standard_between((mean - 1) / deviation, (mean + 1) / deviation, rng)
        x[i] = math.copysign(1.0, h[i]) * (mean - deviation * z)


def _sampler(draw, field, coupling, sweeps):
    @numba.njit(fastmath=True, error_model="numpy", parallel=True)
    def run(field, starts, sources, weights, diagonal, generators):
        n, p = field.shape
        result = np.empty((n, p))
        for tile in numba.prange(len(generators)):
            rng, rows = generators[np.int64(tile)], slice(tile * TILE, (tile + 1) * TILE)
            offset = np.ascontiguousarray(field[rows].T)
            x, h = np.ones_like(offset), np.empty(offset.shape[1])
            for sweep in range(sweeps):
                for t in range(p):
                    for i in range(len(h)):
                        h[i] = offset[t, i]
                    for slot in range(starts[t], starts[t + 1]):
                        weight, other = weights[slot], x[sources[slot]]
                        for i in range(len(h)):
                            h[i] += weight * other[i]
                    draw(h, diagonal[t], x[t], (sweep * p + t) * n + np.int64(tile) * TILE, rng)
            result[rows] = x.T
        return result

    diagonal = np.diag(coupling).copy()
    edges = sparse.csr_array(2 * (coupling - np.diag(diagonal)))
    seeds = range(math.ceil(len(field) / TILE))
    generators = numba.typed.List(np.random.Generator(np.random.SFC64(seed)) for seed in seeds)
    return lambda: run(field, edges.indptr, edges.indices, edges.data, diagonal, generators)


def spins(**inputs):
    return _sampler(_draw_spins, **inputs)


def truncated(**inputs):
    """On [−1, 1], for a negative diagonal."""
    return _sampler(_draw_truncated, **inputs)
