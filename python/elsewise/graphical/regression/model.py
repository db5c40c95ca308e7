"""A generalised linear model of one outcome variable, and its quasi-likelihood."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np
from scipy import special

from elsewise.base import _core
from elsewise.base.arrays import Floats, Integers
from elsewise.data.blocks import Blocks, add
from elsewise.data.rows import Rows
from elsewise.graphical.regression.predictors import Predictors, Terms
from elsewise.graphical.scores import ScoreTotals
from elsewise.solve.smooth import Evaluation, minimise

Link: TypeAlias = Literal["identity", "logit", "log"]

_PIECE_CELLS = 2**16
_LARGEST_LOG = 50.0
_TOLERANCE = 1e-10  # In squared standard errors.


@dataclass(frozen=True)
class Regression:
    """E[y] = exposure · link⁻¹(predictors · coefficients), where y is the `response`.

    Under the log link a unit's sites also share a gamma factor, of mean one and variance `frailty`.
    Arrays of cells are (sites, rows).
    """

    outcomes: Integers
    link: Link
    response: Terms
    """y, and then the exposure."""
    predictors: Predictors
    coefficients: Floats
    frailty: float = 0.0

    def pieces(self, rows: Rows) -> Iterator[Rows]:
        return rows.pieces(max(_PIECE_CELLS // (len(self.predictors) * len(self.outcomes)), 16))

    def seen(self, rows: Rows) -> Floats:
        return (rows.cell_weights[:, self.outcomes].T > 0).astype(float)

    def prior_means(self, rows: Rows, predictors: Floats) -> Floats:
        """Those of a unit whose frailty is one."""
        linear = np.tensordot(self.coefficients, predictors, 1)
        if self.link == "log":
            return self.response(rows.x)[1].clip(0) * np.exp(linear.clip(max=_LARGEST_LOG))
        return special.expit(linear) if self.link == "logit" else linear

    def frailties(self, rows: Rows, predictors: Floats) -> tuple[Floats, Floats]:
        """Each unit's posterior mean, and minus the gradient of its log: (predictors, rows)."""
        if not self.frailty:
            return np.ones(len(rows)), np.zeros((len(predictors), 1))
        seen = self.seen(rows)
        means = self.prior_means(rows, predictors) * seen
        shape = 1 / self.frailty + (self.response(rows.x)[0] * seen).sum(axis=0)
        rate = 1 / self.frailty + means.sum(axis=0)
        return shape / rate, np.einsum("ksi,si->ki", predictors, means / rate)

    def means(self, rows: Rows, planned: Floats) -> tuple[Floats, Floats]:
        """Under the log link, with the gradients of their logs: (predictors, sites, rows)."""
        predictors = self.predictors(rows.x, planned)
        frailties, slopes = self.frailties(rows, self.predictors(rows.x))
        return frailties * self.prior_means(rows, predictors), predictors - slopes[:, None]

    def sums(self, rows: Rows, curvature: bool) -> tuple[Any, ...]:
        """The loss, its gradient and, if asked for, its Hessian."""
        width = len(self.coefficients)
        sums: tuple[Any, ...] = 0.0, np.zeros(width), np.zeros((width * curvature,) * 2)
        for piece in self.pieces(rows):
            predictors, sizes = self.predictors(piece.x), piece.sizes
            losses, residuals, variances, slopes = self._cells(piece, predictors)
            flat, hessian = predictors.reshape(width, -1), sums[2] * 0
            if curvature:
                hessian = _core.gram((flat * np.sqrt(variances * sizes).ravel()).T)
                if self.frailty:
                    hessian -= np.einsum("ksi,si->ki", predictors, variances * sizes) @ slopes.T
            sums = add(sums, (losses @ sizes, -flat @ (residuals * sizes).ravel(), hessian))
        return sums

    def score_totals(self, rows: Rows, moved: Integers) -> ScoreTotals:
        totals = ScoreTotals()
        for piece in self.pieces(rows):
            predictors, weights = self.predictors(piece.x), piece.sampling_weights
            scores = np.einsum(
                "ksi,si->ik", predictors, self._cells(piece, predictors)[1] * weights
            )
            totals += ScoreTotals.of(scores, piece, moved, piece.sizes / weights)
        return totals

    def _cells(self, rows: Rows, predictors: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """Units' losses, cells' residuals and variance functions, and the frailties' slopes."""
        y, seen = self.response(rows.x)[0], self.seen(rows)
        linear = np.tensordot(self.coefficients, predictors, 1)
        frailties, slopes = self.frailties(rows, predictors)
        means = self.prior_means(rows, predictors)
        if self.link == "identity":
            losses, variances = ((y - means) ** 2 / 2 * seen).sum(axis=0), seen
        elif self.link == "logit":
            losses = ((np.logaddexp(0, linear) - y * linear) * seen).sum(axis=0)
            variances = means * (1 - means) * seen
        else:
            total, observed = (means * seen).sum(axis=0), (y * seen).sum(axis=0)
            if self.frailty:  # The negative multinomial.
                total = (observed + 1 / self.frailty) * np.log1p(self.frailty * total)
            losses = total - (y * linear.clip(max=_LARGEST_LOG) * seen).sum(axis=0)
            variances = frailties * means * seen
        return losses, (y - frailties * means) * seen, variances, slopes


Sums: TypeAlias = Callable[[Regression, bool], tuple[Any, ...]]


def sums_over(rows: Blocks[Rows], start: Regression) -> Sums:
    """`Regression.sums` over these rows. Least squares needs but one pass for all its points."""
    if start.link != "identity":
        return lambda regression, curvature: rows.sum(regression.sums, curvature)
    value, gradient, hessian = rows.sum(start.sums, True)

    def quadratic(regression: Regression, _: bool) -> tuple[Any, ...]:
        rise = hessian @ (step := regression.coefficients - start.coefficients)
        return value + step @ (gradient + rise / 2), gradient + rise, hessian

    return quadratic


@dataclass(frozen=True)
class PenalisedLoss:
    """Over the coefficients `start` + `axes` · point, with a Gaussian prior on the point."""

    start: Regression
    sums: Sums
    units: float
    axes: Floats
    precision: Floats

    def at(self, point: Floats) -> Regression:
        return replace(self.start, coefficients=self.start.coefficients + self.axes @ point)

    def evaluate(self, point: Floats, *, curvature: bool) -> Evaluation:
        value, gradient, hessian = self.sums(self.at(point), curvature)
        prior = self.precision @ point
        return Evaluation(
            (value + prior @ point / 2) / self.units,
            (gradient @ self.axes + prior) / self.units,
            (self.axes.T @ hessian @ self.axes + self.precision) / self.units
            if curvature
            else None,
        )

    def minimum(self) -> Regression:
        start = np.zeros(len(self.precision))
        return self.at(minimise(self, start, tolerance=_TOLERANCE / self.units).point)

    def bread(self, hessian: Floats) -> Floats:
        """From a change in the score to that in the coefficients."""
        within = self.axes.T @ hessian @ self.axes + self.precision
        return self.axes @ np.linalg.solve(within, self.axes.T)
