"""Fitting a regression whose interactions share a Cauchy prior of learned scale."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from elsewise.base.arrays import Floats, Integers
from elsewise.data.design import Design
from elsewise.data.rows import Rows
from elsewise.graphical.regression.model import PenalisedLoss, Regression, sums_over

_VAGUE = 1e-3  # A precision, in units' worth. It keeps finite an arm or a label with only zeros.
_ROUNDS = 20
_CLEAR = 3  # In standard errors.
_MOST_MISSING = 0.5  # Past this fraction, one Newton step is not to be trusted.


@dataclass(frozen=True)
class RegressionFit:
    regression: Regression
    additive: Floats
    """The coefficients if there are no interactions."""
    covariance: Floats
    """Under the log link, of the coefficients. Otherwise, of what interactions add to those."""
    freedom: float
    additive_covariance: Floats

    def clear_modifiers(self) -> Integers:
        """The columns that an effect varies with beyond doubt."""
        predictors = self.regression.predictors
        modifiers, count = predictors.modifiers, len(predictors.treatments)
        span = slice(predictors.additive, predictors.additive + count * len(modifiers))
        errors = np.sqrt(self.covariance.diagonal()[span])
        clear = (np.abs(self.regression.coefficients[span]) > _CLEAR * errors).reshape(count, -1)
        chosen = clear.any(axis=0).repeat(modifiers.sites)
        return np.flatnonzero(abs(modifiers.matrix[:-1]) @ chosen)


def fit_regression(
    start: Regression, design: Design, controls: Floats, control_errors: Floats
) -> RegressionFit:
    """The controls' coefficients lie in the span of `controls`, with independent errors."""
    predictors, rows, units = start.predictors, design.rows, design.units
    known, width, causes = predictors.additive, len(predictors), len(predictors.causes)
    axes = linalg.block_diag(np.eye(causes), controls, np.eye(len(predictors.means)))
    axes = np.pad(axes, ((0, width - known), (0, 0)))
    sums = sums_over(rows, start)
    loss = PenalisedLoss(start, sums, units, axes, _VAGUE * np.eye(axes.shape[1]))
    fitted = loss.minimum()
    if start.link == "log" and len(predictors.means) and not start.frailty:
        loss = replace(loss, start=replace(fitted, frailty=_frailty(*rows.sum(_spreads, fitted))))
        fitted = loss.minimum()

    def information(regression: Regression) -> tuple[Floats, Floats, Floats, float]:
        _, gradient, hessian = sums(regression, True)
        totals = rows.sum(regression.score_totals, design.varying(design.roles.interventions.names))
        spent = 1 + axes.shape[1] // predictors.sites
        return gradient, hessian, *totals.covariance(np.eye(width), units, spent)

    def sandwich(loss: PenalisedLoss, at: Regression, hessian: Floats, meat: Floats) -> Floats:
        bread = loss.bread(hessian)
        if start.link != "log" or not len(control_errors):
            return bread @ meat @ bread
        span = slice(causes, causes + len(controls))
        loadings = np.linalg.lstsq(controls, at.coefficients[span])[0]
        moves = (np.eye(width) - bread @ hessian)[:, span] @ (control_errors @ loadings).T
        return bread @ meat @ bread + moves @ moves.T

    additive, (gradient, hessian, meat, freedom) = fitted.coefficients, information(fitted)
    covariance = additive_covariance = sandwich(loss, fitted, hessian, meat)
    # Each interaction, less its regression on the other predictors.
    fresh = (np.eye(width) - loss.bread(hessian) @ hessian)[:, known:]
    variances, dispersion = _prior(
        gradient @ fresh, *(fresh.T @ m @ fresh for m in (hessian, meat))
    )
    if variances.any():
        scaled, count = fresh * np.sqrt(variances), width - known
        precision = linalg.block_diag(loss.precision, dispersion * np.eye(count))
        loss = PenalisedLoss(fitted, sums, units, np.hstack([axes, scaled]), precision)
        fitted = loss.minimum()
        _, hessian, meat, freedom = information(fitted)
        prior = np.diag(np.pad(dispersion**2 / variances, (known, 0)))
        covariance = sandwich(loss, fitted, hessian, meat + prior)
    if start.link != "log":
        covariance = fresh @ covariance[known:, known:] @ fresh.T
    return RegressionFit(fitted, additive, covariance, freedom, additive_covariance)


def pooled(fits: list[RegressionFit]) -> RegressionFit:
    """Over completions of the blanks, by Rubin's rule.

    The blanks were drawn with no interactions, which dilutes those by the fraction of missing
    information. Dividing by the rest is Newton's step with Louis's observed information.
    """
    if len(fits) == 1:
        return fits[0]
    first = fits[0].regression
    coefficients = np.array([fit.regression.coefficients for fit in fits])
    additive = np.array([fit.additive for fit in fits])
    within, known = np.mean([fit.covariance for fit in fits], axis=0), first.predictors.additive
    between = np.cov(coefficients.T)
    missing = between.diagonal()[known:].sum() / max(within.diagonal()[known:].sum(), 1e-300)
    gain, start = 1 / (1 - min(missing, _MOST_MISSING)), additive.mean(axis=0)
    within += (
        (gain - 1) * within[:, known:] @ np.linalg.pinv(within[known:, known:]) @ within[known:]
    )
    return RegressionFit(
        replace(first, coefficients=start + gain * (coefficients - additive).mean(axis=0)),
        start,
        within + (1 + 1 / len(fits)) * between,
        fits[0].freedom,
        np.mean([fit.additive_covariance for fit in fits], axis=0)
        + (1 + 1 / len(fits)) * np.cov(additive.T),
    )


def _prior(score: Floats, information: Floats, meat: Floats) -> tuple[Floats, float]:
    """Each interaction's prior variance, and the outcome's dispersion.

    The score's covariance is the meat, plus the mean variance times the information squared. The
    Cauchy's own variances then come by variational EM, so that one large interaction stays large.
    """
    excess, size = score @ score - meat.trace(), information.trace()
    if excess <= 0 or size <= _VAGUE * len(score):
        return np.zeros(len(score)), 1.0
    mean, dispersion = excess / np.vdot(information, information), float(meat.trace() / size)
    variances = np.full(len(score), mean)
    for _ in range(_ROUNDS):
        posterior = np.linalg.inv(information / dispersion + np.diag(1 / variances))
        variances = (mean + (posterior @ score / dispersion) ** 2 + posterior.diagonal()) / 2
    return variances, dispersion


def _spreads(rows: Rows, regression: Regression) -> Floats:
    """Sums of residuals' and of means' products, over two sites and at one; and of the means."""
    sums = np.zeros(5)
    for piece in regression.pieces(rows):
        seen = regression.seen(piece)
        means = regression.prior_means(piece, regression.predictors(piece.x)) * seen
        cells = np.array([regression.response(piece.x)[0] * seen - means, means])
        same = np.square(cells).sum(axis=1)
        sums += np.vstack([cells.sum(axis=1) ** 2 - same, same, means.sum(axis=0)]) @ piece.sizes
    return sums


def _frailty(*sums: float) -> float:
    """Its variance over the cells' own dispersion, which the quasi-likelihood takes to be one."""
    residuals_apart, means_apart, residuals, means, total = sums
    variance = max(residuals_apart, 0) / max(means_apart, 1e-300)
    return variance * total / max(residuals - variance * means, 1e-6 * residuals, 1e-300)
