"""Covariates' scales and natural ranges, from a record in which any cell may be wrong."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial

import numpy as np

from elsewise.base.arrays import Booleans, Floats, Integers
from elsewise.correction.tails import evidence_of_errors
from elsewise.data.blocks import Blocks
from elsewise.data.encoding import Encoder
from elsewise.data.tables import Table
from elsewise.robust.fence import (
    centres_and_spreads,
    describers,
    past_long_tails,
    past_subpopulations,
)
from elsewise.robust.sample import Sample
from elsewise.robust.scaling import scaled_by, unscaled

_GROSS, _UNUSUAL = 4.0, 2.5  # In robust deviations.
_LAST_GAP = 10  # The ratio of a long tail's largest value to the next is seldom more.
_SHORT = 2.0  # The 1st percentile's distance from the median, over the 25th's. A bell has 3.4.
_BY_CHANCE, _BY_MISFIT = 2.5, 0.002  # The evidence that mere noise may give: in all, and a cell.
_HEAP, _LEAST_HEAP = 0.01, 4  # A share of a column's cells, and a count.


@dataclass(frozen=True)
class Scales:
    """An encoder whose scales leave out gross errors, which would dwarf the true values' spread.

    By model column: true values reach `ends` deviations from the mean, which covers a long tail and
    any heap that other columns predict. Only an `erring` column has errors inside that range. The
    `pooled` ones are taken to err alike.
    """

    encoder: Encoder
    ends: Floats
    erring: Booleans
    pooled: Booleans

    @classmethod
    def learn(
        cls, encoder: Encoder, tables: Blocks[Table], fallible: tuple[Hashable, ...], units: int
    ) -> Scales:
        p, levels = len(encoder.columns), np.array([s.discrete for s in encoder.supports])
        columns = np.setdiff1d(
            encoder.positions(fallible), np.flatnonzero(levels | encoder.constant)
        )
        ends, (erring, pooled) = np.full(p, np.inf), np.ones((2, p), bool)
        if not len(columns):
            return cls(encoder, ends, erring, pooled)
        sample = Sample.draw(tables, partial(_numbers, encoder=encoder, names=fallible), units, p)
        values = sample.values.repeat(sample.counts.astype(int), axis=0)
        z = _standardised(values)
        predictors, sizes, body = describers(z), np.abs(z[:, columns]), values.copy()
        limits = past_subpopulations(sizes, np.full(len(columns), _GROSS), predictors, columns)
        limits = past_long_tails(sizes, limits)
        # The last few values of a long tail may be far apart. Columns tend to share such tails.
        long = np.maximum(limits, np.median(limits)) > _GROSS
        limits *= np.where(long & ((sizes > limits).sum(axis=0) < _LEAST_HEAP), _LAST_GAP, 1)
        body[:, columns] += np.where(sizes <= limits, 0, np.nan)

        residuals, body = _residuals(body)[:, columns], body[:, columns]
        wrong, shared = _erring(body, residuals, predictors, columns)
        for k, t in enumerate(columns):
            inside = encoder.variables[encoder.owners[t]].support.contains(values[:, t])
            wrong[k] |= (~inside & ~np.isnan(values[:, t])).any()
        body[wrong & (np.fmax(sizes, np.abs(residuals)) > _GROSS)] = np.nan
        encoder = scaled_by(encoder, columns, body)
        ends[columns] = np.fmax.reduce(
            np.abs(body - encoder.centre[columns]) / encoder.scale[columns], initial=0
        )
        erring[columns], pooled[columns] = wrong, wrong & shared
        return cls(encoder, ends, erring, pooled)

    def first_guess(self, recorded: Floats) -> Floats:
        """The encoded record, with a missing or gross value at its column's mean."""
        x = np.where(np.abs(recorded) <= 1.01 * self.ends, recorded, 0)
        for t in np.flatnonzero(np.isfinite(self.ends)):
            x[:, t] = self.encoder.supports[t].nearest(x[:, t])
        return x


def _erring(
    values: Floats, residuals: Floats, predictors: Floats, columns: Integers
) -> tuple[Booleans, bool]:
    """Which columns show errors, and whether most of them do.

    Errors strike rows whatever they hold, and leave neither side of a column short. They show as a
    heap of residuals past the tail, or as a shoulder on both sides in most columns.
    """
    sizes, cells = np.abs(residuals), (~np.isnan(residuals)).sum(axis=0)
    unusual, gross = np.full((len(columns), 2), [_UNUSUAL, _GROSS]).T
    far, near = np.abs(np.nanquantile(_standardised(values), [[0.01, 0.99], [0.25, 0.75]], axis=0))
    plain = (far > _SHORT * near).all(axis=0)
    plain &= past_subpopulations(sizes, unusual, predictors, columns) == unusual
    evidence = np.minimum(evidence_of_errors(residuals), evidence_of_errors(-residuals)) * plain
    shared = bool(np.median(evidence - _BY_MISFIT * cells) > 1 + _BY_CHANCE / len(columns) ** 0.5)
    heaps = (sizes > past_long_tails(sizes, gross)).sum(axis=0) > _HEAP * cells + _LEAST_HEAP
    return plain & (shared | heaps), shared


def _residuals(values: Floats) -> Floats:
    """Of each column given the others, by ridge regression. NaN where the value is."""
    z, p = np.nan_to_num(_standardised(values)), values.shape[1]
    z -= z.mean(axis=0)
    return _standardised(z @ np.linalg.inv(z.T @ z + p * np.eye(p)) + 0 * values)


def _standardised(values: Floats) -> Floats:
    centre, spread = centres_and_spreads(values)
    return (values - centre) / spread


def _numbers(table: Table, encoder: Encoder, names: tuple[Hashable, ...]) -> Floats:
    return unscaled(encoder).encode(table, unchecked=names)
