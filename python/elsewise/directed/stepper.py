"""A rollout that stops before each period's interventions, so that rules can set them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from elsewise.base.arrays import Booleans, Floats, Keys
from elsewise.base.caching import cached_property
from elsewise.base.keys import mix, uniform
from elsewise.data.rules import Rule
from elsewise.directed.columns import Planned, derive
from elsewise.directed.kernel import Inputs
from elsewise.directed.spans import Spans
from elsewise.directed.system import NONE, System, Term, is_real
from elsewise.directed.transport import Move, transport
from elsewise.spec.families import Logged


class Reference(NamedTuple):
    """Paths with the same random effects, whose noise is to be kept."""

    columns: Sequence[Floats]
    means: Floats
    drawn: Booleans
    """The cells that were not observed. Their keys give the same noise again."""


class _Step(Inputs):
    @cached_property
    def spans(self) -> Spans:
        """Every unit has the one period, as finding those that do costs more than it saves."""
        return Spans(np.arange(2, dtype=np.int32)[:, None].repeat(len(self.weights), axis=1))


class Stepper:
    """Fills in `columns` and `means`, a period at a time."""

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
        self.parameters, self.columns, self._groups = parameters, list(inputs.columns), groups
        self._targets = system.equation_table[:, 0].tolist()

    def run(
        self,
        rules: Sequence[Rule],
        ruled: Booleans,
        keys: Keys,
        reference: Reference | None = None,
    ) -> None:
        """The rules decide in the `ruled` cells. Noise is fresh, or else that of the `reference`.

        Real outcomes are drawn in one pass, and then moved by what the rules change.
        """
        system, design, active = self.system, self.system.design, self.inputs.active
        if design.linear and reference is None:
            paths = self.inputs.roll(system, self.parameters, self.random_effects, keys)
            self.columns[: len(paths.values)], self.means = paths.values, paths.means
            if not rules:
                return
            reference = Reference(list(self.columns), paths.means, active)
        decided = [column for rule in rules for column in rule.columns.tolist()]
        followers = [k for k, source in enumerate(system.sources) if source[1] in decided]
        for k in {*range(design.outcomes), *self._targets, *followers}:
            self.columns[k] = self.columns[k].copy()
        self.means = np.array([self.columns[target] for target in self._targets])
        states, rest = system.rolling_order[: design.states], system.rolling_order[design.states :]

        early = self._equations_of(states)

        def advance(outcomes: list[int], equations: Booleans, t: int) -> None:
            if reference is not None:
                for e in outcomes:
                    self._keep(e, t, reference, keys)
            elif outcomes:
                self._draw(t, active[:, t] & equations, keys)

        for t in np.flatnonzero(active.any(axis=(0, 2)) | ruled.any(axis=1)).tolist():
            advance(states, early, t)
            for rule in rules if ruled[t].any() else ():
                self._set(rule, rule.decide(self._read, t, keys), t, ruled[t])
            advance(rest, ~early, t)

    def _equations_of(self, outcomes: list[int]) -> Booleans:
        """(equations, 1): their own, and their gates."""
        return np.array([[e.column in outcomes] for e in self.system.equations])

    def _draw(self, t: int, active: Booleans, keys: Keys) -> None:
        if not (drawn := np.nonzero(active.any(axis=1))[0].tolist()):
            return
        system, parameters = self.system, self.parameters.copy()
        parameters[system.by_period[0]] = parameters[system.by_period[t]]
        flat, reads = _one_period(system)
        columns = [self.columns[source][max(t - lag, 0), None] for source, lag in reads]
        inputs = self.inputs
        now = _Step(columns, active[:, None], inputs.regressors, inputs.weights, inputs.precision)
        paths = now.roll(flat, parameters, self.random_effects, keys, seed=t)
        for e in drawn:
            self._store(e, t, paths.values[e, 0], active[e])
            self.means[e, t] = paths.means[e, 0]

    def _store(self, e: int, t: int, values: Floats, cells: Booleans) -> None:
        target, _, _, logged = self.system.equation_table[e].tolist()
        np.copyto(self.columns[target][t], values, where=cells)
        if logged != NONE and (link := self.system.design.link(logged)):
            np.copyto(self.columns[logged][t], link.read(values), where=cells)

    def _keep(self, e: int, t: int, reference: Reference, keys: Keys) -> None:
        """An outcome with the reference's noise, and with fresh noise where that shows none."""
        system, target, active = self.system, self._targets[e], self.inputs.active[:, t]
        if not active[e].any():
            return
        if is_real(system, system.equations[e]):
            change = self._change(e, t, reference) * active[e]
            self.columns[target][t] = reference.columns[target][t] + change
            self.means[e, t] = reference.means[e, t] + change
            return
        fresh = self._equations_of([e]) & active & reference.drawn[:, t]
        seen = active[e] & ~fresh[e]
        for rival in system.design.events if e in system.design.events else ():
            if rival < e:  # It came first, so the reference does not say if this one would have.
                fresh[e] |= active[e] & (reference.columns[rival][t] > self.columns[rival][t])
        if (gate := system.equation_table[e, 2]) != NONE:
            self._move(gate, t, reference, seen, keys)
            # A zero has no amount to keep, and one that a plan brings about needs none.
            fresh[e] |= seen & (self.columns[self._targets[gate]][t] == 0)
            fresh[e] |= seen & (reference.columns[target][t] == 0)
        self._draw(t, fresh, keys)
        self._move(e, t, reference, seen & ~fresh[e], keys)
        np.copyto(self.means[e, t], self.columns[target][t], where=seen)

    def _move(self, e: int, t: int, reference: Reference, cells: Booleans, keys: Keys) -> None:
        """Cells start as the reference's, so only those whose predictor changes need work."""
        system, change = self.system, self._change(e, t, reference)
        if not len(at := np.flatnonzero(cells := cells & (change != 0))):
            return
        equation, values = system.equations[e], reference.columns[self._targets[e]][t].copy()
        before = np.zeros(len(values))
        for term in self._terms[e]:
            source = 1 if term.source == NONE else reference.columns[term.source][t - term.lag]
            before += self._coefficient(term, t) * source
        ties = uniform(~keys[at] ^ mix(np.array([t << 16 | e], np.uint64)))
        move = Move(values[at], before[at], before[at] + change[at], ties)
        shapes = self.parameters[system.places["shape", equation]]
        values[at] = transport(equation.support(system.design), shapes, move)
        self._store(e, t, values, cells)

    def _change(self, e: int, t: int, reference: Reference) -> Floats:
        """An equation's linear predictor, less the reference's."""
        change = np.zeros(self.means.shape[-1])
        for term in self._terms[e]:
            own, other = self.columns[term.source], reference.columns[term.source]
            if term.source != NONE and own is not other:
                change += self._coefficient(term, t) * (own[t - term.lag] - other[t - term.lag])
        return change

    def _coefficient(self, term: Term, t: int) -> Floats:
        shared = self._expanded[term.parameter + term.step * t]
        own = 1 if term.random_effect == NONE else self.random_effects[term.random_effect]
        return shared * own * (term.lag <= t)

    @cached_property
    def _expanded(self) -> Floats:
        return self.system.expand(self.parameters)

    @cached_property
    def _terms(self) -> list[list[Term]]:
        equations = range(len(self.system.equations))
        return [[term for term in self.system.terms if term.equation == e] for e in equations]

    def _set(self, rule: Rule, values: Floats, t: int, ruled: Booleans) -> None:
        design, own = self.system.design, rule.columns.tolist()
        for column, cells in zip(own, values, strict=True):
            np.copyto(self.columns[column][t], cells, where=ruled)
        width = len(design.supports)
        for column, source in zip(self.columns[width:], self.system.sources[width:], strict=False):
            if source[1] in own:
                now = [cells[: t + 1] for cells in (*self.columns[:width], *self._groups)]
                column[t] = derive(source, Planned(now, now, None), design)[t]

    def _read(self, column: int, t: int) -> Floats:
        cells, design = self.columns[column][t], self.system.design
        link, support = design.link(column), design.supports[column]
        if link and isinstance(support, Logged):
            return support.low + support.step * link.natural(cells)
        return cells


def _one_period(system: System) -> tuple[System, list[tuple[int, int]]]:
    """With each lag of a source as a source of its own, and the (source, lag) that each reads.

    It is kept beside the system's other tables, as compiling it costs more than a step does.
    """
    if "one_period" not in vars(system):
        reads = [(source, 0) for source in range(len(system.sources))]
        reads += sorted({(s.source, s.lag) for s in system.formula if s.lag})
        formula = tuple(
            s._replace(source=reads.index((s.source, s.lag)), lag=0) if s.lag else s
            for s in system.formula
        )
        sources = tuple(system.sources[source] for source, _ in reads)
        vars(system)["one_period"] = replace(system, formula=formula, sources=sources), reads
    return vars(system)["one_period"]
