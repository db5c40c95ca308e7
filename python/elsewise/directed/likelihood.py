"""The objective of a panel fit, its starting point, and its minimum."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from elsewise.base.arrays import Floats, Integers
from elsewise.data.blocks import Blocks
from elsewise.data.grid import count_along_units
from elsewise.directed.design import PanelDesign
from elsewise.directed.information import information
from elsewise.directed.kernel import Inputs
from elsewise.directed.quadrature import fine_rule
from elsewise.directed.system import Equation, RandomEffect, System, is_real
from elsewise.solve.curvature import Curvature
from elsewise.solve.low_rank import Symmetric, plus_diagonal, plus_low_rank
from elsewise.solve.smooth import Evaluation, minimise

# Prior precisions. They only keep parameters finite where the data would send them to infinity, as
# in a period when every unit had the same outcome. They are on log odds, or a log mean.
_FAINT = 1e-6
_OUTCOME_ODDS = 1 / 10**2
_WORKING_ODDS = 1 / 5**2
_REGRESSOR = 1 / 3**2
_USUAL_SHARE = 0.1  # Of a column's variance, left by unit and period means.
_LEAST_NOISE = 1e-4  # Of that part.
_PINNED = 1e10
_USUAL_SPAN = 4.0
_FRAILTY = 2e-3  # For each adopter, on log odds for each of an outcome's deviations within units.
_SLOPE_INFORMATION = 2.0  # On a log ratio: what four Poisson events in each arm tell.
_GAUGE = 0.5
_PATIENCE = 15
_FAR = 0.1

_Sums: TypeAlias = tuple[float, Floats, Symmetric]


@dataclass(frozen=True)
class Optimum:
    system: System
    parameters: Floats
    deviance: float
    gradient: Floats
    curvature: Curvature
    """Like the gradient, of the mean over units."""
    units: float
    ahead: Floats
    """The parameters after one more step."""


class PanelObjective:
    """Minus the log-likelihood and log prior, over the number of units.

    The loadings can make up for factors that are mixed, rescaled or shifted. A penalty holds the
    factors orthonormal to one another and to a constant, which settles that at no cost in fit.
    If `finely`, random effects are integrated out by quadrature, and not by Laplace's method.
    """

    def __init__(
        self, blocks: Blocks[Inputs], system: System, *, refresh: bool = True, finely: bool = False
    ) -> None:
        self.blocks, self.system, self.finely = blocks, system, finely
        self.units = blocks.fixed_sum(_totals)[0]
        self._ridge = prior_precisions(system) + self.units * (
            _frailty_precisions(system) + _slope_precisions(system)
        )
        real = [equation for equation in system.equations if is_real(system, equation)]
        self._shapes = [system.places["shape", equation].start for equation in real]
        deviations = system.design.within[[equation.column for equation in real]]
        self._least_squares = _LEAST_NOISE * self.units * deviations**2
        self._age, self._lowest, self._refreshed = 0, np.inf, np.inf if refresh else -np.inf
        self._patience = _PATIENCE if refresh else 3 * _PATIENCE
        if system.order.factors:
            periods = np.flatnonzero(outcome_counts(blocks, system).sum(axis=0))
            starts = [system.places["factor", k].start for k in range(system.order.factors)]
            self._factors = np.add.outer(starts, periods)

    def evaluate(self, point: Floats, *, curvature: bool) -> Evaluation:
        """Gives a curvature when one is due, asked for or not, and only at a new lowest point.

        It costs about ten passes, and changes little unless the fit has moved far.
        """
        here = self.at(point, curvature=self._refreshed == np.inf)
        self._age += 1
        if here.value < self._lowest:
            self._lowest = here.value
            if here.hessian is None and (
                self._refreshed - here.value > _FAR or self._age > self._patience
            ):
                here = self.at(point, curvature=True)
        if here.hessian is not None:
            self._age, self._refreshed = 0, here.value
        self.gradient = here.gradient
        return here

    def at(self, point: Floats, *, curvature: bool = False) -> Evaluation:
        sums = self.blocks.sum(_sums, self.system, point, curvature, self.finely)
        return self._with_priors(point, sums, curvature)

    def gradients(self, points: Floats) -> Floats:
        """By Laplace's method, at each row of `points`, with one visit to each block."""
        pairs = zip(points, self.blocks.sum(_sums_at_each, self.system, points), strict=True)
        return np.reshape(
            [self._with_priors(*pair, False).gradient for pair in pairs], points.shape
        )

    def _with_priors(self, point: Floats, sums: _Sums, curvature: bool) -> Evaluation:
        value, gradient, matrix = sums
        if not np.isfinite(value):
            return Evaluation(np.inf, np.zeros_like(point))
        value, gradient = float(self._ridge @ point**2) / 2 - value, self._ridge * point - gradient
        # A trace of squared residual keeps the precision of an outcome with no noise finite.
        trace = np.zeros_like(point)
        trace[self._shapes] = self._least_squares * np.exp(np.minimum(point[self._shapes], 300))
        value, gradient = value + trace.sum(), gradient + trace
        if self.system.order.factors:
            misfit, jacobian = _orthonormality(point[self._factors])
            places, stiffness = self._factors.ravel(), _GAUGE * self.units
            value += stiffness * float(misfit @ misfit) / 2
            gradient[places] += stiffness * misfit @ jacobian
            if curvature:
                vectors = np.zeros((len(point), len(misfit)))
                vectors[places] = jacobian.T
                matrix = plus_low_rank(matrix, vectors, np.full(len(misfit), stiffness))
        if curvature:
            matrix = plus_diagonal(matrix, self._ridge + trace)
        return Evaluation(
            value / self.units, gradient / self.units, matrix / self.units if curvature else None
        )


def _orthonormality(factors: Floats) -> tuple[Floats, Floats]:
    """How far the factors' means and second moments are from 0 and I, and the Jacobian of that."""
    count, periods = factors.shape
    identity = np.eye(count)
    misfit = np.append((factors @ factors.T / periods - identity) / 2, factors.mean(axis=1))
    one_sided = identity[:, None, :, None] * factors[None, :, None, :]
    moments = (one_sided + one_sided.swapaxes(0, 1)).reshape(count**2, -1) / 2
    return misfit, np.concatenate([moments, identity.repeat(periods, axis=1)]) / periods


def outcome_counts(blocks: Blocks[Inputs], system: System) -> Integers:
    """How many cells each outcome and gate has in each period."""
    return blocks.fixed_sum(_totals)[1][: len(system.outcomes_only.equations)]


def _totals(inputs: Inputs) -> tuple[float, Integers]:
    """Of the weights, and of each equation's cells in each period."""
    active = inputs.active if inputs.weights.all() else inputs.active & (inputs.weights > 0)
    return float(inputs.weights.sum()), count_along_units(active)


def _sums_at_each(inputs: Inputs, system: System, points: Floats) -> tuple[_Sums, ...]:
    return tuple(_sums(inputs, system, point, False, False) for point in points)


def _sums(
    inputs: Inputs, system: System, parameters: Floats, curvature: bool, finely: bool
) -> _Sums:
    with np.errstate(invalid="ignore", over="ignore"):  # A wild trial step is rejected by value.
        matrix: Symmetric = np.empty(0)
        if curvature:
            integral, matrix = information(inputs, system, parameters)
        if finely or not curvature:
            rule = fine_rule(system) if finely else None
            integral = inputs.integrate(system, parameters, "gradient", rule=rule)
        if not np.abs(integral.gradient).max() < 1e100:
            return -np.inf, np.zeros_like(parameters), matrix
    return integral.value, integral.gradient, matrix


def _precision(system: System, equation: Equation) -> float:
    support = equation.support(system.design)
    odds = _WORKING_ODDS if equation.working else _OUTCOME_ODDS
    if not support.levels:
        return odds if system.design.link(equation.column) else _FAINT
    return odds * (support.high - support.low) ** 2 if support.binary else odds / 10


def prior_precisions(system: System) -> Floats:
    ridge = np.full(system.size, _FAINT)
    for name, place in system.places.items():
        if len(name) > 1 and isinstance(name[1], Equation):
            ridge[place] = _precision(system, name[1])
    count = len(system.regressors)
    absorbing = {each.column for each in system.design.assignments if each.absorbing}
    for row, effect in zip(system.random_effect_map(ridge), system.random_effects, strict=True):
        row[:] = _precision(system, effect.equation)
        row[:count] = np.maximum(row[:count], _REGRESSOR)
        if effect.kind == "slope" and system.design.link(effect.equation.column):
            # A log mean has no bound, and a rare intervention lies many deviations from its mean.
            # So over the whole span of each, a regressor moves the response by about 1.
            spans = [_span(system.design, each.column) for each in system.regressors]
            row[:] = _span(system.design, effect.which) ** 2
            row[:count] *= np.square(spans)
        # Nothing shows the response of units that never, or always, had an absorbing intervention.
        for k, regressor in enumerate(system.regressors):
            if effect.kind == "slope" and regressor.column in absorbing:
                row[k] = _PINNED
    return np.where(ridge < _PINNED, ridge * _slack(system.design), ridge)


def _span(design: PanelDesign, column: int) -> float:
    """Of a column's usual values, in its deviations."""
    support = design.supports[column]
    return support.high - support.low if column >= 0 and support.binary else _USUAL_SPAN


def _frailty_precisions(system: System) -> Floats:
    """For each unit, against steep selection on a random effect that the outcomes hardly show.

    That makes it a frailty of the hazard, whose likelihood Laplace's method overstates by a little
    for each adopter. So this prior grows with them, and stays far below what a visible one tells.
    """
    design, ridge = system.design, np.zeros(system.size)
    for name, place in system.places.items():
        match name:
            case "selection", Equation(column=column), RandomEffect(equation=other):
                if column < design.outcomes:  # A rare event's field is far less than its log odds.
                    adopters = np.ptp(design.supports[column].levels) ** 2 / 4
                else:
                    adopters = design.assignments[column - design.outcomes].switchers / design.units
                ridge[place] = _FRAILTY * adopters * design.within[other.column] ** 2
    return ridge


def _slope_precisions(system: System) -> Floats:
    """For each unit, against a log mean's response varying with the unit's other traits.

    Where keen units are nearly always treated, that also mimics a skewed random intercept, and the
    few largest units carry the error into every average. So it must show in more than a few rows.
    So must any variation in an amount's, which tails longer than a gamma's would mimic.
    """
    ridge, count = np.zeros(system.size), len(system.regressors)
    entries, effects = system.random_effect_map(ridge), system.random_effects
    others = np.flatnonzero([effect.kind != "slope" for effect in effects])
    for k, effect in enumerate(effects):
        if effect.kind == "slope" and system.design.link(effect.equation.column):
            precision = _SLOPE_INFORMATION * _span(system.design, effect.which) ** 2
            entries[k, :count] = entries[k, count + others] = entries[others, count + k] = precision
            if not effect.equation.support(system.design).discrete:
                entries[k] = precision
    return ridge


def _slack(design: PanelDesign) -> float:
    """A column that moves little within units, for its total deviation, needs large couplings."""
    shares = (design.within[c] ** 2 for c in design.dynamic if not design.supports[c].binary)
    return float(min(min(shares, default=1.0) / _USUAL_SHARE, 1))


def maximise(
    blocks: Blocks[Inputs],
    system: System,
    start: Floats,
    *,
    tolerance: float,
    curvature: Curvature | None = None,
    finely: bool = False,
) -> Optimum:
    """`tolerance` bounds the squared distance to the optimum, in standard errors."""
    objective = PanelObjective(blocks, system, refresh=curvature is None, finely=finely)
    units, jumps = objective.units, system.jumps or finely
    minimum = minimise(
        objective, start, tolerance=tolerance / units, curvature=curvature, jumps=jumps
    )
    deviance = 2 * units * minimum.value
    rest = objective.gradient, minimum.curvature, units, minimum.ahead
    return Optimum(system, minimum.point, deviance, *rest)
