"""Free parameters for the groups that an effect is averaged over.

A fit shares one response among all periods and, but for shrinkage, all units, so a group's average
would be imposed by the others. Here each group gets a response of its own, and the mean parameters
are fitted again around those, on the rows at hand, with the variances held.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from elsewise.base import _core
from elsewise.base.arrays import Booleans, Floats, Integers
from elsewise.base.caching import cached_property
from elsewise.data.blocks import Blocks, add
from elsewise.data.contrasts import (
    ComparedCells,
    Contrast,
    Grouping,
    by_cohort,
    by_exposure,
    by_period,
)
from elsewise.data.grid import Grid
from elsewise.directed.columns import Source
from elsewise.directed.fit import Fit
from elsewise.directed.information import information
from elsewise.directed.kernel import Inputs, prepare
from elsewise.directed.likelihood import prior_precisions
from elsewise.directed.system import NONE, Equation, Name, Summand, System
from elsewise.solve.curvature import Curvature
from elsewise.solve.smooth import Evaluation, minimise
from elsewise.solve.variance import ClusterSums, influence_products

_TOLERANCE = 1e-2  # In squared standard errors, before a last step that needs no pass.
_PIECE_CELLS = 2**22


@dataclass(frozen=True)
class Groups:
    """The model with a response for each group, over grids that end in the groups' indicators."""

    fit: Fit
    contrast: Contrast
    grouping: Grouping

    @property
    def width(self) -> int:
        """Periods need only one indicator, for the chosen units."""
        return 1 if self.grouping.label is by_period else self.grouping.size

    def pieces(self, grid: Grid) -> Iterator[Grid]:
        """With the indicators, in parts small enough to hold them all."""
        step = self.piece_units(grid)
        for first in range(0, grid.units, step):
            units = np.arange(first, min(first + step, grid.units))
            piece = grid if grid.units <= step else grid.take(units)
            yield replace(piece, values=np.concatenate([piece.values, self._indicators(piece)]))

    def piece_units(self, grid: Grid) -> int:
        return max(_PIECE_CELLS // grid.periods // len(self.system.sources), 1)

    def _indicators(self, grid: Grid) -> Booleans:
        chosen = self.contrast.chosen
        inside = np.ones(grid.rows.shape, bool) & (chosen is None or np.isin(grid.keys, chosen))
        if self.grouping.label is by_period:
            return inside[None]
        cells = replace(self.contrast, chosen=None).on(grid, self.fit.order.window, self.grouping)
        if self.grouping.label in (by_exposure, by_cohort):
            inside &= cells.exposed
        return (labels_of(cells, self.grouping) == np.arange(self.width)[:, None, None]) & inside

    @cached_property
    def system(self) -> System:
        """Its parameters start with the fit's."""
        system, design = self.fit.system, self.fit.design
        sources, formula, lengths = list(system.sources), list(system.formula), dict(system.lengths)
        periods = self.grouping.label is by_period
        # Groups that past interventions define differ in nothing else, or the fit could not tell.
        shifted = self.grouping.label not in (by_exposure, by_cohort)

        def add_term(number: int, kind: str, source: Source) -> None:
            if source not in sources:
                sources.append(source)
            name: Name = kind, system.equations[number], source
            lengths[name] = design.periods if kind == "period" else 1
            formula.append(Summand(number, (name,), sources.index(source), 0, NONE, 1))

        for group in range(len(design.supports), len(design.supports) + self.width):
            for number, equation in enumerate(system.equations):
                if shifted and (self.contrast.chosen is not None or not periods):
                    add_term(number, "group", ("value", group))
                responds = not equation.working and equation.column >= design.states
                for column in sorted(self.contrast.changed) if responds else ():
                    source = "response", column, group, 0.0 if shifted else self._reference(column)
                    add_term(number, "period" if periods else "group", source)
        return replace(system, sources=tuple(sources), formula=tuple(formula), lengths=lengths)

    @cached_property
    def precisions(self) -> Floats:
        """Of the new parameters' prior, which tells only on a few rows.

        It has a deviation of 1 in log odds or a log mean, for each deviation of an intervention.
        """
        parts = []
        for name, length in list(self.system.lengths.items())[len(self.fit.system.lengths) :]:
            assert isinstance(name[1], Equation)
            support = name[1].support(self.fit.design)
            parts += [(support.high - support.low) ** 2 if support.binary else 1.0] * length
        return np.array(parts)

    def _reference(self, column: int) -> float:
        """The constant that a plan sets an intervention to, if there is one, or else its mean."""
        for setting in (*self.contrast.second.settings, *self.contrast.first.settings):
            if len(setting.values) == 1 and column in setting.columns:
                return float(setting.values[0, setting.columns == column][0])
        return 0.0


@dataclass(frozen=True)
class GroupFit:
    """`fit` has the groups' parameters, and `directions` says how all others move with each."""

    groups: Groups
    fit: Fit
    directions: Floats
    covariances: tuple[Floats, Floats]
    """Of the groups' parameters: the model's own, and a sandwich over units."""

    @classmethod
    def of(cls, grids: Blocks[Grid], groups: Groups) -> GroupFit:
        blocks = grids.map(_Pieces.of, groups)
        objective = _Objective(blocks, groups)
        found = minimise(
            objective,
            objective.start[objective.free],
            tolerance=_TOLERANCE / objective.units,
            jumps=groups.system.jumps,
            curvature=Curvature(objective.matrix / objective.units),
            known=objective.at_start,
        )
        parameters, directions = objective.placed(found.ahead), objective.directions
        products = blocks.sum(_score_products, parameters, directions)
        moved = directions[objective.free]
        modelled = np.asarray(np.linalg.inv(moved.T @ objective.matrix @ moved), float)
        if isinstance(products, ClusterSums):
            products = influence_products(products.totals)
        sandwich = modelled @ (products + np.diag(groups.precisions)) @ modelled
        fit = replace(groups.fit, system=groups.system, parameters=parameters)
        return cls(groups, fit, directions, (modelled, sandwich))

    def variance(self, gradient: Floats) -> Floats:
        """What freeing the groups adds, for (parameters, quantities) gradients.

        Their efficient scores are uncorrelated with the fit's estimates. A sandwich is too small in
        a group of few units, and the model's variance where rows are noisier than it says.
        """
        along = self.directions.T @ gradient
        return np.max([np.sum(along * (each @ along), axis=0) for each in self.covariances], axis=0)


@dataclass(frozen=True)
class _Pieces:
    """A block as the core reads it: kept if it is one piece, and else made again for each pass."""

    grid: Grid
    groups: Groups
    kept: tuple[Inputs, ...] = ()

    @classmethod
    def of(cls, grid: Grid, groups: Groups) -> _Pieces:
        pieces = cls(grid, groups)
        return (
            replace(pieces, kept=(*pieces,)) if grid.units <= groups.piece_units(grid) else pieces
        )

    def __iter__(self) -> Iterator[Inputs]:
        design, system = self.groups.fit.design, self.groups.system
        made = (prepare(design.read(piece), system) for piece in self.groups.pieces(self.grid))
        return iter(self.kept or made)


class _Objective:
    """Minus the log-likelihood and the groups' prior, tilted so that the fit is its minimum in the
    fit's own parameters. On fewer units than were fitted, those are held as firmly as before.
    """

    def __init__(self, blocks: Blocks[_Pieces], groups: Groups) -> None:
        self.blocks, system = blocks, groups.system
        size = groups.fit.system.size
        self.start = np.append(groups.fit.parameters, np.zeros(system.size - size))
        self.free = _mean_parameters(system)
        self.units, value, score, matrix = blocks.sum(_linearised, self.start)
        whole = value, score
        score, matrix = score[self.free], matrix[np.ix_(self.free, self.free)]
        old, new = np.flatnonzero(self.free < size), np.flatnonzero(self.free >= size)
        self.prior = np.diag(np.append(prior_precisions(system)[self.free[old]], groups.precisions))
        block = np.ix_(old, old)
        self.prior[block] += max(system.design.units / self.units - 1, 0) * matrix[block]
        self.matrix = matrix + self.prior
        follow = Curvature(self.matrix[block]).solve(self.matrix[np.ix_(old, new)])
        self.tilt = np.append(score[old], follow.T @ score[old])
        self.directions = np.zeros((system.size, len(new)))
        self.directions[self.free] = np.vstack([-follow, np.eye(len(new))])
        self.at_start = self._tilted(self.start[self.free], *whole)

    def placed(self, point: Floats) -> Floats:
        parameters = self.start.copy()
        parameters[self.free] = point
        return parameters

    def evaluate(self, point: Floats, *, curvature: bool) -> Evaluation:
        return self._tilted(point, *self.blocks.sum(_likelihood, self.placed(point)))

    def _tilted(self, point: Floats, value: float, score: Floats) -> Evaluation:
        step = point - self.start[self.free]
        slope = self.prior @ step
        loss = float(step @ (self.tilt + slope / 2)) - value
        gradient = self.tilt + slope - score[self.free]
        return Evaluation(loss / self.units if np.isfinite(loss) else np.inf, gradient / self.units)


def _mean_parameters(system: System) -> Integers:
    free = np.zeros(system.size, bool)
    system.random_effect_map(free)[:, : len(system.regressors)] = True
    for name, place in system.places.items():
        free[place] |= name[0] in ("period", "coupling", "constant", "group")
    return np.flatnonzero(free)


def _linearised(pieces: _Pieces, parameters: Floats) -> tuple[float, float, Floats, Floats]:
    total = 0.0, 0.0, 0.0, 0.0
    for inputs in pieces:
        integral, matrix = information(inputs, pieces.groups.system, parameters)
        dense = matrix @ np.eye(len(parameters))
        total = add(total, (inputs.weights.sum(), integral.value, integral.gradient, dense))
    return total  # type: ignore[return-value]


def _likelihood(pieces: _Pieces, parameters: Floats) -> tuple[float, Floats]:
    parts = [each.integrate(pieces.groups.system, parameters, "gradient") for each in pieces]
    return sum(part.value for part in parts), np.sum([part.gradient for part in parts], axis=0)


def _score_products(pieces: _Pieces, parameters: Floats, directions: Floats) -> Any:
    """With clusters, the scores' totals in each."""
    grid, system = pieces.grid, pieces.groups.system
    parts = [directions.T @ each.integrate(system, parameters, "scores").scores for each in pieces]
    scores = (np.hstack(parts) * grid.weights).T
    return (
        influence_products(scores)
        if grid.clusters is None
        else ClusterSums.of(grid.clusters, scores)
    )


def labels_of(cells: ComparedCells, grouping: Grouping) -> Integers:
    """Where a unit has no row, labels that were read off rows keep their last value."""
    labels, grid = cells.labels, cells.grid
    if labels.shape != grid.rows.shape or grouping.label is by_exposure or grid.rows.min() >= 0:
        return labels
    return _core.fill_gaps(np.where(grid.rows >= 0, labels, np.nan), backward=True).astype(np.int64)
