"""Learning the model and the errors together, when no unit is known to be clean."""

from __future__ import annotations

import math
from dataclasses import replace

from elsewise.api.fit import fit_design
from elsewise.api.model import Model
from elsewise.base.errors import ConvergenceError
from elsewise.base.progress import advance
from elsewise.correction.findings import PosteriorEstimator
from elsewise.correction.law import Chains, ErrorLaw, tally_of
from elsewise.correction.records import Reader, Records
from elsewise.correction.scales import Scales
from elsewise.correction.tails import count_residuals, learn_tails
from elsewise.data.blocks import Blocks
from elsewise.data.design import Design
from elsewise.data.options import Options
from elsewise.data.roles import Roles
from elsewise.data.tables import Table
from elsewise.graphical.marginal.fitting import choose_structures
from elsewise.graphical.marginal.trials import Trial
from elsewise.graphical.missing.completion import Gaps, find_gaps
from elsewise.graphical.missing.fitting import settle
from elsewise.graphical.posterior import Posterior

_MOST_ROUNDS = 200
_SPAN = 4  # Rounds over which the number of errors must hold still.
_WIDEST_TAIL = 3.0  # Noise that is stretched further could pass for any error.


def learn_together(
    records: Blocks[Records],
    reader: Reader,
    scales: Scales,
    roles: Roles,
    options: Options,
    table: Table,
) -> tuple[Model, PosteriorEstimator]:
    """Stochastic EM on a structure chosen from the record, then a new choice from the true rows."""
    encoder = reader.encoder
    gaps = find_gaps(records.map(Records.suspect_rows), doubting=encoder)
    chains = gaps.map(_start, scales)
    design = Design.of_rows(chains.map(Chains.rows), encoder, roles)
    trial = choose_structures(design, options)[0].trial
    law = ErrorLaw.vague(design, reader.covariates, scales)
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


def _start(gaps: Gaps, scales: Scales) -> Chains:
    return Chains(gaps, scales.first_guess(gaps.partial.x))
