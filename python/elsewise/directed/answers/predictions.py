"""A block's outcomes under a plan: (..., outcomes, periods, units)."""

from __future__ import annotations

from typing import Any

import numpy as np

from elsewise.base.arrays import Floats
from elsewise.base.intervals import INTERVAL_DRAWS, critical_value, sample_quantiles
from elsewise.data.grid import lagged
from elsewise.data.plans import Plan
from elsewise.directed.scene import DRAWS, Scene, with_tiles
from elsewise.directed.system import NONE

_SORTED_CELLS = 2**12


def means(scene: Scene, plan: Plan, seed: int) -> Floats:
    inputs = scene.inputs(plan)
    if scene.fit.design.linear:
        return scene.linear_means(inputs)
    total = np.zeros(scene.free.shape)
    for batch, (tiled,) in with_tiles(scene.replicas(DRAWS, seed), inputs):
        total += batch.split(batch.roll(tiled).means).sum(axis=2)
    return total / DRAWS


def samples(scene: Scene, plan: Plan, draws: int, seed: int) -> Floats:
    batches = with_tiles(scene.replicas(draws, seed), scene.inputs(plan))
    paths = [
        np.moveaxis(batch.split(batch.roll(tiled).values), 2, 0) for batch, (tiled,) in batches
    ]
    return np.concatenate(paths)


def sampled_quantiles(scene: Scene, plan: Plan, tail: float, seed: int) -> Floats:
    grid, parts = scene.grid, []
    step = max(_SORTED_CELLS // grid.periods, 1)
    for first in range(0, grid.units, step):
        few = Scene(grid.take(np.arange(grid.units)[first : first + step]), scene.fit, scene.start)
        parts.append(sample_quantiles(samples(few, plan, INTERVAL_DRAWS, seed), tail))
    return np.concatenate(parts, axis=-1)


def gaussian_quantiles(scene: Scene, plan: Plan, tail: float) -> Floats:
    inputs = scene.inputs(plan)
    variances = _trait_variances(scene, inputs.columns) + _noise_variances(scene)
    reach = critical_value(tail) * np.sqrt(variances)
    return scene.linear_means(inputs) + np.array([-reach, reach])


def _trait_variances(scene: Scene, columns: Any) -> Floats:
    expanded, periods = scene.system.expand(scene.fit.parameters), np.arange(scene.grid.periods)
    pushes: dict[int, Floats] = {}
    for term in scene.system.terms:
        if term.trait != NONE:
            source = 1.0 if term.source == NONE else lagged(columns[term.source], term.lag)
            push = pushes.setdefault(term.trait, np.zeros(scene.free.shape))
            push[term.equation] += expanded[term.parameter + term.step * periods, None] * source
    slopes = np.array([scene.respond(push * scene.free) for push in pushes.values()])
    return np.einsum("jetn,jkn,ketn->etn", slopes, scene.trait_covariance(list(pushes)), slopes)


def _noise_variances(scene: Scene) -> Floats:
    """Each cell carries the noise of the unbroken run of drawn periods that ends in it."""
    system, outcomes, periods = scene.system, *scene.free.shape[:2]
    impulses = np.zeros((outcomes, periods, outcomes))
    impulses[:, 0] = np.eye(outcomes)
    system.respond(scene.fit.parameters, impulses, np.ones((outcomes, periods, 1), bool))
    carried = np.cumsum(impulses**2, axis=1)
    shapes = [system.places["shape", equation].start for equation in system.equations]
    precision = scene.posterior.precision
    noise = np.exp(-scene.fit.parameters[shapes, None]) / (1 if precision is None else precision)
    numbers = np.arange(periods)[:, None]
    last_held = np.maximum.accumulate(np.where(scene.free, -1, numbers), axis=1)
    runs = np.maximum(numbers - last_held - 1, 0)
    variances = np.broadcast_to(carried @ noise, scene.free.shape)
    return np.take_along_axis(variances, runs, axis=1) * scene.free
