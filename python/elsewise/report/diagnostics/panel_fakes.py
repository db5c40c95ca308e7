"""Placebos for panels: the intervention's effect on outcomes that came before it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from elsewise.base.arrays import Floats
from elsewise.report.diagnostics.check import SIGNIFICANCE, Inapplicable
from elsewise.report.diagnostics.regression import centred, partial_out, shifted
from elsewise.report.diagnostics.subject import Fakes, Moments

if TYPE_CHECKING:
    from elsewise.report.diagnostics.panel import PanelSubject

_FEEDBACK = 2  # The model lets an intervention react to this many earlier outcomes.
_TESTED = 3
_MOST_SHUFFLED_UNITS = 100
_SHUFFLES = 999


def fakes(subject: PanelSubject) -> Fakes:
    system = subject.model.fit.system
    if assignment := system.equation("assignment", subject.intervention):
        return _beyond_feedback(subject, system.equations.index(assignment))
    return _before_switches(subject)


def _beyond_feedback(subject: PanelSubject, equation: int) -> Fakes:
    """Does what was surprising in an intervention go with the noise of earlier outcomes?

    Given the unit's traits and its last outcomes it must not, whatever the feedback. Each draw of
    the traits makes that a regression on known quantities.
    """
    grid, design = subject.grid, subject.model.fit.design
    given = grid.values[subject.intervention]
    recent = {
        column: [shifted(grid.carried[column], lag) for lag in range(1, _FEEDBACK + 1)]
        for column in design.dynamic
    }
    past = [cells for lags in recent.values() for cells in lags]
    past += [shifted(grid.running_mean(column), 1) for column in design.dynamic]
    covariates = [grid.carried[column] for column in design.covariates]
    leads = range(1, _FEEDBACK + _TESTED + 1)
    scores, scales = np.zeros((len(leads), grid.units)), np.zeros(len(leads))
    for draw in subject.draws:
        surprise, noise = draw.residual[equation], draw.residual[subject.outcome]
        known = [*covariates, *(np.broadcast_to(trait, given.shape) for trait in draw.traits)]
        for k, lead in enumerate(leads):
            earlier = np.where(np.isfinite(surprise), shifted(noise, lead), np.nan)
            if lead <= _FEEDBACK:
                cells = np.where(np.isfinite(earlier), given, np.nan)
                exposure = partial_out(cells, [*known, *recent[subject.intervention]])
            else:
                exposure = np.where(np.isfinite(earlier), surprise, 0)
                earlier = partial_out(earlier, [*known, *past], draw.curvature[equation])
            scores[k] += (exposure * np.nan_to_num(earlier)).sum(axis=0)
            scales[k] += np.square(exposure).sum()
    if not scales[_FEEDBACK:].any():
        raise Inapplicable(
            f"An intervention may react to the last {_FEEDBACK} outcomes, so the test needs ones "
            "from further back, and the panel has none that the model explains."
        )
    where = f"on outcomes more than {_FEEDBACK} periods before the intervention"
    excused = int(np.count_nonzero(scales[:_FEEDBACK]))
    return Fakes(_moments(subject, leads, scores, scales), where, excused)


def _before_switches(subject: PanelSubject) -> Fakes:
    """With too few switches to model, no feedback is assumed, and the last outcomes count too."""
    grid, leads = subject.grid, range(1, _TESTED + 1)
    position = subject.model.fit.posterior(grid).position
    noise = subject.at(position).residual[subject.outcome]
    given = grid.carried[subject.intervention]
    switches = np.nan_to_num(given - shifted(given, 1))
    exposures = np.nan_to_num([shifted(switches, -lead) for lead in leads])
    switchers, usable = np.flatnonzero(switches.any(axis=0)), np.isfinite(noise)
    contrasts = np.array([centred(np.where(usable, each, np.nan)) for each in exposures])
    scales = np.square(contrasts).sum(axis=(1, 2))
    if not scales.any():
        raise Inapplicable("No outcome that the model explains comes before an intervention.")
    cells, shuffled, remark = centred(noise), None, ""
    if len(switchers) <= _MOST_SHUFFLED_UNITS:
        pool = np.flatnonzero(usable.any(axis=0) | switches.any(axis=0))
        shuffled = _shuffled(cells[:, pool].T @ exposures[..., switchers], subject.model.seed)
        if math.comb(len(pool), len(switchers)) < 1 / SIGNIFICANCE:
            remark = f"With only {len(pool)} units, the test can hardly reject."
    moments = _moments(subject, leads, (contrasts * cells).sum(axis=1), scales, shuffled)
    return Fakes(moments, "on outcomes before the intervention", remark=remark)


def _shuffled(products: Floats, seed: int) -> Floats:
    """From (leads, units, switchers): the sums when each switcher's path goes to a random unit."""
    generator, (_, units, switchers) = np.random.default_rng(seed), products.shape
    dealt = np.array([generator.choice(units, switchers, replace=False) for _ in range(_SHUFFLES)])
    return products[:, dealt, np.arange(switchers)].sum(axis=2).T


def _moments(
    subject: PanelSubject,
    leads: Sequence[int],
    scores: Floats,
    scales: Floats,
    shuffled: Floats | None = None,
) -> Moments:
    scale, kept = subject.model.encoder.scale, scales > 0
    return Moments(
        [f"{k} period{'s' * (k > 1)} before" for k, some in zip(leads, kept, strict=True) if some],
        scores[kept],
        scales[kept] * scale[subject.intervention] / scale[subject.outcome],
        None if shuffled is None else shuffled[:, kept],
    )
