"""What a block's interventions are multiplied by: one, and each feature of a varying response.

There are some twenty features, so they are kept as the few numbers that they are made from.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from elsewise.base.arrays import Floats, Integers
from elsewise.data.grid import Grid
from elsewise.directed.gaussian.modifiers import TIME, Modifier
from elsewise.directed.gaussian.terms import EVERY


def feature_spans(modifiers: Sequence[Modifier], traits: int) -> list[slice]:
    """Where each modifier's features are among them all, and last the traits."""
    ends = itertools.accumulate((*(len(each.features) for each in modifiers), traits), initial=0)
    return list(itertools.starmap(slice, itertools.pairwise(ends)))


@dataclass(frozen=True)
class Factors:
    """Cells are (periods, units)."""

    modifiers: tuple[Modifier, ...]
    numbers: tuple[Floats, ...]
    """Each modifier's cells. Those of time may have one unit for all."""
    traits: Floats
    """(interventions, traits, periods, units): the working equation's."""
    outcomes: int

    @property
    def spans(self) -> list[slice]:
        return feature_spans(self.modifiers, self.traits.shape[1])

    @property
    def width(self) -> int:
        """How many values `dense` has for each unit."""
        return len(self.traits) * (1 + self.spans[-1].stop) * self.traits.shape[2]

    def take(self, units: Integers | slice, periods: slice = EVERY) -> Factors:
        pairs = zip(self.modifiers, self.numbers, strict=True)
        numbers = tuple(x[periods, EVERY if _is_common(each, x) else units] for each, x in pairs)
        return replace(self, numbers=numbers, traits=self.traits[..., periods, units])

    def under(self, grid: Grid, columns: Floats) -> Factors:
        """Had the outcomes and interventions been these."""
        pairs = zip(self.modifiers, self.numbers, strict=True)
        numbers = (m.read(grid, columns) if TIME < m.column < len(columns) else x for m, x in pairs)
        return replace(self, numbers=tuple(numbers))

    def timeless(self) -> Factors:
        """Without those that are the same for all units."""
        kept = [k for k, (each, x, _) in enumerate(self._each()) if not _is_common(each, x)]
        modifiers, numbers = (tuple(x[k] for k in kept) for x in (self.modifiers, self.numbers))
        return replace(self, modifiers=modifiers, numbers=numbers)  # type: ignore[arg-type]

    def with_time(self, terms: Floats) -> Floats:
        """From (rows, interventions, 1 + features, periods) terms that `timeless` gave."""
        for modifier, numbers, span in (each for each in self._each() if _is_common(*each[:2])):
            timed = terms[:, :, :1] * modifier.of(numbers[:, 0])
            before, after = np.split(terms, [1 + span.start], axis=2)
            terms = np.concatenate([before, timed, after], axis=2)
        return terms

    def dense(self) -> Floats:
        """(interventions, 1 + features, periods, units)."""
        factors = np.empty((len(self.traits), 1 + self.spans[-1].stop, *self.traits.shape[2:]))
        factors[:, 0], factors[:, 1:][:, self.spans[-1]] = 1, self.traits
        for modifier, numbers, span in self._each():
            features = modifier.of(numbers)
            for k, acts in enumerate(self._acts(modifier)):
                factors[k, 1:][span] = features if acts else 0
        return factors

    def combined(self, slopes: Floats) -> Floats:
        """(interventions, periods, units): the features' total, by (interventions, features)."""
        total = np.einsum("km,kmtn->ktn", slopes[:, self.spans[-1]], self.traits)
        for modifier, numbers, span in self._each():
            if (own := slopes[:, span] * self._acts(modifier)[:, None]).any():
                total += modifier.curves(numbers, own @ modifier.features)
        return total

    def _each(self) -> Iterator[tuple[Modifier, Floats, slice]]:
        return zip(self.modifiers, self.numbers, self.spans, strict=False)

    def _acts(self, modifier: Modifier) -> Floats:
        """On each intervention, or not: a dose modifies only its own response."""
        k, count = modifier.column - self.outcomes, len(self.traits)
        return np.eye(count)[k] if not modifier.lag and 0 <= k < count else np.ones(count)


def _is_common(modifier: Modifier, numbers: Floats) -> bool:
    return modifier.column == TIME and numbers.shape[1] == 1
