"""A panel model, as the checks see it."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from elsewise.answers.panel_contrast import Comparison as PlanComparison
from elsewise.answers.panel_effect import PanelEffect
from elsewise.answers.plans import GivenPlan
from elsewise.answers.steps import between_labels
from elsewise.base.arrays import Floats, Integers
from elsewise.data.grid import Grid
from elsewise.directed.kernel import Inputs, prepare
from elsewise.directed.scene import Scene
from elsewise.directed.system import NONE, Equation, is_real
from elsewise.report.diagnostics import estimators
from elsewise.report.diagnostics.check import Figure, Inapplicable
from elsewise.report.diagnostics.panel_fakes import fakes
from elsewise.report.diagnostics.panel_held_out import held_out
from elsewise.report.diagnostics.regression import centred, mean_of, shifted
from elsewise.report.diagnostics.subject import (
    Cells,
    Comparison,
    Fakes,
    HeldOut,
    Hidden,
    Moments,
    Opinion,
    Run,
    Subject,
    first_sentence,
    in_words,
    require_first,
    usual_values,
)

if TYPE_CHECKING:
    from elsewise.api.panel_model import PanelModel

_MOST_DRAWS = 8
_DRAWN_CELLS = 2**18  # Past this, one draw of each unit's traits is as good as many.
_LAGS = 4
_LEAST_FOR_PATTERN = 20


@dataclass(frozen=True)
class Draw:
    """Cells are (equations, periods, units), encoded, and NaN where an equation models none."""

    traits: Floats
    residual: Floats
    curvature: Floats


class PanelSubject(Subject):
    prediction = "late outcomes of some units, each one period ahead"

    def __init__(
        self,
        model: PanelModel,
        first: GivenPlan | None,
        second: GivenPlan,
        start: Any,
        outcome: Hashable | None,
    ) -> None:
        require_first(first, second)
        self.model, self.library = model, model.panel.table.library
        self._name = model.roles.outcomes[0] if outcome is None else outcome
        self.outcome = model._outcome(self._name)
        self._effect: PanelEffect | None = None
        self._refusal = "The panel has no interventions."
        if first is not None or model.roles.interventions:
            self._plans = _usual_plans(model) if first is None else (first, second)
            try:
                self._effect = model.effect(*self._plans, start=start, outcome=self._name)
            except ValueError as refusal:
                if first is not None or start is not None:
                    raise
                self._refusal = first_sentence(refusal)

    @property
    def question(self) -> str:
        return f"{self._name} of {' against '.join(map(in_words, self._plans))}"

    @property
    def effect(self) -> PanelEffect:
        if self._effect is None:
            raise Inapplicable(f"There is no effect to check. {self._refusal}")
        return self._effect

    @cached_property
    def grid(self) -> Grid:
        """The units that the fit used."""
        grid = Grid.join(self.model.panel.grids.collect())
        return grid.take(np.flatnonzero(grid.weights > 0))

    def values(self, column: int, encoded: Floats | None = None) -> Floats:
        encoded, encoder = (
            self.grid.values[column] if encoded is None else encoded,
            self.model.encoder,
        )
        return encoded * encoder.scale[column] + encoder.centre[column]

    @cached_property
    def intervention(self) -> int:
        """The model column that the plans differ most in."""
        changes = self._comparison.changes
        return max(changes, key=lambda column: np.abs(changes[column]).mean())

    @cached_property
    def cells(self) -> Cells:
        others, column, contrast = self._others, self.intervention, self.effect.contrast
        begun, owners = self._comparison.scene.begun, self.model.encoder.owners
        first, second = (p.columns(self.grid, begun) for p in (contrast.first, contrast.second))

        def planned(c: int) -> tuple[Floats, Floats]:
            return self.values(c, first[c]), self.values(c, second[c])

        asked = self._comparison.counted & (np.abs(self._comparison.changes[column]) > 1e-6)
        return Cells(
            self.values(self.outcome),
            self.values(column),
            [self.values(c) for c in others],
            planned(column),
            np.broadcast_to(asked, self.grid.rows.shape),
            {place: planned(c) for place, c in enumerate(others) if owners[c] == owners[column]},
        ).against_traded_label()

    @cached_property
    def draws(self) -> list[Draw]:
        grid, count = self.grid, _DRAWN_CELLS // self.grid.rows.size
        batches = Scene(grid, self.model.fit, 0).replicas(
            min(max(count, 1), _MOST_DRAWS), self.model.seed
        )
        return [
            self.at(position)
            for batch in batches
            for position in np.moveaxis(batch.split(batch.position), 1, 0)
        ]

    def at(self, position: Floats) -> Draw:
        fit, inputs = self.model.fit, self._inputs
        position = np.ascontiguousarray(position)
        found = inputs.integrate(
            fit.system, fit.parameters, "residual", "curvature", known=position
        )
        return Draw(
            fit.system.trait_map(fit.parameters) @ np.concatenate([inputs.features, position]),
            np.where(inputs.active, found.residual, np.nan),
            np.where(inputs.active, found.curvature, np.nan),
        )

    @cached_property
    def hidden(self) -> Hidden:
        system, draw, scale = self.model.fit.system, self.draws[0], self.model.encoder.scale
        own = system.equations[self.outcome]
        outcome = self._hidden_field(own) * scale[self.outcome]
        if not is_real(system, own):
            outcome *= mean_of(draw.curvature[self.outcome], 1)
        return Hidden(
            outcome,
            self._hidden_field(system.equation("assignment", self.intervention)),
            draw.residual[self.outcome] * scale[self.outcome],
            self._history,
            self._step.estimate,
        )

    def unit_labels(self, units: Integers) -> tuple[dict[Hashable, Any], Integers]:
        rows, labels = self.grid.rows.max(axis=0)[units], self.model.panel.units
        order = np.argsort(labels.codes[rows])
        return {self.model.roles.unit: labels.at(rows[order])}, order

    def fakes(self) -> Fakes:
        return fakes(self)

    def held_out(self) -> list[HeldOut]:
        return held_out(self.model, self.grid, self.outcome)

    def correlations(self) -> tuple[Moments, int]:
        """At a posterior draw of the traits, residuals are independent of all that came before."""
        found: dict[str, tuple[Floats, float]] = {}
        for draw in self.draws:
            residual = draw.residual[self.outcome]
            earlier = {f"the residual {_ago(k)}": shifted(residual, k) for k in range(1, _LAGS + 1)}
            if self._effect is not None:
                given = self.grid.values[self.intervention]
                earlier |= {f"the intervention {_ago(k)}": shifted(given, k) for k in (1, 2)}
            parts = {label: _products(residual, cells) for label, cells in earlier.items()}
            if self.grid.units >= _LEAST_FOR_PATTERN:
                parts["other units' residuals"] = _common_pattern(residual)
            for label, (scores, scale) in parts.items():
                before = found.get(label, (0.0, 0.0))
                found[label] = before[0] + scores, before[1] + scale
        found = {label: pair for label, pair in found.items() if pair[1]}
        scores, scales = (np.array([pair[k] for pair in found.values()]) for k in (0, 1))
        return Moments(list(found), scores, scales), len(found)

    def comparison(self) -> Comparison:
        pooled = estimators.pooled(self.cells, self._history)
        return Comparison("same-period effect", self._step, pooled)

    def second_opinion(self) -> Opinion:
        """The past says too little of an intervention that switches once, or in few units."""
        design, factors = self.model.fit.design, self.model.factors
        assignment = design.assignments[self.intervention - design.outcomes]
        if assignment.modelled and not assignment.absorbing and not factors:
            return Opinion(estimators.forward_demeaned(self.cells, self._history))
        # Lags and feedback bias it by about one part in the periods for each effect a unit has.
        periods = np.isfinite(self.hidden.noise).sum() / self.grid.units
        figure = estimators.fixed_effects(self.cells, self._history, factors)
        return Opinion(figure, 1.5 * (1 + factors) / periods)

    def run(self) -> Run:
        fit, units = self.model.fit, self.grid.units
        how = "have a closed form" if fit.design.linear else "are drawn exactly, period by period"
        return Run(
            f"The solver converged on {units} units and {len(fit.parameters)} parameters",
            f"What-ifs {how}, so there is no chain to mix",
        )

    @cached_property
    def _inputs(self) -> Inputs:
        return prepare(self.grid, self.model.fit.system)

    @cached_property
    def _comparison(self) -> PlanComparison:
        return PlanComparison(self.grid, self.effect.contrast, "unit")

    @cached_property
    def _history(self) -> list[Floats]:
        lags, columns = range(1, self.model.lags + 1), self.model.fit.design.dynamic
        return [shifted(self.values(column), lag) for column in columns for lag in lags]

    @property
    def _others(self) -> list[int]:
        design = self.model.fit.design
        return [c for c in (*design.interventions, *design.covariates) if c != self.intervention]

    @cached_property
    def _step(self) -> Figure:
        if (base := self.cells.base) is None:
            pair = self._name, self.model.encoder.columns[self.intervention]
            step = next(s for s in self.model.steps if (s.outcome, s.intervention) == pair)
        else:
            step = between_labels(self.model, self.outcome, self.intervention, self._others[base])
        return Figure("this model", step.estimate, step.lower, step.upper)

    def _hidden_field(self, equation: Equation | None) -> Floats:
        """What a unit's level and loadings add to an equation. Its response is no confounder."""
        system, field = self.model.fit.system, np.zeros(self.grid.rows.shape)
        expanded, periods = system.expand(self.model.fit.parameters), np.arange(self.grid.periods)
        for term in system.terms:
            if system.equations[term.equation] == equation and term.source == NONE != term.trait:
                course = expanded[term.parameter + term.step * periods]
                field += np.outer(course, self.draws[0].traits[term.trait])
        return centred(field)


def _usual_plans(model: PanelModel) -> tuple[GivenPlan, GivenPlan]:
    """An intervention that lasts once begun is judged on those who had it."""
    name, design = model.roles.interventions[0], model.fit.design
    high, low = usual_values(model.encoder.variable(name))
    lasting = design.assignments[model.encoder.positions([name])[0] - design.outcomes].absorbing
    if lasting and not model.encoder.variable(name).one_hot:
        return "observed", {name: low if lasting > 0 else high}
    return {name: high}, {name: low}


def _ago(periods: int) -> str:
    return f"{periods} period{'s' * (periods > 1)} before"


def _products(residual: Floats, other: Floats) -> tuple[Floats, float]:
    both = np.isfinite(residual + other)
    residual, other = (centred(np.where(both, cells, np.nan)) for cells in (residual, other))
    return (residual * other).sum(axis=0), float(np.linalg.norm(residual) * np.linalg.norm(other))


def _common_pattern(residual: Floats) -> tuple[Floats, float]:
    """A missed factor: each half of the units finds its leading pattern over time, and the other
    half says how much of its own variance lies along that beyond an even share."""
    cells = centred(residual)
    scores = np.zeros(cells.shape[1])
    for half in (0, 1):
        training, own = cells[:, 1 - half :: 2], cells[:, half::2]
        products = training @ training.T
        pattern = np.linalg.eigh(products - np.diag(products.diagonal()))[1][:, -1]
        scores[half::2] = np.square(pattern @ own) - np.square(pattern) @ np.square(own)
    return scores, float(np.square(cells).sum())
