"""One block's units, ready to be rolled forward."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from elsewise.base.arrays import Booleans, Floats, Keys
from elsewise.base.caching import cached_property
from elsewise.base.keys import mix
from elsewise.base.progress import advance
from elsewise.data.grid import Grid, from_first, lagged, total_before
from elsewise.data.plans import Plan
from elsewise.data.rules import Rule
from elsewise.directed.columns import Planned, derive
from elsewise.directed.fit import Fit, RandomEffectPosterior
from elsewise.directed.kernel import Inputs, Paths
from elsewise.directed.quadrature import covariance_root
from elsewise.directed.stepper import Stepper
from elsewise.directed.system import NONE, System
from elsewise.spec.families import Logged

DRAWS = 256
_BATCH_CELLS = 2**15


@dataclass(frozen=True)
class PlannedInputs(Inputs):
    rules: tuple[Rule, ...] = ()

    def within(self, cells: Booleans) -> PlannedInputs:
        """With no others drawn."""
        return replace(self, active=self.active & cells)


@dataclass(frozen=True, kw_only=True)
class SteppedPaths(Paths):
    columns: list[Floats]
    """The sources, with the interventions that the rules came to."""


@dataclass(frozen=True)
class Simulator:
    """Outcomes are drawn afresh from period `start` on, and wherever they are missing.

    The core rolls a unit on past an event, and what it draws there is discarded here.
    """

    grid: Grid
    fit: Fit
    start: int
    immediate: bool = False
    """Whether lags keep their observed values, so that only the same period responds."""
    stepwise: bool = False
    """Whether paths are drawn a period at a time, as rules need. That takes other noise."""

    @cached_property
    def system(self) -> System:
        system = self.fit.system.outcomes_only
        if not self.immediate:
            return system
        width = len(system.sources)
        formula = (s._replace(source=s.source + width) if s.lag else s for s in system.formula)
        return replace(system, formula=tuple(formula), sources=system.sources * 2)

    @property
    def exact(self) -> bool:
        """Whether means have a closed form."""
        return self.fit.design.linear and not self.stepwise

    @cached_property
    def posterior(self) -> RandomEffectPosterior:
        return self.fit.posterior(self.grid)

    @cached_property
    def random_effects(self) -> Floats:
        """Their posterior means: (random effects, units)."""
        return self.system.random_effect_map(self.fit.parameters) @ self.posterior.predictors

    @cached_property
    def modelled(self) -> Booleans:
        """(periods, units): past the first periods, which a unit's lags need."""
        return Plan().begun(self.grid, self.fit.order.window)

    @cached_property
    def begun(self) -> Booleans:
        """Where a plan is in force."""
        return Plan(start=self.start).begun(self.grid, self.fit.order.window)

    @cached_property
    def free(self) -> Booleans:
        seen = self.grid.seen[: self.grid.outcomes]
        free = self.begun | (self.modelled & ~seen)
        states = slice(self.fit.design.states)  # In a plan's first period they come before it.
        free[states] &= lagged(self.begun, 1) | ~seen[states]
        for e in self.fit.design.events:  # It did not happen before entry, or before a later value.
            free[e] &= (self.grid.age >= 0) & (self.begun | ~from_first(seen[e, ::-1])[::-1])
        return free

    @cached_property
    def history(self) -> list[Floats]:
        """The outcomes, with a guess where one is missing.

        That is the period's mean plus the unit's usual distance from it, drawn towards the
        distance at its first outcome. It stands only before the periods that are modelled.
        """
        grid, design = self.grid, self.fit.design
        if grid.complete:
            return list(grid.values[: grid.outcomes])
        columns = []
        for e, (values, seen) in enumerate(
            zip(grid.values[: grid.outcomes], grid.seen, strict=False)
        ):
            means = design.period_means[e, :, None]
            distance = np.where(seen, values - means, 0)
            usual, first = (
                distance.sum(axis=0) / np.maximum(seen.sum(axis=0), 1),
                seen.argmax(axis=0),
            )
            memory = np.clip(self.fit.system.persistence(self.fit.parameters, e), 0, 1)
            nearness = memory ** np.abs(np.arange(grid.periods)[:, None] - first)
            guess = means + usual + nearness * (distance[first, np.arange(grid.units)] - usual)
            support = design.supports[e]
            guess = guess if design.link(e) else support.clip(guess)
            columns.append(np.where(seen, values, support.low if support.terminal else guess))
        return columns

    def columns(self, plan: Plan) -> list[Floats]:
        """The outcome equations' sources, each derived again under the plan."""
        grid, system = self.grid, self.fit.system.outcomes_only
        values = [*self.history, *plan.fixed.columns(grid, self.begun)[grid.outcomes :]]
        earlier = [*self.history, *grid.filled[grid.outcomes :]] if self.immediate else values
        planned = Planned(values, earlier, grid.seen)
        return [derive(source, planned, system.design) for source in system.sources]

    def derived_changes(self, first: Plan, second: Plan) -> dict[int, Floats]:
        """The first plan less the second, in each source beyond the model's own columns."""
        derived = range(len(self.fit.design.supports), len(self.fit.system.outcomes_only.sources))
        if not derived:
            return {}
        own, other = self.columns(first), self.columns(second)
        return {source: own[source] - other[source] for source in derived}

    def inputs(self, plan: Plan) -> PlannedInputs:
        columns = self.columns(plan) + (self.columns(Plan()) if self.immediate else [])
        posterior, drawn = self.posterior, [equation.column for equation in self.system.equations]
        precision = None if posterior.precision is None else posterior.precision[drawn]
        rest = posterior.regressors, self.grid.weights, precision
        active = self.free[drawn] & from_first(self.grid.rows >= 0)
        if not self.fit.design.events:  # Only an event's chance is followed past a unit's rows.
            active &= from_first(self.grid.rows[::-1] >= 0)[::-1]
        return PlannedInputs(columns, active, *rest, rules=plan.rules)

    def expected(self, paths: Paths) -> Floats:
        """Each outcome's mean given the path before it, encoded: (outcomes, periods, units).

        Where events are all there is, no hazard depends on a draw, so none is needed.
        """
        design, means = self.fit.design, self._encoded(paths.means)
        if not design.events or self.immediate:
            return means
        return self._until_ended(means, means if len(design.events) == len(means) else paths.values)

    def drawn(self, paths: Paths) -> Floats:
        """The same for the draws."""
        values = self._encoded(paths.values)
        return (
            self._until_ended(values, values)
            if self.fit.design.events and not self.immediate
            else values
        )

    def _encoded(self, cells: Floats) -> Floats:
        design = self.fit.design
        cells = cells[: design.outcomes].copy() if design.links else cells
        for outcome, support in zip(cells, design.supports, strict=False):
            if isinstance(support, Logged):
                outcome *= support.step
                outcome += support.low
        return cells

    def _until_ended(self, cells: Floats, outcomes: Floats) -> Floats:
        """An event becomes whether it has happened by then, and the rest are zero after one.

        `outcomes` holds what became of each event in the earlier periods.
        """
        design = self.fit.design
        events = list(design.events)
        low, high = np.array([design.supports[e].levels for e in events]).T[..., None, None]
        stays = (high - outcomes[events]) / (high - low)
        alive = np.ones(cells.shape[1:])
        for t, survives in enumerate(reduce(np.multiply, stays)[:-1]):
            np.multiply(alive[t], survives, out=alive[t + 1])
        result = np.empty(cells.shape)
        for e in (e for e in range(len(cells)) if e not in events):
            result[e] = design.zeros[e] + alive * (cells[e] - design.zeros[e])
        for k, e in enumerate(events):
            result[e] = total_before(alive * (outcomes[e] - low[k])) + alive * (cells[e] - low[k])
            result[e] += low[k]
            alive *= stays[k]  # A competing event can no longer happen.
        return result

    def linear_means(self, inputs: Inputs) -> Floats:
        """Exact if every outcome is real: (outcomes, periods, units)."""
        return inputs.roll(self.system, self.fit.parameters, self.random_effects).means

    def respond(self, impulses: Floats) -> Floats:
        return self.system.respond(self.fit.parameters, impulses, self.free)

    def random_effect_covariance(self, random_effects: Sequence[int]) -> Floats:
        """(random effects, random effects, units)."""
        root = self.system.root(self.fit.parameters)[list(random_effects)]
        return np.tensordot(root, root @ self.posterior.covariance, 1)

    def replicas(self, draws: int, seed: int, *, paired: bool = False) -> Iterator[Replicas]:
        """Draws of the random effects, in batches. If `paired`, draws 2k and 2k + 1 share them."""
        grid, posterior = self.grid, self.posterior
        root = covariance_root(posterior.covariance)
        base = mix(grid.keys ^ mix(np.array([seed % 2**64], np.uint64)))
        batch = 2 * max(_BATCH_CELLS // grid.rows.size // 2, 1)
        for first in range(0, draws, batch):
            numbers = np.arange(first, min(first + batch, draws), dtype=np.uint64)[:, None]
            normals = _normals(mix(~base + (numbers[::2] if paired else numbers)), len(root))
            standardised = (
                np.einsum("jkn,krn->jrn", root, normals) + posterior.standardised[:, None]
            )
            standardised = standardised.repeat(2, axis=1) if paired else standardised
            yield Replicas(
                self,
                len(numbers),
                standardised.reshape(len(root), len(numbers) * grid.units),
                (base + numbers).ravel(),
            )
            advance()


@dataclass(frozen=True)
class Replicas:
    """Copies of a simulator's units side by side, each with its own random effects and noise."""

    simulator: Simulator
    count: int
    standardised: Floats
    keys: Keys

    def tile(self, inputs: PlannedInputs) -> PlannedInputs:
        count, precision = self.count, inputs.precision
        return PlannedInputs(
            [np.tile(column, count) for column in inputs.columns],
            np.tile(inputs.active, count),
            np.tile(inputs.regressors, count),
            np.tile(inputs.weights, count),
            None if precision is None else np.tile(precision, count),
            rules=inputs.rules,
        )

    def roll(self, tiled: PlannedInputs, **options: bool) -> Paths:
        """The options are those of `Inputs.roll`."""
        system, parameters = self.simulator.system, self.simulator.fit.parameters
        random_effects = system.random_effect_map(parameters) @ np.concatenate(
            [tiled.regressors, self.standardised]
        )
        if self.simulator.stepwise:
            return self._step(tiled, random_effects)
        return tiled.roll(system, parameters, random_effects, self.keys, **options)

    def _step(self, tiled: PlannedInputs, random_effects: Floats) -> SteppedPaths:
        simulator = self.simulator
        plan, window = Plan(start=simulator.start), simulator.fit.order.window
        ruled = np.tile(plan.ruled(simulator.grid, window), self.count)
        groups = np.tile(simulator.grid.values[len(simulator.fit.design.supports) :], self.count)
        stepper = Stepper(simulator.system, simulator.fit.parameters, tiled, random_effects, groups)
        stepper.run(tiled.rules, ruled, self.keys)
        values = np.array([stepper.columns[c] for c in simulator.system.equation_table[:, 0]])
        return SteppedPaths(values, stepper.means, columns=stepper.columns)

    def scores(self, tiled: Inputs, paths: Paths) -> Floats:
        """Of the drawn cells' log density, given the random effects: (parameters, units)."""
        system, active = self.simulator.system, tiled.active.copy()
        columns = list((paths if isinstance(paths, SteppedPaths) else tiled).columns)
        for e, (target, _, gate, logged) in enumerate(system.equation_table):
            columns[target] = paths.values[e]
            if link := system.design.link(logged):
                columns[logged] = link.read(paths.values[e])
            if gate != NONE:
                active[e] &= paths.values[gate] > 0
        drawn, parameters = (
            replace(tiled, columns=columns, active=active),
            self.simulator.fit.parameters,
        )
        return drawn.integrate(system, parameters, "scores", known=self.standardised).scores

    def split(self, cells: Floats) -> Floats:
        """Gives the copies an axis of their own, before that of the units."""
        return cells.reshape(*cells.shape[:-1], self.count, cells.shape[-1] // self.count)


def with_tiles(
    batches: Iterator[Replicas], *inputs: PlannedInputs
) -> Iterator[tuple[Replicas, list[PlannedInputs]]]:
    """Each batch, and the inputs tiled to match, which is done again only if the size changes."""
    count, tiled = 0, []
    for batch in batches:
        if batch.count != count:
            count, tiled = batch.count, [batch.tile(each) for each in inputs]
        yield batch, tiled


def _normals(keys: Keys, count: int) -> Floats:
    """`count` standard normal numbers for each key, by Box and Muller's transform."""
    bits = mix(keys + np.arange(count, dtype=np.uint64)[:, None, None])
    radius = np.sqrt(-2 * np.log(((bits >> 24) + 0.5) / 2**40))
    return radius * np.cos((bits & 0xFFFFFF).astype(np.float32) * np.float32(np.pi / 2**24))
