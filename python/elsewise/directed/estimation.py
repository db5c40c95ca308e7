"""From grids to everything that a panel model keeps."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from elsewise.base.arrays import Floats
from elsewise.data.blocks import Blocks
from elsewise.data.grid import Grid, varies
from elsewise.directed.design import PanelDesign, with_deviations
from elsewise.directed.fit import Fit
from elsewise.directed.hessian import Hessian, effect_targets, off_the_bound, unit_columns
from elsewise.directed.kernel import Inputs, prepare
from elsewise.directed.likelihood import Optimum, maximise
from elsewise.directed.limits import with_window
from elsewise.directed.pilot import draw_pilot
from elsewise.directed.quadrature import fine_rule, laplace_error
from elsewise.directed.search import ROUGH, OrderSearch
from elsewise.directed.starts import narrow_start
from elsewise.directed.system import System
from elsewise.directed.uncertainty import EffectCovariance, influence_sums
from elsewise.solve.curvature import Curvature
from elsewise.solve.low_rank import plus_low_rank
from elsewise.solve.variance import ClusterSums

# Squared distances to the optimum, in standard errors.
_TIGHT = 1e-8
_TIGHT_IF_LARGE = 0.1  # Summed over every parameter, and before a last step that needs no pass.
# These keep the step that corrects Laplace's method within reach of the Hessian that it uses.
_LEAST_CURVATURE = 0.1
_LONGEST_STEP = 0.1
# In log-likelihood a unit: past it, Laplace's optimum is no place to step from.
_MOST_LAPLACE_ERROR = 0.01


@dataclass(frozen=True)
class MixedEstimate:
    fit: Fit
    uncertainty: EffectCovariance | None
    """None if there is no intervention."""
    average: Floats
    """The mean over units of their regressors and standardised random effects."""
    switcher_averages: tuple[Floats, ...]
    """The same over the units in whose modelled rows an intervention column varies, for each."""
    informed_averages: tuple[Floats, ...]
    """The same for each random effect, with units weighted by what their rows say of it."""
    forecasters: tuple[Fit, ...] = ()
    """In a file of format 1, fits whose averaged imputations replace those of `fit`."""
    model_based: bool = False
    """Whether every average is the model's own and leaves no row out, as in a file of format 1."""
    searched: bool = False
    """Whether the caller left both the lags and the factors to be chosen."""

    @property
    def design(self) -> PanelDesign:
        return self.fit.design


def estimate(
    grids: Blocks[Grid],
    design: PanelDesign,
    lags: int | None,
    factors: int | None,
) -> MixedEstimate:
    """Searches on a pilot sample, and fits the chosen order to every unit, by its weight."""
    grids = grids.map(design.read)
    filled = 1.0 if design.complete else grids.sum(_count_rows) / (design.units * design.periods)
    pilot = draw_pilot(grids, design, filled)
    design = with_deviations(design, pilot)
    search = OrderSearch(pilot, design, lags, factors)
    optimum, sampled = search.with_interactions(search.best()), search.sampled
    order = with_window(pilot, design, optimum.system.order)
    if not sampled or order != optimum.system.order:
        optimum = search.fit(order, optimum, tolerance=ROUGH if sampled else _TIGHT)
    system = optimum.system
    inputs, pilot_inputs = grids.map(prepare, system), prepare(pilot, system)
    error, score = 0.0, np.zeros(system.size)
    if not system.exact:
        error, score = laplace_error(pilot_inputs, system, optimum.parameters)
    finely = error < -_MOST_LAPLACE_ERROR * pilot.weights.sum()
    finish = _finish_finely if finely else partial(_finish, error=score / pilot.weights.sum())
    parameters, optimum, solved = finish(optimum, pilot_inputs, inputs if sampled else None)
    fit, uncertainty = Fit.of(system, parameters, pilot_inputs, inputs), None
    products, totals, counts = inputs.sum(_closing_sums, system, optimum.parameters, solved, finely)
    if design.assignments:
        uncertainty = EffectCovariance.of(fit, pilot, products, solved)
    everyone, *others = totals / counts[:, None].clip(1e-300)
    switchers, informed = others[: len(design.assignments)], others[len(design.assignments) :]
    averages = everyone, tuple(switchers), tuple(informed)
    return MixedEstimate(fit, uncertainty, *averages, searched=lags is None and factors is None)


def _count_rows(grid: Grid) -> float:
    return float(np.count_nonzero(grid.rows >= 0, axis=0) @ grid.weights)


class _Finish(NamedTuple):
    parameters: Floats
    optimum: Optimum
    """Where the standard errors are taken."""
    solved: Floats
    """The columns of the inverse Hessian that effects depend on."""


def _finish(
    optimum: Optimum, pilot: Inputs, everyone: Blocks[Inputs] | None, error: Floats
) -> _Finish:
    """`everyone` is None if the pilot holds every unit. `error` is that of Laplace's mean score."""
    system, design = optimum.system, optimum.system.design
    hessian = None  # A linear model keeps the sample's, which a step on every unit corrects.
    if everyone is not None:
        hessian = Hessian.at(optimum, pilot)
        start, curvature = optimum.parameters, hessian.for_solver()
        optimum = maximise(everyone, system, start, tolerance=_TIGHT_IF_LARGE, curvature=curvature)
    parameters = optimum.parameters if everyone is None else optimum.ahead
    if error.any():
        step = Hessian.at(optimum, pilot, along=error).solve(error, least=_LEAST_CURVATURE)
        parameters = parameters + step / np.sqrt(max(float(step @ error) / _LONGEST_STEP, 1))
    if not design.assignments:
        return _Finish(parameters, optimum, np.empty((system.size, 0)))
    if system.exact:
        solved = (hessian or Hessian.at(optimum, pilot)).solve_for_targets(optimum, everyone)
    else:  # Few discrete outcomes leave an effect leaning on the random effects' variances.
        optimum = off_the_bound(optimum, pilot)
        solved = Hessian.at(optimum, pilot, unbounded=True).solve_for_targets(optimum, None)
    return _Finish(parameters, optimum, solved)


def _finish_finely(optimum: Optimum, pilot: Inputs, everyone: Blocks[Inputs] | None) -> _Finish:
    """For a rare outcome Laplace's method favours random effects too wide for a step to mend."""
    system = optimum.system
    start = narrow_start(pilot, system, optimum.parameters)
    optimum = maximise(Blocks([pilot]), system, start, tolerance=ROUGH, finely=True)
    if everyone is not None:
        optimum = maximise(everyone, system, optimum.parameters, tolerance=ROUGH, finely=True)
    targets = effect_targets(system)[1] if system.design.assignments else np.empty(0, np.int64)
    # Products of scores see how a wider random effect trades against a lower mean, which the
    # solver's stand-in does not. A share of that makes up for having few units.
    scores = pilot.integrate(system, optimum.parameters, "scores", rule=fine_rule(system)).scores
    share = system.size / (system.size + len(pilot.weights))
    weights = (1 - share) * pilot.weights / pilot.weights.sum()
    matrix = plus_low_rank(optimum.curvature.matrix / (1 / share), scores, weights)
    solved = Curvature(matrix).solve(unit_columns(system.size, targets))
    return _Finish(optimum.parameters, optimum, solved / optimum.units)


def _closing_sums(
    inputs: Inputs, system: System, parameters: Floats, solved: Floats, finely: bool
) -> tuple[Floats | ClusterSums, Floats, Floats]:
    """Sums of the units' influences, and the totals and counts for `MixedEstimate`'s means."""
    integral = inputs.integrate(
        system,
        parameters,
        "scores",
        "standardised",
        "information",
        rule=fine_rule(system) if finely else None,
    )
    influences = (solved.T @ integral.scores).T
    used = inputs.active[: len(system.outcomes_only.equations)].any(axis=0)
    columns = (np.where(used, inputs.columns[c], np.nan) for c in system.design.interventions)
    everyone = np.ones_like(inputs.weights)
    weights = inputs.weights * np.vstack(
        [everyone, *map(varies, columns), integral.information.diagonal().T]
    )
    totals = weights @ np.concatenate([inputs.regressors, integral.standardised]).T
    return influence_sums(influences, inputs, system.design), totals, weights.sum(axis=1)
