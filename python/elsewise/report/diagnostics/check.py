"""What every check returns."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Literal, TypeAlias

from elsewise.answers.results import Effect, critical_value
from elsewise.report.notebook import check_html

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Status: TypeAlias = Literal["ok", "warning", "note", "skipped"]
SIGNIFICANCE = 0.05
Z = critical_value(SIGNIFICANCE / 2)


class Inapplicable(Exception):
    """A check cannot be run on this model. The message says why."""


@dataclass(frozen=True)
class Figure:
    """An estimate with its 95% interval."""

    label: str
    estimate: float
    lower: float
    upper: float

    @classmethod
    def around(cls, label: str, estimate: float, reach: float) -> Figure:
        return cls(label, float(estimate), float(estimate - reach), float(estimate + reach))

    @classmethod
    def of(cls, label: str, effect: Effect) -> Figure:
        return cls(label, effect.estimate, *effect.interval())

    @property
    def reach(self) -> float:
        return (self.upper - self.lower) / 2

    def __str__(self) -> str:
        return f"{self.estimate:.3g} ({self.lower:.3g} to {self.upper:.3g})"


@dataclass(frozen=True, repr=False, eq=False)
class Check:
    """A verdict in words. Each kind of check adds the figures behind it."""

    title: ClassVar[str]
    status: Status
    verdict: str

    def plot(self, ax: Axes | None = None) -> Axes:
        from elsewise import plot

        return plot.check(self, ax)

    def __repr__(self) -> str:
        body = textwrap.fill(
            self.verdict,
            96,
            initial_indent="    ",
            subsequent_indent="    ",
            break_on_hyphens=False,
        )
        return f"{self.title}: {self.status}\n{body}"

    def _repr_html_(self) -> str:
        return check_html([self])


@dataclass(frozen=True, repr=False, eq=False)
class Skipped(Check):
    """A check that does not apply. The verdict says why."""

    title: str  # type: ignore[misc]
