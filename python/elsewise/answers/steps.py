"""The effect of one step of an intervention: in the same period, and in the long run."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from elsewise.answers.panel_contrast import Contrast
from elsewise.answers.panel_effect import PanelEffect
from elsewise.answers.panel_plans import Plan, Setting
from elsewise.answers.results import critical_value
from elsewise.base.arrays import Floats
from elsewise.directed.system import NONE

if TYPE_CHECKING:
    from elsewise.api.panel_model import PanelModel


@dataclass(frozen=True)
class Step:
    """The mean effect of one more unit of an intervention, or of a category against the first.

    The mean is over the units in which the intervention varies: no others show their response.
    """

    outcome: Hashable
    intervention: Hashable
    estimate: float
    se: float
    lower: float
    upper: float


def same_period_effects(model: PanelModel) -> tuple[Step, ...]:
    measure = _linear if model.fit.design.linear else _simulated
    return tuple(measure(model, *pair, lasting=False) for pair in _pairs(model))


def between_labels(model: PanelModel, outcome: int, column: int, base: int) -> Step:
    """The same-period effect of a category's label against another that is not its first."""
    return _simulated(model, outcome, column, lasting=False, base=base)


def long_run_effects(model: PanelModel) -> tuple[Step, ...]:
    """Of a step that is kept up: its limit for real outcomes, and else by the last period."""
    measure = _linear if model.fit.design.linear else _simulated
    return tuple(measure(model, *pair, lasting=True) for pair in _pairs(model))


def settles(model: PanelModel) -> bool:
    """Whether real outcomes forget a shock, so that a lasting intervention's effect has a limit."""
    system, count = model.fit.system.outcomes_only, model.fit.design.outcomes
    lags = max(model.fit.order.outcome_lags, 1)
    couplings = np.zeros((count, lags + 1, count))
    for term in system.terms:
        if NONE < term.source < count:
            couplings[term.equation, term.lag, term.source] = model.fit.parameters[term.parameter]
    companion = np.eye(count * lags, k=-count)
    lagged = couplings[:, 1:].reshape(count, -1)
    companion[:count] = np.linalg.solve(np.eye(count) - couplings[:, 0], lagged)
    return bool(np.abs(np.linalg.eigvals(companion)).max() < 1)


def _pairs(model: PanelModel) -> Iterator[tuple[int, int]]:
    _ = model.uncertainty
    for outcome in model.encoder.positions(model.roles.outcomes).tolist():
        for column in model.encoder.positions(model.roles.interventions).tolist():
            yield outcome, column


def _step(model: PanelModel, outcome: int, column: int, estimate: float, se: float) -> Step:
    freedom = model.uncertainty.freedom([column - model.fit.design.outcomes])
    reach, names = critical_value(0.025, freedom) * se, model.encoder.columns
    return Step(names[outcome], names[column], estimate, se, estimate - reach, estimate + reach)


def _linear(model: PanelModel, outcome: int, column: int, *, lasting: bool) -> Step:
    system, uncertainty = model.fit.system.outcomes_only, model.uncertainty
    count, scale = system.design.outcomes, model.encoder.scale

    average = model.estimate.switcher_averages[column - count]

    def effect(parameters: Floats) -> float:
        expanded, couplings = system.expand(parameters), np.zeros((count, len(scale)))
        traits = np.append(system.trait_map(parameters) @ average, 1.0)
        for term in system.terms:
            if term.source != NONE and (lasting or not term.lag):
                couplings[term.equation, term.source] += (
                    expanded[term.parameter] * traits[term.trait]
                )
        moved = np.linalg.solve(np.eye(count) - couplings[:, :count], couplings[:, column])
        return float(moved[outcome] * scale[outcome] / scale[column])

    point, places = model.fit.parameters, np.arange(system.size)
    nudges = (1e-7 * (places == target) for target in uncertainty.targets)
    gradient = np.array([(effect(point + d) - effect(point - d)) / 2e-7 for d in nudges])
    variance = uncertainty.variance(gradient, outcome, [column - count])
    return _step(model, outcome, column, effect(point), math.sqrt(variance))


def _simulated(
    model: PanelModel, outcome: int, column: int, *, lasting: bool, base: int | None = None
) -> Step:
    encoder = model.encoder
    support, size = encoder.supports[column], 1.0
    if support.binary:
        columns = np.flatnonzero(encoder.owners == encoder.owners[column])
        low = np.array([[encoder.supports[c].low] for c in columns])
        high = np.where(columns[:, None] == column, support.high, low)
        if base is not None:
            low[columns == base] = encoder.supports[base].nearest(np.array(np.inf))
        plans = Plan((Setting(columns, high),)), Plan((Setting(columns, low),))
        size = (support.high - support.low) * encoder.scale[column]
    else:  # A slope, over a step that is small whatever the column's units.
        half = model.fit.design.within[column] / 8
        size = 2 * half * encoder.scale[column]
        first, second = (
            Plan((Setting(np.array([column]), np.array([[shift]]), added=True),))
            for shift in (half, -half)
        )
        plans = first, second
    contrast = Contrast(
        model.fit, *plans, model.lags, outcome, model.seed, immediate=not lasting, varying=column
    )
    effect = PanelEffect(model, model.panel, contrast)
    estimate, se = effect.in_last_period() if lasting else (effect.estimate, effect.se)
    return _step(model, outcome, column, float(estimate / size), float(se / size))
