"""A block's residuals, given values for its units' random effects."""

from __future__ import annotations

import numpy as np

from elsewise.base.arrays import Floats
from elsewise.data.engines import Residuals
from elsewise.data.grid import Grid
from elsewise.directed.fit import Fit
from elsewise.directed.kernel import Inputs, prepare
from elsewise.directed.simulator import Simulator
from elsewise.directed.system import NONE, is_real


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
    found = inputs.integrate(system, fit.parameters, "residual", "curvature", known=known)
    values, curvature = np.where(inputs.active, [found.residual, found.curvature], np.nan)
    effects = system.random_effect_map(fit.parameters) @ np.concatenate([inputs.regressors, known])
    expanded, periods = system.expand(fit.parameters), np.arange(fit.design.periods)
    confounding = np.zeros(values.shape)
    for term in system.terms:
        if term.source == NONE != term.random_effect:  # A random slope is no confounder.
            series = expanded[term.parameter + term.step * periods]
            confounding[term.equation] += np.outer(series, effects[term.random_effect])
    for e, equation in enumerate(system.equations[: fit.design.outcomes]):
        if not is_real(system, equation):  # From the field to the mean, by each period's slope.
            counts = inputs.active[e].sum(axis=1).clip(1)
            confounding[e] *= (np.nansum(curvature[e], axis=1) / counts)[:, None]
    own = {each.column: e for e, each in enumerate(system.equations) if each.kind != "restart"}
    parts = ({c: cells[e] for c, e in own.items()} for cells in (values, curvature, confounding))
    return Residuals(effects, *parts)
