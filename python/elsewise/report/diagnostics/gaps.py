"""One treated unit's gap from its what-if, among the gaps of units that were never treated."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from elsewise.data.tables import new_frame, side_by_side
from elsewise.report import canvas
from elsewise.report.canvas import BLUE, DARK, GREY, Axes
from elsewise.report.diagnostics.check import Check
from elsewise.report.diagnostics.regression import mean_of
from elsewise.report.diagnostics.subject import GapPaths, Subject

_MOST_DRAWN = 200


@dataclass(frozen=True, repr=False, eq=False)
class Gaps(Check):
    title = "Placebo gaps"
    p_value: float
    """The share of units whose gaps grow at least as much at adoption, in root mean square."""
    by_row: Any
    """A frame of the unit, the time, the "gap" and whether the unit is the "treated" one."""
    paths: GapPaths

    def _draw(self, ax: Axes) -> None:
        values, axis = self.paths.values, list(self.paths.ids)[-1]
        x = canvas.time_axis(ax, axis, self.paths.times, timed=True)
        donors = ax.plot(x, values[:, 1 : 1 + _MOST_DRAWN], color=GREY, alpha=0.4, linewidth=0.8)
        donors[0].set_label("donors")
        canvas.line(ax, x, values[:, 0], color=BLUE, label="treated unit")
        ax.axvline(x[self.paths.adoption], color=DARK, linestyle="--", lw=1, label="adoption")
        ax.set_ylabel(f"outcome less its prediction (p = {self.p_value:.2g})")
        canvas.legend(ax)


def gaps(subject: Subject) -> Gaps:
    paths = subject.gaps()
    before, after = (mean_of(part**2, 0)[0] for part in np.split(paths.values, [paths.adoption]))
    rank, count = int((after * before[0] >= after[0] * before).sum()), len(after)
    verdict = (
        f"By how much its gaps grow at adoption, the treated unit ranks {rank} of {count} "
        f"(p = {rank / count:.2g})."
    )
    units, periods = np.nonzero(np.isfinite(paths.values.T))
    columns = side_by_side(paths.ids, {"gap": paths.values[periods, units], "treated": units == 0})
    return Gaps("note", verdict, rank / count, new_frame(columns, subject.library), paths)
