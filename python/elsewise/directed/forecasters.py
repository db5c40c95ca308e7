"""The fits that `impute` averages over.

A small panel cannot settle its factors, and an average over their number predicts better than the
best fit does. Averaging over lags as well adds nothing to that. Deviance overstates the evidence on
real panels, so the weights are tempered.
"""

from __future__ import annotations

import contextlib
from dataclasses import replace

import numpy as np

from elsewise.base.errors import ConvergenceError
from elsewise.data.blocks import Blocks
from elsewise.directed.fit import Fit
from elsewise.directed.kernel import prepare
from elsewise.directed.likelihood import Optimum
from elsewise.directed.search import OrderSearch

_MOST_CELLS = 2**13
_LAGS = 2
_TEMPERATURE = 100
_CLOSE = _TEMPERATURE / 5  # In deviance. The last of a factor's gain is mostly fitted noise.
_LEAST_WEIGHT = 0.1  # Of the largest.


def weigh_forecasters(search: OrderSearch, best: Optimum) -> tuple[Fit, ...]:
    """Empty where the chosen fit serves alone."""
    pilot, design = search.pilot, search.design
    missing = (~pilot.seen[: design.outcomes] & (pilot.rows >= 0)).any()
    if not (missing and design.linear and pilot.rows.size <= _MOST_CELLS):
        return ()
    fits = {best.system.order: best}
    for factors in range(search.most_factors + 1) if search.factors is None else [search.factors]:
        order = search.order(_LAGS if search.lags is None else search.lags, factors)
        near = next((f for known, f in search.fits.items() if known.factors == factors), None)
        with contextlib.suppress(ConvergenceError):
            fits[order] = search.fits.get(order) or search.fit(order, near, tolerance=_CLOSE)
    criteria = np.array([search.criterion(fitted) for fitted in fits.values()])
    weights = np.exp((criteria.min() - criteria) / _TEMPERATURE)
    members = []
    for weight, fitted in zip(weights.tolist(), fits.values(), strict=True):
        if weight >= _LEAST_WEIGHT:
            inputs = prepare(pilot, fitted.system)
            fit = Fit.of(fitted.system, fitted.parameters, inputs, Blocks([inputs]))
            members.append(replace(fit, weight=weight))
    return tuple(members) if len(members) > 1 else ()
