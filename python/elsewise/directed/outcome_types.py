"""Which family each outcome has: checking those that were declared, and finding the others."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

import numpy as np
from scipy import optimize, special

from elsewise.base.arrays import Booleans, Floats
from elsewise.data.blocks import Blocks
from elsewise.data.demeaning import demean
from elsewise.data.encoding import Encoder
from elsewise.data.grid import Grid, from_first, lagged
from elsewise.data.sampling import draw_units
from elsewise.directed.links import ended
from elsewise.spec.families import Clipped, Count, Event, Family, Interval, Logged, NonNegative

_SAMPLE_CELLS, _LEAST_UNITS = 2**15, 100
_CLEAR_GAIN = 0.05  # In log score, for each row that is not zero.
_CLEAR_LOSS = 0.01  # In squared error a row, over its unit's variance.
_PILE = 0.05  # Of a column's values, all at one point.
_STEADY = 0.95  # Of a Poisson's variance.
_CLEAR_ERRORS = 3  # Standard errors.
_TOLERANCE, _MOST_STEPS = 1e-4, 200


def choose_families(
    grids: Blocks[Grid], encoder: Encoder, undeclared: Sequence[Hashable]
) -> Encoder:
    """With `Event`, `Count` or `NonNegative` for each undeclared outcome that is clearly one."""
    columns = sorted(encoder.positions(undeclared).tolist())
    for column in columns:
        if encoder.variables[column].support.levels == (0, 1):
            trial = _with_support(encoder, column, Event())
            returns, outlives = grids.sum(_after_event, trial, column)
            encoder = encoder if returns or outlives else trial
    sample = None
    for column in (c for c in columns if encoder.supports[c].gaussian):
        negative, fractional, cells = grids.sum(_count_values, encoder, column)
        if not negative:
            sample = sample or draw_units(grids, _sample_share(grids, cells))
            family = NonNegative() if fractional else Count()
            if predicts_better(family, sample, encoder, column):
                encoder = _with_support(encoder, column, family)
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


def _count_values(grid: Grid, encoder: Encoder, column: int) -> tuple[int, int, int]:
    """How many are negative, how many are no count, and how many there are."""
    x = grid.values[column][grid.seen[column] & grid.included]
    counts = Count().rescaled(encoder.centre[column], encoder.scale[column])
    return int(np.sum(x < counts.low * (1 + 1e-15))), int(np.sum(~counts.contains(x))), len(x)


def _sample_share(grids: Blocks[Grid], cells: int) -> float:
    return max(_SAMPLE_CELLS / cells, _LEAST_UNITS / grids.sum(_count_units))


def _count_units(grid: Grid) -> int:
    return grid.units


def predicts_better(family: Logged, grid: Grid, encoder: Encoder, column: int) -> bool:
    """Than `Real`, when each row is predicted from its period, its inputs and its unit's others.

    An effect rests on the mean, so a product of those three must not predict it clearly worse than
    a sum. And the log score must be clearly better, though `Real` gets a variance for each unit.
    """
    x = family.rescaled(encoder.centre[column], encoder.scale[column]).natural(grid.values[column])
    events = [c for c, support in enumerate(encoder.supports) if support.terminal]
    used = grid.seen[column] & grid.included & ~ended(grid, events)
    used &= used.sum(axis=0) > 1
    if not (x[used] > 0).any():
        return False
    x, inputs = np.where(used, x, 0), grid.filled[grid.outcomes :]
    added, shares = _additive(x, inputs, used), _multiplicative(x, inputs, used)
    others = x.sum(axis=0) - x
    squares = np.square(x - added) * used
    variances = (squares.sum(axis=0) - squares + squares[used].mean()) / used.sum(axis=0).clip(1)
    variances += 1e-12 * np.mean(x[used] ** 2)
    losses = (np.square(x - shares * others) * used - squares) / variances.mean(axis=0)
    if _is_clear(losses - _CLEAR_LOSS * used):
        return False
    if family.discrete and _is_steadier_than_poisson(x, shares):
        return False
    if not family.discrete:
        if np.mean(x[used] == 0) > _PILE:  # To which a density gives no chance at all.
            return True
        used &= x > 0
    # A unit whose other rows are all zero may yet have something.
    means = (shares * np.where(others > 0, others, np.median(x[x > 0]) / 2))[used]
    gains, residuals = np.where(x > 0, -_CLEAR_GAIN, 0.0), (x - added)[used]
    gains[used] += _best_score(lambda k: family.log_score(x[used], means, k))
    gains[used] -= _best_score(lambda k: _normal(residuals, variances[used] / k, family.discrete))
    return _is_clear(gains)


def _is_steadier_than_poisson(x: Floats, shares: Floats) -> bool:
    """As ratings are. A `Count` would take too little of their variation for the units' own."""
    parts = shares / (1 + shares)
    means = parts * x.sum(axis=0)
    return _is_clear((means > 0) * (_STEADY * (1 - parts) - (x - means) ** 2 / means.clip(1e-300)))


def _is_clear(cells: Floats) -> bool:
    """Whether the total is above zero, with units taken as independent."""
    totals = cells.sum(axis=0)
    return bool(totals.sum() > _CLEAR_ERRORS * totals.std() * np.sqrt(len(totals)))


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


def _additive(x: Floats, inputs: Floats, used: Booleans) -> Floats:
    """Least squares with unit and period effects, and each cell left out of its unit's mean."""
    (left, *right), _ = demean(np.array([x, *inputs]), used)
    if right:
        columns = np.reshape(right, (len(right), -1)).T
        left = left - (columns @ np.linalg.lstsq(columns, left.ravel())[0]).reshape(x.shape)
    counts = used.sum(axis=0)
    return x - left * counts / (counts - 1).clip(1)


def _multiplicative(x: Floats, inputs: Floats, used: Booleans) -> Floats:
    """By Poisson regression with the same terms, each cell's mean over its unit's other cells'."""
    half, shared, slopes = x[x > 0].min() / 2, used * 1.0, np.zeros(len(inputs))
    within = demean(inputs, used)[0] if len(inputs) else inputs
    for _ in range(_MOST_STEPS):
        units = (x.sum(axis=0) + half) / shared.sum(axis=0).clip(1e-300)
        ratios = (x.sum(axis=1) + half) / (shared @ units).clip(1e-300)
        shared *= ratios[:, None]
        means = shared * units
        curvature = np.tensordot(within * means, within, ((1, 2), (1, 2)))
        slopes = np.linalg.lstsq(curvature, np.tensordot(within, x - means))[0].clip(-1, 1)
        shared *= np.exp(np.tensordot(slopes, inputs, 1).clip(-1, 1))
        if np.abs(slopes).max(initial=0) < _TOLERANCE:
            break
    return shared / (shared.sum(axis=0) - shared).clip(1e-300)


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
