"""Learning the model and the errors together, when no unit is known to be clean."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator
from dataclasses import replace

from elsewise.base.progress import advance
from elsewise.correction.findings import PosteriorEstimator
from elsewise.correction.law import Chains, ErrorLaw, change_in_errors, tally_of
from elsewise.correction.records import Reader, Records
from elsewise.correction.scales import Scales
from elsewise.correction.tails import count_residuals, learn_tails
from elsewise.data.blocks import Blocks
from elsewise.data.design import Design
from elsewise.data.options import Options
from elsewise.data.roles import Roles
from elsewise.graphical.causal.fitting import find_accounts, is_directed
from elsewise.graphical.causal.moments import Moments
from elsewise.graphical.estimate import Estimate, pooled_conditionals
from elsewise.graphical.marginal.fitting import choose_structures, fit_marginal
from elsewise.graphical.marginal.trials import Trial
from elsewise.graphical.missing.completion import Gaps, find_gaps
from elsewise.graphical.missing.fitting import fit_to_records
from elsewise.graphical.regression.fitting import fit_modifiers
from elsewise.graphical.regression.shrinkage import RegressionFit
from elsewise.solve.em import Round, Trend, run_em
from elsewise.solve.posterior import MeasurementModel

_MOST_ROUNDS = 200
_SPAN = 4  # Rounds over which the number of errors must hold still.
_WIDEST_TAIL = 3.0  # Noise that is stretched further could pass for any error.


def learn_together(
    records: Blocks[Records],
    reader: Reader,
    scales: Scales,
    roles: Roles,
    options: Options,
) -> tuple[Design, tuple[Estimate, ...], PosteriorEstimator]:
    """Stochastic EM on a structure chosen from the record, then a new choice from the true rows."""
    encoder = reader.encoder
    gaps = find_gaps(records.map(Records.suspect_rows), all_suspect=encoder)
    chains = gaps.map(_start, scales)
    design = Design.of_rows(chains.map(Chains.rows), encoder, roles)
    trial = choose_structures(design, options)[0].trial
    plain = MeasurementModel.of(
        trial.layout.conditionals(trial.point), encoder.owners, options.seed
    )
    held = _modifying_levels(design, options)
    fallible = [name for name in reader.covariates if name not in held]
    design, law, errors = run_em(
        _rounds(chains, trial, ErrorLaw.vague(design, fallible, scales), plain),
        _MOST_ROUNDS,
        failure="The table alone cannot tell errors from noise, so mark some units as `clean`.",
    )
    if options.identifies(roles):
        # Standard errors need the record itself, and draws that follow the model to the letter.
        estimates = fit_to_records(design, gaps, options, law.applied_to(plain, plain.tails))
    else:
        estimates = fit_marginal(design, options)
    pooled = pooled_conditionals(estimates[0].parameters, design.supports)
    return design, estimates, PosteriorEstimator(replace(errors, conditionals=pooled))


def fit_interactions(design: Design, options: Options) -> tuple[RegressionFit, ...]:
    """How effects vary with the covariates, in a draft of the true rows."""
    if not is_directed(design, options):
        return fit_modifiers(design, options, None, None)
    moments = Moments.of(design, options.seed)
    return fit_modifiers(design, options, moments, find_accounts(moments, options)[0])


def _modifying_levels(design: Design, options: Options) -> set[Hashable]:
    """The discrete covariates that an effect clearly varies with.

    A quadratic density has no place for that, and would relabel the units that respond differently.
    """
    encoder, fits = design.encoder, fit_interactions(design, options)
    columns = [t for fit in fits for t in fit.clear_modifiers() if encoder.supports[t].discrete]
    return {encoder.variables[encoder.owners[t]].name for t in columns}


def _rounds(
    chains: Blocks[Chains], trial: Trial, law: ErrorLaw, plain: MeasurementModel
) -> Iterator[Round[tuple[Design, ErrorLaw, MeasurementModel]]]:
    """Each draws the true rows, and refits to them the law, the parameters and the tails."""
    errors, trend = law.applied_to(plain, plain.tails), Trend(_SPAN)
    for done in itertools.count():
        chains = chains.map(Chains.advanced, errors, done)
        law = law.updated(tally := chains.sum(tally_of))
        design = Design.of_rows(chains.map(Chains.rows), trial.design.encoder, trial.design.roles)
        trial = Trial.fit(design, trial.layout, trial.point)
        errors = replace(errors, conditionals=trial.layout.conditionals(trial.point))
        residuals = design.rows.sum(count_residuals, errors)
        errors = law.applied_to(errors, learn_tails(residuals, widest=_WIDEST_TAIL))
        advance()
        yield Round((design, law, errors), change_in_errors(tally.errors, trend), 1)


def _start(gaps: Gaps, scales: Scales) -> Chains:
    return Chains(gaps, scales.first_guess(gaps.partial.x))
