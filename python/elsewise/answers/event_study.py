"""A panel's effect by the periods before and since adoption."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from elsewise.answers.effect import Effect
from elsewise.answers.estimates import Estimate
from elsewise.answers.fitted_panel import FittedPanel
from elsewise.answers.plans import GivenPlan
from elsewise.base.arrays import Floats, Integers
from elsewise.base.digits import significant
from elsewise.base.intervals import tail_of
from elsewise.base.progress import progress
from elsewise.base.threads import serial_blas
from elsewise.data.contrasts import Averages, Contrast, Grouping, by_exposure
from elsewise.data.engines import PanelEngine
from elsewise.data.grid import Grid
from elsewise.data.tables import new_frame, suggestion
from elsewise.directed.gaussian.estimation import around_adoption
from elsewise.directed.gaussian.leads import Leads, Statistics
from elsewise.solve.simultaneous import effective_tests, largest_t_test, simultaneous_tail

_TREND_SHARE = 0.9  # Of the test's size. The rest guards against a lead that stands out alone.


class Breakdown(NamedTuple):
    """The least departures from the baseline that bring the average's 95% interval to zero.

    Each is zero if the interval holds zero already.
    """

    shift: float
    """One that is the same in every period from adoption on."""
    drift: float
    """One that grows by this much in each of those periods."""
    relative: float | None
    """`drift` over the largest step from one lead to the next; None without leads."""


class EventStudy:
    average: Estimate
    """The effect on the treated, over every exposure."""
    p_value: float | None
    """Of the leads together. None if there are none."""
    reaction: Estimate | None
    """How far adopters' last untreated outcomes lie from their forecasts. It is not tested."""
    breakdown: Breakdown

    @serial_blas
    def __init__(
        self, fitted: FittedPanel, intervention: Hashable | None, outcome: Hashable | None
    ) -> None:
        self.intervention, column, off = untreated_value(fitted, intervention)
        plans: list[GivenPlan] = ["observed", {self.intervention: off}]
        (own,) = fitted.contrast(*plans, outcome=outcome)[1].outcomes
        self.outcome, self._library = fitted.encoder.columns[own], fitted.table.library
        with progress("Event study"):
            estimate, leads = around_adoption(fitted.estimate, fitted.panel.grids, column, own)
            fitted = replace(fitted, estimate=estimate)
            units, contrast = fitted.contrast(*plans, outcome=outcome)
            effect, grouping = Effect(units, contrast), Grouping(fitted.panel.length, by_exposure)
            lags = fitted.engine.averages(units.blocks, contrast, grouping)
            counts = units.blocks.sum(_count_units, fitted.engine, contrast, grouping)[lags.groups]
        self.average, self.p_value, self.reaction = Estimate(effect.overall), None, None
        self._parts, self._counts = [lags], counts
        self._tests = effective_tests(_lag_covariance(fitted, own, lags.groups))
        if leads:
            self._add(leads, fitted.encoder.scale[own])
        self.breakdown = self._breakdown()

    def to_frame(self, level: float = 0.95) -> Any:
        """A row for each "exposure", which is 0 at adoption and negative before.

        It has "estimate", "se", "lower" and "upper"; "band_lower" and "band_upper", which hold for
        all rows together; and the number of "units". Leads are against exposure −1, which is zero.
        """
        return new_frame(self.columns(level), self._library)

    def columns(self, level: float = 0.95) -> dict[Hashable, Any]:
        """Those of `to_frame`, as arrays."""
        tail = tail_of(level)
        jointly = simultaneous_tail(tail, self._tests)
        figures = np.hstack(
            [[p.estimates, p.errors, *p.interval(tail), *p.interval(jointly)] for p in self._parts]
        )
        names = "estimate", "se", "lower", "upper", "band_lower", "band_upper"
        exposures = np.concatenate([part.groups for part in self._parts])
        by_name: dict[Hashable, Any] = dict(zip(names, figures, strict=True))
        return {"exposure": exposures, **by_name, "units": self._counts.astype(np.int64)}

    def findings(self) -> list[str]:
        """In sentences."""
        estimate, _, lower, upper = self.average._printed()
        found = [f"The average effect is {estimate} ({lower} to {upper})."]
        if self.p_value is None:
            found.append("There are no leads to test.")
        else:
            found.append(f"The test of the leads has p = {self.p_value:.2g}.")
        shift, drift, relative = self.breakdown
        if shift:
            against = f", {relative:.2g} times the leads' largest step" if relative else ""
            found.append(
                "The interval would hold zero if the baseline were off by "
                f"{significant(shift, 3)}, or by {significant(drift, 3)} more in each period"
                f"{against}."
            )
        return [*found, *filter(None, [self.average.overall.describe_left_out()])]

    def __repr__(self) -> str:
        first, last = self._parts[0].groups[0], self._parts[-1].groups[-1]
        return "\n".join([f"EventStudy(exposures {first} to {last})", *self.findings()])

    def _add(self, leads: Leads, scale: float) -> None:
        gaps, reference = leads.gaps, Averages(np.array([-1]), *np.zeros((3, 1)))
        self._parts[:0] = _averages(gaps, scale), reference
        self._counts = np.r_[gaps.units, leads.reaction.units.sum(), self._counts]
        # Whatever their correlation, two bands hold together at least as often as independent ones.
        self._tests += effective_tests(gaps.covariance)
        trend, alone = (largest_t_test(*each[2:]) for each in (leads.trends, gaps))
        # Šidák's rule again, with unequal shares.
        logs = np.log1p(-np.minimum([trend, alone], 1 - 1e-12)) / [_TREND_SHARE, 1 - _TREND_SHARE]
        self.p_value = float(-np.expm1(logs.max()))
        if len(leads.reaction.labels):
            self.reaction = Estimate(_averages(leads.reaction, scale))

    def _breakdown(self) -> Breakdown:
        (*leads, lags), (lower, upper) = self._parts, self.average.interval()
        shift = max(lower, 0) + min(upper, 0)
        drift = shift / float(np.average(lags.groups + 1, weights=lags.counts))
        if not leads:
            return Breakdown(shift, drift, None)
        path, exposures = np.hstack([[part.estimates, part.groups] for part in leads])
        step = float(np.abs(np.diff(path) / np.diff(exposures)).max())
        return Breakdown(shift, drift, abs(drift) / step if step else None)


def untreated_value(fitted: FittedPanel, name: Hashable | None) -> tuple[Hashable, int, Any]:
    """The intervention, its model column, and its value before adoption."""
    names = fitted.roles.interventions.names
    if not names:
        raise ValueError("An event study needs an intervention. Name one in `fit_panel`.")
    if name is None and len(names) > 1:
        raise ValueError(
            f"There are {len(names)} interventions, so pick one with `intervention=`. "
            f"{suggestion('', names)}"
        )
    fitted.require_intervention(name := names[0] if name is None else name)
    variable, column = fitted.encoder.variable(name), int(fitted.encoder.positions([name])[0])
    if variable.one_hot or not variable.support.binary:
        raise ValueError(
            f"An event study needs a yes or no, but {name!r} has more than two values. Fit a "
            "column that says whether it has begun, or use an effect's `by_exposure`."
        )
    values = variable.ordered_labels or variable.support.levels
    ends = fitted.estimate.design.assignment(column).absorbing < 0
    return name, column, values[-1 if ends else 0]


def _count_units(grid: Grid, engine: PanelEngine, contrast: Contrast, grouping: Grouping) -> Floats:
    cells = engine.compared(grid, contrast, grouping)
    return cells.total(np.broadcast_to(cells.counted, cells.grid.rows.shape)).sum(axis=1)


def _lag_covariance(fitted: FittedPanel, outcome: int, exposures: Integers) -> Floats:
    """Up to their scales. Where it is not known, independence gives bands that are wide enough."""
    if absorbing := fitted.absorbing:
        return absorbing.surfaces[outcome].covariance[np.ix_(exposures, exposures)]
    return np.eye(len(exposures))


def _averages(found: Statistics, scale: float) -> Averages:
    variances = found.covariance.diagonal() * scale**2
    return Averages(-found.labels, found.units, found.estimates * scale, variances, found.freedom)
