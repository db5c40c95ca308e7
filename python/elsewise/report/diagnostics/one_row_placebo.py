"""Placebos for one-row units: columns that the model says cannot move the outcome."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from elsewise.answers.fitted_rows import FittedRows
from elsewise.base.arrays import Booleans, Floats, Integers
from elsewise.report.diagnostics.one_row_residuals import given_the_rest
from elsewise.report.diagnostics.one_row_sample import Sample, Sites
from elsewise.report.diagnostics.regression import partial_out
from elsewise.report.diagnostics.subject import Cells, Moments, PlaceboEstimates

_MOST_PROXIES = 10
_MOST_CONTROLS = 40


def placebo_estimates(
    model: FittedRows, units: Sample, sites: Sites, cells: Cells
) -> PlaceboEstimates:
    coupling = model.estimates[0].parameters.coupling[sites.outcomes].toarray()
    exposures: dict[str, Floats] = {}
    remark = ""
    if len(sites.intervention) > 1:
        coupled = coupling[:, sites.intervention[:, 0]] != 0
        exposures = dict(_distant(cells.intervention, coupled))
        where = "at sites beyond the intervention's reach"
        if model.estimates[0].parameters.loadings.size:
            remark = _backward(coupling[:, sites.intervention[:, 0]])
    if not exposures:
        exposures = {
            f"proxy {model.encoder.columns[t]}": sites.values(t, units.observed)
            for t in sites.proxies[:_MOST_PROXIES]
        }
        where = "from the proxies to the outcome"
    if not exposures:
        exposures = {"the untreated who look treated": _look_alikes(sites, cells, units.rows.x)}
        where = "among untreated units"
    return PlaceboEstimates.of(
        _moments(model, units, sites.outcomes, exposures, coupling), where, remark=remark
    )


def _distant(intervention: Floats, coupled: Booleans) -> Iterator[tuple[str, Floats]]:
    """The nearest site on each side that is clear of every coupled one by a site to spare.

    A search may have missed a weak coupling next to those it found, and intervals allow for that.
    """
    reached = coupled | np.eye(len(coupled), dtype=bool)
    reached |= np.roll(reached, 1, axis=1) | np.roll(reached, -1, axis=1)
    offsets = np.arange(len(coupled)) - np.arange(len(coupled))[:, None]
    for side, sign in (("an earlier", -1), ("a later", 1)):
        distances = np.where(~reached & (sign * offsets > 0), sign * offsets, np.inf)
        if (found := np.isfinite(distances.min(axis=1))).any():
            exposure = np.where(found[:, None], intervention[distances.argmin(axis=1)], np.nan)
            yield f"the intervention at {side} site", exposure


def _backward(coupling: Floats) -> str:
    """A network couples both ways alike. A log with feedback couples an outcome to what follows."""
    later, earlier = (np.diagonal(coupling, offset).mean() for offset in (1, -1))
    if abs(later) < max(2 * abs(earlier), abs(np.diagonal(coupling).mean()) / 4):
        return ""
    return (
        "Outcomes are coupled to the next site's intervention. If sites are times, interventions "
        "react to outcomes, which `fit` mistakes for an effect: use `fit_panel`."
    )


def _look_alikes(sites: Sites, cells: Cells, x: Floats) -> Floats:
    """Of the units that had least of the intervention, marks the fifth expected to have most."""
    actual = cells.intervention
    proxies = [sites.values(t, x) for t in sites.proxies]
    filled = sites.values(sites.intervention, x)
    elsewhere = [filled.sum(axis=0) - filled] * (len(sites.intervention) > 1)
    expected = actual - partial_out(actual, [*cells.covariates, *proxies, *elsewhere])
    untreated = (actual <= np.nanmedian(actual)) & (actual < cells.levels[-1])
    cut = np.quantile(expected[untreated], 0.8) + 1e-9 * np.ptp(cells.levels)
    return np.where(untreated, expected > cut, np.nan)


def _moments(
    model: FittedRows,
    units: Sample,
    outcomes: Integers,
    exposures: dict[str, Floats],
    coupling: Floats,
) -> Moments:
    """Score tests: each exposure counts only for what the outcome's own terms do not explain."""
    x, loadings = units.rows.x, model.estimates[0].parameters.loadings
    factors, scale = x @ loadings, model.encoder.scale
    scores, scales = np.zeros((len(exposures), len(x))), np.zeros(len(exposures))
    varying = np.flatnonzero(~model.encoder.constant[outcomes])
    laws = given_the_rest(model, units.rows, outcomes[varying])
    for k, (site, t) in enumerate(zip(varying, outcomes[varying], strict=True)):
        strongest = np.argsort(-np.abs(coupling[site]), kind="stable")[:_MOST_CONTROLS]
        coupled = strongest[(coupling[site, strongest] != 0) & (strongest != t)]
        terms = np.column_stack(
            [laws.fields[:, k], x[:, coupled], factors - np.outer(x[:, t], loadings[t])]
        )
        residuals = (units.observed[:, t] - laws.means[:, k]) * scale[t]
        for number, exposure in enumerate(exposures.values()):
            cells = np.where(np.isfinite(residuals), exposure[site], np.nan)[None]
            if np.isfinite(cells).any():
                own = partial_out(cells, list(terms.T[:, None]), laws.variances[None, :, k])[0]
                scores[number] += own * np.nan_to_num(residuals)
                scales[number] += own @ own
    labels = [label for label, size in zip(exposures, scales, strict=True) if size]
    return Moments(labels, scores[scales > 0], scales[scales > 0])
