"""Where a fit starts: from nothing, from a fit of another order, or with one more factor."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from elsewise.base.arrays import Booleans, Floats
from elsewise.data.demeaning import less_unit_means
from elsewise.directed.information import information
from elsewise.directed.kernel import Inputs
from elsewise.directed.likelihood import prior_precisions
from elsewise.directed.system import Equation, RandomEffect, System, is_real
from elsewise.solve.curvature import Curvature
from elsewise.solve.low_rank import plus_diagonal

_HELD = 1e30
_NARROW_STEPS = 8
_MOST_HALVINGS = 20
_FARTHEST = 3  # Deviations.


def cold_start(inputs: Inputs, system: System) -> Floats:
    """Two rounds of least squares from wide random effects, which is close to fitting unit effects.

    A strong lag gives the likelihood a second mode, with no random effects. This start is near the
    other.
    """
    parameters = _vague(system)
    for k, series in enumerate(_principal_components(inputs, system)):
        parameters[system.places["factor", k]] = series
    free = np.ones(system.size, bool)
    system.root(free)[:] = False
    for name, place in system.places.items():
        free[place] &= name[0] not in ("shape", "selection", "factor selection", "factor")
    for _ in range(2):
        parameters += _newton_step(inputs, system, parameters, free)
        _match_variances(inputs, system, parameters)
    return parameters


def narrow_start(inputs: Inputs, system: System, fitted: Floats) -> Floats:
    """Laplace's fit again, with each random effect held to a deviation of 1 in log odds.

    With wider ones it explains a rare value by a few extreme units, and overstates that fit.
    """
    parameters, free = fitted.copy(), np.ones(system.size, bool)
    system.root(free)[:] = False
    for row, effect in zip(system.root(parameters), system.random_effects, strict=True):
        if (support := effect.equation.support(system.design)).binary:
            row /= max(np.linalg.norm(row) * (support.high - support.low), 1)
    for _ in range(_NARROW_STEPS):
        parameters += _newton_step(inputs, system, parameters, free)
    return parameters


def _newton_step(inputs: Inputs, system: System, parameters: Floats, free: Booleans) -> Floats:
    integral, matrix = information(inputs, system, parameters)
    ridge = prior_precisions(system)
    held = plus_diagonal(matrix, np.where(free, ridge, _HELD))
    step = free * Curvature(held).solve(integral.gradient - ridge * parameters)
    for _ in range(0 if system.design.linear else _MOST_HALVINGS):  # Only a link can overshoot.
        if inputs.integrate(system, parameters + step).value > integral.value:
            break
        step /= 2
    return step


def _vague(system: System) -> Floats:
    parameters = np.zeros(system.size)
    deviations = [0.1 if effect.kind == "slope" else 0.5 for effect in system.random_effects]
    np.fill_diagonal(system.root(parameters), deviations)
    for equation in system.equations:
        if is_real(system, equation):
            parameters[system.places["shape", equation]] = 2.0
    return parameters


def _principal_components(inputs: Inputs, system: System) -> Floats:
    """The outcomes' leading patterns over time, with unit and period means taken out."""
    count, design = system.order.factors, system.design
    if not count:
        return np.empty(0)
    used, parts = inputs.active[: design.outcomes].any(axis=(0, 2)), []
    for column in range(design.outcomes):
        distances = inputs.columns[column] - design.period_means[column, :, None]
        cells = less_unit_means(distances[used], inputs.active[column, used])[0]
        parts.append(cells / (np.linalg.norm(cells) + 1e-300))
    series = np.zeros((count, design.periods))
    series[:, used] = _leading_vectors(np.concatenate(parts, axis=1), count)[1]
    return series


def _leading_vectors(matrix: Floats, count: int) -> tuple[Floats, Floats]:
    """The largest eigenvalues of matrix · matrixᵀ, and their vectors, with a mean square of 1."""
    wide = matrix.shape[1] > len(matrix)
    products = matrix @ matrix.T if wide else matrix.T @ matrix
    values, vectors = linalg.eigh(
        products, subset_by_index=[len(products) - count, len(products) - 1]
    )
    vectors = (vectors if wide else matrix @ vectors).T
    return values, vectors / np.sqrt(np.mean(vectors**2, axis=1, keepdims=True) + 1e-300)


def _match_variances(inputs: Inputs, system: System, parameters: Floats) -> None:
    """Sets the variances of the noise and of real equations' intercepts to the residuals'."""
    integral = inputs.integrate(system, parameters, "standardised", "residual")
    root = system.root(parameters)
    for e, equation in enumerate(system.equations):
        if not is_real(system, equation):
            continue
        counts = inputs.counts[e]
        squares = np.square(integral.residual[e]).sum(axis=0) @ inputs.weights
        noise = squares / max(np.maximum(counts - 1, 0) @ inputs.weights, 1) + 1e-8
        parameters[system.places["shape", equation]] = -np.log(noise)
        for k, effect in enumerate(system.random_effects):
            if effect.equation == equation:
                spread = np.mean(np.square(root[k] @ integral.standardised))
                root[k, k] = np.sqrt(spread + noise / 50)


def warm_start(system: System, old: System, known: Floats) -> Floats:
    """Whatever `system` shares with an earlier fit starts from there."""
    parameters = _vague(system)
    for name in system.places.keys() & old.places.keys() - {("random effects",)}:
        parameters[system.places[name]] = known[old.places[name]]
    rows, old_rows = _shared(system.random_effects, old.random_effects)
    columns, old_columns = _shared(system.regressors, old.regressors)
    slopes = old.random_effect_map(known)[np.ix_(old_rows, old_columns)]
    system.random_effect_map(parameters)[np.ix_(rows, columns)] = slopes
    # A variance of exactly zero is a saddle that no gradient leaves, so each is widened a little.
    root = old.root(known)[old_rows]
    covariance = root @ root.T
    covariance += np.diag(0.02 * covariance.diagonal() + 1e-6)
    system.root(parameters)[np.ix_(rows, rows)] = np.linalg.cholesky(covariance)
    return parameters


def _shared(names: Sequence[object], others: Sequence[object]) -> tuple[list[int], list[int]]:
    places = [k for k, name in enumerate(names) if name in others]
    return places, [others.index(names[k]) for k in places]


@dataclass(frozen=True)
class Pattern:
    """The time series that a fit leaves most of in one equation's residuals."""

    series: Floats
    """One value a period, with a mean square of 1."""
    spreads: dict[Equation, float]
    """The deviation of the loadings that would take it up."""
    prominence: float
    """Its variance above 1, over what the leading pattern in pure noise would have."""

    @classmethod
    def left_by(cls, inputs: Inputs, system: System, parameters: Floats) -> Pattern:
        integral = inputs.integrate(system, parameters, "residual", "curvature")
        scores, strongest = {}, cls(np.zeros(0), {}, -np.inf)
        for e, equation in enumerate(system.equations):
            if RandomEffect("intercept", equation) not in system.random_effects:
                continue
            curvature = integral.curvature[e]
            score = integral.residual[e] * (curvature if is_real(system, equation) else 1)
            scores[equation] = score, curvature
            if equation.kind == "restart":
                continue
            information = curvature @ inputs.weights
            if system.design.link(equation.column):  # Heavy tails must not pass for a pattern.
                score = np.minimum(score, _FARTHEST * score[inputs.active[e]].std())
                information = np.maximum(information, score**2 @ inputs.weights)
            pattern = _leading(score, information, inputs)
            # A pattern in how interventions are given out confounds only if outcomes share it.
            loadings = [pattern.series @ cells for cells, _ in scores.values()]
            links = (loadings[-1] * outcome for outcome in loadings[: system.design.outcomes])
            if not equation.working or any(p.sum() ** 2 > 9 * (p @ p) for p in links):
                strongest = max(strongest, pattern, key=_prominence)
        series, spreads = strongest.series, {}
        for equation, (score, curvature) in scores.items():
            along = np.mean(series**2 @ curvature) + 1e-12
            spreads[equation] = 0.8 * float(np.std(series @ score) / along)
        return replace(strongest, spreads=spreads)

    def add_to(self, system: System, parameters: Floats) -> None:
        """Makes it the last factor."""
        last = system.order.factors - 1
        parameters[system.places["factor", last]] = self.series
        for equation, spread in self.spreads.items():
            row = system.random_effects.index(RandomEffect("loading", equation, last))
            system.root(parameters)[row, row] = spread


def _prominence(pattern: Pattern) -> float:
    return pattern.prominence


def _leading(score: Floats, information: Floats, inputs: Inputs) -> Pattern:
    used = information > 0
    scaled = score[used] * np.sqrt(inputs.weights) / np.sqrt(information[used, None])
    series = np.zeros(len(score))
    (value,), (series[used],) = _leading_vectors(scaled, 1)
    edge = (1 + np.sqrt(used.sum() / inputs.weights.sum())) ** 2  # Marchenko and Pastur's.
    return Pattern(series, {}, float((value - 1) / (edge - 1)))
