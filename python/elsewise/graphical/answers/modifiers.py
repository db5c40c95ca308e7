"""What an effect's variation with the covariates adds to the outcomes' fields."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from elsewise.base.arrays import Floats, Integers
from elsewise.data.rows import Rows
from elsewise.graphical.regression.model import Regression
from elsewise.graphical.regression.shrinkage import RegressionFit


@dataclass(frozen=True)
class Modifiers:
    """`transfers` lead from each fit's linear predictors to the fields: (sites, outcomes)."""

    fits: tuple[RegressionFit, ...]
    transfers: tuple[Floats, ...]

    @classmethod
    def of(cls, fits: Sequence[RegressionFit], outcomes: Integers, block: Floats) -> Modifiers:
        """`block` is Θ over the outcomes."""
        transfers = []
        for regression in (fit.regression for fit in fits):
            stretch, places = _stretch(regression), regression.outcomes[:, None] == outcomes
            real = regression.link == "identity"
            transfers.append(-2 * places @ block / stretch if real else places * stretch)
        return cls(tuple(fits), tuple(transfers))

    def fields(self, rows: Rows, planned: Floats) -> Floats | float:
        return sum(
            np.hstack([np.tensordot(change, each, 1) for _, each in _pieces(fit, rows, planned)]).T
            @ transfer
            for fit, transfer in zip(self.fits, self.transfers, strict=True)
            for change in [fit.regression.coefficients - fit.additive]
        )

    def removed(self, rows: Rows) -> Rows:
        """The rows, with what the interactions added taken out of their observed outcomes."""
        x = rows.x.copy(order="F") if self.fits else rows.x
        for fit in self.fits:
            full, additive = fit.regression, replace(fit.regression, coefficients=fit.additive)
            for span, predictors in _pieces(fit, rows, None):
                piece = rows[span]
                added = full.prior_means(piece, predictors) - additive.prior_means(
                    piece, predictors
                )
                x[span, full.outcomes] -= (added * full.seen(piece) / _stretch(full)).T
        return replace(rows, x=x)

    def gradients(self, rows: Rows, planned: Floats, response: Floats) -> tuple[Any, ...]:
        """Of a total with this `response` to each row's fields, in each fit's coefficients."""
        return tuple(
            sum(
                np.einsum("ksi,is->k", predictors, response[span] @ transfer.T)
                for span, predictors in _pieces(fit, rows, planned)
            )
            for fit, transfer in zip(self.fits, self.transfers, strict=True)
        )

    def variance(self, gradients: Sequence[Any]) -> float:
        return sum(g @ fit.covariance @ g for g, fit in zip(gradients, self.fits, strict=True))


def _stretch(regression: Regression) -> Floats:
    """From each site's encoded outcome to its response: (sites, 1)."""
    sites = np.arange(len(regression.outcomes))
    return regression.response.matrix[regression.outcomes, sites][:, None]


def _pieces(
    fit: RegressionFit, rows: Rows, planned: Floats | None
) -> Iterator[tuple[slice, Floats]]:
    for piece in fit.regression.pieces(replace(rows, first_row=0)):
        span = slice(piece.first_row, piece.first_row + len(piece))
        yield span, fit.regression.predictors(piece.x, None if planned is None else planned[span])
