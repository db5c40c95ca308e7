"""Placebos for panels: the intervention's effect on outcomes that came before it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from elsewise.answers.event_study import EventStudy
from elsewise.base.arrays import Floats
from elsewise.data.engines import Residuals
from elsewise.data.grid import Grid, from_first
from elsewise.report.diagnostics.check import SIGNIFICANCE, Figure, Inapplicable
from elsewise.report.diagnostics.regression import centred, partial_out, shifted
from elsewise.report.diagnostics.subject import Moments, PlaceboEstimates

_FEEDBACK = 2  # The model lets an intervention react to this many earlier outcomes.
_TESTED = 3
_MOST_SHUFFLED_UNITS = 100
_SHUFFLES = 999
_MOST_SHOWN = 12


@dataclass(frozen=True)
class Leads:
    """Of one intervention's model column, in one outcome's."""

    grid: Grid
    outcome: int
    intervention: int
    scale: Floats

    def beyond_feedback(
        self, draws: Sequence[Residuals], dynamic: Sequence[int], covariates: Sequence[int]
    ) -> PlaceboEstimates:
        """Does an intervention's innovation go with the noise of earlier outcomes?

        Given the unit's random effects and last outcomes it must not, whatever the feedback. Each
        draw of those effects makes that a regression on known quantities.
        """
        grid, equation = self.grid, self.intervention
        given = grid.values[self.intervention]
        recent = {
            column: [shifted(grid.carried[column], lag) for lag in range(1, _FEEDBACK + 1)]
            for column in dynamic
        }
        past = [cells for lags in recent.values() for cells in lags]
        past += [shifted(grid.running_mean(column), 1) for column in dynamic]
        adjusted = [grid.carried[column] for column in covariates]
        leads = range(1, _FEEDBACK + _TESTED + 1)
        scores, scales = np.zeros((len(leads), grid.units)), np.zeros(len(leads))
        for draw in draws:
            innovation, noise = draw.values[equation], draw.values[self.outcome]
            known = [*adjusted, *(np.broadcast_to(u, given.shape) for u in draw.random_effects)]
            for k, lead in enumerate(leads):
                earlier = np.where(np.isfinite(innovation), shifted(noise, lead), np.nan)
                if lead <= _FEEDBACK:
                    cells = np.where(np.isfinite(earlier), given, np.nan)
                    exposure = partial_out(cells, [*known, *recent[self.intervention]])
                else:
                    exposure = np.where(np.isfinite(earlier), innovation, 0)
                    earlier = partial_out(earlier, [*known, *past], draw.curvature[equation])
                scores[k] += (exposure * np.nan_to_num(earlier)).sum(axis=0)
                scales[k] += np.square(exposure).sum()
        if not scales[_FEEDBACK:].any():
            raise Inapplicable(
                f"An intervention may react to the last {_FEEDBACK} outcomes, so the test needs "
                "ones from further back, and the panel has none that the model explains."
            )
        where = f"on outcomes more than {_FEEDBACK} periods before the intervention"
        untested = int(np.count_nonzero(scales[:_FEEDBACK]))
        return PlaceboEstimates.of(self._moments(leads, scores, scales), where, untested)

    def before_switches(self, residuals: Residuals, seed: int) -> PlaceboEstimates:
        """With too few switches to model, no feedback is assumed, and every lead is tested."""
        grid, leads = self.grid, range(1, _TESTED + 1)
        noise = residuals.values[self.outcome]
        given = grid.carried[self.intervention]
        switches = np.nan_to_num(given - shifted(given, 1))
        exposures = np.nan_to_num([shifted(switches, -lead) for lead in leads])
        switchers, usable = np.flatnonzero(switches.any(axis=0)), np.isfinite(noise)
        contrasts = np.array([centred(np.where(usable, each, np.nan)) for each in exposures])
        scales = np.square(contrasts).sum(axis=(1, 2))
        # A lead shows only against another period that the switch has not reached.
        earlier = grid.seen[self.outcome] & ~from_first(switches != 0)
        if not scales.any() or earlier[:, switchers].sum(axis=0).max() < 2:
            raise Inapplicable("The test needs two outcomes from before a unit's intervention.")
        cells, shuffled, remark = centred(noise), None, ""
        if len(switchers) <= _MOST_SHUFFLED_UNITS:
            pool = np.flatnonzero(usable.any(axis=0) | switches.any(axis=0))
            shuffled = _shuffled(cells[:, pool].T @ exposures[..., switchers], seed)
            if math.comb(len(pool), len(switchers)) < 1 / SIGNIFICANCE:
                remark = f"With only {len(pool)} units, the test can hardly reject."
        moments = self._moments(leads, (contrasts * cells).sum(axis=1), scales, shuffled)
        return PlaceboEstimates.of(moments, "on outcomes before the intervention", remark=remark)

    def _moments(
        self,
        leads: Sequence[int],
        scores: Floats,
        scales: Floats,
        shuffled: Floats | None = None,
    ) -> Moments:
        scale, kept = self.scale, scales > 0
        return Moments(
            [
                f"{k} period{'s' * (k > 1)} before"
                for k, some in zip(leads, kept, strict=True)
                if some
            ],
            scores[kept],
            scales[kept] * scale[self.intervention] / scale[self.outcome],
            None if shuffled is None else shuffled[:, kept],
        )


def from_event_study(study: EventStudy, *, switching: bool) -> PlaceboEstimates:
    """For an estimator that lets interventions react to outcomes with no equation for that."""
    if study.p_value is None:
        raise Inapplicable(
            "An intervention may react to a unit's level and its last outcome, so the test needs "
            "outcomes from further back: several before some unit first has it."
        )
    columns = study.columns()
    rows = zip(*(columns[name] for name in ("exposure", "estimate", "lower", "upper")), strict=True)
    leads = [Figure(f"{-k} periods before", *figures) for k, *figures in rows if k < -1]
    nearest = tuple(leads[::-1][:_MOST_SHOWN])
    last = (Figure.of("1 period before", study.reaction.overall),) if study.reaction else ()
    excuse = "An intervention that reacts to a longer past would show so too, and is allowed for."
    where = "on outcomes before a unit first has the intervention"
    return PlaceboEstimates(nearest, last, study.p_value, where, excuse=excuse * switching)


def _shuffled(products: Floats, seed: int) -> Floats:
    """From (leads, units, switchers): the sums when each switcher's path goes to a random unit."""
    generator, (_, units, switchers) = np.random.default_rng(seed), products.shape
    dealt = np.array([generator.choice(units, switchers, replace=False) for _ in range(_SHUFFLES)])
    return products[:, dealt, np.arange(switchers)].sum(axis=2).T
