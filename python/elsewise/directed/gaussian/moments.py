"""The moment conditions of g-estimation, which are linear in the response.

An outcome less its response follows the baseline. So its innovations are uncorrelated with
instruments that are made of the interventions' earlier surprises, but for what hidden traits add.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from elsewise.base.arrays import TINY, Floats
from elsewise.data.blocks import Blocks, add
from elsewise.directed.gaussian.baseline import Baseline, inverse_information
from elsewise.directed.gaussian.conditioning import pieces
from elsewise.directed.gaussian.confounding import Traits
from elsewise.directed.gaussian.modifiers import TIME_FEATURES
from elsewise.directed.gaussian.response import Response, Sample
from elsewise.directed.gaussian.series import Band


class Moments(NamedTuple):
    """Each instrument's products in the baseline's precision, less the fixed effects' part."""

    residuals: Floats
    regressors: Floats
    instruments: Floats
    fixed: Floats
    """(instruments, fixed effects): their regression on the period effects and the covariates."""


@dataclass(frozen=True)
class Instruments:
    """The response's terms in the surprises, and then the traits'."""

    response: Response
    baseline: Baseline
    impulses: Floats
    """(interventions, periods, periods): how a surprise goes on in the intervention itself."""
    traits: Traits
    hidden: Traits
    """What they were last found to add."""

    def moments(self, samples: Blocks[Sample]) -> Moments:
        """Of compressed samples, at the current response."""
        products, totals, periods = samples.sum(self._sums)
        size = self.response.coefficients.size
        count = size + self.traits.loadings[..., 0].size
        # Columns are the residuals, the regressors, the instruments and the covariates.
        on_fixed = np.vstack([totals.T, products[count:]])
        others, covariates = np.split(on_fixed, [1 + size + count], axis=1)
        information = np.hstack([np.vstack([periods, totals[1 + size + count :]]), covariates])
        fixed = others[:, 1 + size :].T @ inverse_information(information)
        left = products[:count, : 1 + size + count] - fixed @ others
        return Moments(left[:, 0], left[:, 1 : 1 + size], left[:, 1 + size :], fixed)

    def influences(self, sample: Sample, fixed: Floats, gain: Floats) -> Floats:
        """(units, quantities), for quantities with this (quantities, instruments) derivative."""
        scores, own = self._scores(sample), np.zeros((len(sample.given), len(fixed)))
        for band in sample.series.bands:
            units, rows, inside = (
                band.units,
                self._apply(sample, band),
                scores[band.units, band.cells],
            )
            own[units] = np.hstack([np.einsum("ijt,it->ij", x, inside) for x in rows])
        slopes = np.einsum("ijt,it->ij", sample.series.varying, scores)
        return (own - np.hstack([scores, slopes]) @ fixed.T) @ gain.T

    def misfit(self, samples: Blocks[Sample]) -> tuple[float, int]:
        """Cochran's Q of the periods' own same-period effects, beyond what a curve can follow.

        Also gives its degrees of freedom.
        """
        moments, sizes = samples.sum(self._by_period)
        errors = np.sqrt(sizes * self.baseline.covariance.precision.diagonal() + TINY)
        waves = np.cos(np.outer(np.linspace(0, np.pi, errors.shape[1]), range(1 + TIME_FEATURES)))
        smooth = np.linalg.qr(errors[..., None] * waves)[0]
        misfit = (
            np.square(moments / errors).sum()
            - np.square(smooth.mT @ (moments / errors)[..., None]).sum()
        )
        return float(misfit), int(np.count_nonzero(sizes))

    def _by_period(self, sample: Sample) -> tuple[Floats, Floats]:
        surprises = sample.surprises[:, :, 0] * sample.series.patterns.seen[:, None]
        return np.sum(surprises * self._scores(sample)[:, None], 0), np.square(surprises).sum(0)

    def _scores(self, sample: Sample) -> Floats:
        series = sample.less(self.response)
        for units, cells, band in sample.series.bands:
            hidden = self.hidden.apply(sample.surprises[units], band.patterns.seen, cells)
            series.outcomes[units, cells] -= hidden.sum(axis=(1, 2))
        return self.baseline.scores(series)

    def _apply(self, sample: Sample, band: Band) -> tuple[Floats, Floats]:
        surprises = sample.surprises[band.units]
        traits = self.traits.apply(surprises, band.series.patterns.seen, band.cells)
        own = self.response.derivatives(surprises, self.impulses, band.cells)
        return own, traits.reshape(len(own), -1, own.shape[2])

    def _sums(self, sample: Sample) -> tuple[Floats, Floats, Floats]:
        parts = (
            self._piece_sums(sample, Band(units[piece], cells, series.take(piece)))
            for units, cells, series in sample.series.bands
            for piece in pieces(len(units), 4 * sample.given[0].size)
        )
        return reduce(add, parts)

    def _piece_sums(self, sample: Sample, band: Band) -> tuple[Floats, Floats, Floats]:
        """Of instruments and covariates with every column; and of the period effects with all."""
        units, cells, series = band
        baseline, given = self.baseline.within(cells), sample.given[units]
        residuals = series.outcomes - self.response.effects(given, cells) - baseline.mean(series)
        others = residuals[:, None], self.response.derivatives(given, into=cells)
        columns = np.hstack([*others, *self._apply(sample, band), series.varying])
        products, totals, periods = series.patterns.products(
            baseline.covariance, columns, series.weights, series.constant[:, 0]
        )
        products = products[1 + self.response.coefficients.size :]
        outside = cells.start, self.baseline.periods - cells.stop
        return products, np.pad(totals, ((0, 0), outside)), np.pad(periods, outside)
