"""The `Engine` for one-row units."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from elsewise.base.arrays import Floats, Integers
from elsewise.base.intervals import INTERVAL_DRAWS, critical_value, sample_quantiles
from elsewise.base.progress import advance
from elsewise.data.blocks import Blocks, add
from elsewise.data.contrasts import NO_AVERAGES, Averages, Contrast, Grouping
from elsewise.data.design import Design
from elsewise.data.encoding import Encoder
from elsewise.data.engines import Coefficient
from elsewise.data.plans import Plan
from elsewise.data.rows import Rows
from elsewise.graphical.answers.identification import IMITATED
from elsewise.graphical.answers.outcomes import Clamped, OutcomeLaw
from elsewise.graphical.answers.row_uncertainty import count_differing
from elsewise.graphical.estimate import Estimate, OutcomeGradient
from elsewise.graphical.regression.shrinkage import RegressionFit

_PIECE_CELLS = 2**20
PRIOR_UNITS = 10


@dataclass(frozen=True)
class GraphicalEngine:
    laws: tuple[OutcomeLaw, ...]
    """By the best fit, and by the others that the data cannot rule out."""
    encoder: Encoder
    subgroups: bool = False
    """Whether chosen units get an estimate of their own, beside all the table's `inliers`."""
    inliers: Any = None
    clustered: bool = False

    @classmethod
    def of(
        cls,
        design: Design,
        estimates: Sequence[Estimate],
        seed: int,
        interactions: tuple[RegressionFit, ...],
    ) -> Self:
        encoder = design.encoder
        outcomes = encoder.positions(design.roles.outcomes.names)
        supports = tuple(None if encoder.constant[t] else encoder.supports[t] for t in outcomes)
        shared = outcomes, supports, design.units, design.variety, seed, interactions
        return cls(
            tuple(OutcomeLaw(estimate, *shared) for estimate in estimates),
            encoder,
            clustered=bool(design.roles.cluster),
        )

    def averages(self, blocks: Blocks[Rows], contrast: Contrast, grouping: Grouping) -> Averages:
        """Groups are of sites."""
        sites = np.array(contrast.outcomes)
        if self.encoder.constant[sites].all():
            name = self.encoder.columns[sites[0]]
            raise ValueError(f"Outcome {name!r} never varies, so it shows no effect.")
        if not contrast.sums:
            contrast.sums.extend(blocks.sum(_moments, self.laws[0], contrast))
        if not (count := contrast.sums[0]):
            return NO_AVERAGES
        exposed, no_rows = np.ones((len(sites), 1), bool), np.empty((len(sites), 0), np.int64)
        labels = np.broadcast_to(grouping.label(exposed, no_rows), exposed.shape)[:, 0]
        groups = np.unique(labels)
        found = [self._measure(blocks, contrast, sites[labels == g]) for g in groups]
        best, *others = (
            Averages(groups, np.full(len(groups), count), estimates, variances, freedom[0])
            for estimates, variances, freedom in np.stack(found, -1)
        )
        return replace(best, alternatives=tuple(others))

    def unit_effects(self, block: Rows, contrast: Contrast, overall: Averages) -> Averages:
        law, weights = self.laws[0], self._weights(np.array(contrast.outcomes))
        found = [np.empty((3, 0))]
        for positions, piece, *plans in contrast.among(block):
            pairs = zip(*map(law.means_by_node, law.clamp(piece, *plans)), strict=True)
            effects = np.array([(first - second) @ weights for first, second in pairs])
            found.append(np.stack([positions, effects.mean(axis=0), effects.var(axis=0)]))
        rows, estimates, variances = np.hstack(found)
        variances += overall.errors**2
        return Averages(rows.astype(np.int64), np.ones(len(rows)), estimates, variances)

    def coefficients(self) -> Iterator[Coefficient]:
        """One for each column that an outcome's equation holds."""
        estimates = [law.estimate for law in self.laws]
        for t, u in zip(*estimates[0].links(self.laws[0].outcomes), strict=True):
            real = self.encoder.supports[t].gaussian
            values, variances = np.array([each.slope(t, u, real=real) for each in estimates]).T
            if not np.isfinite(variances[0]):
                raise ValueError(IMITATED)
            squares = variances + (values - values[0]) ** 2
            variance = squares[np.isfinite(squares)].mean()
            yield Coefficient(t, u, 0, values[0], variance, estimates[0].freedom)

    def means(self, block: Rows, plan: Plan) -> Floats:
        return np.vstack([self.laws[0].means(units) for units in self._clamped(block, plan, 1)])

    def quantiles(self, block: Rows, plan: Plan, tail: float) -> Floats:
        law = self.laws[0]
        if law.gaussian:
            steps = critical_value(tail, law.freedom) * np.array([-1, 1])[:, None, None]
            pieces = self._clamped(block, plan, law.axes)
            return np.hstack([law.means(u) + steps * law.gaussian_deviations(u) for u in pieces])
        pieces = self._clamped(block, plan, INTERVAL_DRAWS)
        draws = (law.sample(units, INTERVAL_DRAWS, law.seed) for units in pieces)
        return np.hstack([sample_quantiles(each, tail) for each in draws])

    def draws(self, block: Rows, plan: Plan, count: int, seed: int) -> Floats:
        pieces = self._clamped(block.with_distinct_keys(), plan, max(count, self.laws[0].axes))
        return np.hstack([self.laws[0].sample(units, count, seed) for units in pieces])

    def _clamped(self, rows: Rows, plan: Plan, copies: int) -> Iterator[Clamped]:
        """In pieces that leave room for so many copies of their outcomes."""
        law = self.laws[0]
        for piece in rows.pieces(_PIECE_CELLS // max(rows.x.shape[1], copies * len(law.outcomes))):
            yield law.clamp(piece, plan.apply(piece))[0]
            advance(len(piece))

    def _weights(self, sites: Integers) -> Floats:
        """On the encoded outcomes, to give the mean of these in the user's units."""
        outcomes = self.laws[0].outcomes
        return np.isin(outcomes, sites) * self.encoder.scale[outcomes] / len(sites)

    def _measure(self, blocks: Blocks[Rows], contrast: Contrast, sites: Integers) -> Floats:
        """Each fit's estimate of the effect on these outcomes, its variance and its freedom."""
        varies, weights = ~self.encoder.constant[self.laws[0].outcomes], self._weights(sites)
        freedom = [law.estimate.freedom for law in self.laws]
        if not weights[varies].any():
            return np.column_stack([np.zeros((len(self.laws), 2)), freedom])
        found = self._by_fit(blocks, contrast, weights)
        if np.sqrt(found[0, 1]) <= 1e-9 * weights.max():
            # No edge leads here, which is not proof of no effect. An edge that was kept shows how
            # precisely one can be measured.
            least = self._by_fit(blocks, contrast, varies * weights.max())[0, 1]
            found[:, 1] = np.maximum(found[:, 1], least)
        return np.column_stack([found, freedom])

    def _by_fit(self, blocks: Blocks[Rows], contrast: Contrast, weights: Floats) -> Floats:
        count, totals, products = contrast.sums
        estimate = totals @ weights / count
        among_units = max(weights @ products @ weights / count - estimate**2, 0)
        sums = blocks.sum(_responses, self.laws, contrast, weights)
        found = np.empty((len(self.laws), 2))
        for own, law, (total, *parts, _) in zip(found, self.laws, sums, strict=True):
            sensitivity = OutcomeGradient(law.outcomes, *(part / count for part in parts))
            variance = law.estimate.variance(sensitivity) + among_units / count
            own[:] = estimate + (total - sums[0][0]) / count, variance
        if not np.isfinite(found[0, 1]):
            raise ValueError(IMITATED)
        added = self.laws[0].modifiers.variance(sums[0][-1]) / count**2
        if self.subgroups and contrast.chosen is not None and found[0, 1] > among_units / count:
            best = OutcomeGradient(self.laws[0].outcomes, *(part / count for part in sums[0][1:-1]))
            totals = blocks.sum(_influences, self.laws[0], best, contrast.chosen, self.inliers)
            step, variance, independent = _own_estimate(*totals)
            # A subgroup is taken to lose as much to clusters as the whole does.
            variance *= max(found[0, 1] / independent, 1) if self.clustered else 1
            # Its own parameter takes the place of what its covariates said.
            found[:, 0], added = found[:, 0] + step, max(added, variance)
        found[:, 1] += added
        return np.where(np.isfinite(found), found, np.nan)


def _influences(
    rows: Rows, law: OutcomeLaw, sensitivity: OutcomeGradient, chosen: Any, inliers: Any
) -> Floats:
    """Sums of the products of (1, score, information): over the chosen units, and over all."""
    totals = np.zeros((2, 3, 3))
    for piece in rows.pieces(_PIECE_CELLS // rows.x.shape[1]):
        positions = np.arange(len(piece)) + piece.first_row
        influences = law.estimate.influences(law.modifiers.removed(piece), sensitivity)
        terms = np.array([np.ones(len(piece)), *influences])
        terms[1:] *= piece.sampling_weights
        terms *= True if inliers is None else inliers[positions]
        totals += (terms * chosen[positions]) @ terms.T, terms @ terms.T
    return totals


def _own_estimate(some: Floats, every: Floats) -> tuple[float, float, float]:
    """What some units' own rows add to the model's effect on them, and to its variance.

    They get a parameter of their own, by one Newton step. Its prior is worth a few average units.
    Last comes the variance that all the units would have, if they were independent.
    """
    units, score, information = every[0]
    if information <= 0:  # The table has no outcomes.
        return 0.0, 0.0, np.inf
    prior, overall = PRIOR_UNITS / units, score / information

    def step_and_variance(totals: Floats) -> tuple[float, float]:
        own = max(totals[0, 2], 0) + prior * information
        step = (totals[0, 1] - overall * totals[0, 2]) / own
        left = np.array([0, 1, -overall - step])
        return step, (left @ totals @ left + prior * every[1, 1]) / own**2

    (step, variance), whole = step_and_variance(some), step_and_variance(every)[1]
    return step, max(variance - whole, 0), whole


def _moments(rows: Rows, law: OutcomeLaw, contrast: Contrast) -> tuple[float, Floats, Floats]:
    width = len(law.outcomes)
    sums = 0.0, np.zeros(width), np.zeros((width, width))
    for _, piece, *plans in contrast.among(rows):
        first, second = map(law.means, law.clamp(piece, *plans))
        gaps, weights = first - second, piece.sampling_weights
        sums = add(sums, (count_differing(piece, *plans), weights @ gaps, gaps.T * weights @ gaps))
    return sums


def _responses(
    rows: Rows, laws: Sequence[OutcomeLaw], contrast: Contrast, weights: Floats
) -> tuple[tuple[Any, ...], ...]:
    """For each fit, sums of the effect, its `OutcomeGradient`'s parts, and the modifiers'."""
    sums = ((0.0,) * 4 + ((0.0,) * len(laws[0].interactions),),) * len(laws)
    for _, piece, *plans in contrast.among(rows):
        pairs = (
            [
                _response(law, units, piece, sign * weights)
                for units, sign in zip(law.clamp(piece, *plans), (1, -1), strict=True)
            ]
            for law in laws
        )
        sums = add(sums, tuple(add(*pair) for pair in pairs))
    return sums


def _response(law: OutcomeLaw, units: Clamped, rows: Rows, weights: Floats) -> tuple[Any, ...]:
    means, response = law.response(units, weights)
    response = response * rows.sampling_weights[:, None]
    planned = response.T @ units.planned
    planned[:, law.outcomes] = response.T @ means
    return (
        rows.sampling_weights @ means @ weights,
        response.sum(axis=0),
        planned,
        response.T @ rows.x,
        law.modifiers.gradients(rows, units.planned, response),
    )
