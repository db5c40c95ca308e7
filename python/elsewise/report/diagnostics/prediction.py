"""Held-out outcomes: the error beside simple baselines, and the coverage of intervals."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from elsewise.base.arrays import Floats
from elsewise.base.digits import significant
from elsewise.report import canvas
from elsewise.report.canvas import BLUE, DARK, GREY, Axes
from elsewise.report.diagnostics.check import Check, Figure, Inapplicable, Status, Z
from elsewise.report.diagnostics.subject import DRAWS, HeldOut

MODEL = "this model"
LEVELS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
_JUDGED = (0.5, 0.8, 0.95)
_WORSE = 1.05  # A ratio of errors that costs precision, which intervals allow for.
_MUCH_WORSE = 1.25  # One that casts doubt on the model.
_FAR_WORSE = 2.0  # One that does so whatever the chance of it.
_MISCOVERED = 0.15  # A gap in coverage that matters, in standard deviations of one cell's.
_BADLY_MISCOVERED = 0.3


@dataclass(frozen=True, repr=False, eq=False)
class Prediction(Check):
    title = "Held-out prediction"
    rmse: float
    baselines: dict[str, float]
    """The RMSE of each."""
    cells: int

    def _draw(self, ax: Axes) -> None:
        errors = {MODEL: self.rmse} | self.baselines
        colours = [BLUE] + [GREY] * len(self.baselines)
        bars = ax.barh(range(len(errors)), list(errors.values()), height=0.6, color=colours)
        ax.bar_label(bars, fmt=lambda error: significant(error, 3), padding=3)
        ax.margins(x=0.2)
        canvas.name_rows(ax, list(errors))
        ax.set_xlabel(f"RMSE on {self.cells:,} held-out outcomes")


@dataclass(frozen=True, repr=False, eq=False)
class Calibration(Check):
    title = "Calibration"
    coverage: dict[float, Figure]
    """For each level, the share of held-out outcomes inside the central predictive interval."""

    def _draw(self, ax: Axes) -> None:
        levels, figures = np.array(list(self.coverage)), self.coverage.values()
        held, lower, upper = np.array([(f.estimate, f.lower, f.upper) for f in figures]).T.clip(
            0, 1
        )
        canvas.line(ax, levels, held, color=BLUE, label="found")
        canvas.band(ax, levels, lower, upper, "95% interval")
        ax.plot([0, 1], [0, 1], color=DARK, linestyle="--", linewidth=1, label="ideal")
        ax.set(xlabel="level of the predictive interval", ylabel="share of outcomes inside it")
        canvas.legend(ax)


def prediction(parts: Sequence[HeldOut], description: str) -> Prediction:
    observed = _observed(parts)
    guesses = {MODEL: _joined(part.predicted for part in parts)}
    guesses |= {
        name: _joined(part.baselines[name] for part in parts) for name in parts[0].baselines
    }
    squares = {name: np.square(guess - observed) for name, guess in guesses.items()}
    errors = {name: float(np.sqrt(np.nanmean(each))) for name, each in squares.items()}
    rmse, cells = errors.pop(MODEL), int(np.isfinite(observed).sum())
    best = min(errors, key=errors.__getitem__)
    worse = rmse > _WORSE * errors[best]
    # A few wild forecasts make the squares so noisy that no gap between them looks clear.
    clear = rmse > _FAR_WORSE * errors[best] or _mean("", squares[MODEL] - squares[best]).lower > 0
    others = ", ".join(f"{significant(error, 3)} for {name}" for name, error in errors.items())
    verdict = f"The RMSE is {significant(rmse, 3)} on {cells} {description}, against {others}."
    if worse:
        verdict += " A simple baseline does better, " + (
            "so the model misses some of the structure." if clear else "though that may be chance."
        )
    serious = clear and rmse > _MUCH_WORSE * errors[best]
    status: Status = "warning" if serious else "note" if worse else "ok"
    return Prediction(status, verdict, rmse, errors, cells)


def calibration(parts: Sequence[HeldOut]) -> Calibration:
    observed = _observed(parts)
    below, tied = _joined(p.below for p in parts), _joined(p.tied for p in parts)
    # An outcome's rank is spread evenly over its ties, so discrete outcomes can be exact too.
    low, high = below / (DRAWS + 1), (below + tied + 1) / (DRAWS + 1)
    coverage = {}
    for level in LEVELS:
        inside = np.minimum(high, (1 + level) / 2) - np.maximum(low, (1 - level) / 2)
        shares = np.where(np.isfinite(observed), inside.clip(0) / (high - low), np.nan)
        coverage[level] = _mean(f"{level:.0%}", shares, share=level)
    gaps = {level: coverage[level].estimate - level for level in _JUDGED}
    off = [
        level
        for level, gap in gaps.items()
        if abs(gap) > max(1.25 * coverage[level].reach, _MISCOVERED * np.sqrt(level * (1 - level)))
    ]
    found = ", ".join(f"{coverage[level].estimate:.0%}" for level in _JUDGED)
    verdict = f"Predictive intervals of 50%, 80%, 95% hold {found} of the held-out outcomes."
    narrow = [level for level in off if gaps[level] < 0]
    if off:
        verdict += (
            f" The {(narrow or off)[-1]:.0%} intervals are too {'narrow' if narrow else 'wide'}. "
            "That concerns the intervals of what-ifs; those of average effects do not rest on it."
        )
    serious = any(gaps[p] < -_BADLY_MISCOVERED * np.sqrt(p * (1 - p)) for p in narrow)
    return Calibration("warning" if serious else "note" if off else "ok", verdict, coverage)


def _joined(parts: Iterable[Floats]) -> Floats:
    return np.hstack(list(parts))


def _observed(parts: Sequence[HeldOut]) -> Floats:
    if not any(np.isfinite(part.observed).any() for part in parts):
        raise Inapplicable("No outcome could be held out and still be predicted.")
    return _joined(part.observed for part in parts)


def _mean(label: str, values: Floats, share: float | None = None) -> Figure:
    """With an interval that allows for dependence within a unit.

    A few cells can all be hits by chance, so an expected `share` gets at least a binomial's spread.
    """
    mean, count = float(np.nanmean(values)), np.isfinite(values).sum()
    scores = np.nansum(values - (mean if share is None else share), axis=0)
    least = 0 if share is None else count * share * (1 - share)
    return Figure.around(label, mean, Z * np.sqrt(max(scores @ scores, least)) / count)
