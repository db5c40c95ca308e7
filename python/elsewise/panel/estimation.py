"""From grids to everything that a panel model keeps."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from elsewise.arrays import Floats
from elsewise.blocks import Blocks
from elsewise.panel.design import Design, with_deviations
from elsewise.panel.fit import Fit
from elsewise.panel.forecasters import weigh_forecasters
from elsewise.panel.grid import Grid, varies
from elsewise.panel.hessian import Hessian, off_the_bound
from elsewise.panel.kernel import Inputs, prepare
from elsewise.panel.likelihood import maximise
from elsewise.panel.limits import with_window
from elsewise.panel.pilot import draw_pilot
from elsewise.panel.quadrature import laplace_error
from elsewise.panel.search import ROUGH, Search
from elsewise.panel.system import System
from elsewise.panel.uncertainty import Uncertainty

# Squared distances to the optimum, in standard errors.
_TIGHT = 1e-8
_TIGHT_IF_LARGE = 0.1  # Summed over every parameter, so any one of them is far closer.
# These keep the step that corrects Laplace's method within reach of the Hessian that it uses.
_LEAST_CURVATURE = 0.1
_LONGEST_STEP = 0.1


@dataclass(frozen=True)
class Estimate:
    fit: Fit
    uncertainty: Uncertainty | None
    """None if there is no intervention."""
    average: Floats
    """The mean over units of their features and positions."""
    switcher_averages: tuple[Floats, ...]
    """The same over the units in which an intervention column varies, for each."""
    forecasters: tuple[Fit, ...]
    """The fits whose imputations are averaged."""


def estimate(
    grids: Blocks[Grid], design: Design, lags: int | None, factors: int | None
) -> Estimate:
    """Searches on a pilot sample, and fits the chosen order to every unit, by its weight."""
    pilot = draw_pilot(grids, design)
    design = with_deviations(design, pilot)
    search = Search(pilot, design, lags, factors)
    optimum, sampled = search.best(), search.sampled
    forecasters = weigh_forecasters(search, optimum)
    order = with_window(pilot, design, optimum.system.order)
    if not sampled or order != optimum.system.order:
        optimum = search.fit(order, optimum, tolerance=ROUGH if sampled else _TIGHT)
    system = optimum.system
    inputs, pilot_inputs = grids.map(prepare, system), prepare(pilot, system)
    if sampled:
        hessian = Hessian.at(optimum, pilot_inputs)
        curvature = hessian.for_solver()
        optimum = maximise(
            inputs, system, optimum.parameters, tolerance=_TIGHT_IF_LARGE, curvature=curvature
        )
    parameters, uncertainty = optimum.parameters, None
    # A linear model keeps the sample's Hessian, which a step on every unit corrects below.
    if not design.linear or (design.assignments and not sampled):
        hessian = Hessian.at(optimum, pilot_inputs)
    if not design.linear:
        error = laplace_error(pilot_inputs, system, parameters)[1] / pilot.weights.sum()
        step = hessian.solve(error, least=_LEAST_CURVATURE)
        parameters = parameters + step / np.sqrt(max(step @ error / _LONGEST_STEP, 1))
        if design.assignments:  # Few discrete outcomes leave an effect leaning on those variances.
            optimum = off_the_bound(optimum, pilot_inputs)
            hessian = Hessian.at(optimum, pilot_inputs, unbounded=True)
    fit = Fit.of(system, parameters, pilot_inputs, inputs)
    solved = np.empty((system.size, 0))
    if design.assignments:
        solved = hessian.solve_for_targets(optimum, inputs if sampled and design.linear else None)
    sandwich, totals, counts = inputs.sum(_closing_sums, system, optimum.parameters, solved)
    if design.assignments:
        uncertainty = Uncertainty.of(fit, pilot, sandwich, solved)
    everyone, *switchers = totals / counts[:, None]
    return Estimate(fit, uncertainty, everyone, tuple(switchers), forecasters or (fit,))


def _closing_sums(
    inputs: Inputs, system: System, parameters: Floats, solved: Floats
) -> tuple[Floats, Floats, Floats]:
    """Products of the units' influences, and the totals and counts for `Estimate`'s means."""
    integral = inputs.integrate(system, parameters, "scores", "position")
    influence = solved.T @ integral.scores
    columns = (inputs.columns[column] for column in system.design.interventions)
    weights = np.array([inputs.weights, *(inputs.weights * varies(cells) for cells in columns)])
    totals = weights @ np.concatenate([inputs.features, integral.position]).T
    return (influence * inputs.weights) @ influence.T, totals, weights.sum(axis=1)
