"""The seam between a fitted estimator and all that is built on it.

Effects, counterfactuals, summaries, diagnostics and plots see an estimator only through these.
Engines are pickled to reach blocks that are held elsewhere, so they keep no unit's data.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from elsewise.base.arrays import Booleans, Floats
from elsewise.data.blocks import Block, Blocks
from elsewise.data.contrasts import OVERALL, Averages, ComparedCells, Contrast, Grouping
from elsewise.data.grid import Grid
from elsewise.data.plans import Plan


class Coefficient(NamedTuple):
    """Of an encoded model column at a lag, in an outcome's linear predictor, for the mean unit.

    That predictor is the encoded mean of a real outcome, and the field of a bounded one.
    """

    outcome: int
    source: int
    lag: int
    estimate: float
    variance: float
    """NaN if the fit did not find it."""
    freedom: float
    form: str = ""
    """A function of the column that the term holds in its place, such as "log1p"."""
    gate: bool = False
    """Whether it is in the log odds that the outcome is above zero, and not in its amount."""
    linear: bool = False
    """Whether the predictor is the encoded mean, whatever the outcome's family."""


class Engine(Protocol[Block]):
    """A block's outcomes are encoded: (units, outcomes), or in a panel (outcomes, periods, units).

    There NaN stands for an outcome that stays as it was observed.
    """

    def averages(self, blocks: Blocks[Block], contrast: Contrast, grouping: Grouping) -> Averages:
        """With no group at all, if no cell counts."""

    def unit_effects(self, block: Block, contrast: Contrast, overall: Averages) -> Averages:
        """A group for each unit that counts, named by any of its rows in the table."""

    def coefficients(self) -> Iterable[Coefficient]: ...

    def means(self, block: Block, plan: Plan) -> Floats: ...

    def quantiles(self, block: Block, plan: Plan, tail: float) -> Floats:
        """The lower and the upper predictive quantile, along a first axis."""

    def draws(self, block: Block, plan: Plan, count: int, seed: int) -> Floats:
        """Predictive draws, along a first axis."""


@dataclass(frozen=True)
class Residuals:
    """Of a panel's equations by model column, at given values of the units' random effects.

    Cells are (periods, units), encoded, and NaN where the equation models none. An intervention
    has an entry only if how it is given out is modelled.
    """

    random_effects: Floats
    """(effects, units)."""
    values: Mapping[int, Floats]
    """Each cell less its mean given the past and the random effects."""
    curvature: Mapping[int, Floats]
    """Minus the second derivative of a cell's log density in its linear predictor."""
    confounding: Mapping[int, Floats]
    """What the random intercepts and loadings add to a cell's mean, in every cell."""
    strata: Mapping[int, Floats] = field(default_factory=dict, kw_only=True)
    """What any strata add to each outcome."""
    marginal: bool = field(default=False, kw_only=True)
    """Whether the random effects are integrated out, so that `values` are given the past alone.

    Interventions may then react to any outcome, and go with later `values` through those effects.
    """


class PanelEngine(Engine[Grid], Protocol):
    """Outcomes and interventions are named by their model columns."""

    @property
    def lags(self) -> int:
        """How many of a unit's first periods are only its history."""

    @property
    def factors(self) -> int: ...

    @property
    def units(self) -> int:
        """How many it was fitted to, by weight."""

    @property
    def covariates(self) -> tuple[int, ...]:
        """The columns that it adjusts for."""

    def compared(
        self, grid: Grid, contrast: Contrast, grouping: Grouping = OVERALL
    ) -> ComparedCells:
        """`contrast.on` the grid, `without` the rows that the engine cannot answer for."""

    def follow(self, grid: Grid, plan: Plan) -> dict[int, Floats]:
        """The cells of each column that the plan's rules set, on one path for each unit."""

    def require_answerable(self, grids: Blocks[Grid]) -> None:
        """Refuses other units for which the fit does not hold."""

    def impute(self, grid: Grid) -> Floats:
        """The expectation of each missing outcome given all of the unit's rows."""

    def same_period(
        self, grids: Blocks[Grid], outcome: int, column: int, base: int | None = None
    ) -> Averages:
        """Of one more unit of an intervention, or of a label against the first or `base`."""

    def long_run(
        self, grids: Blocks[Grid], outcome: int, column: int
    ) -> tuple[Averages | None, str]:
        """The same if it is kept up, in the last group if there is any; and a remark on it."""

    def used(self, grid: Grid) -> Booleans:
        """(periods, units): the rows whose outcomes the fit explains."""

    def describe(self) -> Iterable[str]:
        """Lines for the summary: what was chosen, and what was assumed."""

    def describe_run(self) -> tuple[str, str]:
        """A sentence on how the solver ended, and one on how what-ifs are computed."""

    def couplings(self) -> dict[tuple[int, int], Floats]:
        """For the average unit: each (column, lag)'s standardised coupling to every outcome."""

    def residuals(self, grid: Grid, draws: int) -> list[Residuals]:
        """At posterior draws of the random effects, or for zero draws at their posterior mean."""

    def refit(self, grid: Grid) -> PanelEngine:
        """To these units alone, with the same lags and factors."""
