"""Paths that keep the noise of each unit's own record.

Given a draw of the random effects, each observed cell shows its quantile in its distribution given
the observed past. Under a plan it takes that quantile, given the past that the plan has led to.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from elsewise.base.arrays import Floats
from elsewise.base.caching import cached_property
from elsewise.data.plans import Plan
from elsewise.directed.simulator import PlannedInputs, Replicas, Simulator, SteppedPaths
from elsewise.directed.stepper import Reference, Stepper


@dataclass(frozen=True)
class Abducted(Simulator):
    @cached_property
    def observed(self) -> PlannedInputs:
        """Only blanks are drawn, among them all that follows an event."""
        record = Simulator(self.grid, self.fit, self.grid.periods)
        drawn = [equation.column for equation in self.system.equations]
        return replace(self.inputs(Plan()), active=record.free[drawn])

    def replicas(self, draws: int, seed: int, *, paired: bool = False) -> Iterator[Replicas]:
        for batch in super().replicas(draws, seed, paired=paired):
            yield _Replicas(self, batch.count, batch.standardised, batch.keys)


@dataclass(frozen=True)
class _Replicas(Replicas):
    simulator: Abducted

    def _step(self, tiled: PlannedInputs, random_effects: Floats) -> SteppedPaths:
        observed = self.tile(self.simulator.observed)
        record = super()._step(observed, random_effects)
        return stepped(self, tiled, Reference(record.columns, record.means, observed.active))


def stepped(batch: Replicas, tiled: PlannedInputs, reference: Reference) -> SteppedPaths:
    """A batch's paths under a plan, with the noise of the `reference`."""
    simulator, grid, fit = batch.simulator, batch.simulator.grid, batch.simulator.fit
    predictors = np.concatenate([tiled.regressors, batch.standardised])
    random_effects = simulator.system.random_effect_map(fit.parameters) @ predictors
    ruled = np.tile(Plan(start=simulator.start).ruled(grid, fit.order.window), batch.count)
    groups = np.tile(grid.values[len(fit.design.supports) :], batch.count)
    stepper = Stepper(simulator.system, fit.parameters, tiled, random_effects, groups)
    stepper.run(tiled.rules, ruled, batch.keys, reference)
    values = np.array([stepper.columns[c] for c in simulator.system.equation_table[:, 0]])
    return SteppedPaths(values, stepper.means, columns=stepper.columns)
