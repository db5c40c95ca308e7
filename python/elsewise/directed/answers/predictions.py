"""A block's outcomes under a plan: (..., outcomes, periods, units)."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from elsewise.base.arrays import Floats
from elsewise.base.intervals import INTERVAL_DRAWS, critical_value, sample_quantiles
from elsewise.data.grid import lagged
from elsewise.data.plans import Plan
from elsewise.directed.simulator import DRAWS, Simulator, SteppedPaths, with_tiles
from elsewise.directed.system import NONE

_SORTED_CELLS = 2**12


def means(simulator: Simulator, plan: Plan, seed: int) -> Floats:
    inputs = simulator.inputs(plan)
    if simulator.exact:
        return simulator.linear_means(inputs)
    total = np.zeros(simulator.free.shape)
    for batch, (tiled,) in with_tiles(simulator.replicas(DRAWS, seed), inputs):
        total += batch.split(simulator.expected(batch.roll(tiled))).sum(axis=2)
    return total / DRAWS


def samples(simulator: Simulator, plan: Plan, draws: int, seed: int) -> Floats:
    batches = with_tiles(simulator.replicas(draws, seed), simulator.inputs(plan))
    paths = [
        np.moveaxis(batch.split(simulator.drawn(batch.roll(tiled))), 2, 0)
        for batch, (tiled,) in batches
    ]
    return np.concatenate(paths)


def interventions(simulator: Simulator, plan: Plan, seed: int) -> dict[int, Floats]:
    """`PanelEngine.follow`."""
    batch = next(simulator.replicas(1, seed))
    paths = batch.roll(simulator.inputs(plan))
    assert isinstance(paths, SteppedPaths)
    return {c: paths.columns[c] for rule in plan.rules for c in rule.columns.tolist()}


def sampled_quantiles(simulator: Simulator, plan: Plan, tail: float, seed: int) -> Floats:
    grid, parts = simulator.grid, []
    step = max(_SORTED_CELLS // grid.periods, 1)
    for first in range(0, grid.units, step):
        few = replace(simulator, grid=grid.take(np.arange(grid.units)[first : first + step]))
        parts.append(sample_quantiles(samples(few, plan, INTERVAL_DRAWS, seed), tail))
    return np.concatenate(parts, axis=-1)


def gaussian_quantiles(simulator: Simulator, plan: Plan, tail: float) -> Floats:
    inputs = simulator.inputs(plan)
    variances = _random_effect_variances(simulator, inputs.columns) + _noise_variances(simulator)
    reach = critical_value(tail) * np.sqrt(variances)
    return simulator.linear_means(inputs) + np.array([-reach, reach])


def _random_effect_variances(simulator: Simulator, columns: Any) -> Floats:
    expanded, periods = (
        simulator.system.expand(simulator.fit.parameters),
        np.arange(simulator.grid.periods),
    )
    impulses: dict[int, Floats] = {}
    for term in simulator.system.terms:
        if term.random_effect != NONE:
            source = 1.0 if term.source == NONE else lagged(columns[term.source], term.lag)
            impulse = impulses.setdefault(term.random_effect, np.zeros(simulator.free.shape))
            impulse[term.equation] += expanded[term.parameter + term.step * periods, None] * source
    slopes = np.array(
        [simulator.respond(impulse * simulator.free) for impulse in impulses.values()]
    )
    return np.einsum(
        "jetn,jkn,ketn->etn", slopes, simulator.random_effect_covariance(list(impulses)), slopes
    )


def _noise_variances(simulator: Simulator) -> Floats:
    """Each cell carries the noise of the unbroken run of drawn periods that ends in it."""
    system, outcomes, periods = simulator.system, *simulator.free.shape[:2]
    impulses = np.zeros((outcomes, periods, outcomes))
    impulses[:, 0] = np.eye(outcomes)
    system.respond(simulator.fit.parameters, impulses, np.ones((outcomes, periods, 1), bool))
    carried = np.cumsum(impulses**2, axis=1)
    shapes = [system.places["shape", equation].start for equation in system.equations]
    precision = simulator.posterior.precision
    noise = np.exp(-simulator.fit.parameters[shapes, None]) / (
        1 if precision is None else precision
    )
    numbers = np.arange(periods)[:, None]
    last_held = np.maximum.accumulate(np.where(simulator.free, -1, numbers), axis=1)
    runs = np.maximum(numbers - last_held - 1, 0)
    variances = np.broadcast_to(carried @ noise, simulator.free.shape)
    return np.take_along_axis(variances, runs, axis=1) * simulator.free
