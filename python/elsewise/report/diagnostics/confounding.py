"""The confounding that was found, and how much more it would take to erase the effect."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from elsewise.base.arrays import Floats
from elsewise.data.tables import new_frame
from elsewise.report import canvas
from elsewise.report.canvas import BLUE, DARK, GREY, ORANGE, Axes
from elsewise.report.diagnostics.check import Check, Figure, Inapplicable, Status, forest
from elsewise.report.diagnostics.regression import centred, correlation, partial_out, seen
from elsewise.report.diagnostics.subject import Subject

_CLOSE = 0.1  # Estimators this near, relative to the effect, agree however precise they are.


@dataclass(frozen=True, repr=False, eq=False)
class Confounding(Check):
    title = "Hidden confounding"
    share: float
    """Of the outcome's variance that the covariates and the past leave: the confounder's part."""
    correlation: float
    """Between that part of the outcome and the intervention."""
    model: Figure
    unadjusted: Figure
    others: tuple[Figure, ...]
    """The same effect by the usual estimators for the design, the best suited first."""
    agrees: bool | None
    """Whether those that are precise enough to tell do. None if there is none, or they differ."""
    estimates: Any
    """All of these as a frame: "estimator", "estimate", "lower" and "upper"."""
    quantity = "effect"

    @property
    def other(self) -> Figure | None:
        return next(iter(self.others), None)

    def _draw(self, ax: Axes) -> None:
        forest(
            ax,
            [self.unadjusted, self.model, *self.others],
            [GREY, BLUE, *[DARK] * len(self.others)],
        )
        ax.set_xlabel(self.quantity)


@dataclass(frozen=True, repr=False, eq=False)
class Sensitivity(Check):
    """Strengths are shares of the variance left in the intervention, and in the outcome."""

    title = "Sensitivity"
    to_erase: float
    """The strength, equal on both sides, that would bring the effect to zero."""
    to_doubt: float
    """The same to bring its 95% interval to zero."""
    found: tuple[float, float]
    """The strengths of the confounder that the model did find."""

    def _draw(self, ax: Axes) -> None:
        reach = min(100, 100 * max(3 * self.to_erase, 1.3 * max(self.found), 0.01))
        shares = np.geomspace(1e-6, 1, 1000) * reach / 100
        for strength, style, label in (
            (self.to_erase, "-", "effect erased"),
            (self.to_doubt, "--", "interval holds zero"),
        ):
            if strength:
                needed = strength**2 / (1 - strength) * (1 - shares) / shares
                ax.plot(100 * shares, 100 * needed, style, color=ORANGE, label=label)
                ax.fill_between(
                    100 * shares, 100 * needed.clip(max=1), 100, color=ORANGE, alpha=0.08, lw=0
                )
        if self.found[1]:
            ax.plot(
                *100 * np.array(self.found),
                "o",
                color=BLUE,
                label="confounder found",
                clip_on=False,
            )
        ax.set(xlim=(0, reach), ylim=(0, reach))
        ax.set_xlabel("% of the intervention's variance")
        ax.set_ylabel("% of the outcome's variance")
        if ax.lines:
            canvas.legend(ax)


def confounding(subject: Subject) -> Confounding:
    hidden, unadjusted = subject.hidden, subject.unadjusted()
    model = Figure.of("this model", subject.effect.overall)
    share = _share(hidden.outcome, hidden.noise)
    linked = correlation(hidden.outcome, subject.cells.intervention)
    if share:
        verdict = (
            f"The confounder makes up {share:.0%} of the outcome's unexplained variance, and has a "
            f"correlation of {linked:.2f} with the intervention. Allowing for it moves the "
            f"effect from {unadjusted} to {model}."
        )
    else:
        verdict = f"The model holds no hidden confounder, and the effect is {model}."
    try:
        others = subject.second_opinions()
    except Inapplicable as reason:
        others, verdict = [], f"{verdict} There is no second opinion, as {reason}."
    findings = [_agrees(model, other) for other in others]
    if others:
        words = {True: "agrees", False: "disagrees", None: "is too imprecise to tell"}
        said = (f"{o.label} {words[f]}, with {o}" for o, f in zip(others, findings, strict=True))
        verdict += f" On other assumptions, {'; '.join(said)}."
    told = set(findings) - {None}
    agrees = told.pop() if len(told) == 1 else None
    status: Status = "note" if agrees is None else "ok" if agrees else "warning"
    rows = [(f.label, f.estimate, f.lower, f.upper) for f in (model, unadjusted, *others)]
    columns = zip(("estimator", "estimate", "lower", "upper"), zip(*rows, strict=True), strict=True)
    frame = new_frame({name: list(values) for name, values in columns}, subject.library)
    found = share, linked, model, unadjusted, tuple(others), agrees, frame
    return Confounding(status, verdict, *found)


def sensitivity(subject: Subject) -> Sensitivity:
    """A linear confounder of strengths r and s biases a slope by √(rs / (1 − r)) · σ_y / σ_a."""
    cells, hidden, effect = subject.cells, subject.hidden, Figure.of("", subject.effect.overall)
    used = seen(cells.intervention, hidden.noise)
    intervention = np.where(used, cells.intervention, np.nan)
    known = [*cells.covariates, *hidden.history]
    before = np.square(partial_out(intervention, known)).sum()
    after = np.square(
        partial_out(intervention, [*known, hidden.outcome, hidden.intervention])
    ).sum()
    if not after:
        raise Inapplicable("The intervention has no variation of its own left to be confounded.")
    ratio = abs(hidden.immediate) * math.sqrt(after / np.square(hidden.noise[used]).sum())
    margin = max(effect.lower, -effect.upper, 0) / max(abs(effect.estimate), 1e-300)
    to_erase, to_doubt = _robustness(ratio), _robustness(ratio * margin)
    found = max(float(1 - after / before), 0), _share(hidden.outcome, hidden.noise)
    verdict = (
        f"To erase the effect, a missed confounder would have to explain {to_erase:.1%} of the "
        "variance left in both the intervention and the outcome"
    )
    verdict += (
        f"; {to_doubt:.1%} would bring the 95% interval to zero."
        if margin
        else ". The 95% interval already holds zero."
    )
    if found[1]:
        verdict += (
            f" For scale, the confounder that the model allows for explains {found[0]:.1%} of the "
            f"intervention's and {found[1]:.1%} of the outcome's."
        )
    return Sensitivity("note", verdict, to_erase, to_doubt, found)


def _agrees(model: Figure, other: Figure) -> bool | None:
    size = abs(model.estimate)
    allowed = max(math.hypot(model.reach, other.reach) + other.bias * size, _CLOSE * size)
    if abs(other.estimate - model.estimate) > allowed:
        return False
    return None if other.reach > max(size, 3 * model.reach) else True


def _robustness(ratio: float) -> float:
    """The r that solves r² / (1 − r) = ratio²: Cinelli and Hazlett's robustness value."""
    return 2 * ratio / (ratio + math.sqrt(ratio**2 + 4))


def _share(part: Floats, noise: Floats) -> float:
    explained = np.square(centred(np.where(np.isfinite(noise), part, np.nan))).sum()
    return float(explained / (explained + np.nansum(np.square(noise))))
