"""`Diagnosis`: every check of one model."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TypeVar

from elsewise.base.caching import cached_property
from elsewise.base.errors import ConvergenceError
from elsewise.base.progress import progress
from elsewise.base.threads import serial_blas
from elsewise.report.canvas import Axes
from elsewise.report.diagnostics.check import Check, Figure, Inapplicable, Skipped
from elsewise.report.diagnostics.confounding import (
    Confounding,
    Sensitivity,
    confounding,
    sensitivity,
)
from elsewise.report.diagnostics.convergence import Convergence, convergence
from elsewise.report.diagnostics.dependence import Dependence, dependence
from elsewise.report.diagnostics.gaps import Gaps, gaps
from elsewise.report.diagnostics.overlap import Overlap, overlap
from elsewise.report.diagnostics.placebo import Placebo, placebo
from elsewise.report.diagnostics.prediction import Calibration, Prediction, calibration, prediction
from elsewise.report.diagnostics.subject import HeldOut, Subject
from elsewise.report.notebook import check_html

Kind = TypeVar("Kind", bound=Check)


class Diagnosis:
    """Print it for the verdicts. Each check runs when it is first asked for, and is then kept."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject

    @cached_property
    def placebo(self) -> Placebo | Skipped:
        return self._run(Placebo, placebo)

    @cached_property
    def prediction(self) -> Prediction | Skipped:
        return self._run(Prediction, lambda subject: prediction(self._held_out, subject.prediction))

    @cached_property
    def calibration(self) -> Calibration | Skipped:
        return self._run(Calibration, lambda _: calibration(self._held_out))

    @cached_property
    def dependence(self) -> Dependence | Skipped:
        return self._run(Dependence, dependence)

    @cached_property
    def confounding(self) -> Confounding | Skipped:
        return self._run(Confounding, confounding)

    @cached_property
    def sensitivity(self) -> Sensitivity | Skipped:
        return self._run(Sensitivity, sensitivity)

    @cached_property
    def overlap(self) -> Overlap | Skipped:
        return self._run(Overlap, overlap)

    @cached_property
    def convergence(self) -> Convergence | Skipped:
        return self._run(Convergence, convergence)

    @cached_property
    def gaps(self) -> Gaps | Skipped:
        """With one treated unit. It finds no fault, and so is not among the printed checks."""
        return self._run(Gaps, gaps)

    @property
    def warnings(self) -> list[Check]:
        return [check for check in self if check.status == "warning"]

    def plot(self, ax: Axes | None = None) -> Axes:
        """The placebo test. Every other check has a `plot` of its own."""
        return self.placebo.plot(ax)

    def __iter__(self) -> Iterator[Check]:
        yield from (self.placebo, self.prediction, self.calibration, self.dependence)
        yield from (self.confounding, self.sensitivity, self.overlap, self.convergence)

    def __repr__(self) -> str:
        return "\n".join([*self._heading(), "", *map(repr, self)])

    def _repr_html_(self) -> str:
        return check_html([(c.title, c.status, c.verdict) for c in self], self._heading())

    def _heading(self) -> Iterator[str]:
        try:
            effect = Figure.of("", self._subject.effect.overall)
            yield f"Effect on {self._subject.question}: {effect}. Intervals are 95%."
        except Inapplicable:
            yield "There is no effect to check."
        titles = ", ".join(check.title.lower() for check in self.warnings)
        yield f"Warnings: {titles}." if titles else "No check gives a warning."

    @cached_property
    def _held_out(self) -> list[HeldOut]:
        try:
            return self._subject.held_out()
        except (ValueError, ConvergenceError) as error:
            raise Inapplicable(f"A refit without the held-out outcomes failed. {error}") from error

    @serial_blas
    def _run(self, kind: type[Kind], check: Callable[[Subject], Kind]) -> Kind | Skipped:
        try:
            with progress(kind.title):
                return check(self._subject)
        except Inapplicable as reason:
            return Skipped(status="skipped", verdict=str(reason), title=kind.title)
