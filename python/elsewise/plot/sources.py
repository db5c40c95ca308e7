"""What the plots show, in one form for both kinds of model. Arrays are in the user's units."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from elsewise.base.arrays import Booleans, Floats
from elsewise.data.encoding import Encoder
from elsewise.data.tables import suggestion

Choice = TypeVar("Choice")
_MOST_LEVELS = 12


@dataclass(frozen=True)
class Path:
    """One outcome of one unit, along its periods or sites."""

    unit: Any
    outcome: Hashable
    axis: Hashable
    labels: Sequence[Any]
    observed: Floats
    mean: Floats
    lower: Floats
    upper: Floats
    changed: Booleans
    """Where the plan differs from what the unit had."""


@dataclass(frozen=True)
class Schedule:
    intervention: Hashable
    axis: Hashable
    labels: Sequence[Any]
    units: Sequence[Any]
    values: Floats
    """(periods or sites, units), NaN where missing."""
    levels: dict[float, Any]
    """The name of each value, if there are only a few."""


@dataclass(frozen=True)
class Couplings:
    """`values` has a row for each of `rows`, and is in standard deviations."""

    rows: list[Hashable]
    columns: list[Hashable]
    values: Floats


def choose(
    kind: str, name: Hashable | None, known: Mapping[Any, Choice]
) -> tuple[Hashable, Choice]:
    """The named one, or by default the first."""
    if not known:
        raise ValueError(f"The model has no {kind} to plot.")
    name = next(iter(known)) if name is None else name
    if name not in known:
        raise ValueError(f"There is no {kind} {name!r}. {suggestion(name, known)}")
    return name, known[name]


def codes(encoder: Encoder, name: Hashable, encoded: Floats) -> Floats:
    """One number for each cell of a variable, from its model columns along the last axis."""
    variable, values = encoder.variable(name), encoder.decode(encoded, encoder.positions([name]))
    return values @ np.array(variable.codes[1:]) if variable.one_hot else values[..., 0]


def levels(encoder: Encoder, names: Sequence[Hashable]) -> dict[float, Any]:
    found: dict[float, Any] = {}
    for variable in map(encoder.variable, names):
        if variable.labels:
            found |= zip(variable.codes, variable.labels, strict=True)
        elif variable.support.levels:
            found |= {value: f"{value:g}" for value in variable.support.levels}
        elif any(variable.deviations):
            return {}
    return dict(sorted(found.items())) if len(found) <= _MOST_LEVELS else {}
