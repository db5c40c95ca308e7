"""A one-row model's units in one place, and their columns laid out by site."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from elsewise.answers.fitted_rows import FittedRows
from elsewise.base.arrays import Floats, Integers
from elsewise.data.encoding import Encoder
from elsewise.data.rows import Rows


@dataclass(frozen=True)
class Sample:
    """A model's rows but its outliers, in the order of their keys, and where each stood."""

    rows: Rows
    """A missing cell holds a posterior draw, which under the model is as good as the truth."""
    observed: Floats
    """As `rows.x`, but NaN where the table has no value."""
    positions: Integers

    @classmethod
    def of(cls, model: FittedRows) -> Sample:
        blocks = [block.with_distinct_keys() for block in model.rows.collect()]
        x = np.vstack([b.x if b.posterior is None else next(b.posterior.draws(1)) for b in blocks])
        observed = np.vstack([b.x if b.posterior is None else b.posterior.recorded for b in blocks])
        keys = np.concatenate([block.keys for block in model.rows.collect()])
        order = np.argsort(keys, kind="stable")
        if model.contamination:
            order = order[~model.outliers[order]]
        weights = None
        if any(block.weights is not None for block in blocks):
            each = [np.ones_like(b.x) if b.weights is None else b.weights for b in blocks]
            weights = np.vstack(each)[order]
        rows = Rows(np.asfortranarray(x[order]), keys[order], weights).with_distinct_keys()
        return cls(rows, observed[order], order)


@dataclass(frozen=True)
class Sites:
    """Model columns. A variable is (sites, columns to average), with one row if it has no sites."""

    outcomes: Integers
    intervention: Integers
    covariates: list[Integers]
    proxies: Integers
    """Those that the fit has left with no coupling to an outcome."""
    encoder: Encoder

    def values(self, columns: Integers, x: Floats) -> Floats:
        """(sites, units) in the user's units, from the encoded rows `x`."""
        columns = np.atleast_2d(columns)
        cells = self.encoder.decode(x[:, columns], columns).mean(axis=2).T
        return np.broadcast_to(cells, (len(self.outcomes), len(x)))
