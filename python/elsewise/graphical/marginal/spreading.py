"""The regression of coupled real outcomes on their causes.

If each outcome follows a few causes and its neighbours, y = xC + yΛ + noise, then every cause
reaches every outcome: the slopes are C(I − Λ)⁻¹. No sparse set of slopes is near those, and free
ones would take up the hidden field. So C and Λ are fitted, by two-stage least squares.
"""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass

import numpy as np

from elsewise.base.arrays import Booleans, Floats, Integers
from elsewise.data.design import Design
from elsewise.graphical.marginal.edges import Edges
from elsewise.graphical.marginal.groups import group_series

_NEGLIGIBLE = 0.01  # A slope, in standard errors.
_LEAST_SAVING = 0.5  # Entries of C, for each outcome.
_FEW_PAIRS = 6  # Those of three sites, both ways round. Most of them may well be coupled.
_MOST_OUTCOMES = 32  # Mapping a fit back takes a coupling for each pair that the slopes reach.
_MOST_LENT = 3  # A slope, in deviations of the noise, that a hidden factor is no rival for.
_FACTOR_STEPS = 100
_FIRST_NUMBER = 2**40  # Past those of the groups' pools.


@dataclass(frozen=True)
class Spreading:
    slopes: Floats
    """(causes, outcomes)."""
    edges: Edges
    """The moves of C and Λ, as couplings of the causes to what the slopes leave of the outcomes."""

    @classmethod
    def if_coupled(
        cls, design: Design, causes: Integers, outcomes: Integers, free: Floats, linked: Booleans
    ) -> Spreading | None:
        """`free` are the slopes of least squares, and `linked` the entries that C must have."""
        if len(outcomes) > _MOST_OUTCOMES:
            return None
        correlation, series = design.correlation, group_series(design)
        among = correlation[np.ix_(causes, causes)]
        left = correlation[np.ix_(outcomes, outcomes)] - free.T @ among @ free
        noise = np.sqrt(left.diagonal())
        precision = np.linalg.inv(left / np.outer(noise, noise))
        pull = _pulls(design, series, outcomes, precision, noise)
        # A further factor ties most pairs, and neighbours only a few.
        if not 0 < np.count_nonzero(pull) <= (len(pull) - 1) * max(len(pull) / 2, 2):
            return None
        factors = 1 + sum(np.isin(columns, outcomes).any() for columns in series)
        slight = (np.abs(free) / noise).max() < _MOST_LENT
        if slight and _factors_explain(precision, int(factors), design.units):
            return None
        values, vectors = np.linalg.eigh(among)
        whiten = (vectors * np.sqrt(values.clip(0))).T
        totals = np.column_stack([np.isin(causes, columns) for columns in series])
        totals = whiten @ (totals * design.encoder.scale[causes, None])
        fitted, direct, linked = whiten @ free / noise, np.zeros_like(free), linked.copy()
        saved = 0.0
        for t, own in enumerate(precision.diagonal()):
            near = np.flatnonzero(pull[:, t])
            # The residuals' own estimate of Λ counts as further rows, in case the causes are weak.
            base = np.block(
                [[fitted[:, near], totals], [np.eye(len(near), len(near) + len(series))]]
            )
            target = np.concatenate([fitted[:, t], pull[near, t]])
            candidates = np.pad(whiten, ((0, len(near)), (0, 0)))
            price = math.log(design.units * len(causes)) / (design.units * own)
            alone = _forward(totals, whiten, fitted[:, t], linked[:, t], price)[2]
            linked[:, t], found, cost = _forward(base, candidates, target, linked[:, t], price)
            saved += alone - cost
            pull[near, t], direct[linked[:, t], t] = found[: len(near)], found[base.shape[1] :]
        # Uneven noise or a further factor ties the residuals too, but spreads no effect.
        if saved < _LEAST_SAVING * len(outcomes):
            return None
        slopes: Floats = direct @ np.linalg.inv(np.eye(len(outcomes)) - pull)
        slopes[np.abs(slopes) < _NEGLIGIBLE / math.sqrt(design.units)] = 0
        return cls(slopes * noise, _moves(design, causes, outcomes, slopes, linked, pull != 0))


def _pulls(
    design: Design, series: list[Integers], outcomes: Integers, precision: Floats, noise: Floats
) -> Floats:
    """Λ, from the entries of the residuals' precision that stand out from the hidden fields'."""
    sizes = np.sqrt(precision.diagonal())
    errors = np.outer(sizes, sizes) * math.sqrt(2 * math.log(design.units) / design.units)
    scale = design.encoder.scale[outcomes] * noise
    scales, apart = np.outer(scale, scale), ~np.eye(len(outcomes), dtype=bool)
    members = [member for columns in series if (member := np.isin(outcomes, columns)).any()]
    coupling = np.zeros_like(precision)
    for first, second in itertools.product(members, repeat=2):
        block = np.outer(first, second) & apart
        values, reach = precision[block] / scales[block], errors[block] / scales[block]
        if block.any():
            # The hidden fields add a constant: the commonest value, or else the least.
            alike = np.abs(values - values[:, None]) < reach
            votes = alike.sum(axis=1) * (len(values) > _FEW_PAIRS)
            usual = alike[np.lexsort((np.abs(values), -votes))[0]]
            coupling[block] = (values[usual].mean() - values) * scales[block]
    return np.where(np.abs(coupling) > errors, coupling, 0) / precision.diagonal()


def _factors_explain(precision: Floats, rank: int, units: int) -> bool:
    """Whether so many hidden factors leave of the partial correlations no more than chance."""
    sizes = np.sqrt(precision.diagonal())
    partial, apart = -precision / np.outer(sizes, sizes), ~np.eye(len(sizes), dtype=bool)
    shared = np.zeros_like(partial)
    for _ in range(_FACTOR_STEPS):
        values, vectors = np.linalg.eigh(np.where(apart, partial, shared))
        shared = vectors[:, -rank:] * values[-rank:].clip(0) @ vectors[:, -rank:].T
    misfit, pairs = units * np.square(partial - shared)[apart].sum() / 2, apart.sum() / 2
    return bool(misfit < pairs + 4 * math.sqrt(2 * pairs))


def _forward(
    base: Floats, candidates: Floats, target: Floats, chosen: Booleans, price: float
) -> tuple[Booleans, Floats, float]:
    """Adds candidates while one saves `price` in squares.

    Gives those chosen, the coefficients, and the whole cost as a number of prices.
    """
    chosen, wanted = chosen.copy(), np.column_stack([target, candidates])
    while True:
        columns = np.hstack([base, candidates[:, chosen]])
        found = np.linalg.lstsq(columns, wanted, rcond=None)[0]
        residual, *fresh = (wanted - columns @ found).T
        gains = (np.array(fresh) @ residual) ** 2 / (np.square(fresh).sum(axis=1) + 1e-12) * ~chosen
        if gains.max() <= price:
            return chosen, found[:, 0], float(residual @ residual / price + chosen.sum())
        chosen[gains.argmax()] = True


def _moves(
    design: Design,
    causes: Integers,
    outcomes: Integers,
    slopes: Floats,
    linked: Booleans,
    neighbours: Booleans,
) -> Edges:
    """An entry of C is a single edge. One of Λ moves an outcome along its neighbour's slopes."""
    rows, columns = np.nonzero(linked)
    edges = Edges.singles(design, causes[rows], outcomes[columns])
    edges |= Edges.singles(design, *outcomes[np.argwhere(neighbours).T])
    for t, outcome in enumerate(outcomes):
        beyond = slopes[:, neighbours[:, t]] * ~linked[:, [t]]
        directions, sizes, _ = np.linalg.svd(beyond, full_matrices=False)
        for direction in directions.T[sizes > 1 / math.sqrt(design.units)]:
            kept = np.abs(direction) > 1e-9
            low, high = np.minimum(causes[kept], outcome), np.maximum(causes[kept], outcome)
            name = np.array([-_FIRST_NUMBER - len(edges)])
            edges |= Edges(low, high, np.zeros_like(low), direction[kept], name)
    return edges
