"""A block's residuals, given values for its units' random effects."""

from __future__ import annotations

import numpy as np

from elsewise.base.arrays import Floats
from elsewise.data.engines import Residuals
from elsewise.data.grid import Grid
from elsewise.directed.fit import Fit
from elsewise.directed.kernel import Inputs, prepare
from elsewise.directed.simulator import Simulator
from elsewise.directed.system import NONE
from elsewise.spec.families import Logged


def residuals(fit: Fit, grid: Grid, draws: int, seed: int) -> list[Residuals]:
    simulator, inputs = Simulator(grid, fit, 0), prepare(grid, fit.system)
    if not draws:
        return [_given(fit, inputs, simulator.posterior.standardised)]
    return [
        _given(fit, inputs, each)
        for batch in simulator.replicas(draws, seed)
        for each in np.moveaxis(batch.split(batch.standardised), 1, 0)
    ]


def _given(fit: Fit, inputs: Inputs, standardised: Floats) -> Residuals:
    system, known = fit.system, np.ascontiguousarray(standardised)
    found = inputs.integrate(system, fit.parameters, "residual", "curvature", "means", known=known)
    values, curvature = np.where(inputs.active, [found.residual, found.curvature], np.nan)
    effects = system.random_effect_map(fit.parameters) @ np.concatenate([inputs.regressors, known])
    expanded, periods = system.expand(fit.parameters), np.arange(fit.design.periods)
    confounding = np.zeros(values.shape)
    for term in system.terms:
        if term.source == NONE != term.random_effect:  # A random slope is no confounder.
            series = expanded[term.parameter + term.step * periods]
            confounding[term.equation] += np.outer(series, effects[term.random_effect])
    for e, (target, _, gate, _) in enumerate(system.equation_table[: fit.design.outcomes]):
        support, slopes, active = fit.design.supports[e], curvature[e], inputs.active[e]
        if isinstance(support, Logged):
            slopes, active = (
                found.means[e] * support.step,
                inputs.active[e if gate == NONE else gate],
            )
            slopes = np.where(active, slopes * (1 if gate == NONE else found.means[gate]), np.nan)
            values[e] = inputs.columns[target] * support.step - slopes
        if not support.gaussian:  # From the field to the mean, by each period's slope.
            confounding[e] *= (np.nansum(slopes, axis=1) / active.sum(axis=1).clip(1))[:, None]
    own = {
        q.column: e for e, q in enumerate(system.equations) if q.kind in ("outcome", "assignment")
    }
    parts = ({c: cells[e] for c, e in own.items()} for cells in (values, curvature, confounding))
    return Residuals(effects, *parts)
