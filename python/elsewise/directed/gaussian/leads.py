"""An event study's leads: how adopters differed, before adopting, from the units still untreated.

The usual leads are not zero when units adopt in reaction to their last outcome, or by a hidden
slope, though the baseline allows for both. Each moves a cohort's past along a known direction, so
those directions are projected out, as far as the adopters are many enough for them to show.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from elsewise.base.arrays import TINY, Floats, Integers, Keys
from elsewise.data.blocks import Blocks
from elsewise.directed.gaussian.adoption import Histories, adoption_rates, feedback
from elsewise.directed.gaussian.cohorts import Cohorts, Contrasts, Pasts
from elsewise.directed.gaussian.influences import Influences, spread_of_difference
from elsewise.directed.gaussian.prior import KERNELS
from elsewise.directed.gaussian.process import Process

_LEAST_PAST = 2  # Periods before adoption besides those reacted to: one goes to a unit's level.
_SLOPES = [KERNELS.index("late slope"), KERNELS.index("early slope")]


class Statistics(NamedTuple):
    """Of the quantities that some adopter has a part in."""

    labels: Integers
    units: Floats
    """How many adopters do."""
    estimates: Floats
    covariance: Floats
    freedom: Floats


class Leads(NamedTuple):
    """In the encoded outcome. Labels count periods before adoption."""

    gaps: Statistics
    """Against the last period, from the earliest to the one before it."""
    trends: Statistics
    """The slope of a divergence that begins so many periods before."""
    reaction: Statistics
    """The last period's innovation, which adoption may react to."""


def has_leads(histories: Blocks[Histories], reach: int) -> bool:
    """Whether some cohort has a long enough past, and others to be compared with."""
    rates = adoption_rates(histories)[_LEAST_PAST + reach :]
    return bool(((rates > 0) & (rates < 1)).any())


def estimate_leads(
    process: Process, outcome: int, histories: Blocks[Histories], reach: int
) -> Leads | None:
    """Adoption may react to the last `reach` outcomes."""
    if not has_leads(histories, reach):
        return None
    cohorts = Cohorts.of(process, outcome, histories)
    pasts = histories.map(cohorts.pasts)
    contrasts = Contrasts(*pasts.sum(Pasts.contrasts))
    dates = [
        date for date in np.flatnonzero(contrasts.sizes).tolist() if date >= _LEAST_PAST + reach
    ]
    design = _Design.of(cohorts, contrasts, dates, reach)
    parts = pasts.map(design.parts)
    totals, sizes, units = parts.sum(_totals)
    share = (sizes > 0) / np.maximum(sizes, TINY)
    estimates = totals * share
    treated, controls, model, noise = parts.sum(_influences, estimates, share)
    allowed = design.allowed * share
    found = spread_of_difference(treated, controls, model, noise).plus(allowed.T @ allowed)

    def statistics(labels: Integers, first: int) -> Statistics:
        kept = first + np.flatnonzero(units[first : first + len(labels)])
        covariance = found.covariance[np.ix_(kept, kept)]
        figures = units[kept], estimates[kept], covariance, found.freedom[kept]
        return Statistics(labels[kept - first], *figures)

    gaps = statistics(design.leads, 0)
    trends = statistics(design.onsets, len(design.leads))
    reaction = statistics(np.ones(1, np.int64), len(estimates) - 1)
    return Leads(gaps, trends, reaction) if len(gaps.labels) and len(trends.labels) else None


class _Parts(NamedTuple):
    """One block's parts in the quantities: as adopters, and then as the others."""

    values: Floats
    """(2, units, quantities), as are the sizes."""
    sizes: Floats
    model: Floats
    """The covariance of the adopters' total values."""
    noise: Floats
    leverage: Floats
    clusters: Keys | None


@dataclass(frozen=True)
class _Design:
    """The quantities are the gap at each lead, the trend from each onset, and the reaction."""

    leads: Integers
    onsets: Integers
    weights: dict[int, Floats]
    """For each date, (date, quantities) weights on a unit's innovations."""
    sizes: dict[int, Floats]
    """The same on the cells that it sees, for how much of each quantity it carries."""
    allowed: Floats
    """(directions, quantities): what the projection leaves of a typical selection."""

    @classmethod
    def of(cls, cohorts: Cohorts, contrasts: Contrasts, dates: list[int], reach: int) -> _Design:
        longest, own = dates[-1], cohorts.own
        leads = np.arange(longest, 1, -1)
        onsets = np.unique(np.geomspace(_LEAST_PAST + reach, longest, 8).round().astype(np.int64))
        factor, slope = (
            cohorts.covariance.factor[own, own],
            _hidden_slope(cohorts, contrasts, dates),
        )
        adopters = contrasts.sizes[dates].sum() ** 2 / contrasts.squares[dates].sum()
        weights, sizes, allowed = {}, {}, np.zeros(())
        reactions = _reactions(cohorts, contrasts)
        for date in dates:
            earlier = cohorts.selection(np.eye(date)[date - reach : date - 1])
            directions = np.vstack([reactions[date], earlier, slope[:date]])
            projection = np.linalg.inv(np.eye(date) + adopters * directions.T @ directions)
            before = date - np.arange(date)
            at_lead, last = np.eye(longest + 1)[leads][:, before], np.eye(date)[-1]
            gaps = at_lead @ (factor[:date, :date] - factor[date - 1, :date]) @ projection
            ramps = np.maximum(np.minimum(onsets, date)[:, None] - before, 0)
            courses = cohorts.course(ramps)
            trends = courses @ projection
            information = np.sum(trends * courses, axis=1) / ramps.sum(axis=1)
            weights[date] = np.vstack([gaps, trends, last * factor[date - 1, date - 1]]).T
            sizes[date] = np.vstack([at_lead, ramps * information[:, None], last]).T
            allowed = allowed + contrasts.sizes[date] * directions @ weights[date]
        allowed[:, -1] = 0
        return cls(leads, onsets, weights, sizes, allowed)

    def parts(self, pasts: Pasts) -> _Parts:
        count = self.allowed.shape[1]
        values, sizes = np.zeros((2, 2, len(pasts.seen), count))
        model, noise = np.zeros((count, count)), np.zeros(count)
        for date, weights in self.weights.items():
            size = pasts.seen[:, :date] @ self.sizes[date]
            sides = np.array([pasts.adopters[:, date], pasts.others[:, date]])[..., None]
            values += sides * (pasts.innovations[:, :date] @ weights * (size > 0))
            sizes += sides * size
            units = np.flatnonzero(pasts.adopters[:, date])
            errors = (sides[0] * np.sqrt(pasts.scales[:, None]))[units] * (size[units] > 0)
            products = weights.T @ weights
            model += errors.T @ errors * products
            noise += 1 / pasts.freedom[units] @ (errors**2 * products.diagonal()) ** 2
        return _Parts(values, sizes, model, noise, pasts.leverage[:, None], pasts.clusters)


def _reactions(cohorts: Cohorts, contrasts: Contrasts) -> dict[int, Floats]:
    """For each date, the directions in which a reaction to the last outcome moves innovations.

    A reaction of β deviations at an earlier date leaves the survivors less varied by rate × β²
    along its direction, which bends the later ones.
    """
    dates = [date for date in np.flatnonzero(contrasts.sizes).tolist() if date > 1]
    own = {date: cohorts.selection(feedback(date)) for date in dates}
    dips = np.zeros(contrasts.totals.shape)
    for date in dates:
        dips[date, :date] = own[date][cohorts.process.baseline.outcomes + cohorts.outcome]
    strength = np.vdot(dips, contrasts.totals) / (contrasts.sizes @ np.sum(dips**2, axis=1) + TINY)
    bends = strength**3 * (np.tril(dips @ dips.T, -1) * cohorts.rates) @ dips
    return {date: np.vstack([own[date], bends[date, :date]]) for date in dates}


def _hidden_slope(cohorts: Cohorts, contrasts: Contrasts, dates: list[int]) -> Floats:
    """The innovations of one standard deviation of the slopes in which units clearly differ.

    A divergence of the adopters adds to their fitted variance, as does chance. Neither counts.
    """
    process, periods = cohorts.process, len(cohorts.rates)
    variance = process.baseline.prior.weights[cohorts.outcome, _SLOPES].sum()
    slope = cohorts.course(np.linspace(0, np.sqrt(variance), periods))
    # Each is a share of the variance along the slope's direction.
    shares, sizes = np.cumsum(slope**2)[np.subtract(dates, 1)], contrasts.sizes[dates]
    score = sum(contrasts.totals[date, :date] @ slope[:date] for date in dates)
    by_adopters = score**2 / float(contrasts.noise[dates] @ shares + TINY) / process.units
    fitted = float(sizes @ shares / sizes.sum()) + TINY
    by_chance = 2 * np.sqrt(2 / process.units) * max(1 - fitted, 0)
    return slope * np.sqrt(max(1 - by_chance / max(fitted - by_adopters, TINY), 0))


def _totals(parts: _Parts) -> tuple[Floats, Floats, Floats]:
    (adopters, others), sizes = parts.values.sum(axis=1), parts.sizes[0]
    return adopters - others, sizes.sum(axis=0), np.count_nonzero(sizes, axis=0) * 1.0


def _influences(
    parts: _Parts, estimates: Floats, share: Floats
) -> tuple[Influences, Influences, Floats, Floats]:
    """The adopters', the others', and the model's covariance with its noise."""
    (adopters, others), (own, theirs) = parts.values * share, parts.sizes * share
    return (
        Influences.of(adopters - own * estimates, own, own + parts.leverage, parts.clusters),
        Influences.of(others, theirs, theirs + parts.leverage, parts.clusters),
        parts.model * np.outer(share, share),
        parts.noise * share**4,
    )
