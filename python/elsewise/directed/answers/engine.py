"""The `PanelEngine` for a dynamic model with random effects."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from elsewise.base.arrays import Booleans, Floats
from elsewise.data.blocks import Blocks
from elsewise.data.contrasts import Averages, ComparedCells, Contrast, Grouping
from elsewise.data.engines import Coefficient, Residuals
from elsewise.data.grid import Grid
from elsewise.data.plans import Plan
from elsewise.data.roles import Roles
from elsewise.directed.absorbed import require_absorbed
from elsewise.directed.answers import predictions
from elsewise.directed.answers.abduction import Abducted
from elsewise.directed.answers.effects import Comparison, Draws, Effects
from elsewise.directed.answers.linear_rules import QUARTET, LinearRuleComparison
from elsewise.directed.answers.residuals import residuals
from elsewise.directed.answers.steps import is_stable, linear_step, simulated_step
from elsewise.directed.design import LEAST_SWITCHERS, learn_design
from elsewise.directed.estimation import estimate
from elsewise.directed.fit import Fit
from elsewise.directed.imputation import impute
from elsewise.directed.interactions import label
from elsewise.directed.simulator import Simulator
from elsewise.directed.system import NONE, is_real

_LEAST_PATHS = 2048  # Fewer would save nothing: the calls then cost more than the paths.
_PATHS_PER_STRENGTH = 12  # Simulation then adds 1% or 2% to an average's error.
_CANCELLING = 4  # Two plans that both vary give about the same, so their effect's error is small.


@dataclass(frozen=True)
class DynamicEngine(Effects):
    roles: Roles

    @property
    def lags(self) -> int:
        return self.fit.order.window

    @property
    def factors(self) -> int:
        return self.fit.order.factors

    @property
    def units(self) -> int:
        return self.fit.design.units

    @property
    def covariates(self) -> tuple[int, ...]:
        return self.fit.design.covariates

    def require_answerable(self, grids: Blocks[Grid]) -> None:
        require_absorbed(grids, self.fit.design, self.encoder.columns)

    def averages(self, blocks: Blocks[Grid], contrast: Contrast, grouping: Grouping) -> Averages:
        return super().averages(blocks, _unfollowed(contrast), grouping)

    def unit_effects(self, block: Grid, contrast: Contrast, overall: Averages) -> Averages:
        return super().unit_effects(block, _unfollowed(contrast), overall)

    def follow(self, grid: Grid, plan: Plan) -> dict[int, Floats]:
        return predictions.interventions(self._simulator(grid, plan), plan, self.seed)

    def keeps_noise(self, plan: Plan) -> bool:
        """Whether its predictions are the units' own. Real outcomes need that only for a rule."""
        return plan.own_noise and (bool(plan.rules) or not self.fit.design.linear)

    def means(self, block: Grid, plan: Plan) -> Floats:
        return self._predict(predictions.means, block, plan, self.seed)

    def quantiles(self, block: Grid, plan: Plan, tail: float) -> Floats:
        if self.fit.design.linear and not plan.rules:
            return self._predict(predictions.gaussian_quantiles, block, plan, tail)
        return self._predict(predictions.sampled_quantiles, block, plan, tail, self.seed)

    def draws(self, block: Grid, plan: Plan, count: int, seed: int) -> Floats:
        return self._predict(predictions.samples, block, plan, count, seed)

    def impute(self, grid: Grid) -> Floats:
        fits = self.estimate.forecasters or (self.fit,)
        return impute(grid, [fit.extended(grid.periods) for fit in fits], self.seed)

    def same_period(
        self, grids: Blocks[Grid], outcome: int, column: int, base: int | None = None
    ) -> Averages:
        if self._additive and base is None:
            return linear_step(self, outcome, column, sustained=False)
        return simulated_step(self, grids, outcome, column, sustained=False, base=base)

    def long_run(
        self, grids: Blocks[Grid], outcome: int, column: int
    ) -> tuple[Averages | None, str]:
        if not self._additive:
            by_period = simulated_step(self, grids, outcome, column, sustained=True)
            return by_period, "by the last period"
        if is_stable(self.fit):
            return linear_step(self, outcome, column, sustained=True), ""
        return None, "no limit: the outcomes never forget a shock"

    def used(self, grid: Grid) -> Booleans:
        system, grid = self.fit.system, self.fit.design.read(grid)
        return np.any([e.at_risk.cells(grid) for e in system.outcomes_only.equations], 0)

    def describe(self) -> Iterator[str]:
        design, order, names = self.fit.design, self.fit.order, self.encoder.columns
        yield "Estimator: a dynamic mixed model"
        for name, support in zip(names, design.supports[: design.outcomes], strict=False):
            if not support.undirected:
                yield f"Outcome {name} is modelled as {support!r}"
        lags = f"Lags: {order.outcome_lags} of the outcomes"
        if any(summand.sign < 0 for summand in self.fit.system.formula):  # Only in format 1.
            yield f"Lags: {order.outcome_lags}, of the noise alone"
        else:
            yield lags + (
                f", {order.intervention_lags} of the interventions" * bool(design.assignments)
            )
        drift = "the confounder drifts over time" if order.factors else "the confounder is constant"
        yield f"Factors: {order.factors} ({drift})"
        varied = {
            random_effect.which
            for random_effect in self.fit.system.random_effects
            if random_effect.kind == "slope"
        }
        for assignment in design.assignments:
            name, count = names[assignment.column], assignment.switchers
            response = (
                "each has its own response"
                if assignment.column in varied
                else "one shared response"
            )
            yield f"Intervention {name} varies within {count} unit{'s' * (count > 1)}: {response}"
            own = (source for source in order.interactions if source[1] == assignment.column)
            if found := dict.fromkeys(label(source, names) for source in own):
                yield f"  Its effect varies with {', '.join(found)}"
            if not assignment.modelled:
                few = "units" if count < LEAST_SWITCHERS else "dates"
                yield (
                    f"  Too few {few} to model how it is given out: "
                    "assumed not to react to outcomes"
                )
        informative = {regressor.column for regressor in self.fit.system.regressors}
        for column, reason in () if design.events else design.absorbed:
            also = ", and informs their random effects" * (column in informative)
            yield f"Covariate {names[column]} is absorbed: it is {reason}{also}"

    def describe_run(self) -> tuple[str, str]:
        linear, size = self.fit.design.linear, len(self.fit.parameters)
        how = "have a closed form" if linear else "are drawn exactly, period by period"
        return (
            f"The solver converged on {self.units} units and {size} parameters",
            f"What-ifs {how}, so there is no chain to mix",
        )

    def coefficients(self) -> Iterator[Coefficient]:
        """An intervention's are those of the mean unit in which it varies.

        With a log link units count by their information, as in a Poisson regression.
        """
        system, point, known = self.fit.system.outcomes_only, self.fit.parameters, self.estimate
        count, jacobian = system.design.outcomes, system.jacobian(point)
        expanded = system.expand(point)
        places = system.random_effect_map(np.arange(system.size, dtype=float)).astype(int)
        found: dict[tuple[int, int, int], Floats] = {}  # The value, and then its gradient.
        for term in system.terms:
            if term.source == NONE or system.sources[term.source][0] in ("offset", "tenure curve"):
                continue
            if system.sources[term.source] in system.order.interactions:
                continue
            own = found.setdefault((term.equation, term.source, term.lag), np.zeros(1 + len(point)))
            factor = 1.0
            if term.random_effect != NONE:
                average = known.switcher_averages[system.sources[term.source][1] - count]
                if system.design.link(system.equations[term.equation].column):
                    average = known.informed_averages[term.random_effect]
                factor = point[places[term.random_effect]] @ average
                own[1 + places[term.random_effect]] += expanded[term.parameter] * average
            own += factor * np.r_[expanded[term.parameter], jacobian[[term.parameter]].toarray()[0]]
        for (equation, source, lag), own in found.items():
            outcome, (kind, column, *_) = system.equations[equation].column, system.sources[source]
            variance, freedom, errors = np.nan, self.units - 1.0, known.uncertainty
            if errors and np.isin(np.flatnonzero(own[1:]), errors.targets).all():
                changed = [
                    a.column - count for a in system.design.assignments if a.column == column
                ]
                variance = errors.variance(own[1:][errors.targets], outcome, changed).item()
                freedom = errors.freedom(changed)
            form, scale = "" if kind in ("value", "carried") else kind, 1.0
            if not form and (link := system.design.link(column)):
                form, scale = "log1p" if link.shift == 1 else "log", link.scale
            gate = system.equations[equation].kind == "gate"
            yield Coefficient(
                outcome, column, lag, own[0] / scale, variance / scale**2, freedom, form, gate
            )

    def couplings(self) -> dict[tuple[int, int], Floats]:
        """Half of each term's coefficient in an outcome's field."""
        system, parameters = self.fit.system.outcomes_only, self.fit.parameters
        expanded = system.expand(parameters)
        effects = np.append(system.random_effect_map(parameters) @ self.estimate.average, 1.0)
        # A Gaussian equation's terms sum to the mean, which is the field over the precision.
        precisions = [
            np.exp(parameters[system.places["shape", e].start]) if is_real(system, e) else 1
            for e in system.equations
        ]
        found: dict[tuple[int, int], Floats] = {}
        for term in system.terms:
            if NONE < term.source < len(system.design.supports):
                values = found.setdefault((term.source, term.lag), np.zeros(len(precisions)))
                values[term.equation] += expanded[term.parameter] * effects[term.random_effect] / 2
        return {
            source: (values * precisions)[: system.design.outcomes]
            for source, values in found.items()
        }

    def residuals(self, grid: Grid, draws: int) -> list[Residuals]:
        return residuals(self.fit, self.fit.design.read(grid), draws, self.seed)

    def refit(self, grid: Grid) -> DynamicEngine:
        grids, lags = Blocks([grid]), self.fit.order.outcome_lags
        design = learn_design(grids, self.roles, self.encoder)
        return replace(self, estimate=estimate(grids, design, lags, self.factors))

    @property
    def _additive(self) -> bool:
        return self.fit.design.linear and not self.fit.order.interactions

    def _linear_rules(self, contrast: Contrast) -> bool:
        return self.fit.design.linear and bool(contrast.first.rules + contrast.second.rules)

    def _comparison(self, cells: ComparedCells, fit: Fit, contrast: Contrast) -> Comparison:
        kind = LinearRuleComparison if self._linear_rules(contrast) else Comparison
        return kind(cells, fit, contrast, self.seed)

    def _draws(self, units: int, contrast: Contrast) -> Draws:
        """Real outcomes' noise cancels between two plans, and only a rule's choices vary.

        For any number of units, that adds to an average's variance in proportion to a strength:
        the squared responses to a deviation of the intervention, over the noise's variance.
        """
        usual = super()._draws(units, contrast)
        if not self._linear_rules(contrast):
            return usual
        system = self.fit.system.outcomes_only
        shapes = [system.places["shape", equation].start for equation in system.equations]
        strength = sum(
            float((2 * coupling) ** 2 @ np.exp(-self.fit.parameters[shapes]))
            for (column, _), coupling in self.couplings().items()
            if column in contrast.changed
        )
        units = units if contrast.chosen is None else len(contrast.chosen)
        if not (_constant(contrast.first) or _constant(contrast.second)):
            strength *= _CANCELLING
        paths = min(max(_PATHS_PER_STRENGTH * strength, _LEAST_PATHS / units), usual.means)
        scored = min(max(_LEAST_PATHS / units, paths / 2), paths)
        return Draws(QUARTET * math.ceil(paths / QUARTET), 2 * math.ceil(scored / 2))

    def _simulator(self, grid: Grid, plan: Plan) -> Simulator:
        fit = self.fit.extended(grid.periods)
        grid = replace(grid, values=grid.values[: len(fit.design.supports)])  # Groups add columns.
        if self.keeps_noise(plan):
            return Abducted(fit.design.read(grid), fit, plan.start, stepwise=True)
        return Simulator(fit.design.read(grid), fit, plan.start, stepwise=bool(plan.rules))

    def _predict(
        self, predict: Callable[..., Floats], grid: Grid, plan: Plan, *args: Any
    ) -> Floats:
        simulator = self._simulator(grid, plan)
        held = ~(simulator.begun & simulator.free) & grid.seen[: grid.outcomes]
        return np.where(held, np.nan, predict(simulator, plan, *args))


def _constant(plan: Plan) -> bool:
    return not plan.rules and {len(setting.values) for setting in plan.settings} == {1}


def _unfollowed(contrast: Contrast) -> Contrast:
    """Every cell in which a rule decides is averaged, so no path is needed to find them."""
    if not contrast.first.rules + contrast.second.rules:
        return contrast
    first, second = (replace(plan, follow=None) for plan in (contrast.first, contrast.second))
    return replace(contrast, first=first, second=second)
