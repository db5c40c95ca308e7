"""Where a what-if asks about interventions that units like this one hardly ever had."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from elsewise.base.arrays import Floats
from elsewise.data.tables import new_frame, side_by_side
from elsewise.report import canvas
from elsewise.report.canvas import BLUE, ORANGE, Axes
from elsewise.report.diagnostics.check import Check
from elsewise.report.diagnostics.regression import chances, mean_of, partial_out
from elsewise.report.diagnostics.subject import Cells, Subject

RARE = 0.05
_TOO_MANY = 0.2


@dataclass(frozen=True, repr=False, eq=False)
class Overlap(Check):
    """A chance is that of a planned intervention, given the site, covariates and confounder.

    For a number with more than two values it is that of one so far from the expected.
    """

    title = "Overlap"
    by_unit: Any
    """Each unit's id; "chance", a mean over the less likely plan's changes; and "extrapolated"."""
    extrapolated: float
    """The share of units whose chance is below 5%."""
    rare: tuple[float, float]
    """For each plan, the share of planned interventions with a chance below 5%."""
    outside: tuple[float, float]
    """For each plan, the share that lies outside the range in the data."""

    def _draw(self, ax: Axes) -> None:
        chances = nw.from_native(self.by_unit, eager_only=True)["chance"].to_numpy().clip(0, 1)
        edges = np.linspace(0, 1, round(2 / RARE) + 1)
        for part, colour, label in (
            (chances < RARE, ORANGE, "extrapolation"),
            (chances >= RARE, BLUE, "supported"),
        ):
            ax.hist(
                chances[part],
                edges.tolist(),
                color=colour,
                label=f"{label} ({part.sum():,})",
                rwidth=0.9,
            )
        ax.set(xlim=(0, min(1, max(0.5, chances.max()) + RARE)), ylabel="units")
        ax.set_xlabel("chance of the less likely plan")
        ax.locator_params(axis="y", integer=True)
        canvas.legend(ax)


def overlap(subject: Subject) -> Overlap:
    cells = subject.cells
    asked = cells.asked & np.isfinite(cells.intervention)
    first, second = (np.where(asked, chance, np.nan) for chance in _chances(subject))
    units = np.flatnonzero(asked.any(axis=0))
    labels, order = subject.unit_labels(units)
    chance = 1 - np.maximum(mean_of(1 - first, 0), mean_of(1 - second, 0))[0, units[order]]
    columns = side_by_side(labels, {"chance": chance, "extrapolated": chance < RARE})
    frame = new_frame(columns, subject.library)
    extrapolated = float(np.mean(chance < RARE))
    rare = float(np.mean(first[asked] < RARE)), float(np.mean(second[asked] < RARE))
    outside = _outside(cells, cells.plans[0][asked]), _outside(cells, cells.plans[1][asked])
    verdict = (
        f"A plan is extrapolation where units like these had under a {RARE:.0%} chance of "
        f"following it. That holds for {(chance < RARE).sum()} of {len(units)} units, for "
        f"{rare[0]:.0%} of the first plan's interventions, and for {rare[1]:.0%} of the second's."
    )
    for name, share in zip(("first", "second"), outside, strict=True):
        if share:
            verdict += (
                f" {share:.0%} of the {name} plan lies outside the range in the data, "
                f"{cells.levels[0]:.4g} to {cells.levels[-1]:.4g}."
            )
    poor = max(extrapolated, *rare) > _TOO_MANY or any(outside)
    if poor:
        verdict += " There the answer rests on the model's form. `by_unit` names the units."
    return Overlap("warning" if poor else "ok", verdict, frame, extrapolated, rare, outside)


def _chances(subject: Subject) -> list[Floats]:
    """NaN where a plan is what the unit had, which is no extrapolation however unlikely it was."""
    from scipy.special import ndtr

    cells, hidden = subject.cells, subject.hidden
    actual, (low, high) = cells.intervention, cells.levels[[0, -1]]
    # A category's other labels would give this one away.
    predictors = [c for place, c in enumerate(cells.covariates) if place not in cells.other_labels]
    predictors += [hidden.outcome, hidden.intervention]
    if len(cells.levels) == 2:
        had, *plans = _labels(cells)
        found = [np.full(had.shape, np.nan) for _ in plans]
        for label in np.unique(np.array(plans)[:, cells.asked & np.isfinite(had)]):
            chance = chances(np.where(np.isnan(had), np.nan, had == label), predictors)
            for plan, its_chances in zip(plans, found, strict=True):
                np.copyto(its_chances, chance, where=(plan == label) & (plan != had))
        return found
    left = partial_out(actual, predictors)
    spread = max(np.sqrt(np.square(left).sum() / np.isfinite(actual).sum()), 1e-300)
    gaps = [plan - actual for plan in cells.plans]
    return [
        np.where(np.abs(gap) <= 1e-9 * (high - low), np.nan, 2 * ndtr(-np.abs(gap + left) / spread))
        for gap in gaps
    ]


def _labels(cells: Cells) -> Floats:
    """A number for each label or level: as had, and under each plan."""
    actual = cells.intervention
    labels = (np.array([actual, *cells.plans]) > cells.levels.mean()).astype(float)
    for number, (place, plans) in enumerate(cells.other_labels.items(), start=2):
        labels[np.array([cells.covariates[place], *plans]) > 0.5] = number
    labels[0, np.isnan(actual)] = np.nan
    return labels


def _outside(cells: Cells, planned: Floats) -> float:
    low, high = cells.levels[[0, -1]]
    slack = 0.01 * (high - low)
    return float(np.mean((planned < low - slack) | (planned > high + slack)))
