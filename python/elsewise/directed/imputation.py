"""Expected values of missing outcomes, given the unit's rows before and after them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from elsewise.base.arrays import Floats
from elsewise.data.grid import Grid, from_first
from elsewise.data.plans import Plan
from elsewise.directed.fit import Fit
from elsewise.directed.simulator import DRAWS, Simulator, with_tiles
from elsewise.directed.system import NONE


def impute(grid: Grid, fits: Sequence[Fit], seed: int) -> Floats:
    """The fits' weighted mean expectation; NaN where nothing is missing."""
    seen = grid.seen[: grid.outcomes]
    cells = np.full(seen.shape, np.nan)
    units = np.flatnonzero((~seen & (grid.rows >= 0)).any(axis=(0, 1)))
    if len(units):
        few = fits[0].design.read(grid.take(units))
        simulators = [Simulator(few, fit, grid.periods) for fit in fits]
        means = [_smoothed(s) if s.fit.design.linear else _weighted(s, seed) for s in simulators]
        mean = np.average(means, axis=0, weights=[fit.weight for fit in fits])
        cells[..., units] = np.where(seen[..., units], np.nan, mean)
    return cells


def _smoothed(simulator: Simulator) -> Floats:
    """Forecasts, moved by least squares to take up part of the surprise in later outcomes."""
    from scipy.sparse.linalg import spsolve

    system, parameters, free = simulator.system, simulator.fit.parameters, simulator.free
    inputs = simulator.inputs(Plan(()))
    means = simulator.linear_means(inputs)
    if not (from_first(np.logical_or.reduce(free)) & ~free).any():
        return means
    modelled = np.broadcast_to(simulator.modelled, free.shape)
    inputs = replace(inputs, columns=[*means, *inputs.columns[len(means) :]], active=modelled)
    known = simulator.posterior.standardised
    integral = inputs.integrate(system, parameters, "residual", "curvature", known=known)
    # Each residual's derivative in each free cell.
    outcome, period, unit = np.nonzero(free)
    expanded, cells = system.expand(parameters), np.arange(free.size).reshape(free.shape)
    entries = [(cells[free], np.arange(len(unit)), np.ones(len(unit)))]
    for term in system.terms:
        if NONE < term.source < len(free):
            reached = np.flatnonzero((outcome == term.source) & (period + term.lag < free.shape[1]))
            rows = cells[term.equation, period[reached] + term.lag, unit[reached]]
            entries.append((rows, reached, np.full(len(rows), -expanded[term.parameter])))
    rows, columns, slopes = (np.concatenate(part) for part in zip(*entries, strict=True))
    roots = np.sqrt(integral.curvature).ravel()
    jacobian = sparse.csc_array((slopes * roots[rows], (rows, columns)), (free.size, len(unit)))
    score = jacobian.T @ (roots * integral.residual.ravel())
    means[free] -= spsolve((jacobian.T @ jacobian).tocsc(), score)
    return means


def _weighted(simulator: Simulator, seed: int) -> Floats:
    """Forecasts, moved by weighting each draw by how well it explains the outcomes it reaches."""
    means, plain, weighted, weights = np.zeros((4, *simulator.free.shape))
    top = np.full(simulator.free.shape[1:], -np.inf)
    for batch, (tiled,) in with_tiles(simulator.replicas(DRAWS, seed), simulator.inputs(Plan(()))):
        paths = batch.roll(tiled, densities=True)
        by_period = batch.split(paths.log_density.sum(axis=0)) * simulator.modelled[:, None]
        evidence = by_period.copy()
        for lag in range(1, simulator.fit.order.outcome_lags + 1):
            evidence[:-lag] += by_period[lag:]
        old, top = top, np.maximum(top, evidence.max(axis=1))
        weight, values = np.exp(evidence - top[:, None]), batch.split(simulator.drawn(paths))
        weighted = weighted * np.exp(old - top) + (weight * values).sum(axis=2)
        weights = weights * np.exp(old - top) + weight.sum(axis=1)
        means += batch.split(simulator.expected(paths)).sum(axis=2) / DRAWS
        plain += values.sum(axis=2) / DRAWS
    return means + weighted / weights - plain
