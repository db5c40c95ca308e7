"""Looks for an effect where there can be none."""

from __future__ import annotations

from dataclasses import dataclass

from elsewise.report.canvas import BLUE, GREY, Axes
from elsewise.report.diagnostics.check import (
    SIGNIFICANCE,
    Check,
    Figure,
    Status,
    forest,
)
from elsewise.report.diagnostics.subject import Subject

_BIASED = "The model misses something, and the estimate may be biased."


@dataclass(frozen=True, repr=False, eq=False)
class Placebo(Check):
    """`effects` are in the outcome's units, for one unit of a placebo intervention."""

    title = "Placebo"
    p_value: float
    effects: tuple[Figure, ...]
    untested: tuple[Figure, ...]
    """The last leads, as an intervention that reacts to outcomes would show here too."""

    @property
    def excused(self) -> tuple[Figure, ...]:
        """What 0.1.0 called `untested`."""
        return self.untested

    @property
    def rejected(self) -> bool:
        return self.p_value <= SIGNIFICANCE

    def _draw(self, ax: Axes) -> None:
        colours = [GREY] * len(self.untested) + [BLUE] * len(self.effects)
        forest(ax, [*self.untested, *self.effects], colours)
        note = "; grey is not tested" * bool(self.untested)
        ax.set_xlabel(f"placebo effect (p = {self.p_value:.2g}{note})")


def placebo(subject: Subject) -> Placebo:
    found = subject.placebo_estimates()
    effects, untested, p_value = found.effects, found.untested, found.p_value
    clearest = max(effects, key=lambda figure: abs(figure.estimate) / max(figure.reach, 1e-300))
    largest = f"The clearest placebo estimate is {clearest}, for {clearest.label}."
    if p_value <= SIGNIFICANCE:
        verdict = (
            f"An effect is found {found.where}, where there can be none (p = {p_value:.2g}). "
            f"{largest} {found.excuse or _BIASED}"
        )
    else:
        verdict = f"No effect is found {found.where} (p = {p_value:.2g}). {largest}"
        if len(effects) > 1 and abs(clearest.estimate) > clearest.reach:
            verdict += " Its interval does not allow for the number of estimates, as p does."
    remarks = [found.remark] if found.remark else []
    if shown := [f for f in untested if abs(f.estimate) > 1.5 * f.reach]:
        remarks.append(
            f"Outcomes do differ by {shown[0]} for {shown[0].label}. The model takes that for an "
            "intervention that reacts to them. Units that saw it coming would look the same, and "
            "so would a missed factor."
        )
    status: Status = "note" if remarks else "ok"
    if p_value <= SIGNIFICANCE:
        status = "note" if found.excuse else "warning"
    return Placebo(status, " ".join([verdict, *remarks]), p_value, effects, untested)
