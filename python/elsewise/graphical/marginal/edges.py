"""Sets of coupling parameters, each of which governs one edge or several."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from elsewise.base.arrays import Booleans, Floats, Integers, sum_by
from elsewise.data.design import Design


@dataclass(frozen=True)
class Edges:
    """Θ_tu is the sum of `weight` times parameter number `label` over the entries (t, u), t < u.

    `names` tells parameters apart across sets: t·p + u for a single edge, and a negative number
    for a pool. A pool's entries are equal in the user's units.
    """

    t: Integers
    u: Integers
    label: Integers
    weight: Floats
    names: Integers

    @classmethod
    def none(cls) -> Edges:
        nothing = np.arange(0)
        return cls(nothing, nothing, nothing, np.ones(0), nothing)

    @classmethod
    def singles(cls, design: Design, t: Integers, u: Integers) -> Edges:
        """A parameter for each distinct pair that can be coupled."""
        p = len(design.correlation)
        t, u = (ends.ravel() for ends in np.broadcast_arrays(t, u))
        names = np.unique((np.minimum(t, u) * p + np.maximum(t, u))[design.can_couple(t, u)])
        return cls(names // p, names % p, np.arange(len(names)), np.ones(len(names)), names)

    @classmethod
    def pools(cls, design: Design, t: Integers, u: Integers, number: Integers) -> Edges:
        """A parameter for each distinct `number`, which is positive."""
        kept = design.can_couple(t, u)
        t, u = np.minimum(t, u)[kept], np.maximum(t, u)[kept]
        numbers, label = np.unique(number[kept], return_inverse=True)
        weight = design.encoder.scale[t] * design.encoder.scale[u]
        weight /= (np.bincount(label, weight) / np.bincount(label))[label]
        return cls(t, u, label, weight, -numbers)

    def __len__(self) -> int:
        return len(self.names)

    def __or__(self, other: Edges) -> Edges:
        """These parameters, followed by those of `other` that are new."""
        other = other.without(self.names)
        return self.joined(replace(other, label=other.label + len(self)))

    def joined(self, other: Edges) -> Edges:
        """With more entries, whose labels count from the first of these parameters."""
        return Edges(
            np.concatenate([self.t, other.t]),
            np.concatenate([self.u, other.u]),
            np.concatenate([self.label, other.label]),
            np.concatenate([self.weight, other.weight]),
            np.concatenate([self.names, other.names]),
        )

    def select(self, kept: Booleans) -> Edges:
        entries = kept[self.label]
        label = (np.cumsum(kept) - 1)[self.label[entries]]
        return Edges(
            self.t[entries], self.u[entries], label, self.weight[entries], self.names[kept]
        )

    def without(self, names: Integers) -> Edges:
        return self.select(~np.isin(self.names, names))

    @property
    def sizes(self) -> Integers:
        return np.bincount(self.label, minlength=len(self))

    def total(self, by_entry: Floats | Booleans) -> Floats:
        """Sums over each parameter's entries."""
        return sum_by(self.label, by_entry, len(self))
