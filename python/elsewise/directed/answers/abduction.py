"""Paths that keep the noise of each unit's own record.

Given a draw of the random effects, each observed cell shows its quantile in its distribution given
the observed past. Under a plan it takes that quantile, given the past that the plan has led to.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from elsewise.base.arrays import Floats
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
        simulator = self.simulator
        system, fit, observed = simulator.system, simulator.fit, self.tile(simulator.observed)
        ruled = Plan(start=simulator.start).ruled(simulator.grid, fit.order.window)
        ruled = np.tile(ruled, self.count)
        record, planned = (
            Stepper(system, fit.parameters, inputs, random_effects, np.empty(0))
            for inputs in (observed, tiled)
        )
        record.run((), ruled, self.keys)
        reference = Reference(record.columns, record.means, observed.active)
        planned.run(tiled.rules, ruled, self.keys, reference)
        values = np.array([planned.columns[c] for c in system.equation_table[:, 0]])
        return SteppedPaths(values, planned.means, columns=planned.columns)
