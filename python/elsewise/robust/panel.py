"""`fit_panel(robust=...)`: a weight for each unit, from its own history alone."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from elsewise.base.arrays import Booleans, Floats, Integers, Keys
from elsewise.data.blocks import Blocks
from elsewise.data.encoding import Encoder
from elsewise.data.grid import Grid, lagged
from elsewise.data.panel import Panel
from elsewise.data.roles import Roles
from elsewise.data.sampling import draw_units
from elsewise.directed.links import learn_links
from elsewise.directed.outcome_types import choose_families
from elsewise.robust.bound import CERTAIN, clean_chances, held_to_bound
from elsewise.robust.courses import Course, CourseCells
from elsewise.robust.fence import centres_and_spreads
from elsewise.robust.sample import Sample, exact_keys
from elsewise.robust.scaling import rescaled, unscaled
from elsewise.robust.screen import Screen
from elsewise.spec.families import Logged

_SAMPLE_CELLS, _LEAST_SAMPLE = 2**17, 1000
_ROUNDS = 3
_ABSURD = 50.0  # Robust deviations, for a covariate or a dose, whose tails are not modelled.
_FAR_LEVEL = 6.0  # A unit this far out is left out of the fit, but may well be genuine.
_ABSURD_LEVEL = 20.0
_MOST_PATTERN_CELLS = 500
_LEAST_PEERS = 10


@dataclass(frozen=True)
class Watch:
    """The checks on one continuous outcome: a regression without lags, and one with.

    `allowance` multiplies each limit for the units whose intervention varies, so that what most of
    them show is taken for the effect. `restless` says that a genuine unit never stays constant.
    """

    column: int
    dynamic: int
    courses: tuple[Course, ...]
    allowance: Floats
    restless: bool

    @classmethod
    def learn(
        cls, grid: Grid, column: int, dynamic: int, sane: Booleans, *, any_effect: bool = False
    ) -> Watch:
        """With `any_effect`, no response is too large, nor is the jump that it makes in a lag."""
        values, varies = grid.values[column], grid.varies(column)
        steps = np.abs(np.diff(values, axis=0))
        ties = (steps[:, varies] == 0).sum() / max((~np.isnan(steps[:, varies])).sum(), 1)
        ranges = np.nan_to_num(np.fmax.reduce(values) - np.fmin.reduce(values))
        kept = sane & (ranges <= 4 * np.median(ranges[varies]) if varies.any() else True)
        watch = cls(column, dynamic, (), np.ones((4, 1)), bool(ties < 0.02))
        switches, cells = watch._switches(grid), watch._cells(grid)
        for round_ in range(_ROUNDS):
            # Factors come in late, or the wild units' own pattern would pass for a factor.
            kept |= kept.sum() < 2
            courses = tuple(Course.learn(each, kept, with_factors=round_ > 0) for each in cells)
            courses = (replace(courses[0], responses=None),) if any_effect else courses
            strays = _strays(courses, cells)
            usual = np.median(strays[:, switches], axis=1) if switches.any() else np.zeros(4)
            allowance = np.maximum(usual * [2, 2, 0, 3], 1)[:, None]
            kept = sane & ((strays / np.where(switches, allowance, 1)).max(axis=0) <= 1)
        return replace(watch, courses=courses, allowance=allowance)

    def distances(self, grid: Grid, *, marking: bool) -> Floats:
        strays = _strays(self.courses, self._cells(grid))
        strays /= np.where(self._switches(grid), self.allowance, 1)
        strays[-1] *= _FAR_LEVEL / _ABSURD_LEVEL if marking else 1
        stuck = ~grid.varies(self.column) & (grid.seen[self.column].sum(axis=0) >= 4)
        return np.maximum(strays.max(axis=0), 2.0 * (stuck & self.restless))

    def _switches(self, grid: Grid) -> Booleans:
        varying = [grid.varies(column) for column in range(grid.outcomes, self.dynamic)]
        return np.any([np.zeros(grid.units, bool), *varying], axis=0)

    def _cells(self, grid: Grid) -> list[CourseCells]:
        filled, outcome = grid.filled.clip(-1e30, 1e30), grid.values[self.column].clip(-1e30, 1e30)
        given, covariates = filled[grid.outcomes : self.dynamic], filled[self.dynamic :]
        outcome = np.where(grid.seen[grid.outcomes : self.dynamic].all(axis=0), outcome, np.nan)
        past = [lagged(filled[t], 1) for t in (self.column, *range(grid.outcomes, self.dynamic))]
        following = np.where(lagged(grid.seen[self.column], 1), outcome, np.nan)
        return [
            CourseCells(outcome, given, covariates),
            CourseCells(following, given, np.vstack([past, covariates])),
        ]


def _strays(courses: tuple[Course, ...], cells: list[CourseCells]) -> Floats:
    found = [course.strays(each) for course, each in zip(courses, cells, strict=False)]
    return np.vstack([np.max(found, axis=0)[:-1], found[0][-1] / _FAR_LEVEL])


@dataclass(frozen=True)
class PanelScreen:
    """Judges encoded grids over the first `periods` periods.

    A value of the columns `bounded` is absurd beyond its entry of `limits`. `patterns` screens the
    histories of discrete outcomes, and `pasted` holds the keys of much repeated continuous ones.

    Outcomes under an intervention that never switches back must not sway the baseline, so all those
    checks see them blank. They mark a unit only if it is also far from its peers, by `treated`.
    `absorbing` has 1 for an intervention that never switches off, and −1 if never on.
    Counts and amounts are judged as logs: `logs` has each one's column, zero and shift.
    """

    periods: int
    bounded: Integers
    limits: Floats
    absorbing: tuple[int, ...]
    logs: tuple[tuple[int, float, float], ...]
    watches: tuple[Watch, ...] = ()
    treated: tuple[Watch, ...] = ()
    patterns: Screen | None = None
    pasted: Keys | None = None
    cutoff: float = -math.inf

    @classmethod
    def learn(cls, grid: Grid, encoder: Encoder, dynamic: int, limits: Floats) -> PanelScreen:
        continuous = _continuous(encoder)
        bounded = continuous[continuous >= grid.outcomes]
        watched = continuous[continuous < grid.outcomes].tolist()
        absorbing = tuple(
            encoder.supports[t].binary * grid.direction(t) for t in range(grid.outcomes, dynamic)
        )
        logs = tuple(
            (k.column, family.low, k.shift * family.step)
            for k in learn_links(Blocks([grid]), encoder)
            if isinstance(family := encoder.supports[k.column], Logged)
        )
        screen = cls(grid.periods, bounded, limits[bounded], absorbing, logs)
        grid = screen._logged(grid)

        def watches(units: Grid, *, any_effect: bool = False) -> tuple[Watch, ...]:
            wild = (np.abs(units.values[watched]) > limits[watched, None, None]).any(axis=(0, 1))
            sane = (screen._absurdity(units) <= 1) & ~wild
            return tuple(
                Watch.learn(units, t, dynamic, sane, any_effect=any_effect) for t in watched
            )

        treated = screen._treated_cells(grid)
        if len(peers := np.flatnonzero(treated.any(axis=0))) >= _LEAST_PEERS:
            screen = replace(screen, treated=watches(grid.take(peers), any_effect=True))
        grid = _blanked(grid, treated)
        # A unit whose outcomes never change may just have a large confounder, however many agree.
        if not len(histories := _histories(grid)[_changing(grid)]):
            return screen
        sample, width = Sample.merged(histories, exact_keys(histories)), histories.shape[1]
        if watched or width > _MOST_PATTERN_CELLS:
            return replace(screen, watches=watches(grid), pasted=sample.keys[sample.pasted()])
        return replace(screen, patterns=Screen.learn(sample, np.zeros(width), np.arange(width)))

    def log_odds(self, grid: Grid, *, marking: bool = False) -> Floats:
        """Of each unit's being contaminated: enough to be left out of a fit, or to be marked."""
        span = slice(self.periods)
        whole = self._logged(replace(grid, values=grid.values[:, span], rows=grid.rows[span]))
        treated = self._treated_cells(whole)
        grid, distances = _blanked(whole, treated), [self._absurdity(whole)]
        distances += [watch.distances(grid, marking=marking) for watch in self.watches]
        for pair in zip(self.watches, self.treated, strict=False) if marking else ():
            nearer = np.minimum(*(watch.distances(whole, marking=True) for watch in pair))
            distances.append(nearer * treated.any(axis=0))
        if self.pasted is not None and len(self.pasted):
            distances.append(np.where(np.isin(exact_keys(_histories(grid)), self.pasted), 2.0, 0))
        worst = np.max(distances, axis=0)
        found = np.where(worst > 1, CERTAIN + worst, -np.inf)
        if self.patterns is not None:
            odds = self.patterns.log_odds(_histories(grid))
            found = np.maximum(found, np.where(_changing(grid), odds, -np.inf))
        return np.where(found < self.cutoff, -np.inf, found)

    def weighed(self, grid: Grid) -> Grid:
        """A `marked` grid, for fitting. Outliers are dropped, so that their values touch no sum.

        A unit that is an outlier only once treated keeps its earlier outcomes.
        """
        chances = clean_chances(self.log_odds(grid))
        grid = _blanked(grid, self._treated_cells(grid) & ~grid.included)
        grid = replace(grid, included=chances > 0)
        if not chances.any():  # A block may not be empty.
            return replace(grid, values=grid.values.clip(-_ABSURD, _ABSURD))
        weighed = replace(grid, sampling_weights=grid.sampling_weights * chances)
        return weighed.take(np.flatnonzero(chances))

    def marked(self, grid: Grid) -> Grid:
        """For answering: outliers stay, but effects do not average over them."""
        return replace(grid, included=self.log_odds(grid, marking=True) <= 0)

    def _logged(self, grid: Grid) -> Grid:
        values = grid.values.copy() if self.logs else grid.values
        for column, zero, shift in self.logs:
            values[column] = np.log1p(np.maximum(values[column] - zero, 0) / shift)
        return replace(grid, values=values)

    def _treated_cells(self, grid: Grid) -> Booleans:
        given = grid.filled[grid.outcomes :][: len(self.absorbing)]
        return (given * np.reshape(self.absorbing, (-1, 1, 1)) > 0).any(axis=0)

    def _absurdity(self, grid: Grid) -> Floats:
        sizes = np.abs(grid.values[self.bounded]) / self.limits[:, None, None]
        return np.fmax.reduce(sizes, axis=(0, 1), initial=0)


def screen_panel(
    read: Callable[[Encoder], Panel],
    encoder: Encoder,
    roles: Roles,
    robust: bool | float,
    undeclared: Sequence[Hashable],
) -> tuple[Panel, Encoder, PanelScreen]:
    """Reads the panel on a scale that wild values do not set, and learns its screen."""
    panel = read(unscaled(encoder))
    units = panel.size
    share = max(_SAMPLE_CELLS / panel.length, _LEAST_SAMPLE) / units
    sample = draw_units(panel.grids, share)
    continuous = _continuous(encoder)
    values = sample.values[continuous].reshape(len(continuous), sample.rows.size).T
    middle, spread = centres_and_spreads(values)
    far = _ABSURD * spread
    sane = np.where(np.abs(values - middle) <= far, values, np.nan)
    centre, scale, limits = (
        encoder.centre.copy(),
        encoder.scale * ~encoder.constant,
        np.ones(len(encoder.columns)),
    )
    for t, column, reach in zip(continuous, sane.T, far, strict=True):
        if len(seen := column[~np.isnan(column)]) and np.ptp(seen):
            centre[t], scale[t] = seen.mean(), seen.std()
        limits[t] = max(reach / scale[t], _ABSURD)
    encoder = rescaled(encoder, centre, scale)

    sample = _encoded(sample, encoder)
    dynamic = len(encoder.positions(roles.dynamic))
    screen = PanelScreen.learn(
        sample, choose_families(Blocks([sample]), encoder, undeclared), dynamic, limits
    )
    log_odds = np.maximum(screen.log_odds(sample), screen.log_odds(sample, marking=True))
    cutoff = held_to_bound(log_odds, sample.weights, robust, units, least=2)
    screen = replace(screen, cutoff=cutoff)
    grids = panel.grids.map(_encoded, encoder).map(screen.marked)
    return replace(panel, grids=grids), encoder, screen


def is_outlier(grid: Grid) -> Booleans:
    return ~grid.included


def _continuous(encoder: Encoder) -> Integers:
    return np.flatnonzero(~encoder.constant & [not s.levels for s in encoder.supports])


def _encoded(grid: Grid, encoder: Encoder) -> Grid:
    centre, scale = encoder.centre[:, None, None], encoder.scale[:, None, None]
    return replace(grid, values=(grid.values - centre) / scale)


def _blanked(grid: Grid, cells: Booleans) -> Grid:
    values = grid.values.copy()
    values[: grid.outcomes, cells] = np.nan
    return replace(grid, values=values)


def _histories(grid: Grid) -> Floats:
    """(units, periods × outcomes), in order of time."""
    return grid.values[: grid.outcomes].T.reshape(grid.units, grid.periods * grid.outcomes)


def _changing(grid: Grid) -> Booleans:
    return np.any([grid.varies(column) for column in range(grid.outcomes)], axis=0)
