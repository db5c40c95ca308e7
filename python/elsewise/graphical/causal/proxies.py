"""A regression on what the hidden factors leave of the interventions and outcomes.

Given the covariates, the proxies are factors plus independent noise. The interventions and outcomes
load on the same factors, with any covariance besides, and the effect is the slope within that.
"""

from __future__ import annotations

import math
from operator import attrgetter
from types import SimpleNamespace

import numpy as np
from scipy import linalg

from elsewise.base.arrays import Floats, Integers
from elsewise.graphical.causal.equations import Account, Equations, separate
from elsewise.graphical.causal.moments import Moments, partialled
from elsewise.solve.smooth import Evaluation, Minimum, minimise

_MOST_STEPS = 200  # What takes longer is a needless factor, creeping along a flat valley.
_RIDGE = 1e-7  # Keeps finite the loading of a factor that becomes one column.
_SCORE = attrgetter("score")


def proxy_accounts(moments: Moments, rank: int | None, outcomes: Integers) -> list[Account]:
    """The best first. A proxy that acts on something, or shares its noise, becomes a covariate."""
    design = moments.completed
    proxies = design.varying(design.roles.proxies)
    owners = design.encoder.owners[proxies]
    variables, margin = np.unique(owners).tolist(), math.log(moments.units) + 2

    def fitted(factors: int, freed: tuple[int, ...]) -> Account:
        return _fit(moments, outcomes, proxies[~np.isin(owners, freed)], factors, freed)

    def searched(best: Account) -> list[Account]:
        met, factors = [best], best.rank
        while len(variables) - len(best.freed) > 2 * factors:
            met += [fitted(factors, (*best.freed, v)) for v in variables if v not in best.freed]
            if best is (best := min(met, key=_SCORE)):
                break
        return met

    found = searched(stated := fitted(rank or 1, ()))
    for factors in range(2, 0 if rank else len(variables) // 2 + 1):
        if (wider := fitted(factors, ())).score > stated.score:
            break
        # Unless it clearly wins, a factor is one proxy's own noise, which freeing that covers.
        if min(map(_SCORE, met := searched(stated := wider))) < min(map(_SCORE, found)) - margin:
            found += met
    found.sort(key=_SCORE)
    return [each for each in found if each.score <= found[0].score + margin]


def control_functions(moments: Moments, account: Account) -> tuple[Integers, Floats, Floats]:
    """The factors' means given the proxies and interventions, with no word from the outcomes.

    Gives those columns, their (columns, factors) weights, and independent errors in the weights.
    """
    design, products, roles = moments.completed, moments.products, moments.completed.roles
    proxies, moved = design.varying(roles.proxies), design.varying(roles.interventions.names)
    proxies = proxies[~np.isin(design.encoder.owners[proxies], account.freed)]
    columns = np.r_[proxies, moved]
    given = np.setdiff1d(design.varying(roles.used), np.r_[columns, account.equations.outcomes])
    axes = partialled(products, columns, np.append(given, len(products) - 1))
    covariance, d = axes.T @ products @ axes, len(columns)
    owners = np.append(design.encoder.owners[proxies], np.full(len(moved), -1))
    noise, derivatives, *_ = _factorised(covariance, owners == owners[:, None], account.rank)
    directions = np.linalg.eigh(covariance - noise)[1][:, -account.rank :]
    weights = np.linalg.solve(covariance, (covariance - noise) @ directions)
    # The errors of a Gaussian sample's covariance. Those of loadings hold more widely (Browne).
    root = np.linalg.cholesky(covariance)
    errors = np.einsum("ti,uj->ijtu", root, root).reshape(-1, d, d)
    errors = (errors + errors.swapaxes(1, 2)) / math.sqrt(2 * moments.units)
    common = errors - np.tensordot(errors.reshape(-1, d * d), derivatives, 1)
    return columns, weights, np.linalg.solve(covariance, common @ directions - errors @ weights)


def _fit(
    moments: Moments, outcomes: Integers, proxies: Integers, rank: int, freed: tuple[int, ...]
) -> Account:
    """By generalised least squares on the covariances (Browne, 1974)."""
    design, products = moments.completed, moments.products
    moved = design.varying(design.roles.interventions.names)
    given = np.setdiff1d(design.varying(design.roles.used), np.r_[moved, outcomes, proxies])
    given = np.append(given, len(products) - 1)
    # Outcomes less a plain regression keep their digits, however strong the effect.
    plain = partialled(products, outcomes, np.r_[moved, given])
    axes = np.hstack([partialled(products, np.r_[proxies, moved], given), plain])
    sizes = np.sqrt((axes * (products @ axes)).sum(axis=0))
    axes /= sizes
    covariance, d = axes.T @ products @ axes, len(sizes)
    a, y = slice(len(proxies), d - len(outcomes)), slice(d - len(outcomes), d)
    owners = np.append(design.encoder.owners[proxies], np.full(d - len(proxies), -1))
    noise, derivatives, found, freedom = _factorised(covariance, owners == owners[:, None], rank)

    inverse = np.linalg.pinv(noise[a, a])
    slopes = inverse @ noise[a, y]
    by_pair = inverse @ (derivatives[:, a, y] - derivatives[:, a, a] @ slopes) * sizes[y]
    residuals = plain - axes[:, a] @ slopes * sizes[y]
    # The covariates' slopes are those of what the interventions leave, and err with them.
    causes, every = np.r_[moved, given], np.arange(len(outcomes))
    terms, pairs = separate(causes[:, None], every), separate(np.arange(d)[:, None], np.arange(d))
    pairs |= separate(d + np.arange(len(given))[:, None], d + every, len(pairs))
    instruments = np.eye(len(products))[:, given] @ np.linalg.pinv(products[np.ix_(given, given)])
    bread = np.eye(len(terms), len(pairs), len(pairs) - len(terms))
    bread[:, : d * d] = (axes[causes, a] @ by_pair).reshape(d * d, -1).T
    sides = np.hstack([axes, instruments]), np.hstack([axes, residuals])
    equations = Equations(outcomes, terms, -residuals[causes].ravel(), *sides, pairs, bread)
    score = moments.units * found.value - freedom * math.log(moments.units)
    return Account(equations, score, rank, np.empty((len(terms), 0)), abs(found.decrement), freed)


def _factorised(
    covariance: Floats, free: np.ndarray, rank: int
) -> tuple[Floats, Floats, Minimum, int]:
    """Fits LLᵀ + Ψ, with Ψ zero unless `free`.

    Gives Ψ, its derivative in each entry of the covariance, the fit, and its degrees of freedom.
    """
    d, every = len(covariance), np.eye(len(covariance))
    whiten = np.linalg.inv(np.linalg.cholesky(covariance))

    def symmetric(first: Floats, second: Floats) -> Floats:
        """(entries, columns): the whitened, symmetrised outer product of each pair of columns."""
        outer = (whiten @ first)[:, None] * (whiten @ second)
        return (outer + outer.swapaxes(0, 1)).reshape(d * d, -1)

    t, u = np.nonzero(np.triu(free))
    by_noise = symmetric(every[:, t], every[:, u])
    span = np.linalg.qr(by_noise)[0]

    def by_loading(point: Floats) -> Floats:
        return symmetric(every.repeat(rank, axis=1), np.tile(point.reshape(d, rank), d))

    def misfit(point: Floats) -> Floats:
        loadings = whiten @ point.reshape(d, rank)
        return (loadings @ loadings.T - every).ravel()

    def evaluate(point: Floats, *, curvature: bool) -> Evaluation:
        left, slopes = (v - span @ (span.T @ v) for v in (misfit(point), by_loading(point)))
        hessian = slopes.T @ slopes + _RIDGE * np.eye(len(point)) if curvature else None
        value = (left @ left + _RIDGE * point @ point) / 2
        return Evaluation(value, left @ slopes + _RIDGE * point, hessian)

    values, vectors = np.linalg.eigh(covariance * ~free)
    start = (vectors[:, -rank:] * np.sqrt(np.abs(values[-rank:]))).ravel()
    found = minimise(SimpleNamespace(evaluate=evaluate), start, enough_steps=_MOST_STEPS)
    inverse, used = linalg.pinv(np.hstack([by_noise, by_loading(found.point)]), return_rank=True)
    halves = np.zeros((1 + d * d, d, d))
    halves[0, t, u] = -np.linalg.lstsq(by_noise, misfit(found.point))[0]
    halves[1:, t, u] = (
        (whiten.T @ inverse[: len(t)].reshape(-1, d, d) @ whiten).reshape(-1, d * d).T
    )
    halves += halves.swapaxes(1, 2)
    return halves[0], halves[1:], found, d * (d + 1) // 2 - used
