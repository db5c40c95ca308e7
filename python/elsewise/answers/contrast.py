"""Effects for one-row units: the difference between two plans, with its uncertainty."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter
from typing import Any

import numpy as np

from elsewise.answers.drift import count_differing
from elsewise.answers.identification import IMITATED
from elsewise.answers.outcomes import Clamped, OutcomeLaw
from elsewise.answers.plans import Plan
from elsewise.answers.results import EFFECT_COLUMNS, Effect, critical_value
from elsewise.answers.whatif import PIECE_CELLS
from elsewise.base.arrays import Booleans, Floats
from elsewise.base.progress import advance, progress
from elsewise.base.threads import serial_blas
from elsewise.data.blocks import Blocks, add
from elsewise.data.encoding import Encoder
from elsewise.data.rows import Rows
from elsewise.data.tables import Table, new_frame, on_dask, side_by_side
from elsewise.graphical.estimate import Sensitivity


@dataclass(frozen=True)
class Contrast:
    """Two plans, and the units to compare them on: those `chosen` for whom the plans differ."""

    first: Plan
    second: Plan
    chosen: Booleans | None

    def pieces(self, rows: Rows) -> Iterator[tuple[np.ndarray, Rows, Floats, Floats]]:
        """The positions and rows of those units, and their rows under each plan."""
        for piece in rows.pieces(PIECE_CELLS // rows.x.shape[1]):
            first, second = self.first.apply(piece), self.second.apply(piece)
            positions = np.arange(len(piece)) + piece.first_row
            kept = np.abs(first - second).max(axis=1) > 1e-12
            if self.chosen is not None:
                kept &= self.chosen[positions]
            if kept.all():
                yield positions, piece, first, second
            elif kept.any():
                yield positions[kept], piece.take(kept), first[kept], second[kept]
            advance()


@dataclass(frozen=True)
class _Span:
    """One fit's estimate, standard error and degrees of freedom."""

    estimate: float
    se: float
    freedom: float


class UnitEffect(Effect):
    """`laws` are those of the best fit and its rivals. `sites` picks the outcomes to average."""

    def __init__(
        self,
        laws: Sequence[OutcomeLaw],
        contrast: Contrast,
        sites: Sequence[int],
        encoder: Encoder,
        table: Table,
        rows: Blocks[Rows],
    ) -> None:
        self._laws, self._contrast, self._sites = laws, contrast, list(sites)
        self._table, self._rows = table, rows
        self._names = [encoder.columns[t] for t in laws[0].outcomes[self._sites]]
        self._weights = np.diag(encoder.scale[laws[0].outcomes])[self._sites]
        if encoder.constant[laws[0].outcomes[self._sites]].all():
            raise ValueError(f"Outcome {self._names[0]!r} never varies, so it shows no effect.")
        self._count, self._totals, self._products = rows.sum(_moments, laws[0], contrast)
        if not self._count:
            raise ValueError(
                "The two plans are the same for every unit asked about, so there is no effect "
                "to average. Change a plan, or widen `units`."
            )
        self._scales = encoder.scale[laws[0].outcomes] * ~encoder.constant[laws[0].outcomes]
        self._spans = self._measure(self._weights.mean(axis=0))
        self.estimate = self._spans[0].estimate
        squares = [span.se**2 + (span.estimate - self.estimate) ** 2 for span in self._spans]
        self.se = math.sqrt(sum(squares) / len(squares))

    def _measure(self, weights: Floats) -> list[_Span]:
        """The effect on weights·y by each fit that identifies it, the best one first."""
        spans = self._by_fit(weights)
        if (weights * self._scales).any() and spans[0].se <= 1e-9 * weights.max():
            # No edge leads here, which is not proof of no effect. An edge that was kept shows how
            # precisely one can be measured.
            kept = self._by_fit(np.sign(self._scales) * weights.max())[0]
            spans = [replace(span, se=max(span.se, kept.se)) for span in spans]
        return spans

    def _by_fit(self, weights: Floats) -> list[_Span]:
        estimate = float(self._totals @ weights) / self._count
        among_units = max(float(weights @ self._products @ weights) / self._count - estimate**2, 0)
        if not (weights * self._scales).any():
            return [_Span(estimate, 0.0, math.inf)]
        sums = self._rows.sum(_responses, self._laws, self._contrast, weights)
        spans = []
        for law, (total, *parts) in zip(self._laws, sums, strict=True):
            sensitivity = Sensitivity(law.outcomes, *(part / self._count for part in parts))
            variance = law.estimate.variance(sensitivity) + among_units / self._count
            if math.isfinite(variance):
                shift = float(total - sums[0][0]) / self._count
                spans.append(_Span(estimate + shift, math.sqrt(variance), law.estimate.freedom))
            elif not spans:
                raise ValueError(IMITATED)
        return spans

    def _quantiles(self, tail: float) -> tuple[float, float]:
        return _union(self._spans, tail)

    @cached_property
    @serial_blas
    def by_unit(self) -> Any:
        if on_dask(self._table):
            return self._table.lazy_units(EFFECT_COLUMNS, attrgetter("by_unit"), self)
        with progress("Effects by unit"):
            found = self._rows.map(
                _by_unit, self._laws[0], self._contrast, self._weights.mean(axis=0)
            )
        positions, estimates, variances = np.hstack(found.collect())
        reach = critical_value(0.025) * np.sqrt(variances + self.se**2)
        places = positions.astype(int) - self._table.first_row
        labels = {name: ids[places] for name, ids in self._table.row_labels().items()}
        ends = {"estimate": estimates, "lower": estimates - reach, "upper": estimates + reach}
        return new_frame(side_by_side(labels, ends), self._table.library)

    @cached_property
    @serial_blas
    def by_time(self) -> Any:
        with progress("Effects by site"):
            spans = [self._measure(weights) for weights in self._weights]
        lower, upper = np.array([_union(each, 0.025) for each in spans]).T
        names = self._names if self._table.library == "pandas" else list(map(str, self._names))
        estimates = np.array([each[0].estimate for each in spans])
        columns = {"site": names, "estimate": estimates, "lower": lower, "upper": upper}
        return new_frame(columns, self._table.library)


def _union(spans: Sequence[_Span], tail: float) -> tuple[float, float]:
    reaches = [(span.estimate, critical_value(tail, span.freedom) * span.se) for span in spans]
    return min(mid - reach for mid, reach in reaches), max(mid + reach for mid, reach in reaches)


def _moments(rows: Rows, law: OutcomeLaw, contrast: Contrast) -> tuple[float, Floats, Floats]:
    width = len(law.outcomes)
    sums = 0.0, np.zeros(width), np.zeros((width, width))
    for _, piece, *plans in contrast.pieces(rows):
        first, second = map(law.means, law.clamp(piece, *plans))
        gaps = first - second
        sums = add(sums, (count_differing(piece, *plans), gaps.sum(axis=0), gaps.T @ gaps))
    return sums


def _responses(
    rows: Rows, laws: Sequence[OutcomeLaw], contrast: Contrast, weights: Floats
) -> tuple[tuple[Any, ...], ...]:
    """For each fit, sums of the effect and of the parts of its `Sensitivity`."""
    sums = ((0.0,) * 4,) * len(laws)
    for _, piece, *plans in contrast.pieces(rows):
        pairs = (
            [
                _response(law, units, piece, sign * weights)
                for units, sign in zip(law.clamp(piece, *plans), (1, -1), strict=True)
            ]
            for law in laws
        )
        sums = add(sums, tuple(add(*pair) for pair in pairs))
    return sums


def _response(law: OutcomeLaw, units: Clamped, rows: Rows, weights: Floats) -> tuple[Any, ...]:
    means, response = law.response(units, weights)
    planned = response.T @ units.planned
    planned[:, law.outcomes] = response.T @ means
    return (means @ weights).sum(), response.sum(axis=0), planned, response.T @ rows.x


def _by_unit(rows: Rows, law: OutcomeLaw, contrast: Contrast, weights: Floats) -> Floats:
    """Rows of positions, effects, and the effects' variance over each unit's possible fields."""
    found = [np.empty((3, 0))]
    for positions, piece, *plans in contrast.pieces(rows):
        pairs = zip(*map(law.means_by_node, law.clamp(piece, *plans)), strict=True)
        effects = np.array([(first - second) @ weights for first, second in pairs])
        found.append(np.stack([positions, effects.mean(axis=0), effects.var(axis=0)]))
    return np.hstack(found)
