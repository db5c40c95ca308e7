"""The marginal method with missing cells: the loss's gradient, averaged over them, is made zero."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from operator import itemgetter

import numpy as np

from elsewise.base.arrays import Floats
from elsewise.data.blocks import Blocks
from elsewise.data.design import Design
from elsewise.data.options import Options
from elsewise.graphical.estimate import Estimate, is_proper
from elsewise.graphical.marginal.constrained import constrain
from elsewise.graphical.marginal.fitting import Choice, choose_structures, outcomes_decide
from elsewise.graphical.marginal.inference import MarginalEstimate, Scores
from elsewise.graphical.marginal.objective import PooledLoss
from elsewise.graphical.missing.completion import Gaps, find_gaps, in_pieces
from elsewise.graphical.missing.inference import score_sums
from elsewise.graphical.missing.pieces import Pieces
from elsewise.graphical.missing.working import fit_working_model
from elsewise.graphical.scores import ScoreTotals
from elsewise.solve.curvature import Curvature
from elsewise.solve.em import Round, run_em
from elsewise.solve.posterior import MeasurementModel
from elsewise.solve.smooth import Minimum, Objective, minimise

_MOST_ROUNDS = 200
_DRAWN_CELLS = 2**19  # A small table can afford more copies.
_LEAST_COPIES, _MOST_COPIES = 3, 32
_LONGEST_EXTRAPOLATION = 10  # In steps.
_SLOWEST_RATE = 1 - 1 / _LONGEST_EXTRAPOLATION**2


def fit_incomplete(design: Design, options: Options) -> tuple[Estimate, ...]:
    """As `fit_marginal`, for cells that are missing at random."""
    if options.joint:
        raise ValueError(
            "The joint method cannot work with missing cells, of which the table has "
            f"{design.missing}: it has no distribution of unit fields to fill them from. Use the "
            "marginal method, with LowRank, Subspace or Shared."
        )
    gaps = in_pieces(find_gaps(design.rows))
    model, gaps, products = fit_working_model(design, gaps, options.seed)
    cells = design.units * len(products)
    # An edge is seen only where both of its ends are, but the loss counts it where either is.
    rows = gaps.map(Gaps.completed, model, 1, 1 - design.missing / cells)
    drafted = replace(design, rows=rows, correlation=products, missing=0)
    no_errors = MeasurementModel.of(model.conditionals, design.encoder.owners, options.seed)
    return fit_to_records(drafted, gaps, options, no_errors)


def fit_to_records(
    drafted: Design, gaps: Blocks[Gaps], options: Options, errors: MeasurementModel
) -> tuple[Estimate, ...]:
    """Chooses structures on one draft of the true rows, then fits each to the record itself.

    `errors` gives the law of errors, which stays fixed. Its conditionals are replaced.
    """
    choices, cells = choose_structures(drafted, options), drafted.units * len(drafted.correlation)
    copies = min(max(_DRAWN_CELLS // cells, _LEAST_COPIES), _MOST_COPIES)
    fits = (_StochasticEM(drafted, gaps, errors, each, options, copies).run() for each in choices)
    best, completed = next(fits)
    estimates = best, *map(itemgetter(0), fits)
    return constrain(estimates, completed, choices[0].hypothesis, options)


@dataclass(frozen=True)
class _StochasticEM:
    """Stochastic EM. Every round reuses the same random numbers, so it has a fixed point."""

    design: Design
    gaps: Blocks[Gaps]
    errors: MeasurementModel
    choice: Choice
    options: Options
    copies: int

    def run(self) -> tuple[MarginalEstimate, Design]:
        objective, point, gaps, model, done = run_em(
            self._rounds(),
            _MOST_ROUNDS,
            failure="Look for columns that are seldom observed together, or that determine one "
            "another.",
        )
        notes = [*self.choice.notes, f"Converged after {done} rounds of drawing the true rows"]

        def drawn(scores: Scores) -> tuple[ScoreTotals, Floats]:
            moved = self.design.varying(self.design.roles.interventions.names)
            return gaps.sum(score_sums, scores, model, self.copies, moved)

        return MarginalEstimate.at(objective, point, self.options, notes, drawn), objective.design

    def _rounds(
        self,
    ) -> Iterator[Round[tuple[PooledLoss, Floats, Blocks[Gaps], MeasurementModel, int]]]:
        """Steps are in squared standard errors. Slow ones are extrapolated by Aitken's rule."""
        trial, units = self.choice.trial, self.design.units
        layout, point = trial.layout, trial.point
        directed = outcomes_decide(trial, self.options)
        loss = PooledLoss(self.design, layout, self.options.loss, directed=directed)
        curvatures = [trial.curvature] * (loss.loss == "pseudolikelihood" and not directed)
        gaps = self.gaps.map(Gaps.with_posterior, self._measurement_model(point))
        enough, previous = 0.02 + 0.002 * layout.size, None

        def solve(part: Objective, start: Floats, curvature: Curvature | None) -> Minimum:
            return minimise(part, start, tolerance=enough / 10 / units, curvature=curvature)

        for done in itertools.count(1):
            model = self._measurement_model(point)
            objective = loss  # Frees the last copies.
            objective = replace(objective, design=self._completed(gaps, model))
            moved, minima = objective.stages(point, solve, curvatures)
            step, point, curvatures = moved - point, moved, [each.curvature for each in minima]
            size, rate = math.inf, 0.0
            if previous is not None:
                steps = np.column_stack([step, previous])
                for (_, free), curvature in zip(loss.parts(), curvatures, strict=True):
                    steps[free] = curvature.matrix @ steps[free]
                size, weighted = units * float(step @ steps[:, 0]), steps[:, 1]
                rate = min(
                    float(step @ weighted) / max(float(previous @ weighted), 1e-300), _SLOWEST_RATE
                )
            # Steps that do not shrink in one direction come from discrete draws that flip.
            tolerance = max(enough * (1 - rate), 0.05 * layout.size * (rate < 0.1))
            yield Round((objective, point, gaps, model, done), size, tolerance)
            previous, limit = step, point + step * min(rate / (1 - rate), _LONGEST_EXTRAPOLATION)
            if rate > 0.5 and is_proper(layout.parameters(limit), layout.supports):
                point, previous = limit, None

    def _completed(self, gaps: Blocks[Gaps], model: MeasurementModel) -> Design:
        if self.copies > _LEAST_COPIES:  # The table is small, so its copies are held whole.
            return replace(self.design, rows=gaps.map(Gaps.completed, model, self.copies))
        return replace(self.design, rows=Pieces(gaps.map(Gaps.drawn, model, self.copies)))

    def _measurement_model(self, point: Floats) -> MeasurementModel:
        return replace(self.errors, conditionals=self.choice.trial.layout.conditionals(point))
