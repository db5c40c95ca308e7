"""Looks for an effect where there can be none."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from elsewise.report.canvas import BLUE, GREY, Axes
from elsewise.report.diagnostics.check import (
    SIGNIFICANCE,
    Check,
    Figure,
    Inapplicable,
    Status,
    Z,
    forest,
)
from elsewise.report.diagnostics.subject import Moments, Subject

_REDUNDANT = 1e-8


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
    moments, tested = found.moments, slice(found.untested, None)
    if not moments.covariance[tested, tested].any():
        raise Inapplicable(
            "A placebo needs distant sites, proxies, or covariates that vary among the untreated."
        )
    figures = tuple(map(Figure.around, moments.labels, moments.estimates, Z * moments.errors))
    effects, untested = figures[tested], figures[: found.untested]
    p_value = _p_value(moments, tested)
    clearest = max(effects, key=lambda figure: abs(figure.estimate) / max(figure.reach, 1e-300))
    largest = f"The clearest is {clearest}, for {clearest.label}."
    if p_value <= SIGNIFICANCE:
        verdict = (
            f"An effect is found {found.where}, where there can be none (p = {p_value:.2g}). "
            f"{largest} The model misses something, and the estimate may be biased."
        )
    else:
        verdict = f"No effect is found {found.where} (p = {p_value:.2g}). {largest}"
    remarks = [found.remark] if found.remark else []
    if shown := [f for f in untested if abs(f.estimate) > 1.5 * f.reach]:
        remarks.append(
            f"Outcomes do differ by {shown[0]} for {shown[0].label}. The model takes that for an "
            "intervention that reacts to them. Units that saw it coming would look the same, and "
            "so would a missed factor."
        )
    status: Status = "warning" if p_value <= SIGNIFICANCE else "note" if remarks else "ok"
    return Placebo(status, " ".join([verdict, *remarks]), p_value, effects, untested)


def _p_value(moments: Moments, tested: slice) -> float:
    """Of Wald's statistic: by its rank among the shuffles if there are any, or else by χ²."""
    from scipy.special import chdtrc

    covariance = moments.covariance[tested, tested]
    scale = np.sqrt(np.where(covariance.diagonal() > 0, covariance.diagonal(), np.inf))
    variances, axes = np.linalg.eigh(covariance / scale / scale[:, None])
    kept = variances > _REDUNDANT
    whiten = axes[:, kept] / np.sqrt(variances[kept]) / scale[:, None]
    statistic = np.square(moments.scores[tested].sum(axis=1) @ whiten).sum()
    if moments.shuffled is None:
        return float(chdtrc(kept.sum(), statistic))
    others = np.square(moments.shuffled[:, tested] @ whiten).sum(axis=1)
    return float((1 + (others >= statistic * (1 - 1e-9)).sum()) / (1 + len(others)))
