"""The `PanelEngine` for a Gaussian baseline with an effect of its own."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from elsewise.base.arrays import Booleans, Floats
from elsewise.data.blocks import Blocks
from elsewise.data.contrasts import OVERALL, Averages, ComparedCells, Contrast, Grouping
from elsewise.data.encoding import Encoder
from elsewise.data.engines import Coefficient, Residuals
from elsewise.data.grid import Grid
from elsewise.data.plans import Plan
from elsewise.data.roles import Roles
from elsewise.directed.absorbed import require_absorbed
from elsewise.directed.design import learn_design
from elsewise.directed.gaussian.absorbing import Absorbing
from elsewise.directed.gaussian.estimation import Dropout, GaussianEstimate, estimate_gaussian
from elsewise.directed.gaussian.predictions import Prediction
from elsewise.directed.gaussian.process import Process
from elsewise.directed.gaussian.switching import Switching
from elsewise.directed.pilot import draw_pilot
from elsewise.spec.families import Logged

_SHOWN_LAGS = 4


@dataclass(frozen=True)
class GaussianEngine:
    estimate: GaussianEstimate
    encoder: Encoder
    seed: int
    roles: Roles

    @property
    def lags(self) -> int:
        return 0

    @property
    def factors(self) -> int:
        return 0

    @property
    def units(self) -> int:
        return self.estimate.design.units

    @property
    def covariates(self) -> tuple[int, ...]:
        return self.process.covariates.varying

    @property
    def process(self) -> Process:
        return self.estimate.process

    @property
    def effects(self) -> Absorbing | Switching:
        assert not isinstance(self.estimate.effects, Dropout)
        return self.estimate.effects

    def compared(
        self, grid: Grid, contrast: Contrast, grouping: Grouping = OVERALL
    ) -> ComparedCells:
        return self.effects.compared(self.process, grid, contrast, grouping)

    def averages(self, blocks: Blocks[Grid], contrast: Contrast, grouping: Grouping) -> Averages:
        found = self.effects.averages(self.process, blocks, contrast, grouping)
        return _scaled(found, self.encoder.scale[contrast.outcomes[0]])

    def unit_effects(self, block: Grid, contrast: Contrast, overall: Averages) -> Averages:
        cells = self.compared(block, contrast)
        counts = cells.total(cells.counted)[0] * np.ones(cells.grid.units)
        totals, variances = self.effects.unit_effects(self.process, cells, contrast)
        kept = counts > 0
        rows, scale = (
            cells.grid.rows.max(axis=0)[kept],
            self.encoder.scale[contrast.outcomes[0]] / counts[kept],
        )
        variances = variances[kept] * scale**2 + overall.shared
        return Averages(rows, counts[kept], totals[kept] * scale, variances, overall.freedom)

    def same_period(
        self, grids: Blocks[Grid], outcome: int, column: int, base: int | None = None
    ) -> Averages:
        return self._step(outcome, column, base, sustained=False)

    def long_run(self, grids: Blocks[Grid], outcome: int, column: int) -> tuple[Averages, str]:
        effects = self.effects
        periods = (
            len(effects.surfaces[outcome].means)
            if isinstance(effects, Absorbing)
            else self.process.baseline.periods
        )
        return self._step(
            outcome, column, None, sustained=True
        ), f"after {periods} period{'s' * (periods > 1)}"

    def coefficients(self) -> Iterator[Coefficient]:
        """An absorbing intervention's is its mean effect on the treated."""
        baseline, (variances, freedom) = self.process.baseline, self.process.slope_errors()
        for (j, outcome), slope in np.ndenumerate(baseline.slopes[: len(self.covariates)]):
            variance = float(variances[j, outcome])
            yield Coefficient(outcome, self.covariates[j], 0, slope, variance, freedom, linear=True)
        for outcome, column in product(
            range(baseline.outcomes), self.estimate.design.interventions
        ):
            span, by_lag = (
                self._span(column),
                self.effects.coefficients(outcome, column, _SHOWN_LAGS),
            )
            for lag, (value, variance, freedom) in enumerate(by_lag):
                figures = value / span, variance / span**2, freedom
                yield Coefficient(outcome, column, lag, *figures, linear=True)

    def couplings(self) -> dict[tuple[int, int], Floats]:
        """Half of each coefficient over the variance of an innovation, in the last period."""
        baseline = self.process.baseline
        count, last = baseline.outcomes, baseline.covariance.whitener[-baseline.outcomes :]
        precisions = last[:, -count:].diagonal() ** 2
        found = {
            (column, lag): -last[:, column - count * (lag + 1)] * np.sqrt(precisions) / 2
            for lag in range(1, min(_SHOWN_LAGS, baseline.periods))
            for column in range(count)
        }
        for each in self.coefficients():
            values = found.setdefault((each.source, each.lag), np.zeros(count))
            values[each.outcome] = each.estimate * precisions[each.outcome] / 2
        return found

    def require_answerable(self, grids: Blocks[Grid]) -> None:
        require_absorbed(grids, self.estimate.design, self.encoder.columns)
        strata = self.process.covariates.strata
        if strata and (count := grids.sum(strata.count_unknown)):
            raise ValueError(
                f"In `data`, {count} unit{'s have' if count > 1 else ' has'} a label of "
                f"{' or '.join(map(repr, self.roles.strata))} that the fit did not see, and so no "
                "period effects. Fit again on a table that includes them."
            )

    def follow(self, grid: Grid, plan: Plan) -> dict[int, Floats]:
        return self.effects.follow(self.process, grid, plan)

    def means(self, block: Grid, plan: Plan) -> Floats:
        return _unless_held(self._predict(block, plan).means(), block, plan)

    def quantiles(self, block: Grid, plan: Plan, tail: float) -> Floats:
        prediction = self._predict(block, plan)
        ends = prediction.quantiles(tail)
        for k, support in enumerate(self.encoder.supports[: block.outcomes]):
            if isinstance(support, Logged):
                ends[:, k] += prediction.censoring_shift(k, support.low)
            elif support.binary:
                chances = (prediction.means()[k] - support.low) / (support.high - support.low)
                ends[:, k] = np.where(
                    [chances > 1 - tail, chances > tail], support.high, support.low
                )
        return _unless_held(ends, block, plan)

    def draws(self, block: Grid, plan: Plan, count: int, seed: int) -> Floats:
        prediction = self._predict(block, plan)
        means, noise = prediction.means(), prediction.noise(count, seed)
        draws = means + noise
        for k, support in enumerate(self.encoder.supports[: block.outcomes]):
            if isinstance(support, Logged):
                moved = draws[:, k] + prediction.censoring_shift(k, support.low)
                draws[:, k] = support.nearest(moved)
            elif support.binary:  # A threshold on the noise keeps the chance and the dependence.
                chances = ((means[k] - support.low) / (support.high - support.low)).clip(0, 1)
                draws[:, k] = np.where(
                    noise[:, k] > prediction.noise_quantiles(1 - chances, k),
                    support.high,
                    support.low,
                )
        return _unless_held(draws, block, plan)

    def impute(self, grid: Grid) -> Floats:
        return self.means(grid, Plan(start=grid.periods))

    def residuals(self, grid: Grid, draws: int) -> list[Residuals]:
        """The random effects are integrated out, so there is nothing to draw."""
        prediction = self._predict(grid, Plan())
        values = dict(enumerate(prediction.innovations()))
        confounding = dict(enumerate(prediction.random_effects()))
        found = Residuals(np.empty((0, grid.units)), values, {}, confounding, marginal=True)
        if strata := self.process.covariates.strata:
            found = replace(
                found, strata=dict(enumerate(strata.offsets(grid, range(grid.outcomes))))
            )
        return [found]

    def used(self, grid: Grid) -> Booleans:
        return np.logical_or.reduce(grid.seen[: grid.outcomes])

    def refit(self, grid: Grid) -> GaussianEngine:
        grids = Blocks([grid])
        design = learn_design(grids, self.roles, self.encoder)
        return replace(self, estimate=estimate_gaussian(grids, draw_pilot(grids, design), design))

    def describe(self) -> Iterator[str]:
        design, names, process = self.estimate.design, self.encoder.columns, self.process
        share = process.units / (process.units + process.baseline.prior.strength)
        yield (
            "Estimator: a flexible baseline, which models the outcomes without treatment\n"
            f"  Their covariance over time is {share:.0%} empirical, the rest a time-series model"
        )
        if (curves := process.covariates.tenure_curves) is not None and len(curves):
            yield "  Units enter at different times, so it allows for the time since entry"
        for name, support in zip(names, design.supports[: design.outcomes], strict=False):
            if not support.undirected:
                yield f"Outcome {name} is {support!r}: its baseline is linear, cut to that range"
        for assignment in design.assignments:
            name, count = names[assignment.column], assignment.switchers
            line = f"Intervention {name} varies within {count} unit{'s' * (count > 1)}"
            if isinstance(effects := self.effects, Absorbing):
                yield f"{line} and never switches back: effects are outcomes less their baselines"
                if (excess := max(shocks.excess for shocks in effects.shocks)) > 0.005:
                    yield (
                        f"  Cohorts share shocks, which add {excess:.0%} to the variance of their "
                        "means. Intervals allow for that; `cluster=` does so better"
                    )
            else:
                chance = max(response.carry_over for response in effects.responses)
                yield f"{line}: the chance that an effect carries over is {chance:.0%}"
                yield from effects.describe(assignment.column, names)
        for column in sorted({*design.covariates} - {*self.covariates}):
            yield f"Covariate {names[column]} is absorbed: the strata and the period determine it"
        for column, reason in design.absorbed:
            also = ", and informs their baselines and responses" * (
                column in process.covariates.constant
            )
            yield f"Covariate {names[column]} is absorbed: it is {reason}{also}"

    def describe_run(self) -> tuple[str, str]:
        return (
            f"The solver ran on {self.units} units and {self.process.baseline.periods} periods",
            "What-ifs have a closed form, so there is no chain to mix",
        )

    def _span(self, column: int) -> float:
        """The change in an encoded intervention that one step of its effect is for."""
        support = self.encoder.supports[column]
        return (
            self.effects.timing.direction * (support.high - support.low)
            if isinstance(self.effects, Absorbing)
            else 1.0
        )

    def _step(self, outcome: int, column: int, base: int | None, *, sustained: bool) -> Averages:
        scale = self.encoder.scale
        steps = {column: 1 / scale[column] / self._span(column)}
        if base is not None:
            steps[base] = -1 / scale[base]
        value, variance, freedom = self.effects.step(outcome, steps, sustained=sustained)
        found = Averages(
            np.zeros(1, np.int64), np.ones(1), np.array([value]), np.array([variance]), freedom
        )
        return _scaled(found, scale[outcome])

    def _predict(self, grid: Grid, plan: Plan) -> Prediction:
        process = self.process.over(grid.periods)
        return Prediction(
            process, grid, self.estimate.effects.separate(process, grid, plan), plan.start
        )


def _scaled(found: Averages, scale: float) -> Averages:
    variances, shared = found.variances * scale**2, found.shared * scale**2
    return replace(found, estimates=found.estimates * scale, variances=variances, shared=shared)


def _unless_held(cells: Floats, grid: Grid, plan: Plan) -> Floats:
    return np.where(~plan.begun(grid, 0) & grid.seen[: grid.outcomes], np.nan, cells)
