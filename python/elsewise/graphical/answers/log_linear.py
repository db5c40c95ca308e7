"""The `Engine` for one-row units with a count or an amount among their outcomes."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from elsewise.base.arrays import Floats, Integers
from elsewise.data.blocks import Blocks, add
from elsewise.data.contrasts import Averages, Contrast
from elsewise.data.engines import Coefficient
from elsewise.data.plans import Plan
from elsewise.data.rows import Rows
from elsewise.graphical.answers.engine import PRIOR_UNITS, GraphicalEngine
from elsewise.graphical.regression.fitting import LogLinear
from elsewise.graphical.regression.model import PenalisedLoss, Regression, sums_over
from elsewise.graphical.regression.shrinkage import RegressionFit
from elsewise.spec.conditionals import standard_normals


@dataclass(frozen=True)
class LogLinearEngine(GraphicalEngine):
    """Those outcomes are answered by their `models`, and any others as usual."""

    models: tuple[LogLinear, ...] = ()

    def unit_effects(self, block: Rows, contrast: Contrast, overall: Averages) -> Averages:
        if (model := self._model(contrast)) is None:
            return super().unit_effects(block, contrast, overall)
        fit, found = model.fits[0], [np.empty((3, 0))]
        regression, weights = fit.regression, self._shares(model, np.array(contrast.outcomes))
        for positions, rows, effects, gradients in _effects(block, regression, contrast, weights):
            variances = (fit.covariance @ gradients * gradients).sum(axis=0)
            if regression.frailty:
                total = (regression.response(rows.x)[0] * regression.seen(rows)).sum(axis=0)
                variances += effects**2 / (model.noise.shape + total / len(weights))
            found.append(np.stack([positions, effects, variances]))
        positions, estimates, variances = np.hstack(found)
        return Averages(positions.astype(np.int64), np.ones(len(positions)), estimates, variances)

    def coefficients(self) -> Iterator[Coefficient]:
        """Of the log of the mean, in the regression with no interactions and no bends."""
        own = [t for model in self.models for t in model.fits[0].regression.outcomes]
        yield from (each for each in super().coefficients() if each.outcome not in own)
        for model in self.models:
            best = model.fits[0]
            for site, t in enumerate(best.regression.outcomes):
                values, variances = np.stack([_slopes(fit, site) for fit in model.fits], axis=1)
                variances = (variances + (values - values[0]) ** 2).mean(axis=0)
                size = self.encoder.scale[t]  # The encoder takes the outcome for real.
                for u in np.flatnonzero(values[0]).tolist():
                    figures = values[0, u] / size, variances[u] / size**2, best.freedom
                    yield Coefficient(t, u, 0, *figures)

    def means(self, block: Rows, plan: Plan) -> Floats:
        found = super().means(block, plan)
        for model, rows, _, means, _ in self._cells(block, plan):
            self._write(found, model, block, rows, means)
        return found

    def quantiles(self, block: Rows, plan: Plan, tail: float) -> Floats:
        found, levels = super().quantiles(block, plan, tail), np.array([[[tail]], [[1 - tail]]])
        for model, rows, _, means, slopes in self._cells(block, plan):
            doubt = (np.tensordot(model.fits[0].covariance, slopes, 1) * slopes).sum(axis=0)
            self._write(found, model, block, rows, model.noise.quantiles(levels, means, doubt))
        return found

    def draws(self, block: Rows, plan: Plan, count: int, seed: int) -> Floats:
        found = super().draws(block, plan, count, seed)
        for model, rows, number, means, slopes in self._cells(block.with_distinct_keys(), plan):
            covariance, generator = model.fits[0].covariance, np.random.default_rng([seed, number])
            errors = generator.multivariate_normal(0 * covariance[0], covariance, count, "ignore")
            keys = (rows.keys + np.arange(count, dtype=np.uint64)[:, None]).ravel()
            normals = standard_normals(keys, len(means), seed=generator.integers(2**62).item())
            levels = special.ndtr(normals.reshape(count, len(rows), -1).swapaxes(1, 2))
            means = means * np.exp(np.tensordot(errors, slopes, 1))
            self._write(found, model, block, rows, model.noise.quantiles(levels, means, 0.0))
        return found

    def _cells(self, block: Rows, plan: Plan) -> Iterator[tuple[LogLinear, Rows, int, Floats, Any]]:
        """By model and piece: means in the user's units, and the gradients of their logs."""
        for number, model in enumerate(self.models):
            regression = model.fits[0].regression
            for rows in regression.pieces(block):
                means, slopes = regression.means(rows, plan.apply(rows))
                yield model, rows, number, means * model.unit, slopes

    def _write(self, found: Floats, model: LogLinear, block: Rows, rows: Rows, y: Floats) -> None:
        outcomes, start = model.fits[0].regression.outcomes, rows.first_row - block.first_row
        places = [self.laws[0].outcomes.tolist().index(t) for t in outcomes]
        encoded = (y.swapaxes(-1, -2) - self.encoder.centre[outcomes]) / self.encoder.scale[
            outcomes
        ]
        found[..., start : start + len(rows), places] = encoded

    def _model(self, contrast: Contrast) -> LogLinear | None:
        asked = contrast.outcomes[0]
        return next((m for m in self.models if asked in m.fits[0].regression.outcomes), None)

    def _shares(self, model: LogLinear, sites: Integers) -> Floats:
        """On the responses, to give the mean of these outcomes in the user's units."""
        return np.isin(model.fits[0].regression.outcomes, sites) * model.unit / len(sites)

    def _measure(self, blocks: Blocks[Rows], contrast: Contrast, sites: Integers) -> Floats:
        if (model := self._model(contrast)) is None:
            return super()._measure(blocks, contrast, sites)
        found, count = [], contrast.sums[0]
        own = self.subgroups and contrast.chosen is not None and contrast.chosen is not self.inliers
        for fit in model.fits:
            fit = self._refitted(fit, blocks, contrast) if own else fit
            weights = self._shares(model, sites)
            total, squares, gradient = blocks.sum(_sums, fit.regression, contrast, weights)
            among_units = max(squares - total**2 / count, 0)
            variance = (gradient @ fit.covariance @ gradient + among_units) / count**2
            found.append((total / count, variance, fit.freedom))
        return np.array(found)

    def _refitted(self, fit: RegressionFit, blocks: Blocks[Rows], contrast: Contrast) -> Any:
        """With a level and effects of the chosen units' own, whose prior is worth a few units."""
        regression, predictors = fit.regression, fit.regression.predictors
        every, chosen = (blocks.map(_kept, mask) for mask in (self.inliers, contrast.chosen))
        units, some = (math.ceil(rows.sum(_count_seen, regression)) for rows in (every, chosen))
        if not some:
            return fit
        count, axes = 1 + len(predictors.treatments), np.eye(len(predictors))
        means = predictors.additive - len(predictors.means) + np.arange(len(predictors.means))
        axes = axes[:, np.r_[:count, means[: count - 1]]]
        precision = axes.T @ every.sum(regression.sums, True)[2] @ axes * PRIOR_UNITS / units
        precision += 1e-9 * precision.trace() * np.eye(len(precision))
        loss = PenalisedLoss(regression, sums_over(chosen, regression), some, axes, precision)
        regression = loss.minimum()
        bread = loss.bread(chosen.sum(regression.sums, True)[2])
        none = np.arange(0)
        meat = chosen.sum(regression.score_totals, none).covariance(np.eye(len(axes)), some, count)
        whole = every.sum(fit.regression.score_totals, none).covariance(np.eye(len(axes)), units, 1)
        added = bread @ (meat[0] + whole[0] * PRIOR_UNITS / units) @ bread
        if self.clustered:  # A subgroup is taken to lose as much to clusters as the whole does.
            added *= max(fit.covariance[1, 1] / (added[1, 1] * some / units), 1)
        covariance = fit.covariance + added * max(1 - some / units, 0)
        return replace(fit, regression=regression, covariance=covariance)


def _slopes(fit: RegressionFit, site: int) -> Floats:
    """Each column's in one site's linear predictor, and their variances."""
    causes = fit.regression.predictors.causes
    matrix, count = causes.matrix[:-1, site :: causes.sites].toarray(), len(causes)
    variances = (matrix @ fit.additive_covariance[:count, :count] * matrix).sum(axis=1)
    return np.array([matrix @ fit.additive[:count], variances])


def _effects(
    block: Rows, regression: Regression, contrast: Contrast, weights: Floats
) -> Iterator[tuple[Integers, Rows, Floats, Floats]]:
    """The units that count, with their positions, effects, and those effects' gradients."""
    for piece in regression.pieces(block):
        for positions, rows, *plans in contrast.among(piece):
            (first, rise), (second, fall) = (regression.means(rows, each) for each in plans)
            gradients = np.einsum("s,ksi->ki", weights, first * rise - second * fall)
            yield positions, rows, weights @ (first - second), gradients


def _sums(block: Rows, regression: Regression, contrast: Contrast, weights: Floats) -> Any:
    sums = 0.0, 0.0, np.zeros(len(regression.coefficients))
    for _, rows, effects, gradients in _effects(block, regression, contrast, weights):
        shares = rows.sampling_weights
        sums = add(sums, (effects @ shares, effects**2 @ shares, gradients @ shares))
    return sums


def _kept(rows: Rows, mask: Any) -> Rows:
    kept = True if mask is None else mask[np.arange(len(rows)) + rows.first_row]
    return rows.weighed(rows.sampling_weights * kept)


def _count_seen(rows: Rows, regression: Regression) -> float:
    return float(rows.sizes @ regression.seen(rows).any(axis=0))
