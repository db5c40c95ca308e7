"""From grids to everything that the Gaussian estimator keeps."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np

from elsewise.base.arrays import TINY, Floats
from elsewise.data.blocks import Blocks
from elsewise.data.grid import Grid, from_first
from elsewise.data.plans import Plan
from elsewise.directed.design import PanelDesign
from elsewise.directed.estimation import MixedEstimate
from elsewise.directed.gaussian.absorbing import Absorbing
from elsewise.directed.gaussian.adoption import Adoption, Histories
from elsewise.directed.gaussian.baseline import Baseline, fit_baseline, refit_mean, start_baseline
from elsewise.directed.gaussian.g_estimation import fit_response
from elsewise.directed.gaussian.inputs import Block, Inputs, Reading, read_all
from elsewise.directed.gaussian.leads import Leads, estimate_leads, has_leads
from elsewise.directed.gaussian.predictions import Separated
from elsewise.directed.gaussian.process import Process
from elsewise.directed.gaussian.response import Response
from elsewise.directed.gaussian.scales import evened
from elsewise.directed.gaussian.series import Covariates, Series, by_outcome, compressed
from elsewise.directed.gaussian.strata import Strata
from elsewise.directed.gaussian.stratified import fit_stratified, with_counts
from elsewise.directed.gaussian.switching import Switching
from elsewise.directed.gaussian.tenure import Tenure
from elsewise.directed.gaussian.timing import Timing
from elsewise.directed.pilot import draw_pilot
from elsewise.directed.tenure_curves import learn_curves

MOST_CELLS = 512
"""Periods times outcomes. The cost grows as the cube, where the dynamic model's is linear."""
_LEAST_LEFT = 1e-6  # Of a column's sum of squares, in its variances.

Source = TypeVar("Source", Grid, Reading)
Read = TypeVar("Read", Histories, Block)


@dataclass(frozen=True)
class Dropout:
    """With no intervention, a unit whose outcomes stop before its rows is like an adopter."""

    adoption: Adoption

    @staticmethod
    def histories(grid: Grid, covariates: Covariates) -> Histories:
        seen = grid.seen[: grid.outcomes]
        exits = np.count_nonzero(from_first(np.logical_or.reduce(seen)[::-1]), axis=0)
        series = covariates.series(grid, grid.values[: grid.outcomes], seen)
        return Histories(series, exits, (grid.rows >= 0).T)

    def separate(self, process: Process, grid: Grid, _: Plan) -> Separated:
        shift = self.adoption.shift(process.baseline, self.histories(grid, process.covariates))
        shift = by_outcome(shift, grid.outcomes)
        return Separated(grid.seen[: grid.outcomes], shift, shift, np.zeros((1, *shift.shape)))


@dataclass(frozen=True)
class GaussianEstimate:
    design: PanelDesign
    process: Process
    effects: Absorbing | Switching | Dropout


def suits(design: PanelDesign) -> bool:
    """A state lets a hidden trait imitate a carry-over, unless it has an equation of its own."""
    modelled = (design.linear and not design.states) or _timing(design) is not None
    return _has_baseline(design) and modelled


def require_stratifiable(design: PanelDesign, ordered: bool) -> None:
    """`ordered` says that the caller asked for the dynamic model."""
    if ordered or (design.states and _timing(design) is None) or not _has_baseline(design):
        raise ValueError(
            "`strata` needs the flexible baseline, which does not serve `lags`, `factors`, "
            f"events, rates, more than {MOST_CELLS} periods times outcomes, or states under an "
            "intervention that switches back. Leave those out, or fit each stratum alone."
        )


def estimate_gaussian(grids: Blocks[Grid], pilot: Grid, design: PanelDesign) -> GaussianEstimate:
    timing = _timing(design)
    covariates = _covariates(grids, pilot, design, timing)
    tenure = _tenure(grids, design, covariates)
    if design.assignments and timing is None:
        return _switching(grids, pilot, design, covariates, tenure)
    read = Dropout.histories if timing is None else timing.histories
    process, histories = _process(grids, read, covariates, tenure)
    if timing is None:
        learn = tenure.adoption if tenure else Adoption.learn
        return GaussianEstimate(design, process, Dropout(learn(process, histories)))
    effects = Absorbing.learn(timing, process, grids, histories, tenure)
    return GaussianEstimate(design, process, effects)


def around_adoption(
    estimate: GaussianEstimate | MixedEstimate, grids: Blocks[Grid], column: int, outcome: int
) -> tuple[GaussianEstimate | MixedEstimate, Leads | None]:
    """The estimate for an event study's lags, and its leads before a yes or no first switches.

    Other fits impose a shape on the lags and keep no baseline of the periods before, so one is
    fitted, with any other intervention as a covariate.
    """
    design = estimate.design
    absorbing = design.assignment(column).absorbing
    reach = 1 if absorbing else 2  # Each costs power, which only the mean gaps have a need of.
    timing = Timing(column, absorbing or 1, design.states)
    if isinstance(estimate, GaussianEstimate) and isinstance(estimate.effects, Absorbing):
        process = estimate.process
        histories = grids.map(timing.histories, process.covariates)
    elif _has_baseline(design):
        others = tuple(other for other in design.interventions if other != column)
        covariates = _covariates(grids, draw_pilot(grids, design), design, timing, others)
        if not (absorbing or has_leads(grids.map(timing.histories, covariates), reach)):
            return estimate, None
        tenure = _tenure(grids, design, covariates)
        process, histories = _process(grids, timing.histories, covariates, tenure)
        if absorbing:
            effects = Absorbing.learn(timing, process, grids, histories, tenure)
            estimate = GaussianEstimate(design, process, effects)
    else:
        return estimate, None
    return estimate, estimate_leads(process, outcome, histories, reach)


def _has_baseline(design: PanelDesign) -> bool:
    """Means of gaps are unbiased for any outcome, but for one that ends its unit or is a rate."""
    special = design.events or any(link.exposure is not None for link in design.links)
    return not special and design.periods * design.outcomes <= MOST_CELLS


def _covariates(
    grids: Blocks[Grid],
    pilot: Grid,
    design: PanelDesign,
    timing: Timing | None,
    also: tuple[int, ...] = (),
) -> Covariates:
    columns = range(len(design.dynamic), len(design.supports))
    covariates = Covariates.learn(pilot, also + design.covariates, columns)
    if design.late_entry:
        fitted = timing.unaffected(pilot) if timing else pilot.seen[: design.outcomes]
        curves = learn_curves(pilot, np.logical_or.reduce(fitted), covariates.varying)
        covariates = replace(covariates, tenure_curves=curves[curves.any(axis=1)])
    if pilot.strata is None:
        return covariates
    means = np.pad(design.period_means, ((0, len(columns)), (0, 0)))
    given = *design.interventions, *design.covariates
    strata = Strata.learn(grids, means, design.outcomes, given)
    free = grids.sum(strata.left_of, means) > _LEAST_LEFT
    if not free[design.interventions].all():
        raise ValueError(
            "In each period an intervention is the same for all the units of a stratum, so its "
            "effect cannot be told from theirs. Name coarser `strata`, or pass them as `cluster`."
        )
    varying = tuple(column for column in covariates.varying if free[column])
    return replace(covariates, varying=varying, strata=strata)


def _timing(design: PanelDesign) -> Timing | None:
    if len(design.assignments) != 1 or not design.assignments[0].absorbing:
        return None
    return Timing(design.assignments[0].column, design.assignments[0].absorbing, design.states)


def _tenure(grids: Blocks[Grid], design: PanelDesign, covariates: Covariates) -> Tenure | None:
    return Tenure.learn(grids, covariates) if design.late_entry else None


def _process(
    grids: Blocks[Source],
    read: Callable[[Source, Covariates], Read],
    covariates: Covariates,
    tenure: Tenure | None,
    start: Baseline | None = None,
) -> tuple[Process, Blocks[Read]]:
    """Fitted to the series of what is `read` from the grids, which it gives too."""
    blocks = grids.map(read, covariates)
    series = blocks.map(_series)
    compact = compressed(series)
    if not covariates.strata:
        baseline = (
            tenure.baseline(series, compact, lambda own: _evenly(own, compressed(own)))
            if tenure
            else refit_mean(compact, _evenly(series, compact, start))
        )
        return Process.of(covariates, baseline, series, compact), blocks
    start = start or start_baseline(compact)
    strata = with_counts(covariates.strata, series, start)
    series = grids.map(read, replace(covariates, strata=strata)).map(_series)
    strata, baseline = fit_stratified(strata, series, start)
    covariates = replace(covariates, strata=strata)
    blocks = grids.map(read, covariates)
    series = blocks.map(_series)
    return Process.of(covariates, baseline, series, compressed(series)), blocks


def _evenly(
    series: Blocks[Series], compact: Blocks[Series], start: Baseline | None = None
) -> Baseline:
    plain = fit_baseline(compact, start)
    return fit_baseline(evened(series, plain), plain)


def _switching(
    grids: Blocks[Grid],
    pilot: Grid,
    design: PanelDesign,
    covariates: Covariates,
    tenure: Tenure | None,
) -> GaussianEstimate:
    if strata := covariates.strata:
        covariates = _process(grids, Dropout.histories, covariates, tenure)[0].covariates
    inputs = Inputs.learn(pilot, design, covariates)
    readings, few = read_all(grids, inputs), inputs.read(pilot)
    # The strata's effects first hold their mean response too, which is only noise to the moments.
    for _ in range(2 if strata else 1):
        fits = [
            _response(readings, few, inputs, covariates, k, tenure) for k in range(design.outcomes)
        ]
        effects = Switching(inputs, tuple(fit[0] for fit in fits), _typical(few))
        start, block = fits[0][1] if design.outcomes == 1 else None, effects.block(few, covariates)
        rough = _rough(block.series, covariates, tenure, start)
        effects = effects.with_heterogeneity(rough, Blocks([block]))
        read = partial(effects.cleared, rough)
        process, blocks = _process(readings, read, covariates, tenure, rough.baseline)
        covariates = process.covariates
    return GaussianEstimate(design, process, effects.learned(process, blocks))


def _rough(
    pilot: Series, covariates: Covariates, tenure: Tenure | None, baseline: Baseline | None
) -> Process:
    """Enough to clear blocks by, though it still holds units' own responses."""
    series, compact = Blocks([pilot]), Blocks([pilot.compressed()])
    if tenure:
        baseline = tenure.baseline(series, compact, lambda own: fit_baseline(compressed(own)))
    return Process.of(covariates, baseline or fit_baseline(compact), series, compact)


def _response(
    readings: Blocks[Reading],
    pilot: Reading,
    inputs: Inputs,
    covariates: Covariates,
    outcome: int,
    tenure: Tenure | None,
) -> tuple[Response, Baseline | None]:
    own = covariates.for_outcome(outcome)
    samples, few = readings.map(inputs.sample, own, outcome), inputs.sample(pilot, own, outcome)
    response, baseline = (
        (tenure.response(samples, few), None)
        if tenure
        else fit_response(samples, few.take(slice(None)), inputs)
    )
    if own.strata and pilot.grid.strata is not None:  # Their effects make the residuals small.
        left = 1 - own.strata.leverage(0, len(pilot.grid.strata))
        response = replace(response, covariance=response.covariance / left)
    return response, baseline


def _typical(reading: Reading) -> Floats:
    pilot, modifiers = reading.grid, reading.factors.dense()[:, 1:]
    present = (pilot.rows >= 0) * pilot.weights
    shares = np.array([present * pilot.varies(pilot.outcomes + k) for k in range(len(modifiers))])
    return np.sum(modifiers * shares[:, None], axis=(2, 3)) / shares.sum(axis=(1, 2))[:, None].clip(
        TINY
    )


def _series(block: Histories | Block) -> Series:
    return block.series
