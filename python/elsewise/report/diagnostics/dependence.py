"""Correlation that the model has left in its residuals."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from elsewise.base.intervals import critical_value
from elsewise.report.canvas import BLUE, GREY, Axes
from elsewise.report.diagnostics.check import SIGNIFICANCE, Check, Figure, Inapplicable, forest
from elsewise.report.diagnostics.subject import Subject

NEGLIGIBLE = 0.05


@dataclass(frozen=True, repr=False, eq=False)
class Dependence(Check):
    """The intervals of `correlations` hold jointly, over all `examined`."""

    title = "Residual dependence"
    correlations: tuple[Figure, ...]
    examined: int

    def _draw(self, ax: Axes) -> None:
        forest(ax, self.correlations, [BLUE] * len(self.correlations))
        ax.axvspan(-NEGLIGIBLE, NEGLIGIBLE, color=GREY, alpha=0.15, linewidth=0)
        ax.set_xlabel(f"residual correlation ({len(self.correlations)} of {self.examined} shown)")


def dependence(subject: Subject) -> Dependence:
    moments, examined = subject.correlations()
    if not moments.labels:
        raise Inapplicable("The residuals have nothing to be correlated with.")
    reaches = critical_value(SIGNIFICANCE / 2 / examined) * moments.errors
    figures = tuple(map(Figure.around, moments.labels, moments.estimates, reaches))
    sizes = np.abs(moments.estimates)
    clear = (sizes > reaches) & (sizes > NEGLIGIBLE)
    worst = figures[int(np.argmax(sizes + clear))]
    found = f"is {worst}, for {worst.label}"
    if clear.any():
        verdict = f"The residuals still hold dependence. The largest clear correlation {found}."
    else:
        verdict = (
            f"Of {examined} correlations, none is both beyond chance and above {NEGLIGIBLE}. "
            f"The largest {found}."
        )
    return Dependence("warning" if clear.any() else "ok", verdict, figures, examined)
