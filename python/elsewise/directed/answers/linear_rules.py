"""The effect of rules on real outcomes, of which only what the rules decide needs simulating.

The parameters act in two ways. At given interventions, the closed form has the gradient. What they
do to a rule's choices is the covariance of the score with the effect of those choices, which is
far less noisy than the outcome itself.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from elsewise.base.arrays import Floats
from elsewise.directed.answers.abduction import stepped
from elsewise.directed.answers.effects import Comparison, Draws
from elsewise.directed.simulator import PlannedInputs, Replicas, SteppedPaths, with_tiles
from elsewise.directed.stepper import Reference

QUARTET = 4
"""Two paths that share their random effects, and the mirror images of both."""


class LinearRuleComparison(Comparison):
    def _simulated(self, draws: Draws) -> tuple[Floats, Floats, Floats]:
        simulator, contrast = self.simulator, self.contrast
        means = np.zeros((2, self.cells.groups, self.grid.units))
        paired, gradients = means[0].copy(), np.zeros((2, simulator.system.size, len(means[0])))
        changes = {
            source: np.zeros(self.grid.rows.shape)
            for source, (_, column, *_) in enumerate(simulator.system.sources)
            if source >= self.grid.outcomes and column in contrast.changed
        }
        scored = 0
        for batch, tiled, fixed, rolled in self._paths(draws.means):
            base, first, second = (
                self.cells.total(batch.split(paths.values[self.outcome]))
                for paths in (fixed, *rolled)
            )
            effects = first - second
            means[0] += effects.sum(axis=1) / draws.means
            paired += (effects[:, ::2] * effects[:, 1::2]).sum(axis=1) * (2 / draws.means)
            for source, change in changes.items():
                apart = rolled[0].columns[source] - rolled[1].columns[source]
                change += batch.split(apart).sum(axis=1) / draws.means
            if not (count := min(draws.scored - scored, batch.count)):
                continue
            scored += count
            for each, paths, chosen in zip(
                tiled, rolled, (first - base, base - second), strict=True
            ):
                if each.rules:  # Each path is its partner's baseline.
                    scores = batch.split(batch.scores(each, paths))
                    gaps = _gaps(chosen * self.grid.sampling_weights, count)
                    gradients[0] += _gaps(scores, count) @ gaps.T / draws.scored
        _, variances, gradient = self._exact(changes)
        gradients[0] += gradient
        return means, np.maximum(paired - means[0] ** 2, variances), gradients

    def _paths(
        self, draws: int
    ) -> Iterator[tuple[Replicas, list[PlannedInputs], SteppedPaths, list[SteppedPaths]]]:
        """Each batch with its inputs, its paths under a fixed plan, and those under the two plans.

        The fixed one is one of the two if it can be, and the others keep its noise.
        """
        simulator = self.simulator
        inputs = [simulator.inputs(plan) for plan in (self.contrast.first, self.contrast.second)]
        base = int(not inputs[1].rules)
        centre = simulator.linear_means(inputs[base])[:, :, None]
        batches = simulator.replicas(draws // 2, self.seed, paired=True)
        for drawn, tiled in with_tiles(batches, *inputs):
            values = drawn.roll(replace(tiled[base], rules=())).values
            images = (2 * centre - drawn.split(values)).reshape(values.shape)
            opposite = 2 * simulator.posterior.standardised[:, None] - drawn.split(
                drawn.standardised
            )
            mirror = replace(
                drawn, standardised=opposite.reshape(drawn.standardised.shape), keys=~drawn.keys
            )
            for batch, cells in ((drawn, values), (mirror, images)):
                columns = [*cells, *tiled[base].columns[len(cells) :]]
                fixed = SteppedPaths(cells, cells, columns=columns)
                reference = Reference(columns, cells, tiled[base].active)
                rolled = [
                    stepped(batch, each, reference) if each.rules else fixed for each in tiled
                ]
                yield batch, tiled, fixed, rolled


def _gaps(cells: Floats, paths: int) -> Floats:
    """From (rows, paths, units) to the difference in each of the first pairs: (rows, the rest)."""
    return (cells[:, :paths:2] - cells[:, 1:paths:2]).reshape(
        len(cells), paths // 2 * cells.shape[2]
    )
