"""Letting edges fade in, where a graph has many that are neither clearly there nor clearly absent.

Choosing edges is all or nothing, so on such data a few rows more or less change the coupling by a
quarter. Firm thresholding is continuous in the data, and leaves strong edges unshrunk.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from elsewise.base.arrays import Floats
from elsewise.graphical.marginal.edges import Edges
from elsewise.graphical.marginal.objective import PooledLoss
from elsewise.graphical.marginal.trials import Trial

_MOST_COLUMNS = 50  # It takes the Hessian over every pair.
_FADE_FROM, _FADE_TO = 2.0, 6.0  # In standard errors.
_UNLIKELY = 2.5
_SWEEPS = 30


def faded(trial: Trial) -> tuple[PooledLoss, Floats] | None:
    """A loss that shrinks the doubtful edges, and a start. None if the graph is clear-cut.

    It is for plain graphical models: an effect's standard error assumes unshrunk couplings.
    """
    design, p = trial.design, len(trial.design.correlation)
    if p > min(_MOST_COLUMNS, design.units / 4) or design.roles.causal or design.roles.groups:
        return None
    every = replace(trial.layout, edges=Edges.singles(design, np.arange(p)[:, None], np.arange(p)))
    point = every.carry(trial.point, trial.layout)
    if not (objective := PooledLoss(design, every)).dense:
        return None
    information, slopes = _profile(objective, point)
    errors = information.diagonal().clip(1e-12) ** -0.5
    information, slopes = information * errors * errors[:, None], slopes * errors
    values = point[every.spans["edges"]] / errors

    scores = np.abs(values - slopes)
    by_chance = len(scores) * math.erfc(_UNLIKELY / math.sqrt(2))
    if ((scores > _UNLIKELY) & (scores < _FADE_TO)).sum() <= by_chance + 3 * math.sqrt(
        by_chance
    ) + 1:
        return None
    for _ in range(_SWEEPS):
        for edge in np.flatnonzero((values != 0) | (np.abs(slopes) > _FADE_FROM)).tolist():
            change = _firm(values[edge] - slopes[edge]) - values[edge]
            values[edge] += change
            slopes += change * information[edge]

    kept = np.abs(values) > 1e-3
    layout = replace(every, edges=every.edges.select(kept))
    # The Gaussian prior under which each edge settles where the thresholding left it.
    precision = np.abs(slopes / errors**2)[kept] / np.abs(values[kept]) * 2 / design.units
    return PooledLoss(design, layout, shrinkage=precision), layout.carry(trial.point, trial.layout)


def _firm(score: float) -> float:
    ramp = max(abs(score) - _FADE_FROM, 0) * _FADE_TO / (_FADE_TO - _FADE_FROM)
    return math.copysign(min(ramp, abs(score)), score)


def _profile(objective: PooledLoss, point: Floats) -> tuple[Floats, Floats]:
    """The edges' Hessian and gradient, the rest minimised out, on the scale of a log-likelihood."""
    here, split = objective.evaluate(point, curvature=True), objective.layout.spans["edges"].start
    hessian, half = np.asarray(here.hessian), objective.design.units / 2
    rest = np.linalg.lstsq(hessian[:split, :split], hessian[:split, split:], rcond=1e-10)[0]
    return (
        half * (hessian[split:, split:] - hessian[split:, :split] @ rest),
        half * (here.gradient[split:] - here.gradient[:split] @ rest),
    )
