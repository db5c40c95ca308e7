"""Which family each outcome has: checking those that were declared, and finding the others."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize, special

from elsewise.base.arrays import Booleans, Floats
from elsewise.base.caching import cached_property
from elsewise.data.blocks import Blocks
from elsewise.data.demeaning import Rows, demean
from elsewise.data.encoding import Encoder
from elsewise.data.grid import Grid, from_first, lagged
from elsewise.data.sampling import draw_units
from elsewise.directed.links import ended
from elsewise.directed.tenure_curves import at_ages, learn_curves
from elsewise.spec.families import Clipped, Count, Event, Family, Interval, Logged, NonNegative

_SAMPLE_CELLS, _LEAST_UNITS = 2**15, 100
_CLEAR_GAIN = 0.05  # In log score, for each row that is not zero.
_LEAST_LOSS = 0.003  # In squared error a row, over its unit's variance.
_WHOLES = 1, 100  # Of a share, and of a percentage.
_PILE = 0.05  # Of a column's values, all at one point.
_STEADY = 0.95  # Of a Poisson's variance.
_TOLERANCE, _MOST_STEPS = 1e-3, 200


def choose_families(
    grids: Blocks[Grid],
    encoder: Encoder,
    undeclared: Sequence[Hashable],
    needs_link: Callable[[Encoder], bool] = lambda _: True,
) -> Encoder:
    """With `Event`, `Count` or `NonNegative` for each undeclared outcome that is clearly one.

    `needs_link` says whether effects would then rest on a log-linear mean, and not on gaps.
    """
    columns = sorted(encoder.positions(undeclared).tolist())
    for column in columns:
        if encoder.variables[column].support.levels == (0, 1):
            trial = _with_support(encoder, column, Event())
            returns, outlives = grids.sum(_after_event, trial, column)
            encoder = encoder if returns or outlives else trial
    sample = None
    for column in (c for c in columns if encoder.supports[c].gaussian):
        negative, fractional, cells, tops = grids.sum(_count_values, encoder, column)
        if negative:
            continue
        sample = sample or draw_units(grids, _sample_share(grids, cells))
        family = NonNegative() if fractional else Count()
        own, trial = _Cells.of(sample, encoder, column), _with_support(encoder, column, family)
        # A share that reaches its whole has a ceiling, which a log-linear mean would overshoot.
        capped = fractional and np.isclose(max(tops), _WHOLES, rtol=1e-9).any()
        if own.favour(family) and ((not capped and own.multiply()) or not needs_link(trial)):
            encoder = trial
    return encoder


def count_states(grids: Blocks[Grid], encoder: Encoder, undeclared: Sequence[Hashable]) -> Encoder:
    """With `Count` for each state of whole numbers from zero, as a rule may ask whether it is 0."""
    for column in encoder.positions(undeclared).tolist():
        if encoder.supports[column].gaussian and not grids.sum(_count_values, encoder, column)[1]:
            trial = _with_support(encoder, column, Count())
            encoder = (
                trial if grids.sum(_count_ends, trial.supports[column], column)[0] else encoder
            )
    return encoder


def clip_piles(grids: Blocks[Grid], encoder: Encoder, outcomes: int) -> Encoder:
    """With `Clipped` for each outcome on an `Interval` that is often at one of its ends."""
    for column, variable in enumerate(encoder.variables[:outcomes]):
        if type(support := variable.support) is Interval:
            at_an_end, cells = grids.sum(_count_ends, encoder.supports[column], column)
            if at_an_end > _PILE * cells:
                encoder = _with_support(encoder, column, Clipped(support.low, support.high))
    return encoder


def _count_ends(grid: Grid, support: Family, column: int) -> tuple[int, int]:
    x = grid.values[column][grid.seen[column]]
    return int(np.sum(np.minimum(x - support.low, support.high - x) < 1e-9)), len(x)


def _with_support(encoder: Encoder, column: int, support: Family) -> Encoder:
    variables = list(encoder.variables)
    variables[column] = replace(variables[column], support=support)
    return Encoder(tuple(variables))


def _after_event(grid: Grid, encoder: Encoder, column: int) -> tuple[int, int]:
    """How many cells after a first yes are no, and how many hold some other outcome."""
    after = ended(grid, [column]) & grid.included
    others = (_goes_on(grid, encoder, c) & after for c in range(grid.outcomes) if c != column)
    return int(np.sum(after & (grid.values[column] < 0))), sum(int(c.sum()) for c in others)


def _goes_on(grid: Grid, encoder: Encoder, column: int) -> Booleans:
    """Where an outcome is neither blank nor zero."""
    return np.abs(grid.values[column] + encoder.centre[column] / encoder.scale[column]) > 1e-12


def _count_values(grid: Grid, encoder: Encoder, column: int) -> tuple[int, int, int, list[float]]:
    """How many are negative, how many are no count, how many there are, and the largest.

    A negative value settles the family, so the other figures then stay unexamined.
    """
    counts = Count().rescaled(encoder.centre[column], encoder.scale[column])
    if negative := np.count_nonzero(
        (grid.values[column] < counts.low * (1 + 1e-15)) & grid.included
    ):
        return int(negative), int(negative), 0, []
    x = grid.values[column][grid.seen[column] & grid.included]
    top = counts.natural(x.max(initial=counts.low))
    return 0, int(np.count_nonzero(~counts.contains(x))), len(x), [float(top)]


def _sample_share(grids: Blocks[Grid], cells: int) -> float:
    return max(_SAMPLE_CELLS / cells, _LEAST_UNITS / grids.sum(_count_units))


def _count_units(grid: Grid) -> int:
    return grid.units


@dataclass(frozen=True)
class _Cells:
    """A column with no negative value, predicted from its periods, its units and the `inputs`."""

    x: Floats
    inputs: Floats
    used: Booleans
    curves: int
    """How many of the leading inputs are curves in tenure, which serve as period effects do."""

    @classmethod
    def of(cls, grid: Grid, encoder: Encoder, column: int) -> _Cells:
        encoded = NonNegative().rescaled(encoder.centre[column], encoder.scale[column])
        events = [c for c, support in enumerate(encoder.supports) if support.terminal]
        used = grid.seen[column] & grid.included & ~ended(grid, events)
        used &= used.sum(axis=0) > 1
        x = np.where(used, encoded.natural(grid.values[column]), 0)
        tenure = at_ages(learn_curves(grid, used, ()), grid.age) if grid.origin.any() else ()
        inputs = np.reshape([*tenure, *grid.filled[grid.outcomes :]], (-1, *x.shape))
        return cls(x, inputs, used, len(tenure))

    @cached_property
    def shares(self) -> Floats:
        return _poisson_shares(self.x, self.inputs, self.used)

    def favour(self, family: Logged) -> bool:
        """Whether its log score is clearly above that of `Real`, with a variance for each unit.

        Each row is predicted from its unit's other rows.
        """
        x, used, counts = self.x, self.used, self.used.sum(axis=0).clip(2)
        if not x.any() or (family.discrete and self._steadier_than_poisson()):
            return False
        if not family.discrete:
            if np.mean(x[used] == 0) > _PILE:  # To which a density gives no chance at all.
                return True
            used = used & (x > 0)
        residuals = _residuals(x, self.inputs, self.used) * counts / (counts - 1)
        squares, others = residuals**2, x.sum(axis=0) - x
        variances = (squares.sum(axis=0) - squares + squares[self.used].mean()) / counts
        variances, residuals = variances[used] + 1e-12 * np.mean(x[used] ** 2), residuals[used]
        # A unit whose other rows are all zero may yet have something.
        others = np.where(others > 0, others, np.median(x[x > 0]) / 2)
        means = (others * self.shares / (1 - self.shares).clip(1e-15))[used]
        gains = np.where(x > 0, -_CLEAR_GAIN, 0.0)
        gains[used] += _best_score(lambda k: family.log_score(x[used], means, k))
        gains[used] -= _best_score(lambda k: _normal(residuals, variances / k, family.discrete))
        return _is_clear(gains)

    def multiply(self) -> bool:
        """Whether a product of the three predicts the mean no worse than a sum, to speak of.

        Nor may it explain less by the inputs alone, since that is what an effect rests on. In the
        sum, as under `Real`, the response may grow with the unit's level.
        """
        x, inputs, used = self.x, self.inputs, self.used
        totals, counts = x.sum(axis=0), used.sum(axis=0).clip(1)
        tenure = inputs[: self.curves]
        sized = np.concatenate([inputs, inputs * np.sqrt(totals / counts)])
        added = _residuals(x, sized, used)
        plain = (
            _residuals(x, np.concatenate([tenure, sized[len(inputs) :][: self.curves]]), used) ** 2
        )
        variances = (plain.sum(axis=0) + plain[used].mean()) / counts + 1e-12 * np.mean(x**2)
        overall = (x - self.shares * totals) ** 2 - added**2
        without = (x - _poisson_shares(x, tenure, used) * totals) ** 2 - plain
        losses = (each / variances - _LEAST_LOSS * used for each in (overall, overall - without))
        return not any(_is_clear(each, errors=1) for each in losses)

    def _steadier_than_poisson(self) -> bool:
        """As ratings are. A `Count` would take too little of their variation for the units'."""
        means = self.shares * self.x.sum(axis=0)
        pearson = (self.x - means) ** 2 / means.clip(1e-300)
        left = (1 - self.shares) * (1 - means / means.sum(axis=1, keepdims=True).clip(1e-300))
        return _is_clear((means > 0) * (_STEADY * left - pearson))


def _is_clear(cells: Floats, errors: float = 3) -> bool:
    """Whether the total is some standard errors above zero, with units taken as independent."""
    totals = cells.sum(axis=0)
    return bool(totals.sum() > errors * totals.std() * np.sqrt(len(totals)))


def _best_score(scores: Callable[[float], Floats]) -> Floats:
    """At the precision that gives the highest total."""
    best = optimize.minimize_scalar(lambda k: -scores(np.exp(k)).sum(), bounds=(-6, 14))
    return scores(np.exp(best.x))


def _normal(residuals: Floats, variances: Floats, rounded: bool) -> Floats:
    """The log density, or the log chance of all that rounds to the same whole number."""
    z, half = -np.abs(residuals) / np.sqrt(variances), 0.5 / np.sqrt(variances)
    if not rounded:
        return -(z**2 + np.log(2 * np.pi * variances)) / 2
    upper, lower = special.log_ndtr(z + half), special.log_ndtr(z - half)
    return upper + np.log(np.maximum(-np.expm1(lower - upper), 1e-300))


def _residuals(x: Floats, inputs: Floats, used: Booleans) -> Floats:
    """Of least squares with unit and period effects."""
    (left, *right), _ = demean(np.array([x, *inputs]), used)
    if right:
        columns = np.reshape(right, (len(right), -1)).T
        left = left - (columns @ np.linalg.lstsq(columns, left.ravel())[0]).reshape(x.shape)
    return left


def _poisson_shares(x: Floats, inputs: Floats, used: Booleans) -> Floats:
    """By Poisson regression with the same terms, each cell's expected share of its unit's total."""
    rows = Rows.of(used)
    x, inputs, by_period = rows.take(x), rows.take(inputs), rows.transposed.by_unit
    x += _TOLERANCE * x.mean()  # So that no period's share is zero.
    shared, within = np.ones(len(x)), rows.demean(inputs)[0]
    unit_totals, period_totals = rows.by_unit(x), by_period(x)
    for _ in range(_MOST_STEPS):
        units = (unit_totals / rows.by_unit(shared).clip(1e-300))[rows.units]
        ratios = period_totals / by_period(shared * units).clip(1e-300)
        shared *= ratios[rows.periods]
        means = shared * units
        slopes = np.linalg.lstsq(within * means @ within.T, within @ (x - means))[0].clip(-1, 1)
        shared *= np.exp((slopes @ inputs).clip(-1, 1))
        change = np.ptp(np.log(ratios[period_totals > 0]))
        if max(np.abs(slopes).max(initial=0), change) < _TOLERANCE:
            break
    shares = np.zeros(used.shape)
    shares[used] = shared / rows.by_unit(shared)[rows.units]
    return shares


def require_possible(grids: Blocks[Grid], encoder: Encoder) -> None:
    """Refuses rows that a declared `Event` or exposure rules out."""
    if any(support.terminal or support.exposure is not None for support in encoder.supports):
        for fault in grids.sum(_faults, encoder):
            raise ValueError(fault)


def _faults(grid: Grid, encoder: Encoder) -> list[str]:
    names, faults = encoder.columns, []

    def refuse(cells: Booleans, column: int, reason: str) -> None:
        for period, unit in np.argwhere(cells)[:1]:
            value = grid.values[column, period, unit] * encoder.scale[column]
            faults.append(
                f"Column {names[column]!r} has the value {value + encoder.centre[column]:.10g} "
                f"for unit {grid.ids[[unit]].tolist()[0]!r}, {reason}"
            )

    for column, support in enumerate(encoder.supports[: grid.outcomes]):
        if support.exposure is not None:
            (other,) = encoder.positions([support.exposure])
            none = grid.seen[other] & ~_goes_on(grid, encoder, other)
            reason = f"where its exposure {support.exposure!r} is 0. Fix one of the two."
            refuse(none & _goes_on(grid, encoder, column), column, reason)
        if support.terminal:
            after, values = ended(grid, [column]), grid.values[column]
            again = lagged(from_first(after & (values < 0)), 1) & (values > 0)
            reason = "which is its second event. For one that recurs, declare Levels([0, 1])."
            refuse(again, column, reason)
            reason = (
                f"after the event {names[column]!r}, which ends a unit's outcomes. Drop those "
                "rows, or declare that column Levels([0, 1])."
            )
            for other in (c for c in range(grid.outcomes) if c != column):
                refuse(after & _goes_on(grid, encoder, other), other, reason)
    return faults
