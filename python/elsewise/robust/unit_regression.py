"""How far a unit's series is from those of the others, in one continuous outcome."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtri

from elsewise.base.arrays import Booleans, Floats
from elsewise.data.demeaning import demean, less_unit_means
from elsewise.robust.fence import centres_and_spreads, critical_value, past_long_tails

_MOST_FACTORS = 4
_LEAST_RESPONSES = 20
_RARE = 1e-4


@dataclass(frozen=True)
class RegressionCells:
    """`outcome` is (periods, units), NaN where unusable; the others have a first axis of terms."""

    outcome: Floats
    interventions: Floats
    others: Floats

    @property
    def terms(self) -> Floats:
        return np.concatenate([self.interventions, self.others])


@dataclass(frozen=True)
class UnitFits:
    """By unit. `responses` and their `variances` per unit of noise are (units, interventions)."""

    level: Floats
    responses: Floats
    variances: Floats
    noise: Floats
    worst: Floats
    freedom: Floats


@dataclass(frozen=True)
class UnitRegression:
    """A regression in which each unit has its own level, loadings and response, all unshrunken.

    No hidden confounder, however large, then shows in a unit's residuals. The remaining fields say
    what is usual for a genuine unit.
    """

    periods: Floats
    slopes: Floats
    factors: Floats
    noise: float = 1.0
    most_noise: float = 1.0
    most_residual: float = 1.0
    level: tuple[float, float] = (0.0, 1.0)
    responses: Floats | None = None
    """(2, interventions): the usual response, and its variance among units."""
    reach: float = 4.0

    @classmethod
    def learn(cls, cells: RegressionCells, kept: Booleans, *, with_factors: bool) -> UnitRegression:
        """The regression is on the `kept` units, and what is usual is a median over them all."""
        outcome = cells.outcome[:, kept]
        seen = ~np.isnan(outcome)
        stacked = np.concatenate([np.nan_to_num(outcome)[None], cells.terms[..., kept]])
        within, periods = demean(stacked, seen)
        flat = within.reshape(len(within), -1)
        products = flat @ flat.T
        ridge = 1e-9 * np.diag(np.square(stacked[1:]).sum(axis=(1, 2)) + 1)
        slopes = np.linalg.solve(products[1:, 1:] + ridge, products[1:, 0])
        factors = np.empty((len(seen), 0))
        if with_factors:
            factors = _factors(within[0] - np.tensordot(slopes, within[1:], 1))
        return cls(periods[0] - slopes @ periods[1:], slopes, factors)._calibrated(cells)

    def unit_fits(self, cells: RegressionCells) -> UnitFits:
        left = cells.outcome - self.periods[:, None] - np.tensordot(self.slopes, cells.terms, 1)
        seen, own = ~np.isnan(left), len(cells.interventions)
        shared = np.broadcast_to(self.factors.T[..., None], (self.factors.shape[1], *left.shape))
        terms, _ = less_unit_means(np.concatenate([cells.interventions, shared]), seen)
        left, level = less_unit_means(left, seen)
        by_unit = np.ascontiguousarray(terms.transpose(2, 0, 1))
        products = by_unit @ by_unit.swapaxes(1, 2)
        inverse = np.linalg.inv(products + 1e-6 * np.eye(len(terms)))
        coefficients = inverse @ (by_unit @ left.T[..., None])
        left = left.T - (coefficients * by_unit).sum(axis=1)
        freedom = np.rint(seen.sum(axis=0) - 1 - (inverse * products).sum(axis=(1, 2)))
        noise = np.sqrt(np.square(left).sum(axis=1) / freedom.clip(1))
        return UnitFits(
            np.where(seen.any(axis=0), level, np.nan),
            coefficients[:, :own, 0],
            np.diagonal(inverse, axis1=1, axis2=2)[:, :own],
            np.where(freedom > 0, noise, np.nan),
            np.where(freedom > 0, np.abs(left).max(axis=1), np.nan),
            freedom.clip(1),
        )

    def discrepancies(self, cells: RegressionCells) -> Floats:
        """(4, units): noise, worst residual and response over their limits; level in deviations."""
        fits = self.unit_fits(cells)
        by_chance = self.noise * np.sqrt(chdtri(fits.freedom, _RARE) / fits.freedom)
        found = [
            fits.noise / np.maximum(by_chance, self.most_noise),
            fits.worst / self.most_residual,
            self._response_sizes(fits) / self.reach,
            np.abs(fits.level - self.level[0]) / self.level[1],
        ]
        return np.nan_to_num(np.array(found))

    def _response_sizes(self, fits: UnitFits) -> Floats:
        """In deviations from the usual one, for each unit's most unusual response."""
        if self.responses is None:
            return np.zeros(len(fits.level))
        usual, among = self.responses
        spread = np.sqrt(among + self.noise**2 * fits.variances)
        return (np.abs(fits.responses - usual) / spread).max(axis=1, initial=0)

    def _calibrated(self, cells: RegressionCells) -> UnitRegression:
        """Real units differ in their noise, so limits follow its spread on a log scale."""
        fits = self.unit_fits(cells)
        unbiased = fits.noise / np.sqrt(chdtri(fits.freedom, 0.5) / fits.freedom)
        varies = np.fmax.reduce(cells.outcome) > np.fmin.reduce(cells.outcome)
        sizes = np.array([unbiased, fits.worst])[:, varies & (fits.noise > 0)].T
        far = critical_value(len(sizes), 1)
        if len(sizes) < 3:
            return replace(self, most_noise=np.inf, most_residual=np.inf, level=(0.0, np.inf))
        middle, spread = centres_and_spreads(np.log(sizes + 1e-9))
        noise, (most_noise, most_residual) = np.exp(middle[0]), np.exp(middle + far * spread)
        level, breadth = centres_and_spreads(fits.level[:, None])
        tail = past_long_tails(np.abs(fits.level[:, None] - level) / breadth, np.array([far]))
        pairs = zip(fits.responses.T, noise**2 * fits.variances.T, strict=True)
        regression = replace(
            self,
            noise=noise,
            most_noise=max(most_noise, 2 * noise),
            most_residual=max(most_residual, 1.25 * far * noise),
            level=(level[0], max(breadth[0] * tail[0] / far, noise)),
            responses=np.reshape([_usual_response(*pair, noise) for pair in pairs], (-1, 2)).T,
        )
        widest = past_long_tails(regression._response_sizes(fits)[:, None], np.array([far]))
        return replace(regression, reach=float(widest[0]))


def _usual_response(responses: Floats, errors: Floats, noise: float) -> tuple[float, float]:
    """The median, and the variance among units that explains the median gap from it."""
    known = errors < 1e3 * noise**2
    if known.sum() < _LEAST_RESPONSES:
        return 0.0, np.inf
    usual = float(np.median(responses[known]))
    needed = (responses[known] - usual) ** 2 / chdtri(1, 0.5) - errors[known]
    return usual, max(float(np.median(needed)), 0)


def _factors(residuals: Floats) -> Floats:
    """(periods, k): the patterns over time that stand clear of the noise."""
    periods, units = residuals.shape
    wide = periods <= units
    values, vectors = np.linalg.eigh(residuals @ residuals.T if wide else residuals.T @ residuals)
    edge = 1.5 * (1 + np.sqrt(min(periods / units, units / periods))) ** 2 * np.median(values)
    count = min(
        int((values > max(edge, 1e-9)).sum()), _MOST_FACTORS, (min(periods, units) - 2) // 4
    )
    chosen = np.arange(len(values) - max(count, 0), len(values))
    return vectors[:, chosen] if wide else residuals @ vectors[:, chosen] / np.sqrt(values[chosen])
