"""Shared parameters, and what they and a unit's own rows say about that unit."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from elsewise.base.arrays import Floats, Integers
from elsewise.data.blocks import Blocks
from elsewise.data.grid import Grid
from elsewise.directed.design import PanelDesign
from elsewise.directed.kernel import Inputs, prepare
from elsewise.directed.likelihood import outcome_counts
from elsewise.directed.system import Order, System, is_real


@dataclass(frozen=True)
class RandomEffectPosterior:
    """A Gaussian over each unit's standardised random effects. Arrays have a last axis of units."""

    regressors: Floats
    standardised: Floats
    covariance: Floats
    precision: Floats | None
    """(outcomes, units): a unit's noise precision over the shared one, if units differ in it."""

    @property
    def predictors(self) -> Floats:
        """What `System.random_effect_map` multiplies to give the expected random effects."""
        return np.concatenate([self.regressors, self.standardised])


@dataclass(frozen=True)
class NoiseSpread:
    """How the units' noise variances differ in one real outcome: a scaled inverse χ² prior."""

    outcome: int
    freedom: float
    inflation: float
    """Makes up for the part of the noise that a unit's fitted random effects take in."""


@dataclass(frozen=True)
class Fit:
    """Parameters are fitted with one noise variance, so that every unit counts alike in an average.

    A unit's own variance then sharpens its posterior, and `offset` restores the average.
    """

    system: System
    parameters: Floats
    spreads: tuple[NoiseSpread, ...] = ()
    offset: Floats | None = None
    weight: float = 1.0
    """Among fits whose imputations are averaged."""

    @classmethod
    def of(cls, system: System, parameters: Floats, pilot: Inputs, inputs: Blocks[Inputs]) -> Fit:
        parameters = _fill_periods(system, parameters, outcome_counts(inputs, system))
        spreads = _noise_spreads(pilot, system, parameters)
        fit = cls(system, parameters, spreads)
        if not spreads:
            return fit
        return replace(fit, offset=inputs.sum(_sharpening, fit) / -system.design.units)

    @property
    def design(self) -> PanelDesign:
        return self.system.design

    @property
    def order(self) -> Order:
        return self.system.order

    def posterior(self, grid: Grid) -> RandomEffectPosterior:
        return self.posterior_of(prepare(grid, self.system))

    def posterior_of(self, inputs: Inputs) -> RandomEffectPosterior:
        precision = None
        if self.spreads:
            squares, counts = _squares(inputs, self.system, self.parameters)
            scales = np.ones_like(squares)
            for spread in self.spreads:
                e, freedom = spread.outcome, spread.freedom
                scales[e] = (freedom + counts[e]) / (freedom + spread.inflation * squares[e])
            inputs, precision = replace(inputs, precision=scales), scales[: self.design.outcomes]
        integral = inputs.integrate(self.system, self.parameters, "standardised", "covariance")
        standardised = integral.standardised + (0 if self.offset is None else self.offset[:, None])
        return RandomEffectPosterior(
            inputs.regressors, standardised, integral.covariance, precision
        )

    def extended(self, periods: int) -> Fit:
        """For a table that runs past the fitted periods, whose effects are then forecast."""
        added = periods - self.design.periods
        if not added:
            return self
        design, unseen = self.design, (False,) * added
        design = replace(
            design,
            assignments=tuple(replace(a, periods=a.periods + unseen) for a in design.assignments),
            period_means=np.pad(design.period_means, ((0, 0), (0, added)), mode="edge"),
            observed=design.observed + unseen,
        )
        system = self.system.over(design)
        parameters = np.zeros(system.size)
        parameters[self.places_in(system)] = self.parameters
        known = np.array(design.observed) & (np.arange(periods) >= self.order.window)
        counts = np.tile(known, (len(system.outcomes_only.equations), 1))
        return replace(self, system=system, parameters=_fill_periods(system, parameters, counts))

    def places_in(self, system: System) -> Integers:
        """Where each parameter is in the same system over more periods."""
        places = self.system.places.items()
        return np.concatenate(
            [system.places[name].start + np.arange(old.stop - old.start) for name, old in places]
        )


def _squares(inputs: Inputs, system: System, parameters: Floats) -> tuple[Floats, Integers]:
    """Each equation's and unit's sum of squared standardised residuals, and their number."""
    integral = inputs.integrate(system, parameters, "residual", "curvature")
    return (integral.residual**2 * integral.curvature).sum(axis=1), inputs.counts


def _noise_spreads(inputs: Inputs, system: System, parameters: Floats) -> tuple[NoiseSpread, ...]:
    """By the spread of the units' log variances, where it is clearly more than chance gives."""
    real = [e for e in range(system.design.outcomes) if is_real(system, system.equations[e])]
    if not real:
        return ()
    squares, counts = _squares(inputs, system, parameters)
    spreads = []
    for e in real:
        long = (
            counts[e]
            > sum(effect.equation == system.equations[e] for effect in system.random_effects) + 1
        )
        if long.sum() < 5 or squares[e].sum() < 0.1 * counts[e].sum():
            continue
        inflation = counts[e].sum() / squares[e].sum()
        halves = counts[e, long] / inflation / 2
        chance = np.mean(1 / halves + 1 / (2 * halves**2) + 1 / (6 * halves**3))  # Trigamma.
        excess = np.var(np.log(squares[e, long] / counts[e, long] + 1e-3), ddof=1) - chance
        if excess > chance * max(4 / np.sqrt(long.sum()), 0.25):
            spreads.append(NoiseSpread(e, float(1 + 2 / excess), float(inflation)))
    return tuple(spreads)


def _sharpening(inputs: Inputs, fit: Fit) -> Floats:
    plain = inputs.integrate(fit.system, fit.parameters, "standardised").standardised
    return (fit.posterior_of(inputs).standardised - plain) @ inputs.weights


def _fill_periods(system: System, parameters: Floats, counts: Integers) -> Floats:
    """Gives period effects and factors a value in the periods that had no row to fit them to."""
    filled = parameters.copy()
    for equation, count in zip(system.equations, counts, strict=False):
        bridge_periods(filled[system.places["period", equation]], np.flatnonzero(count))
    fitted = np.array(system.design.observed)
    fitted[: system.order.window] = False
    for k in range(system.order.factors):
        bridge_periods(filled[system.places["factor", k]], np.flatnonzero(fitted))
    return filled


def bridge_periods(series: Floats, known: Integers) -> None:
    """Interpolates in place, and forecasts by a trend with an autoregression about it."""
    series[:] = np.interp(np.arange(len(series)), known, series[known])
    past, future = series[known[0] : known[-1] + 1], series[known[-1] + 1 :]
    if len(past) < 3 or not len(future):
        return
    times = np.arange(len(past)) - (len(past) - 1) / 2
    slope = times @ past / (times @ times)
    noise = np.sum((past - past.mean() - slope * times) ** 2) / (len(past) - 2) / (times @ times)
    slope *= max(1 - noise / (slope**2 + 1e-300), 0)
    about = past - past.mean() - slope * times
    memory = np.clip(about[1:] @ about[:-1] / (about @ about + 1e-300), 0, 1)
    ahead = np.arange(1, len(future) + 1)
    future[:] = past.mean() + slope * (times[-1] + ahead) + about[-1] * memory**ahead
