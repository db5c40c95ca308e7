"""Covariates' scales and natural ranges, from a record in which any cell may be wrong."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from elsewise.base.arrays import Booleans, Floats, Integers
from elsewise.data.blocks import Blocks
from elsewise.data.encoding import Encoder
from elsewise.data.tables import Table
from elsewise.data.variables import Variable
from elsewise.robust.fence import Fence, centres_and_spreads, past_long_tails
from elsewise.robust.sample import Sample

_GROSS = 4.0  # In standard deviations.
_CLIP = 2.5
_MOST_CLIPPINGS = 30
_SKEWED = 1.2
_SHORT = 2.8  # The 1st percentile's distance from the median, over the 25th's. A bell has 3.4.
_HEAPED, _UNLIKE = 0.01, 4.0  # A share of wild cells, and its multiple of the median column's.
_TIED = 0.3


@dataclass(frozen=True)
class Scales:
    """An encoder whose scales leave out gross errors, which would dwarf the true values' spread.

    A variable that is far from bell-shaped has genuine values up to `natural` deviations from its
    mean. For any other, that is zero. The `fence` watches the fallible continuous `columns`.
    A variable stands `apart` if it has a heap of wild cells that the others lack.
    """

    encoder: Encoder
    natural: Floats
    apart: Booleans
    columns: Integers
    fence: Fence | None

    @classmethod
    def learn(
        cls, encoder: Encoder, tables: Blocks[Table], fallible: tuple[Hashable, ...], units: int
    ) -> Scales:
        natural, apart = np.zeros(len(encoder.variables)), np.zeros(len(encoder.variables), bool)
        names = [v.name for v in map(encoder.variable, fallible) if _is_continuous(v)]
        columns, variables = encoder.positions(names), list(encoder.variables)
        if not names:
            return cls(encoder, natural, apart, columns, None)
        sample = Sample.draw(tables, partial(_numbers, names=names), units, len(names))
        values = sample.values.repeat(np.rint(sample.counts).clip(1).astype(int), axis=0)
        for v, column in zip(encoder.owners[columns], values.T, strict=True):
            if (seen := column[~np.isnan(column)]).size and np.ptp(seen):
                mean, deviation, natural[v] = _describe(seen)
                variables[v] = replace(variables[v], means=(mean,), deviations=(deviation,))
        encoder = Encoder(tuple(variables))
        encoded = (values - encoder.centre[columns]) / encoder.scale[columns]
        fence = Fence.learn(encoded, np.ones(len(names)))
        wild = fence.culprits(encoded).sum(axis=0)
        usual = _UNLIKE * (np.quantile(wild, 0.5, method="lower") + 1)
        apart[encoder.owners[columns]] = wild > max(_HEAPED * len(values), usual + 4 * usual**0.5)
        return cls(encoder, natural, apart, columns, fence)

    def first_guess(self, recorded: Floats) -> Floats:
        """The encoded record, with a missing, gross or ill-fitting value at its column's mean."""
        x = np.nan_to_num(recorded)
        if self.fence is not None:
            culprits = self.fence.culprits(recorded[:, self.columns])
            for t, wild in zip(self.columns, culprits.T, strict=True):
                natural = self.natural[self.encoder.owners[t]]
                gross = np.abs(x[:, t]) > max(_GROSS, 1.01 * natural)
                tame = self.encoder.supports[t].nearest(x[:, t])
                x[:, t] = np.where(gross | wild & (natural == 0), 0, tame)
        return x


def _is_continuous(variable: Variable) -> bool:
    return any(variable.deviations) and not variable.support.discrete


def _describe(values: Floats) -> tuple[float, float, float]:
    """One column's mean, deviation and natural range."""
    column = values[:, None]
    middle, spread = centres_and_spreads(column)
    sizes = np.abs(column - middle) / spread
    body = column[sizes <= past_long_tails(sizes, np.array([_GROSS]))]
    mean, deviation = body.mean(), body.std()
    z = (body - mean) / deviation
    skewness = np.mean(z**3)
    # Errors to one side skew a column too, but they leave its other side as long as a bell's.
    end, quartile, median = np.quantile(z * np.sign(skewness), [0.01, 0.25, 0.5])
    short = median - end <= _SHORT * (median - quartile)
    if (abs(skewness) > _SKEWED and short) or np.mean(body == middle) > _TIED:
        return float(mean), float(deviation), float(np.abs(z).max())
    mean, deviation = values.mean(), values.std()
    for _ in range(_MOST_CLIPPINGS):
        before, (mean, deviation) = deviation, _within(values, mean, deviation, _CLIP)
        if deviation > 0.98 * before:
            break
    return *_within(values, mean, deviation, _GROSS), 0.0


def _within(values: Floats, mean: float, deviation: float, reach: float) -> tuple[float, float]:
    kept = values[np.abs(values - mean) <= reach * deviation]
    return (float(kept.mean()), float(kept.std())) if np.ptp(kept) else (mean, deviation)


def _numbers(table: Table, names: list[Hashable]) -> Floats:
    return np.column_stack([table.cells(name).values for name in names])
