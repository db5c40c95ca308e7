"""Refits of a one-row model without some of its units, and predictions for those."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

import numpy as np

from elsewise.answers.plans import Plan
from elsewise.base.arrays import Floats, Integers
from elsewise.data.rows import Rows
from elsewise.report.diagnostics.check import Inapplicable
from elsewise.report.diagnostics.regression import mean_of
from elsewise.report.diagnostics.residuals import given_the_rest
from elsewise.report.diagnostics.subject import DRAWS, HeldOut, folds

if TYPE_CHECKING:
    from elsewise.api.model import Model

_MOST_REGRESSED = 2000


@dataclass(frozen=True)
class Units:
    """A model's rows but its outliers, in the order of their keys, and where each stood."""

    rows: Rows
    """A missing cell holds a posterior draw, which under the model is as good as the truth."""
    observed: Floats
    """As `rows.x`, but NaN where the table has no value."""
    positions: Integers

    @classmethod
    def of(cls, model: Model) -> Units:
        blocks = [block.with_distinct_keys() for block in model.rows.collect()]
        x = np.vstack([b.x if b.doubt is None else next(b.doubt.draws(1)) for b in blocks])
        observed = np.vstack([b.x if b.doubt is None else b.doubt.recorded for b in blocks])
        keys = np.concatenate([block.keys for block in model.rows.collect()])
        order = np.argsort(keys, kind="stable")
        if model.contamination:
            order = order[~model.outliers[order]]
        weights = None
        if any(block.weights is not None for block in blocks):
            each = [np.ones_like(b.x) if b.weights is None else b.weights for b in blocks]
            weights = np.vstack(each)[order]
        rows = Rows(np.asfortranarray(x[order]), keys[order], weights).with_distinct_keys()
        return cls(rows, observed[order], order)

    def planned(self, plan: Plan) -> Floats:
        settings = ((c, v if len(v) == 1 else v[self.positions]) for c, v in plan.settings)
        return Plan(tuple(settings)).apply(self.rows)


def held_out(model: Model, units: Units, targets: Integers, *, standardised: bool) -> list[HeldOut]:
    if not len(targets):
        raise Inapplicable("No column has a mean to predict.")
    encoder, parts = model.encoder, []
    scale = np.ones(len(targets)) if standardised else encoder.scale[targets]
    for held in folds(len(units.rows), len(targets)):
        refit = _refit(model, np.sort(units.positions[~held]))
        if refit.columns != model.columns or refit.encoder.constant[targets].any():
            raise Inapplicable("Some value is too rare to be left out: a refit would not see it.")
        # The refit has an encoder of its own, with other means and deviations.
        stretch = encoder.scale / refit.encoder.scale
        shift = (encoder.centre - refit.encoder.centre) / refit.encoder.scale
        rows = units.rows.take(held)
        laws = given_the_rest(
            refit, Rows(rows.x * stretch + shift, rows.keys, rows.weights), targets
        )
        observed = units.observed[held][:, targets]
        own = observed * stretch[targets] + shift[targets]
        below, tied = np.zeros((2, *observed.shape))
        for seed in range(DRAWS):
            gaps = laws.draw(seed) - own
            below += gaps < -1e-9
            tied += np.abs(gaps) <= 1e-9
        predicted = (laws.means - shift[targets]) / stretch[targets]
        baselines = _baselines(units.rows.x[~held], rows.x, targets, sites=not standardised)
        guesses = {name: (guess * scale).T for name, guess in baselines.items()}
        parts.append(HeldOut((observed * scale).T, (predicted * scale).T, below.T, tied.T, guesses))
    return parts


def _refit(model: Model, positions: Integers) -> Model:
    from elsewise.api.fit import fit

    roles = model.roles
    arguments: dict[str, Any] = {
        f.name: getattr(model.options, f.name) for f in fields(model.options)
    }
    arguments["robust"] = False  # Outliers have been left out already.
    for name in ("interventions", "outcomes", "covariates"):
        role = getattr(roles, name)
        arguments[name] = dict(role.groups) or list(role.names)
    return fit(
        model.table.take(positions),
        proxies=list(roles.proxies),
        condition_on=list(roles.conditioning),
        support={v.name: v.support for v in model.encoder.variables if not v.one_hot},
        **arguments,
    )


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
