"""Learning the model and the errors together, when no unit is known to be clean."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from elsewise.arrays import Floats
from elsewise.blocks import Blocks
from elsewise.correction.findings import PosteriorEstimator
from elsewise.correction.law import Chains, ErrorLaw, tally_of
from elsewise.correction.records import Reader, Records
from elsewise.correction.tails import count_residuals, learn_tails
from elsewise.design import Design
from elsewise.encoding import Encoder
from elsewise.errors import ConvergenceError
from elsewise.fitting import fit_design
from elsewise.marginal.fitting import choose_structures
from elsewise.marginal.trials import Trial
from elsewise.missing.completion import Gaps, find_gaps
from elsewise.missing.fitting import settle
from elsewise.model import Model
from elsewise.options import Options
from elsewise.posterior import Posterior
from elsewise.progress import advance
from elsewise.roles import Roles
from elsewise.supports import Levels
from elsewise.tables import Table

_MOST_ROUNDS = 200
_SPAN = 4  # Rounds over which the number of errors must hold still.
_CLIP, _GROSS = 2.5, 4.0  # In standard deviations.
_WIDEST_TAIL = 3.0  # Noise that is stretched further could pass for any error.
_MOST_CLIPPINGS = 30


def learn_together(
    records: Blocks[Records], reader: Reader, roles: Roles, options: Options, table: Table
) -> tuple[Model, PosteriorEstimator]:
    """Stochastic EM on a structure chosen from the record, then a new choice from the true rows."""
    encoder = reader.encoder
    gaps = find_gaps(records.map(Records.suspect_rows), doubting=encoder)
    chains = gaps.map(_first_guess, encoder, reader.covariates)
    design = Design.of_rows(chains.map(Chains.rows), encoder, roles)
    trial = choose_structures(design, options)[0].trial
    law = ErrorLaw.vague(design, reader.covariates, blind=True)
    totals: list[float] = []
    plain = Posterior.of(trial.layout.conditionals(trial.point), encoder.owners, options.seed)
    errors = law.applied_to(plain, plain.tails)
    while not _holds_still(totals):
        chains = chains.map(Chains.advanced, errors, len(totals))
        tally = chains.sum(tally_of)
        law = law.updated(tally)
        totals.append(float(tally.errors.sum()))
        design = Design.of_rows(chains.map(Chains.rows), encoder, roles)
        trial = Trial.fit(design, trial.layout, trial.point)
        errors = replace(errors, conditionals=trial.layout.conditionals(trial.point))
        residuals = design.rows.sum(count_residuals, errors)
        errors = law.applied_to(errors, learn_tails(residuals, widest=_WIDEST_TAIL))
        advance()
    if options.identifies(roles):
        # Standard errors need the record itself, and draws that follow the model to the letter.
        estimates = settle(design, gaps, options, law.applied_to(plain, plain.tails))
        model = Model(design, options, estimates, table)
    else:
        model = fit_design(design, options, table)
    return model, PosteriorEstimator(replace(errors, conditionals=model.posterior.conditionals))


def _holds_still(totals: list[float]) -> bool:
    """Whether the expected number of errors has moved by no more than its own noise, or by 2%."""
    if len(totals) == _MOST_ROUNDS:
        raise ConvergenceError(
            f"The number of errors did not settle in {_MOST_ROUNDS} rounds, so the table alone "
            "cannot tell errors from noise. Mark some units as `clean`."
        )
    if len(totals) < 2 * _SPAN:
        return False
    now, before = totals[-1], totals[-1 - _SPAN]
    return abs(now - before) <= max(0.02 * now, math.sqrt(now), 1)


def _first_guess(gaps: Gaps, encoder: Encoder, doubted: tuple[Hashable, ...]) -> Chains:
    """The record, with a missing or gross value at its column's mean."""
    x = np.nan_to_num(gaps.partial.x)
    for t in encoder.positions(doubted):
        if not isinstance(support := encoder.supports[t], Levels):
            x[:, t] = np.where(np.abs(x[:, t]) > _GROSS, 0, support.nearest(x[:, t]))
    return Chains(gaps, x)


def resistant_encoder(
    encoder: Encoder, tables: Blocks[Table], doubted: tuple[Hashable, ...]
) -> Encoder:
    """One whose scales leave out gross errors, which would dwarf the spread of the true values."""
    numeric = [
        variable
        for variable in map(encoder.variable, doubted)
        if any(variable.deviations) and not isinstance(variable.support, Levels)
    ]
    if not numeric:
        return encoder
    values = tables.map(_numbers, [variable.name for variable in numeric])
    centre, scale = np.array([variable.means + variable.deviations for variable in numeric]).T

    def within(reach: float) -> tuple[Floats, Floats]:
        counts, totals, squares = values.sum(_clipped_moments, centre, reach * scale)
        spread = np.sqrt((squares / counts - (totals / counts) ** 2).clip(0))
        varies = spread > 1e-7 * scale  # A column that is nearly always one value keeps its scale.
        return centre + varies * totals / counts, np.where(varies, spread, scale)

    for _ in range(_MOST_CLIPPINGS):
        before, (centre, scale) = scale, within(_CLIP)
        if (scale > 0.98 * before).all():
            break
    rescaled = {
        variable.name: replace(variable, means=(mean,), deviations=(deviation,))
        for variable, mean, deviation in zip(
            numeric, *(part.tolist() for part in within(_GROSS)), strict=True
        )
    }
    return Encoder(tuple(rescaled.get(variable.name, variable) for variable in encoder.variables))


def _numbers(table: Table, names: list[Hashable]) -> Floats:
    return np.array([table.cells(name).values for name in names]).T


def _clipped_moments(x: Floats, centre: Floats, reach: Floats) -> tuple[Floats, Floats, Floats]:
    kept = np.abs(x - centre) <= reach
    departures = np.where(kept, x - centre, 0)
    return kept.sum(axis=0), departures.sum(axis=0), np.square(departures).sum(axis=0)
