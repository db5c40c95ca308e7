"""The outcomes' distribution when every other column is clamped: eq. (10) of the paper."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from elsewise.base.arrays import Floats, Integers, Keys
from elsewise.base.caching import cached_property
from elsewise.data.rows import Rows
from elsewise.graphical.answers.modifiers import Modifiers
from elsewise.graphical.answers.row_uncertainty import DRAWS, RowUncertainty
from elsewise.graphical.estimate import Estimate, FieldErrors
from elsewise.graphical.regression.shrinkage import RegressionFit
from elsewise.solve.mixing import choose_sampler, largest_deviations
from elsewise.solve.samplers import Density, Sampler
from elsewise.spec.conditionals import standard_normals
from elsewise.spec.families import Family

_NODES = 16
_NEGLIGIBLE = 0.01  # A bound, seldom near, on the parameters' variance as a share of the noise's.
_TILT = 0.1  # The step in the field, in standard deviations, that measures a response.


@dataclass(frozen=True)
class Clamped:
    """Units under a plan. `fields` is each outcome's expected field, less the other outcomes'."""

    observed: Floats
    planned: Floats
    fields: Floats
    keys: Keys
    uncertainty: RowUncertainty | None = None

    def take(self, rows: Integers) -> Clamped:
        """A copy of some, taken as certain."""
        return Clamped(self.observed[rows], self.planned[rows], self.fields[rows], self.keys[rows])


@dataclass(frozen=True)
class OutcomeLaw:
    """The model's data had so many `units`, and `variety` distinct rows, which sizes chains."""

    estimate: Estimate
    outcomes: Integers
    supports: tuple[Family | None, ...]
    units: int
    variety: int
    seed: int
    interactions: tuple[RegressionFit, ...] = ()

    @cached_property
    def modifiers(self) -> Modifiers:
        return Modifiers.of(self.interactions, self.outcomes, self._block)

    def clamp(self, rows: Rows, *plans: Floats) -> list[Clamped]:
        additive = self.modifiers.removed(rows) if self._inferred.any() else rows
        own = self.estimate.unit_fields(additive, self.outcomes)
        uncertain = (
            RowUncertainty.of(rows, planned, self._incoming, self._inferred) for planned in plans
        )
        fields = (own + each @ self._incoming + self.modifiers.fields(rows, each) for each in plans)
        return [
            Clamped(rows.x, planned, field, rows.keys, uncertainty)
            for planned, field, uncertainty in zip(plans, fields, uncertain, strict=True)
        ]

    def means(self, units: Clamped) -> Floats:
        """(rows, outcomes), averaged over what is not known of each unit's field."""
        if self.gaussian:
            return units.fields @ self._covariance
        return sum(self.means_by_node(units)) / self._node_count(units)  # type: ignore[return-value]

    def means_by_node(self, units: Clamped) -> Iterator[Floats]:
        """The means at each of some equally likely values of the unit's field and true row."""
        samples, nodes = min(max(2**20 // self.variety, 256), 2**14), self._nodes
        plain = (
            self._solve(units, units.fields + node, samples // len(nodes), stream)
            for stream, node in enumerate(nodes)
        )
        if (uncertainty := units.uncertainty) is None:
            yield from plain
            return
        some = units.take(uncertainty.rows)
        shifts = uncertainty.nodes(self._node_count(units))
        for stream, (shift, certain) in enumerate(zip(shifts, itertools.cycle(plain))):
            means, fields = certain.copy(), some.fields + nodes[stream % len(nodes)] + shift
            means[uncertainty.rows] = self._solve(some, fields, samples // len(shifts), stream)
            yield means

    def _node_count(self, units: Clamped) -> int:
        return len(self._nodes) if units.uncertainty is None else max(len(self._nodes), DRAWS)

    def rough_means(self, units: Clamped, tilt: Floats | float = 0.0) -> Floats:
        """As `means`, but good only for averages over units: each takes as few nodes as will do."""
        fields, nodes = units.fields + tilt, self._nodes
        if self.gaussian:
            return fields @ self._covariance
        samples = max(2**14 // self.variety, 4)
        count = min(len(nodes), 2 ** int(math.log2(samples / 2)))
        first = (units.keys >> np.uint64(40)).astype(np.int64) * count
        total = np.zeros_like(fields)
        for stream in range(count):
            node = nodes[(first + stream) % len(nodes)]
            total += self._solve(units, fields + node, samples // count, stream)
        return total / count

    def response(self, units: Clamped, weights: Floats) -> tuple[Floats, Floats]:
        """Rough means, and the derivative of that of weights·y along each outcome's field.

        That is Cov(y, weights·y), which by symmetry is how the means move under a tilt along the
        weights. Both sides of the difference share their random numbers.
        """
        size = _TILT / (np.abs(weights) * largest_deviations(self._density)).max()
        above, below = (self.rough_means(units, sign * size * weights) for sign in (1, -1))
        return (above + below) / 2, (above - below) / (2 * size)

    def sample(self, units: Clamped, draws: int, seed: int) -> Floats:
        """(draws, rows, outcomes), each with its own unit field and its own error in the fit."""
        width, rank = self._spread.shape
        keys = (units.keys + np.arange(draws, dtype=np.uint64)[:, None]).ravel()
        normals = standard_normals(keys, rank + width * self.gaussian, seed=2 * seed)
        fields = np.tile(units.fields, (draws, 1)) + normals[:, :rank] @ self._spread.T
        if units.uncertainty is not None:
            fields.reshape(draws, -1, width)[:, units.uncertainty.rows] += units.uncertainty.sample(
                draws, seed
            )
        unsure, shifts = self._shifts(units)
        shared = np.random.default_rng(seed).standard_normal((draws, shifts.shape[1]))
        fields.reshape(draws, -1, width)[:, unsure] += (shared @ shifts).swapaxes(0, 1)
        if not self.gaussian:
            start = np.tile(units.planned[:, self.outcomes], (draws, 1))
            return self.sampler.draw(start, keys, fields, seed=2 * seed + 1).reshape(
                draws, -1, width
            )
        noise = normals[:, rank:] @ _root(self._covariance * self._inflation)
        means, states = self.means(units), (fields @ self._covariance + noise)
        squares = np.random.default_rng([seed, 1]).chisquare(self.freedom, (draws, 1, 1))
        return means + (states.reshape(draws, -1, width) - means) * np.sqrt(self.freedom / squares)

    @cached_property
    def freedom(self) -> float:
        """The degrees of freedom of the outcomes' fitted variances."""
        return max(self.units - self._errors.spent, 1)

    @property
    def axes(self) -> int:
        """How many independent errors in the fit reach the outcomes."""
        return self._errors.shifts.shape[1]

    @cached_property
    def gaussian(self) -> bool:
        table = self._density.conditionals.supports
        return bool((table.gaussian == table.modelled).all())

    def gaussian_deviations(self, units: Clamped) -> Floats:
        """The scale of each unit's outcomes, which follow Student's t if all are real."""
        from_field = np.square(self._covariance @ self._spread).sum(axis=1)
        variances = np.tile(
            self._covariance.diagonal() * self._inflation + from_field, (len(units.keys), 1)
        )
        unsure, shifts = self._shifts(units)
        variances[unsure] += np.square(shifts @ self._covariance).sum(axis=1)
        if units.uncertainty is not None:
            shifts = units.uncertainty.sample(2 * DRAWS) @ self._covariance
            variances[units.uncertainty.rows] += np.square(shifts).mean(axis=0)
        return np.sqrt(variances)

    @cached_property
    def sampler(self) -> Sampler:
        return choose_sampler(self._density, self.estimate.parameters.field[self.outcomes])

    def _solve(self, units: Clamped, fields: Floats, samples: int, stream: int) -> Floats:
        if self.gaussian:
            return fields @ self._covariance
        start, seed = units.planned[:, self.outcomes], self.seed * 2**16 + stream
        return self.sampler.means(start, units.keys, fields, samples=samples, seed=seed)

    def _shifts(self, units: Clamped) -> tuple[Integers, Floats]:
        """The rows where the fit's error matters, and their fields' (rows, axes, outcomes)."""
        squares = 1 + sum(np.einsum("it,it->i", x, x) for x in (units.planned, units.observed))
        unsure = np.flatnonzero(squares * self._largest_error > _NEGLIGIBLE)
        some = units.take(unsure)
        if len(unsure):
            some.planned[:, self.outcomes] = self.rough_means(some)
        terms = np.column_stack([np.ones(len(unsure)), some.planned, some.observed])
        return unsure, np.tensordot(terms, self._errors.shifts, 1)

    @cached_property
    def _errors(self) -> FieldErrors:
        none = np.empty((1 + 2 * len(self._incoming), 0, len(self.outcomes)))
        return self.estimate.field_errors(self.outcomes) or FieldErrors(none, 0)

    @cached_property
    def _largest_error(self) -> float:
        squares = np.square(self._errors.shifts).sum(axis=(0, 1))
        return float((squares * largest_deviations(self._density) ** 2).max())

    @property
    def _inflation(self) -> float:
        """A fitted variance is a mean over all units, though the fit has used some of them up."""
        return self.units / self.freedom

    @cached_property
    def _block(self) -> Floats:
        return self.estimate.parameters.coupling[self.outcomes][:, self.outcomes].toarray()

    @cached_property
    def _incoming(self) -> Floats:
        incoming = 2 * self.estimate.parameters.coupling[:, self.outcomes].toarray()
        incoming[self.outcomes] = 0
        return incoming

    @cached_property
    def _inferred(self) -> Floats:
        loadings = self.estimate.parameters.loadings
        return loadings @ loadings[self.outcomes].T

    @cached_property
    def _density(self) -> Density:
        weights = self.estimate.parameters.table_weights[self.outcomes]
        return Density(self.supports, self._block, weights)

    @cached_property
    def _covariance(self) -> Floats:
        varying = np.ix_(*[self._density.conditionals.supports.modelled] * 2)
        covariance = np.zeros_like(self._block)
        covariance[varying] = np.linalg.inv(-2 * self._block[varying])
        return covariance

    @cached_property
    def _spread(self) -> Floats:
        """A root of the covariance of the outcomes' fields, with no needless column."""
        loadings = self.estimate.parameters.loadings[self.outcomes]
        _, sizes, axes = np.linalg.svd(loadings, full_matrices=False)
        spread = loadings @ axes[sizes > 1e-9].T
        return spread * np.where(np.cos(np.arange(len(spread))) @ spread < 0, -1, 1)

    @cached_property
    def _nodes(self) -> Floats:
        """Opposite pairs of a Latin hypercube, with exactly the covariance of the fields."""
        rank = self._spread.shape[1]
        if not rank:
            return np.zeros((1, len(self.outcomes)))
        pairs = max(_NODES // 2, 2 ** math.ceil(math.log2(2 * rank)))
        quantiles = [NormalDist().inv_cdf(0.5 + (i + 0.5) / (2 * pairs)) for i in range(pairs)]
        generator = np.random.default_rng(0)
        half = generator.permuted(np.tile(quantiles, (rank, 1)), axis=1).T
        half *= generator.choice([-1, 1], half.shape)
        half = half @ np.linalg.inv(np.linalg.cholesky(half.T @ half / pairs)).T
        return np.stack([half, -half], axis=1).reshape(-1, rank) @ self._spread.T


def _root(covariance: Floats) -> Floats:
    variances, axes = np.linalg.eigh(covariance)
    return (axes * np.sqrt(variances.clip(0))) @ axes.T
