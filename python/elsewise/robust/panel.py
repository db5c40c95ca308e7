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
from elsewise.robust.fence import centres_and_spreads
from elsewise.robust.sample import Sample, exact_keys
from elsewise.robust.scaling import scaled_by, unscaled
from elsewise.robust.screen import Screen
from elsewise.robust.unit_regression import RegressionCells, UnitRegression
from elsewise.spec.families import Logged

_SAMPLE_CELLS, _LEAST_SAMPLE = 2**17, 1000
_ROUNDS = 3
_EXTREME = 50.0  # Robust deviations, for a covariate or a dose, whose tails are not modelled.
_FAR_LEVEL = 6.0  # A unit this far out is left out of the fit, but may well be genuine.
_EXTREME_LEVEL = 20.0
_MOST_PATTERN_CELLS = 500
_LEAST_PEERS = 10


@dataclass(frozen=True)
class OutcomeScreen:
    """The checks on one continuous outcome: a regression without lags, and one with.

    `inflation` multiplies each limit for the units whose intervention varies, so that what most of
    them show is taken for the effect. If it `always_varies`, a constant unit is stuck.
    """

    column: int
    dynamic: int
    regressions: tuple[UnitRegression, ...]
    inflation: Floats
    always_varies: bool

    @classmethod
    def learn(
        cls, grid: Grid, column: int, dynamic: int, plausible: Booleans, *, any_effect: bool = False
    ) -> OutcomeScreen:
        """With `any_effect`, no response is too large, nor is the jump that it makes in a lag."""
        values, varies = grid.values[column], grid.varies(column)
        steps = np.abs(np.diff(values, axis=0))
        ties = (steps[:, varies] == 0).sum() / max((~np.isnan(steps[:, varies])).sum(), 1)
        ranges = np.nan_to_num(np.fmax.reduce(values) - np.fmin.reduce(values))
        kept = plausible & (ranges <= 4 * np.median(ranges[varies]) if varies.any() else True)
        check = cls(column, dynamic, (), np.ones((4, 1)), bool(ties < 0.02))
        switches, cells = check._switches(grid), check._cells(grid)
        for round_ in range(_ROUNDS):
            # Factors come in late, or the wild units' own pattern would pass for a factor.
            kept |= kept.sum() < 2
            regressions = tuple(
                UnitRegression.learn(each, kept, with_factors=round_ > 0) for each in cells
            )
            regressions = (replace(regressions[0], responses=None),) if any_effect else regressions
            discrepancies = _discrepancies(regressions, cells)
            usual = np.median(discrepancies[:, switches], axis=1) if switches.any() else np.zeros(4)
            inflation = np.maximum(usual * [2, 2, 0, 3], 1)[:, None]
            kept = plausible & ((discrepancies / np.where(switches, inflation, 1)).max(axis=0) <= 1)
        return replace(check, regressions=regressions, inflation=inflation)

    def distances(self, grid: Grid, *, marking: bool) -> Floats:
        discrepancies = _discrepancies(self.regressions, self._cells(grid))
        discrepancies /= np.where(self._switches(grid), self.inflation, 1)
        discrepancies[-1] *= _FAR_LEVEL / _EXTREME_LEVEL if marking else 1
        stuck = ~grid.varies(self.column) & (grid.seen[self.column].sum(axis=0) >= 4)
        return np.maximum(discrepancies.max(axis=0), 2.0 * (stuck & self.always_varies))

    def _switches(self, grid: Grid) -> Booleans:
        varying = [grid.varies(column) for column in range(grid.outcomes, self.dynamic)]
        return np.any([np.zeros(grid.units, bool), *varying], axis=0)

    def _cells(self, grid: Grid) -> list[RegressionCells]:
        filled, outcome = grid.filled.clip(-1e30, 1e30), grid.values[self.column].clip(-1e30, 1e30)
        given, covariates = filled[grid.outcomes : self.dynamic], filled[self.dynamic :]
        outcome = np.where(grid.seen[grid.outcomes : self.dynamic].all(axis=0), outcome, np.nan)
        past = [lagged(filled[t], 1) for t in (self.column, *range(grid.outcomes, self.dynamic))]
        following = np.where(lagged(grid.seen[self.column], 1), outcome, np.nan)
        return [
            RegressionCells(outcome, given, covariates),
            RegressionCells(following, given, np.vstack([past, covariates])),
        ]


def _discrepancies(regressions: tuple[UnitRegression, ...], cells: list[RegressionCells]) -> Floats:
    found = [
        regression.discrepancies(each) for regression, each in zip(regressions, cells, strict=False)
    ]
    return np.vstack([np.max(found, axis=0)[:-1], found[0][-1] / _FAR_LEVEL])


@dataclass(frozen=True)
class PanelScreen:
    """Judges encoded grids over the first `periods` periods.

    A value of the columns `bounded` is extreme beyond its entry of `limits`. `patterns` screens the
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
    outcomes: tuple[OutcomeScreen, ...] = ()
    treated: tuple[OutcomeScreen, ...] = ()
    patterns: Screen | None = None
    pasted: Keys | None = None
    cutoff: float = -math.inf

    @classmethod
    def learn(
        cls,
        grid: Grid,
        encoder: Encoder,
        undeclared: Sequence[Hashable],
        absorbing: tuple[int, ...],
        limits: Floats,
    ) -> PanelScreen:
        continuous = _continuous(encoder)
        bounded = continuous[continuous >= grid.outcomes]
        real = continuous[continuous < grid.outcomes].tolist()
        dynamic, treated = grid.outcomes + len(absorbing), _treated_cells(grid, absorbing)
        untreated = Blocks([_blanked(grid, treated)])
        encoder = choose_families(untreated, encoder, undeclared)
        logs = tuple(
            (k.column, family.low, k.shift * family.step)
            for k in learn_links(untreated, encoder)
            if isinstance(family := encoder.supports[k.column], Logged)
        )
        screen = cls(grid.periods, bounded, limits[bounded], absorbing, logs)
        grid = screen._logged(grid)

        def checks(units: Grid, *, any_effect: bool = False) -> tuple[OutcomeScreen, ...]:
            wild = (np.abs(units.values[real]) > limits[real, None, None]).any(axis=(0, 1))
            plausible = (screen._extremeness(units) <= 1) & ~wild
            return tuple(
                OutcomeScreen.learn(units, t, dynamic, plausible, any_effect=any_effect)
                for t in real
            )

        if len(peers := np.flatnonzero(treated.any(axis=0))) >= _LEAST_PEERS:
            screen = replace(screen, treated=checks(grid.take(peers), any_effect=True))
        grid = _blanked(grid, treated)
        # A unit whose outcomes never change may just have a large confounder, however many agree.
        if not len(histories := _histories(grid)[_changing(grid)]):
            return screen
        sample, width = Sample.merged(histories, exact_keys(histories)), histories.shape[1]
        if real or width > _MOST_PATTERN_CELLS:
            return replace(screen, outcomes=checks(grid), pasted=sample.keys[sample.pasted()])
        return replace(screen, patterns=Screen.learn(sample, np.zeros(width), np.arange(width)))

    def log_odds(self, grid: Grid, *, marking: bool = False) -> Floats:
        """Of each unit's being contaminated: enough to be left out of a fit, or to be marked."""
        span = slice(self.periods)
        whole = self._logged(replace(grid, values=grid.values[:, span], rows=grid.rows[span]))
        treated = _treated_cells(whole, self.absorbing)
        grid, distances = _blanked(whole, treated), [self._extremeness(whole)]
        distances += [check.distances(grid, marking=marking) for check in self.outcomes]
        for pair in zip(self.outcomes, self.treated, strict=False) if marking else ():
            nearer = np.minimum(*(check.distances(whole, marking=True) for check in pair))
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
        grid = _blanked(grid, _treated_cells(grid, self.absorbing) & ~grid.included)
        grid = replace(grid, included=chances > 0)
        if not chances.any():  # A block may not be empty.
            return replace(grid, values=grid.values.clip(-_EXTREME, _EXTREME))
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

    def _extremeness(self, grid: Grid) -> Floats:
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
    far = _EXTREME * spread
    encoder = scaled_by(
        encoder, continuous, np.where(np.abs(values - middle) <= far, values, np.nan)
    )
    limits = np.ones(len(encoder.columns))
    limits[continuous] = np.maximum(far / encoder.scale[continuous], _EXTREME)

    # From every unit, since a sample may miss the few that are treated.
    given = np.sort(encoder.positions(roles.interventions.names))
    rises, falls = np.sign(panel.grids.sum(_count_moves, given))
    binary = [encoder.supports[t].binary for t in given]
    sample = _encoded(sample, encoder)
    absorbing = tuple(((rises - falls) * binary).tolist())
    screen = PanelScreen.learn(sample, encoder, undeclared, absorbing, limits)
    log_odds = np.maximum(screen.log_odds(sample), screen.log_odds(sample, marking=True))
    cutoff = held_to_bound(log_odds, sample.weights, robust, units, least=2)
    screen = replace(screen, cutoff=cutoff)
    grids = panel.grids.map(_encoded, encoder).map(screen.marked)
    return replace(panel, grids=grids), encoder, screen


def is_outlier(grid: Grid) -> Booleans:
    return ~grid.included


def _continuous(encoder: Encoder) -> Integers:
    return np.flatnonzero(~encoder.constant & [not s.levels for s in encoder.supports])


def _count_moves(grid: Grid, columns: Integers) -> Integers:
    steps = np.diff(grid.filled[columns], axis=1)
    return np.array([steps > 0, steps < 0]).sum(axis=(2, 3))


def _encoded(grid: Grid, encoder: Encoder) -> Grid:
    centre, scale = encoder.centre[:, None, None], encoder.scale[:, None, None]
    return replace(grid, values=(grid.values - centre) / scale)


def _treated_cells(grid: Grid, absorbing: tuple[int, ...]) -> Booleans:
    given = grid.filled[grid.outcomes :][: len(absorbing)]
    return (given * np.reshape(absorbing, (-1, 1, 1)) > 0).any(axis=0)


def _blanked(grid: Grid, cells: Booleans) -> Grid:
    values = grid.values.copy()
    values[: grid.outcomes, cells] = np.nan
    return replace(grid, values=values)


def _histories(grid: Grid) -> Floats:
    """(units, periods × outcomes), in order of time."""
    return grid.values[: grid.outcomes].T.reshape(grid.units, grid.periods * grid.outcomes)


def _changing(grid: Grid) -> Booleans:
    return np.any([grid.varies(column) for column in range(grid.outcomes)], axis=0)
