"""Refits of a one-row model without some of its units, and predictions for those."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from elsewise.answers.fitted_rows import FittedRows, fit_table
from elsewise.base.arrays import Floats, Integers
from elsewise.data.rows import Rows
from elsewise.data.tables import Table
from elsewise.report.diagnostics.check import Inapplicable
from elsewise.report.diagnostics.one_row_residuals import given_the_rest
from elsewise.report.diagnostics.one_row_sample import Sample
from elsewise.report.diagnostics.regression import mean_of
from elsewise.report.diagnostics.subject import DRAWS, HeldOut, folds

_MOST_REGRESSED = 2000


def held_out(
    model: FittedRows, units: Sample, targets: Integers, *, standardised: bool
) -> list[HeldOut]:
    if not len(targets):
        raise Inapplicable("No column has a mean to predict.")
    encoder, parts = model.encoder, []
    scale = np.ones(len(targets)) if standardised else encoder.scale[targets]
    for held in folds(len(units.rows), len(targets)):
        refit = _refit(model, np.sort(units.positions[~held]))
        if refit.encoder.columns != encoder.columns or refit.encoder.constant[targets].any():
            raise Inapplicable("Some value is too rare to be left out: a refit would not see it.")
        # The refit has an encoder of its own, with other means and deviations.
        stretch = encoder.scale / refit.encoder.scale
        shift = (encoder.centre - refit.encoder.centre) / refit.encoder.scale
        rows = units.rows.take(held)
        theirs = Rows(rows.x * stretch + shift, rows.keys, rows.weights)
        means, draws = _predictions(refit, theirs, targets)
        observed = units.observed[held][:, targets]
        own = observed * stretch[targets] + shift[targets]
        below, tied = np.zeros((2, *observed.shape))
        for draw in draws:
            gaps = draw - own
            below += gaps < -1e-9
            tied += np.abs(gaps) <= 1e-9
        predicted = (means - shift[targets]) / stretch[targets]
        baselines = _baselines(units.rows.x[~held], rows.x, targets, sites=not standardised)
        guesses = {name: (guess * scale).T for name, guess in baselines.items()}
        parts.append(HeldOut((observed * scale).T, (predicted * scale).T, below.T, tied.T, guesses))
    return parts


def _predictions(model: FittedRows, rows: Rows, targets: Integers) -> tuple[Floats, Floats]:
    """Encoded means and draws of these columns, each given the rest of its row."""
    laws, encoder = given_the_rest(model, rows, targets), model.encoder
    means, draws = laws.means.copy(), np.array([laws.draw(seed) for seed in range(DRAWS)])
    levels = (np.arange(DRAWS)[:, None, None] + 0.5) / DRAWS
    for each in model.log_linear:
        places, sites = np.nonzero(targets[:, None] == each.fits[0].regression.outcomes)
        own, columns = each.given_other_sites(rows)[sites].T, targets[places]
        for cells, values in ((means, own), (draws, each.noise.quantiles(levels, own, 0.0))):
            cells[..., places] = (values - encoder.centre[columns]) / encoder.scale[columns]
    return means, draws


def _refit(model: FittedRows, positions: Integers) -> FittedRows:
    support = {v.name: v.support for v in model.encoder.variables if not v.one_hot}
    options = replace(model.options, robust=False)  # Outliers have been left out already.
    return fit_table(Table.kept(model.table.take(positions)), model.roles, support, options)


def _baselines(kept: Floats, held: Floats, targets: Integers, *, sites: bool) -> dict[str, Floats]:
    means = mean_of(kept, 0)
    kept, held = kept - means, held - means
    own, means = held[:, targets], means[:, targets]
    found = {"the column's mean": np.broadcast_to(means, own.shape)}
    if sites and len(targets) > 1:
        elsewhere = (own.sum(axis=1, keepdims=True) - own) / (len(targets) - 1)
        found["the unit's mean at other sites"] = means + elsewhere
    if 1 < kept.shape[1] <= _MOST_REGRESSED:
        precision = np.linalg.inv(kept.T @ kept + np.eye(kept.shape[1]))
        errors = held @ precision[:, targets] / precision.diagonal()[targets]
        found["a linear regression on the rest"] = means + own - errors
    return found
