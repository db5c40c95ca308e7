"""Two estimators of an Ising model that search every candidate, and so take exponential time."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, log_softmax

from elsewise.base.arguments import count, finite_array, require_symmetric, size
from elsewise.base.arrays import Floats, Integers
from elsewise.base.progress import advance, progress
from elsewise.base.threads import serial_blas
from elsewise.paper.interval_mean import first_half, held_count, interval_means

MOST_NET_WORK = 10**8
MOST_YATRACOS_COLUMNS = 16
MOST_YATRACOS_WORK = 2**36
_PIECE = 2**18


@serial_blas
def net(
    x: ArrayLike,
    degree: int,
    epsilon: float,
    *,
    delta: float = 0.05,
    width: float = 1.0,
    seed: int = 0,
) -> Floats:
    """The paper's eq. (17) on ±1 rows with no field: a symmetric (p, p) coupling Θ.

    For each column, it finds the w = 4Θ_t whose logistic loss has the smallest gradient, judged by
    the largest `interval_mean` of uᵀ∇ℓ(w). The w have `degree` non-zeros and lie on a γ-net of the
    ball of radius 2·`width`, with γ = max(ε/p, log(1/δ)/n). The u have twice as many, on a ½-net of
    the sphere. The two estimates of each edge are averaged.

    Refuses if p × (points of both nets) × min(n, 2^(p−1)) exceeds 10⁸.
    """
    spins = _spins(x)
    n, p = spins.shape
    first = first_half(n, seed)
    held = held_count(int(first.sum()), epsilon, delta)
    degree = min(count("degree", degree, least=1), p - 1)
    spread, gamma = min(2 * degree, p - 1), max(epsilon / p, math.log(1 / delta) / n)
    # A cube's centre is within half its diagonal of every point in it.
    step, radius = 2 * gamma / math.sqrt(degree), 2 * size("width", width) + gamma
    reach, cuts = int(radius / step), max(math.ceil(2 * math.sqrt(spread - 1)), 1)
    points = math.comb(p - 1, degree) * (2 * reach + 1) ** degree
    points += math.comb(p - 1, spread) * (cuts + 1) ** spread
    if p * points * min(n, 2 ** (p - 1)) > MOST_NET_WORK:
        raise _too_large(
            f"With {p} columns, degree {degree} and epsilon={epsilon:g}, the nets need more than "
            f"{MOST_NET_WORK:.0e} scores"
        )

    ball = _grid(step * np.arange(-reach, reach + 1), degree)
    candidates = _placed(ball[np.linalg.norm(ball, axis=1) <= radius], p - 1)
    candidates = candidates[np.argsort(np.abs(candidates).sum(axis=1), kind="stable")]
    cube = _grid(np.linspace(-1, 1, cuts + 1), spread)
    faces = cube[np.abs(cube).max(axis=1) == 1]
    directions = _placed(faces / np.linalg.norm(faces, axis=1, keepdims=True), p - 1)

    spins, rows = spins[np.lexsort(spins.T)], np.zeros((p, p))
    with progress("Searching the net", total=p, unit="columns"):
        for t in range(p):
            others = np.arange(p) != t
            agreements = spins[:, others] * spins[:, [t]]
            products, kind = np.unique(agreements, return_inverse=True, axis=0)
            kind = kind.ravel()  # NumPy 2.0.0 alone makes it a column.
            halves = (np.bincount(kind[half], minlength=len(products)) for half in (first, ~first))
            rows[t, others] = _least_gradient(candidates, directions, products, *halves, held=held)
            advance()
    return (rows + rows.T) / 8


@serial_blas
def yatracos(x: ArrayLike, candidates: Iterable[ArrayLike]) -> Floats:
    """The paper's eq. (16) on ±1 rows with no field: the best of some (p, p) couplings Θ.

    The best has the smallest largest gap between its probability and the share of rows, over the
    sets {x : P₁(x) > P₂(x)} of all pairs of candidates. Of equals, it is the first.

    Refuses more than 16 columns, or if candidates³ × max(2^p, 32) exceeds 2³⁶.
    """
    spins = _spins(x)
    p = spins.shape[1]
    if p > MOST_YATRACOS_COLUMNS:
        raise _too_large(f"`yatracos` takes {MOST_YATRACOS_COLUMNS} columns, but got {p}")
    most = int((MOST_YATRACOS_WORK / max(2**p, 32)) ** (1 / 3) + 1e-9)
    given = list(itertools.islice(candidates, most + 1))
    if len(given) > most:
        raise _too_large(f"With {p} columns `yatracos` takes {most} candidates, but got more")
    if not given:
        raise ValueError("`candidates` is empty. Give at least one (p, p) coupling.")
    couplings = [_coupling(each, number, p) for number, each in enumerate(given)]

    states = _grid(np.array([-1.0, 1.0]), p)
    logs = log_softmax([(states @ each * states).sum(axis=1) for each in couplings], axis=1)
    seen = np.bincount((spins > 0) @ 2 ** np.arange(p)[::-1], minlength=2**p) / len(spins)
    excess, gaps = np.exp(logs) - seen, np.zeros(len(logs))
    with progress("Comparing", total=len(logs), unit="candidates"):
        for own in logs:
            sets = own > logs + 1e-10  # States that are equally likely must not be told apart.
            gaps = np.maximum(gaps, np.abs(sets @ excess.T).max(axis=0))
            advance()
    return couplings[int((gaps <= gaps.min() + 1e-12).argmax())]


def _least_gradient(
    candidates: Floats, directions: Floats, products: Floats, *halves: Integers, held: int
) -> Floats:
    """The exact minimax. The worst direction of each candidate tried bounds all the others."""

    def sizes(w: Floats, u: Floats) -> Floats:
        w, u = np.broadcast_arrays(w, u)
        found, rows = [], max(_PIECE // len(products), 1)
        for span in (slice(start, start + rows) for start in range(0, len(w), rows)):
            scores = np.round(-expit(-w[span] @ products.T) * (u[span] @ products.T), 12)
            found.append(interval_means(scores, halves[0], halves[1], held))
        return np.abs(np.concatenate(found)).round(10)

    bounds, lowest = np.zeros(len(candidates)), np.inf
    while True:
        best = int(bounds.argmin())
        along = sizes(candidates[best], directions)
        if along.max() <= bounds[best]:
            return candidates[best]
        lowest, bounds[best] = min(lowest, along.max()), along.max()
        bounds = np.maximum(bounds, sizes(candidates, directions[along.argmax()]))
        candidates, bounds = candidates[bounds <= lowest + 1e-9], bounds[bounds <= lowest + 1e-9]


def _grid(values: Floats, dimensions: int) -> Floats:
    return np.stack(np.meshgrid(*[values] * dimensions, indexing="ij"), -1).reshape(-1, dimensions)


def _placed(points: Floats, length: int) -> Floats:
    """Every way to put the points' coordinates, in order, into vectors of this length."""
    places = list(itertools.combinations(range(length), points.shape[1]))
    vectors = np.zeros((len(places), len(points), length))
    for block, place in zip(vectors, places, strict=True):
        block[:, place] = points
    return vectors.reshape(-1, length)


def _spins(x: ArrayLike) -> Floats:
    spins = finite_array("x", x)
    if spins.ndim != 2 or not len(spins) or spins.shape[1] < 2:
        raise ValueError(
            f"`x` must have rows and two or more columns, but has shape {spins.shape}."
        )
    if (stray := np.abs(spins) != 1).any():
        row, t = np.argwhere(stray)[0]
        raise ValueError(
            f"`x` must hold only −1 and 1, but has {spins[row, t]:g} in row {row}, column {t}. "
            "Recode it, or use fit(..., robust=True), which takes any support."
        )
    return spins


def _coupling(values: ArrayLike, number: int, p: int) -> Floats:
    name = f"candidates[{number}]"
    coupling = finite_array(name, values)
    if coupling.shape != (p, p):
        raise ValueError(f"`{name}` must have shape {(p, p)}, but has {coupling.shape}.")
    require_symmetric(name, coupling)
    return coupling


def _too_large(reason: str) -> ValueError:
    return ValueError(f"{reason}: it takes exponential time. Use fit(..., robust=True) instead.")
