"""A rollout that stops before each period's interventions, so that rules can set them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from elsewise.base.arrays import Booleans, Floats, Keys
from elsewise.data.rules import Rule
from elsewise.directed.columns import Planned, derive
from elsewise.directed.kernel import Inputs
from elsewise.directed.system import NONE, System
from elsewise.spec.families import Logged


class Stepper:
    """The core sees one period at a time, with each lag of a source as a source of its own."""

    def __init__(
        self,
        system: System,
        parameters: Floats,
        inputs: Inputs,
        random_effects: Floats,
        groups: Floats,
    ) -> None:
        """`groups` are the grid's columns beyond the model's own."""
        self.system, self.inputs, self.random_effects = system, inputs, random_effects
        self.parameters, self.columns = parameters, [c.copy() for c in inputs.columns]
        self._values = [*self.columns[: len(system.design.supports)], *groups]
        self.means = np.array([self.columns[target] for target in system.equation_table[:, 0]])
        self._reads = [(source, 0) for source in range(len(system.sources))]
        self._reads += sorted({(s.source, s.lag) for s in system.formula if s.lag})
        formula = tuple(
            s._replace(source=self._reads.index((s.source, s.lag)), lag=0) if s.lag else s
            for s in system.formula
        )
        sources = tuple(system.sources[source] for source, _ in self._reads)
        self._flat = replace(system, formula=formula, sources=sources)

    def run(self, rules: Sequence[Rule], ruled: Booleans, keys: Keys) -> None:
        """Fills in `columns` and `means`. The rules decide in the `ruled` cells."""
        design, active = self.system.design, self.inputs.active
        early = np.array([[e.column < design.states] for e in self.system.equations])
        for t in np.flatnonzero(active.any(axis=(0, 2)) | ruled.any(axis=1)).tolist():
            self._draw(t, active[:, t] & early, keys)
            for rule in rules if ruled[t].any() else ():
                self._set(rule, rule.decide(self._read, t, keys), t, ruled[t])
            self._draw(t, active[:, t] & ~early, keys)

    def _draw(self, t: int, active: Booleans, keys: Keys) -> None:
        if not active.any():
            return
        system, parameters = self.system, self.parameters.copy()
        parameters[system.by_period[0]] = parameters[system.by_period[t]]
        columns = [self.columns[source][max(t - lag, 0), None] for source, lag in self._reads]
        now = replace(self.inputs, columns=columns, active=active[:, None])
        paths = now.roll(self._flat, parameters, self.random_effects, keys, seed=t)
        for e in np.flatnonzero(active.any(axis=1)):
            (target, _, _, logged), values = system.equation_table[e], paths.values[e, 0]
            self.columns[target][t], self.means[e, t] = values, paths.means[e, 0]
            if logged != NONE and (link := system.design.link(logged)):
                np.copyto(self.columns[logged][t], link.read(values), where=active[e])

    def _set(self, rule: Rule, values: Floats, t: int, ruled: Booleans) -> None:
        design = self.system.design
        for column, own in zip(rule.columns, values, strict=True):
            np.copyto(self.columns[column][t], own, where=ruled)
        now = [column[: t + 1] for column in self._values]
        for column, source in zip(self.columns, self.system.sources, strict=False):
            if source[1] in rule.columns:
                column[t] = derive(source, Planned(now, now, None), design)[t]

    def _read(self, column: int, t: int) -> Floats:
        cells, design = self.columns[column][t], self.system.design
        link, support = design.link(column), design.supports[column]
        if link and isinstance(support, Logged):
            return support.low + support.step * link.natural(cells)
        return cells
