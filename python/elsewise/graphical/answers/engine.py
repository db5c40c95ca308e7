"""The `Engine` for one-row units."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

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

_PIECE_CELLS = 2**20


@dataclass(frozen=True)
class GraphicalEngine:
    laws: tuple[OutcomeLaw, ...]
    """By the best fit, and by the others that the data cannot rule out."""
    encoder: Encoder

    @classmethod
    def of(cls, design: Design, estimates: Sequence[Estimate], seed: int) -> GraphicalEngine:
        encoder = design.encoder
        outcomes = encoder.positions(design.roles.outcomes.names)
        supports = tuple(None if encoder.constant[t] else encoder.supports[t] for t in outcomes)
        shared = outcomes, supports, design.units, design.variety, seed
        return cls(tuple(OutcomeLaw(estimate, *shared) for estimate in estimates), encoder)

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
        found = [self._measure(blocks, contrast, self._weights(sites[labels == g])) for g in groups]
        best, *others = (
            Averages(
                groups, np.full(len(groups), count), estimates, variances, law.estimate.freedom
            )
            for law, (estimates, variances) in zip(self.laws, np.stack(found, -1), strict=True)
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
        """Of each outcome given the rest of its row and the unit's field: one for each edge."""
        best = self.laws[0]
        for place, t in enumerate(best.outcomes):
            for u in np.unique(best.estimate.parameters.coupling[[t]].nonzero()[1]):
                if u != t:
                    values, variances = np.array([self._slope(w, place, u) for w in self.laws]).T
                    if not np.isfinite(variances[0]):
                        raise ValueError(IMITATED)
                    squares = variances + (values - values[0]) ** 2
                    variance = squares[np.isfinite(squares)].mean()
                    yield Coefficient(t, u, 0, values[0], variance, best.estimate.freedom)

    def _slope(self, law: OutcomeLaw, place: int, u: int) -> tuple[float, float]:
        """2Θ_tu, times a real outcome's variance −1 / 2Θ_tt; and its sampling variance."""
        t, coupling = law.outcomes[place], law.estimate.parameters.coupling
        real = self.encoder.supports[t].gaussian
        factor = -0.5 / coupling[t, t] if real else 1.0
        slope, planned = (
            2 * coupling[t, u] * factor,
            np.zeros((len(law.outcomes), coupling.shape[1])),
        )
        planned[place, [u, t]] = factor, real * factor * slope
        gradient = OutcomeGradient(law.outcomes, np.zeros(len(planned)), planned, 0 * planned)
        return slope, law.estimate.variance(gradient)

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

    def _measure(self, blocks: Blocks[Rows], contrast: Contrast, weights: Floats) -> Floats:
        """Each fit's estimate of the effect on weights·y, and its variance: (fits, 2)."""
        varies = ~self.encoder.constant[self.laws[0].outcomes]
        if not weights[varies].any():
            return np.zeros((len(self.laws), 2))
        found = self._by_fit(blocks, contrast, weights)
        if np.sqrt(found[0, 1]) <= 1e-9 * weights.max():
            # No edge leads here, which is not proof of no effect. An edge that was kept shows how
            # precisely one can be measured.
            least = self._by_fit(blocks, contrast, varies * weights.max())[0, 1]
            found[:, 1] = np.maximum(found[:, 1], least)
        return found

    def _by_fit(self, blocks: Blocks[Rows], contrast: Contrast, weights: Floats) -> Floats:
        count, totals, products = contrast.sums
        estimate = totals @ weights / count
        among_units = max(weights @ products @ weights / count - estimate**2, 0)
        sums = blocks.sum(_responses, self.laws, contrast, weights)
        found = np.empty((len(self.laws), 2))
        for own, law, (total, *parts) in zip(found, self.laws, sums, strict=True):
            sensitivity = OutcomeGradient(law.outcomes, *(part / count for part in parts))
            variance = law.estimate.variance(sensitivity) + among_units / count
            own[:] = estimate + (total - sums[0][0]) / count, variance
        if not np.isfinite(found[0, 1]):
            raise ValueError(IMITATED)
        return np.where(np.isfinite(found), found, np.nan)


def _moments(rows: Rows, law: OutcomeLaw, contrast: Contrast) -> tuple[float, Floats, Floats]:
    width = len(law.outcomes)
    sums = 0.0, np.zeros(width), np.zeros((width, width))
    for _, piece, *plans in contrast.among(rows):
        first, second = map(law.means, law.clamp(piece, *plans))
        gaps = first - second
        sums = add(sums, (count_differing(piece, *plans), gaps.sum(axis=0), gaps.T @ gaps))
    return sums


def _responses(
    rows: Rows, laws: Sequence[OutcomeLaw], contrast: Contrast, weights: Floats
) -> tuple[tuple[Any, ...], ...]:
    """For each fit, sums of the effect and of the parts of its `OutcomeGradient`."""
    sums = ((0.0,) * 4,) * len(laws)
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
    planned = response.T @ units.planned
    planned[:, law.outcomes] = response.T @ means
    return (means @ weights).sum(), response.sum(axis=0), planned, response.T @ rows.x
