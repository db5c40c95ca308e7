"""The prior of the covariance over periods: an inverse Wishart about a sum of time-series kernels.

With S the cross-products of n units, the covariance is (S + νΣ₀) / (n + ν). The kernels' weights in
Σ₀, and the strength ν, are set by the marginal likelihood of S. So few units get a smooth
covariance, and many get their own factors, with no rank to choose.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag
from scipy.optimize import nnls
from scipy.special import gammaln, softmax

from elsewise.base.arrays import Floats
from elsewise.directed.gaussian.conditioning import Covariance

_STRENGTHS = np.geomspace(1e-2, 1e2, 41)  # Candidates for ν − cells + 1, over units + cells.
_JITTER = 1e-9  # Of the variance, to keep a noiseless table's covariance invertible.
_NEGLIGIBLE_GAIN = 1e-4  # In log marginal likelihood.
_PROBES = 32
_LEAST_SHARE = 0.1
_STATIONARY = "level", "AR 0.85", "AR 0.5", "noise"  # And the same on a calendar of any length.
_MANY, _CERTAIN, _PROJECTING_STEPS = 1e3, 1e7, 4  # Units, a strength, and steps of Fisher scoring.


def named_kernels(fitted: int, periods: int) -> dict[str, Floats]:
    """Covariances over `periods`, of which the first `fitted` set the scale of time.

    Saved files name these, so one may be added but none may change its meaning.
    """
    t = np.arange(periods)
    rising = t / max(fitted - 1, 1)
    falling = np.maximum(1 - rising, 0)
    lags, sums = np.abs(t[:, None] - t), np.tri(periods) / fitted
    return {
        "level": np.ones((periods, periods)),
        "late slope": np.outer(rising, rising),
        "early slope": np.outer(1 - rising, 1 - rising),
        "slow drift": np.exp(-0.5 * (4 * lags / fitted) ** 2),
        "fast drift": np.exp(-0.5 * (10 * lags / fitted) ** 2),
        "random walk": np.minimum.outer(rising, rising),
        "reversed random walk": np.minimum.outer(falling, falling),
        "integrated AR 0.5": sums @ 0.5**lags @ sums.T,
        "integrated AR 0.9": sums @ 0.9**lags @ sums.T,
        "AR 0.85": 0.85**lags,
        "AR 0.5": 0.5**lags,
        "late noise": np.diag(np.minimum(rising, 1) ** 2),
        "early noise": np.diag(falling**2),
        "noise": np.eye(periods),
    }


def kernels(fitted: int, periods: int) -> Floats:
    return np.array(list(named_kernels(fitted, periods).values()))


KERNELS = tuple(named_kernels(1, 1))


def noise_shares(bases: Floats) -> Floats:
    """How far each kernel describes the shocks that befall a unit, and not the unit itself.

    The first three are random effects. So are the two drifts, but on a short panel they turn
    within a period or two, and are then just autocorrelated noise.
    """
    shares = np.ones(len(bases))
    shares[:3], shares[3:5] = 0, np.interp(bases[3:5, 0, :2].min(axis=1), [0.8, 0.95], [1, 0])
    return shares


@dataclass(frozen=True)
class Prior:
    weights: Floats
    """(outcomes, kernels)."""
    correlation: Floats
    """Between the outcomes' innovations in one period."""
    strength: float
    """ν − cells + 1: how many units the prior is worth."""

    @classmethod
    def start(cls, variances: Floats, units: float) -> Prior:
        weights = np.outer(variances, np.ones(len(KERNELS))) / len(KERNELS)
        return cls(weights, np.eye(len(variances)), units)

    def centre(self, bases: Floats, shares: Floats | float = 1.0) -> Floats:
        """Σ₀ over (period, outcome) cells, from the (kernels, periods, periods) `bases`."""
        weights = self.weights * shares
        each = [_combine(row, bases) for row in weights]
        if len(each) == 1:
            return each[0]
        roots = block_diag(*map(np.linalg.cholesky, each))
        joint = roots @ np.kron(self.correlation, np.eye(len(each[0]))) @ roots.T
        by_period = np.arange(len(joint)).reshape(len(each), -1).T.ravel()
        return joint[np.ix_(by_period, by_period)]

    def updated(self, bases: Floats, products: Floats, units: float) -> tuple[Prior, Covariance]:
        """A step towards the best prior for these products, and the covariance that it gives."""
        outcomes, periods = len(self.weights), bases.shape[1]
        freedom = self.strength + periods - 1
        weights = np.array(
            [
                _improved(row, bases, products[k::outcomes, k::outcomes], units, freedom)
                for k, row in enumerate(self.weights)
            ]
        )
        prior = Prior(weights, np.eye(outcomes), self.strength)
        if outcomes > 1:
            whitened = Covariance.of(prior.centre(bases)).whiten(products)
            together = np.einsum("tjtk->jk", whitened.reshape((periods, outcomes) * 2))
            together += np.eye(outcomes)
            prior = replace(
                prior, correlation=together / np.sqrt(np.outer(*[np.diag(together)] * 2))
            )
        centre = Covariance.of(prior.centre(bases))
        sizes, axes = np.linalg.eigh(centre.whiten(products) / units)
        prior = replace(prior, strength=_strength(units * sizes.clip(0), units))
        root = centre.factor @ axes * np.sqrt(prior.shrunk(sizes.clip(0), units))
        return prior, Covariance.of(root @ root.T)

    def stationary(self, matrix: Floats) -> Prior:
        """All but certain of the stationary covariance that is nearest to this one."""
        count, places = len(self.weights), [KERNELS.index(name) for name in _STATIONARY]
        bases = kernels(*2 * [len(matrix) // count])[places]
        even = np.outer(self.weights.sum(axis=1), np.ones(len(places))) / len(places)
        prior, weights = replace(self, weights=even), np.zeros(self.weights.shape)
        for _ in range(_PROJECTING_STEPS):
            prior = replace(prior, strength=_CERTAIN).updated(bases, _MANY * matrix, _MANY)[0]
        weights[:, places] = prior.weights
        return Prior(weights, prior.correlation, _CERTAIN)

    def inflation(self, units: float, cells: int) -> float:
        """The expected covariance over the fitted one: what a unit outside the fit would show."""
        return (units + self.strength + cells - 1) / (units + self.strength)

    def shrunk(self, sizes: Floats, units: float) -> Floats:
        """From the eigenvalues of Σ₀⁻¹S / n to those of the inverse of the expected precision.

        A direction that stands out is shrunk less.
        """
        freedom = self.strength + len(sizes) - 1
        return np.maximum((units * sizes + freedom) / (units + freedom), _spikes(sizes, units))


def _spikes(eigenvalues: Floats, units: float) -> Floats:
    """The variance along each sample eigenvector, were the truth I plus a few factors.

    It is 1 up to the edge of the Marchenko–Pastur law (Donoho, Gavish and Johnstone, 2018).
    """
    ratio = len(eigenvalues) / units
    half = (np.maximum(eigenvalues, (1 + np.sqrt(ratio)) ** 2) - 1 - ratio) / 2
    excess = half + np.sqrt((half**2 - ratio).clip(0))
    return np.where(half**2 > ratio * (1 + 1e-9), 1 + (excess**2 - ratio) / (excess + ratio), 0)


def _combine(weights: Floats, bases: Floats) -> Floats:
    matrix = (weights @ bases.reshape(len(bases), -1)).reshape(bases.shape[1:])
    matrix.flat[:: len(matrix) + 1] += _JITTER * (weights.sum() + _JITTER)
    return matrix


def _improved(
    weights: Floats, bases: Floats, products: Floats, units: float, freedom: float
) -> Floats:
    """One step of Fisher scoring on the marginal likelihood, with no weight below zero."""

    def evaluate(weights: Floats) -> tuple[float, Covariance, Covariance]:
        matrix = _combine(weights, bases)
        centre = Covariance.of(matrix)
        blend = Covariance.of((products + freedom * matrix) / (units + freedom))
        own, blended = (np.log(each.factor.diagonal()).sum() for each in (centre, blend))
        return freedom * own - (freedom + units) * blended, centre, blend

    # A direction with no variance, such as a period in which all units agree, would take every
    # weight to zero. So none may draw the blend below a share of the present centre.
    least = max(_LEAST_SHARE, 2 / (len(products) + 2)) * (units + freedom) - freedom
    if least > 0:
        start = Covariance.of(_combine(weights, bases))
        sizes, axes = np.linalg.eigh(start.whiten(products))
        lacking = start.factor @ axes * np.sqrt((least - sizes).clip(0))
        products = products + lacking @ lacking.T

    flat, probes = bases.reshape(len(bases), -1), _probes(len(products))
    value, centre, blend = evaluate(weights)
    score = freedom / 2 * flat @ (centre.precision - blend.precision).ravel()
    whitened = (centre.whitener @ (bases @ (centre.whitener.T @ probes))).reshape(len(bases), -1)
    information = whitened @ whitened.T * (freedom * units / (freedom + units) / 2)
    scale = np.sqrt(information.diagonal())
    # On few periods the kernels are linearly dependent, so the step is slightly damped.
    root = Covariance.of(information / np.outer(scale, scale) + 1e-6 * np.eye(len(scale)))
    target = root.factor.T @ (weights * scale) + root.whitener @ (score / scale)
    step = nnls(root.factor.T, target, maxiter=1000)[0] / scale - weights
    while (gain := score @ step) > _NEGLIGIBLE_GAIN:
        if evaluate(weights + step)[0] >= value + gain / 4:
            return weights + step
        step /= 2
    return weights


def _probes(periods: int) -> Floats:
    """Z with ZZᵀ = I, or for a long series on average so. The information only shapes the steps."""
    if periods <= 2 * _PROBES:
        return np.eye(periods)
    return np.random.default_rng(0).choice([-1, 1], (periods, _PROBES)) / np.sqrt(_PROBES)


def _strength(eigenvalues: Floats, units: float) -> float:
    """From the posterior mean of the prior's share, given the eigenvalues of Σ₀⁻¹S."""
    cells = len(eigenvalues)
    strengths = _STRENGTHS * (units + cells)
    rows, freedom = strengths[:, None] + np.arange(cells), strengths[:, None] + cells - 1
    evidence = gammaln((rows + units) / 2) - gammaln(rows / 2) - units / 2 * np.log(freedom)
    evidence -= (freedom + units) / 2 * np.log1p(eigenvalues / freedom)
    share = softmax(evidence.sum(axis=1)) @ (strengths / (strengths + units))
    return float(units * share / (1 - share))
