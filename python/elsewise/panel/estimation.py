"""From grids to everything that a panel model keeps."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from elsewise.arrays import Floats
from elsewise.blocks import Blocks
from elsewise.panel.design import Design
from elsewise.panel.fit import Fit
from elsewise.panel.grid import Grid, varies
from elsewise.panel.kernel import Inputs, prepare
from elsewise.panel.likelihood import maximise
from elsewise.panel.pilot import draw_pilot
from elsewise.panel.quadrature import laplace_error
from elsewise.panel.search import ROUGH, Search
from elsewise.panel.limits import with_window
from elsewise.panel.forecasters import weigh_forecasters
from elsewise.panel.uncertainty import Hessian, Uncertainty, measure_uncertainty

# Squared distances to the optimum, in standard errors.
_TIGHT = 1e-8
_TIGHT_IF_LARGE = 1e-5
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
    search = Search(pilot, design, lags, factors)
    optimum, sampled = search.best(), search.sampled
    forecasters = weigh_forecasters(search, optimum)
    order = with_window(pilot, design, optimum.system.order)
    if not sampled or order != optimum.system.order:
        optimum = search.fit(order, optimum, tolerance=ROUGH if sampled else _TIGHT)
    system = optimum.system
    inputs = grids.map(prepare, system)
    if sampled:
        optimum = maximise(
            inputs,
            system,
            optimum.parameters,
            tolerance=_TIGHT_IF_LARGE,
            curvature=optimum.curvature,
        )
    pilot_inputs, parameters = prepare(pilot, system), optimum.parameters
    if design.assignments or not design.linear:
        hessian = Hessian.at(optimum, pilot_inputs)
    if not design.linear:
        error = laplace_error(pilot_inputs, system, parameters)[1] / pilot.weights.sum()
        step = hessian.solve(error, least=_LEAST_CURVATURE)
        parameters = parameters + step / np.sqrt(max(step @ error / _LONGEST_STEP, 1))
    fit, uncertainty = Fit.of(system, parameters, pilot_inputs, inputs), None
    if design.assignments:
        uncertainty = measure_uncertainty(fit, optimum, hessian, pilot, inputs)
    totals, counts = inputs.sum(_inner_sums, fit)
    everyone, *switchers = totals / counts[:, None]
    return Estimate(fit, uncertainty, everyone, tuple(switchers), forecasters or (fit,))


def _inner_sums(inputs: Inputs, fit: Fit) -> tuple[Floats, Floats]:
    """Over all units, and over those in which each intervention column varies."""
    columns = (inputs.columns[column] for column in fit.design.interventions)
    weights = np.array([inputs.weights, *(inputs.weights * varies(cells) for cells in columns)])
    return weights @ fit.posterior_of(inputs).inner.T, weights.sum(axis=1)
