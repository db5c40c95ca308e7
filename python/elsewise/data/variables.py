"""How one column of a table becomes one or more columns of a model."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass
from numbers import Real as RealNumber

import numpy as np

from elsewise.base.arrays import Floats
from elsewise.data.cells import Cells
from elsewise.data.profiles import MOST_CATEGORIES, Profile
from elsewise.data.tables import suggestion
from elsewise.data.text import meaning, number_in, refuse_ambiguous_text, yes_or_no
from elsewise.spec.families import Family, Levels, Real


@dataclass(frozen=True)
class Variable:
    """A table column's support, labels and scale, in the user's units.

    Each label stands for the number beside it in `codes`. An unordered category with more than
    two labels is `one_hot`: it has a 0/1 model column for each label but the first. `means` and
    `deviations` have one entry a model column, and a deviation of zero marks a constant.
    """

    name: Hashable
    support: Family
    means: tuple[float, ...]
    deviations: tuple[float, ...]
    labels: tuple[Hashable, ...] = ()
    codes: tuple[float, ...] = ()
    one_hot: bool = False
    seen: tuple[float, float] = (-math.inf, math.inf)
    """The least and the greatest of a column of numbers, if they are known."""

    @classmethod
    def learn(cls, name: Hashable, profile: Profile, support: Family | None = None) -> Variable:
        if not profile.count:
            raise ValueError(f"Column {name!r} has no observed value. Leave it out.")
        if profile.labels:
            return cls._from_labels(name, profile, support)
        if profile.low == profile.high:
            return cls(name, support or Real(), (profile.low,), (0.0,))
        if support is None:
            support = Real() if profile.has_middle else Levels((profile.low, profile.high))
        deviation = math.sqrt(profile.squares / profile.count)
        if deviation < 1e-100:
            raise ValueError(f"Column {name!r} varies by less than 1e-100. Rescale it.")
        return cls(name, support, (profile.mean,), (deviation,), seen=(profile.low, profile.high))

    @classmethod
    def _from_labels(cls, name: Hashable, profile: Profile, support: Family | None) -> Variable:
        labels = profile.labels_in_order(name)
        if not profile.categorical:
            refuse_ambiguous_text(name, profile.labels)
        if len(labels) > min(MOST_CATEGORIES, max(10, profile.count // 2)):
            raise ValueError(
                f"Column {name!r} looks like free text or an id: it has {len(labels)} distinct "
                f"labels, such as {labels[0]!r} and {labels[-1]!r}, where a category may have "
                f"{MOST_CATEGORIES}, each seen twice on average. Convert it to numbers, or name "
                "the covariates so that it is left out."
            )
        shares = np.array([profile.labels[label] for label in labels]) / profile.count
        answers, written = list(map(yes_or_no, labels)), list(map(number_in, labels))
        numeric = all(isinstance(label, RealNumber) for label in labels)
        if None not in answers:
            codes = np.array(answers, float)
        elif None not in written and len(labels) <= 2:
            codes = np.array(written, float)
        elif profile.orders or len(labels) <= 2 or (numeric and support is not None):
            codes = np.array(labels if numeric else range(len(labels)), float)
        else:
            deviations = np.sqrt(shares * (1 - shares))
            return cls(
                name,
                Levels((0, 1)),
                tuple(shares[1:].tolist()),
                tuple(deviations[1:].tolist()),
                labels,
                tuple(map(float, range(len(labels)))),
                one_hot=True,
            )
        seen = codes[shares > 0]
        mean = float(shares @ codes if np.ptp(seen) else seen[0])
        deviation = math.sqrt(shares @ (codes - mean) ** 2)
        if support is None or not (numeric or (support.terminal and len(labels) <= 2)):
            support = Levels(codes) if np.ptp(codes) else Real()
        return cls(name, support, (mean,), (deviation,), labels, tuple(codes.tolist()))

    @property
    def ordered_labels(self) -> list[Hashable]:
        """By their codes. Empty for a column of numbers."""
        return [self.labels[place] for place in np.argsort(self.codes)] if self.labels else []

    @property
    def columns(self) -> tuple[Hashable, ...]:
        if self.one_hot:
            return tuple(f"{self.name}={label}" for label in self.labels[1:])
        return (self.name,)

    @property
    def arbitrary(self) -> bool:
        """Whether it has two labels that say nothing of which is 0 and which is 1."""
        return len(self.labels) == 2 and tuple(map(meaning, self.labels)) != self.codes

    @property
    def numeric(self) -> bool:
        """Whether its labels are just numbers, or yes and no, in writing."""
        return not self.one_hot and tuple(map(meaning, self.labels)) == self.codes

    def rounded(self, numbers: Floats) -> Floats:
        """Decoded numbers as the table had them: a 20 comes back a little above or below it."""
        return numbers.round(12 - int(np.log10(abs(self.means[0]) + self.deviations[0] or 1)))

    def numbers(self, cells: Cells) -> Floats:
        """The cells as the model's columns in the user's units: (rows, columns), NaN if missing."""
        values = cells.values
        if cells.labels is not None:
            positions = np.nan_to_num(values, nan=len(cells.labels)).astype(int)
            present = np.bincount(positions, minlength=len(cells.labels))
            codes = [self._code(v) if present[i] else np.nan for i, v in enumerate(cells.labels)]
            values = np.array([*codes, np.nan])[positions]
        elif self.one_hot:
            distinct, positions = np.unique(values, return_inverse=True)
            codes = [np.nan if math.isnan(v) else self._code(v) for v in distinct.tolist()]
            values = np.array(codes)[positions]
        elif self.arbitrary and not np.isnan(values).all():
            raise ValueError(
                f"Column {self.name!r} has the labels {self.labels[0]!r} and {self.labels[1]!r}, "
                f"so the number {np.nanmax(values):g} could mean either. Name the label."
            )
        if not self.one_hot:
            return values[:, None]
        return np.where(np.isnan(values)[:, None], np.nan, values[:, None] == self.codes[1:])

    def _code(self, label: Hashable) -> float:
        if label in self.labels:
            return self.codes[self.labels.index(label)]
        if self.numeric and (number := meaning(label)) is not None:
            return number
        known = suggestion(label, self.labels) if self.labels else "It holds numbers."
        raise ValueError(f"Column {self.name!r} has no category {label!r}. {known}")
