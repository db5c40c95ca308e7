"""The paper's estimator: the few errors that minimise eq. (17) at the field of eq. (20)."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from elsewise.base import _core
from elsewise.base.arrays import Floats, Integers
from elsewise.correction.findings import Findings
from elsewise.correction.records import Reader, Records
from elsewise.data.design import Design
from elsewise.graphical.estimate import Parameters
from elsewise.spec.conditionals import Conditionals

MOST_SUBSETS = 50_000


@dataclass(frozen=True)
class SparseEstimator:
    """An error Δ in the covariates' `columns` takes `shifts @ Δ` from every column's field."""

    conditionals: Conditionals
    columns: Integers
    shifts: Floats
    most: int

    @classmethod
    def of(
        cls, parameters: Parameters, design: Design, reader: Reader, most: int
    ) -> SparseEstimator:
        conditionals = parameters.conditionals(design.supports)
        columns = reader.encoder.positions(reader.covariates)
        shifts = 2 * parameters.coupling[:, columns].toarray()
        return cls(conditionals, columns, shifts, min(most, len(columns)))

    def find(self, records: Records, reader: Reader) -> Findings:
        encoder, suspect, x = reader.encoder, records.suspect, records.rows.x.copy(order="F")
        x[:, self.columns] = records.written
        if np.isnan(x.sum()):
            row, t = np.argwhere(np.isnan(x))[0]
            raise ValueError(
                f'estimator="sparse" cannot work with missing cells, but column '
                f"{encoder.columns[t]!r} is missing in row {records.rows.first_row + row}. Use "
                'estimator="posterior".'
            )
        cells = self.conditionals.evaluate(
            x[suspect], loss="screening", wanted=["cell_gradient", "cell_curvature"]
        )
        # A cell's term is exp(−field · slope + ...), so its two derivatives give both.
        first, second = cells.cell_gradient, cells.cell_curvature
        moves = (first != 0) & (second != 0)
        slopes = np.divide(-second, first, out=np.zeros(first.shape), where=moves)
        terms = np.divide(-first, slopes, out=np.zeros(first.shape), where=moves)
        bounds = np.ptp(self.conditionals.supports.ends[self.columns], axis=1) / 2
        errors = np.zeros_like(records.written)
        errors[suspect] = _core.sparse_errors(terms, slopes, self.shifts, bounds, self.most)
        x[:, self.columns] -= errors
        likeliest = x[:, self.columns]
        for position, t in enumerate(self.columns):
            if (support := encoder.supports[t]).discrete:
                likeliest[:, position] = support.nearest(likeliest[:, position])
        return Findings(replace(records.rows, x=x), errors, (errors != 0) * 1.0, likeliest)


def require_searchable(design: Design, reader: Reader, most: int) -> None:
    for variable in design.encoder.variables:
        real = design.supports.gaussian[design.encoder.positions([variable.name])].any()
        if real or (variable.one_hot and variable.name in reader.covariates):
            raise ValueError(
                f'estimator="sparse" needs numbers on bounded supports, but {variable.name!r} is '
                f"{'Real()' if real else 'an unordered category'}. Declare an Interval or Levels "
                'for it, or use estimator="posterior".'
            )
    count = len(reader.covariates)
    if (subsets := math.comb(count, min(most, count))) > MOST_SUBSETS:
        raise ValueError(
            f'estimator="sparse" tries all {subsets} choices of {most} among {count} covariates, '
            f'which is past the limit of {MOST_SUBSETS}. Lower `max_errors`, or use "posterior".'
        )
