"""What every check returns."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, TypeAlias

from elsewise.base.digits import significant
from elsewise.base.intervals import critical_value
from elsewise.data.contrasts import Averages
from elsewise.report import canvas
from elsewise.report.canvas import Axes
from elsewise.report.notebook import check_html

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
    bias: float = 0.0
    """About the most that the estimator is expected to be off by, as a share of the effect."""

    @classmethod
    def around(cls, label: str, estimate: float, reach: float) -> Figure:
        return cls(label, float(estimate), float(estimate - reach), float(estimate + reach))

    @classmethod
    def of(cls, label: str, effect: Averages) -> Figure:
        return cls(label, *(each.item() for each in (effect.estimates, *effect.interval())))

    def times(self, factor: float) -> Figure:
        found = Figure.around(self.label, self.estimate * factor, self.reach * abs(factor))
        return replace(found, bias=self.bias)

    @property
    def reach(self) -> float:
        return (self.upper - self.lower) / 2

    def __str__(self) -> str:
        figures = (significant(each, 3) for each in (self.estimate, self.lower, self.upper))
        return "{} ({} to {})".format(*figures)


@dataclass(frozen=True, repr=False, eq=False)
class Check:
    """A verdict in words. Each kind of check adds the figures behind it."""

    title: ClassVar[str]
    status: Status
    verdict: str

    def plot(self, ax: Axes | None = None) -> Axes:
        """Its figures, or why it was skipped."""
        ax = canvas.axes(ax)
        canvas.title(ax, f"{self.title}: {self.status}")
        self._draw(ax)
        return ax

    def _draw(self, ax: Axes) -> None:
        text = canvas.wrapped(self.verdict, 50)
        ax.text(0.5, 0.5, text, ha="center", va="center", transform=ax.transAxes)
        ax.set_axis_off()

    def __repr__(self) -> str:
        body = textwrap.fill(self.verdict, 92, break_on_hyphens=False)
        return f"{self.title}: {self.status}\n{textwrap.indent(body, '    ')}"

    def _repr_html_(self) -> str:
        return check_html([(self.title, self.status, self.verdict)])


@dataclass(frozen=True, repr=False, eq=False)
class Skipped(Check):
    """A check that does not apply. The verdict says why."""

    title: str  # type: ignore[misc]


def forest(ax: Axes, figures: Sequence[Figure], colours: Sequence[str]) -> None:
    for row, (figure, colour) in enumerate(zip(figures, colours, strict=False)):
        ax.hlines(row, figure.lower, figure.upper, color=colour, linewidth=2)
        ax.plot(figure.estimate, row, "o", color=colour)
    ax.axvline(0, color=canvas.GREY, linewidth=0.8, zorder=0)
    ax.locator_params(axis="x", nbins=5)
    canvas.name_rows(ax, [figure.label for figure in figures])
