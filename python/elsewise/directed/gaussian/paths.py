"""Outcomes under a plan, a period at a time: a rule or a modifier may read what the plan changed.

Each path starts as outcomes under the observed interventions, and keeps its noise.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from elsewise.base.arrays import TINY, Floats, Keys
from elsewise.base.caching import cached_property
from elsewise.base.keys import mix
from elsewise.data.blocks import add
from elsewise.data.plans import Plan
from elsewise.directed.gaussian.inputs import Block, Inputs
from elsewise.directed.gaussian.predictions import Prediction
from elsewise.directed.gaussian.response import Response

BATCH = 16
"""Draws, which come in opposite pairs."""


@dataclass(frozen=True)
class Rollout:
    inputs: Inputs
    responses: Sequence[Response]
    block: Block
    deviations: Floats | None = None
    """(outcomes, interventions, periods, units): a unit's own multiple of the response's shape."""

    def run(self, plan: Plan, outcomes: Floats, keys: Keys) -> Floats:
        """From (outcomes, periods, draws, units) cells to those and the interventions as planned.

        `keys` has one for each draw and unit.
        """
        grid, count = self.block.grid, len(self.inputs.reference)
        planned = plan.fixed.columns(grid, plan.begun(grid, 0))[grid.outcomes :][:count]
        cells = np.empty((grid.outcomes + count, *outcomes.shape[1:]))
        cells[: grid.outcomes], cells[grid.outcomes :] = outcomes, np.array(planned)[:, :, None]
        given, ruled = cells[grid.outcomes :], plan.ruled(grid, 0)
        # What each period adds to the observed terms: as it is, and through the modifiers.
        plain, modified = np.zeros(given.shape), np.zeros((grid.outcomes, *given.shape))
        kernels = np.array([response.kernels(grid.periods) for response in self.responses])
        fixed, observed = self._fixed_slopes
        every = np.vstack([response.slopes for response in self.responses])
        curves = [
            (m, every[:, span] @ m.features, m.unknown(grid)) for m, span in self.inputs.moving
        ]

        def read(column: int, t: int) -> Floats:
            known = cells[column, t] if column < len(cells) else grid.filled[column, t]
            return np.broadcast_to(known, keys.shape).ravel()

        for t in range(plan.start, grid.periods):
            for rule in plan.rules if ruled[t].any() else ():
                decided = rule.decide(read, t, keys.ravel()).reshape(-1, *keys.shape)
                cells[rule.columns, t] = np.where(ruled[t], decided, cells[rule.columns, t])
            slopes = fixed[:, :, t, None] + np.zeros(keys.shape)
            for modifier, heights, blank in curves:
                values = cells[modifier.column, t - modifier.lag] + blank[t]
                slopes += modifier.curves(values, heights).reshape(slopes.shape)
            now = given[:, t] - self.inputs.reference[:, None, None]
            plain[:, t] = now - self.block.given[:, t, None]
            modified[:, :, t] = now * slopes - observed[:, :, t, None]
            past = slice(plan.start, t + 1)
            for outcome, (lags, shapes) in enumerate(kernels[..., past, t]):
                cells[outcome, t] += np.tensordot(lags, plain[:, past], 2)
                cells[outcome, t] += np.tensordot(shapes, modified[outcome, :, past], 2)
        return cells

    def average(self, plan: Plan, again: Prediction, draws: int) -> tuple[Floats, Floats, Floats]:
        """Over fresh noise: what the plan adds to the outcomes, the interventions that it gives,
        and by how much it multiplies the outcomes' standard deviations."""
        grid, means = self.block.grid, again.means()[:, :, None]
        if not plan.rules:  # A few draws are then enough, and the same ones keep ids out of it.
            again = replace(again, grid=replace(grid, keys=np.zeros_like(grid.keys)))

        def shares(seed: int) -> tuple[Floats, ...]:
            noise = np.moveaxis(again.noise(BATCH // 2, seed), 0, 2)
            noise = np.concatenate([noise, -noise], axis=2)
            cells = self.run(plan, means + noise, self._keys(BATCH, seed))
            moved = cells[: grid.outcomes] - means - noise
            parts = moved, cells[grid.outcomes :], moved**2, moved * noise, noise**2
            return tuple(part.sum(axis=2) / draws for part in parts)

        moved, given, squares, crossed, variances = reduce(add, map(shares, range(draws // BATCH)))
        added = squares - moved**2 + 2 * crossed
        return moved, given, np.sqrt((1 + added / (variances + TINY)).clip(0))

    def feedback(
        self, plan: Plan, means: Floats, moved: Floats, noise: Floats, seed: int
    ) -> Floats:
        """What the plan adds with each draw of the noise, less what it has `moved` on average."""
        outcomes = np.moveaxis(means + noise, 0, 2)
        cells = self.run(plan, outcomes, self._keys(len(noise), seed))[: len(means)]
        return np.moveaxis(cells - outcomes, 2, 0) - moved

    def _keys(self, draws: int, seed: int) -> Keys:
        numbers = np.arange(draws, dtype=np.uint64)[:, None]
        return self.block.grid.keys ^ mix(numbers + mix(np.array([seed], np.uint64)))

    @cached_property
    def _fixed_slopes(self) -> tuple[Floats, Floats]:
        """(outcomes, interventions, periods, units): what no plan changes in the response to a
        unit of each intervention; and the observed interventions times all their modifiers."""
        block, still = self.block, np.array([response.slopes for response in self.responses])
        for _, span in self.inputs.moving:
            still[..., span] = 0
        fixed = np.array([block.factors.combined(slopes) for slopes in still])
        own = 0 if self.deviations is None else self.deviations
        return fixed + own, (block.modified + own) * block.given
