"""What follows, for the moments, from how far a unit's past foretells its interventions.

A short panel hardly tells a hidden level from a carry-over by the moments alone. Both functions
here matter most there, and change nothing where interventions are given at random.
"""

from __future__ import annotations

import numpy as np

from elsewise.base.arrays import TINY, Floats
from elsewise.directed.gaussian.conditioning import Covariance
from elsewise.directed.gaussian.confounding import by_entry
from elsewise.directed.gaussian.response import Sample

_SLACK = 0.15  # The share of the foreseen part's deviation that a working equation may leave in.


def shown_loadings(
    pilot: Sample, residuals: Floats, covariance: Covariance, course: Floats
) -> Floats:
    """Each intervention's slope on what the earlier `residuals` say of a trait with this course.

    The last outcome and the earlier interventions are held, so feedback does not count as a trait.
    """
    series, seen, news = pilot.series, pilot.series.patterns.seen, np.zeros(residuals.shape)
    for units, cells, own in by_entry(covariance.matrix, seen):
        news[units, cells] = (
            residuals[units, cells] @ own.whitener.T * (own.whitener @ course[cells])
        )
    weights, slopes = seen[:, 1:] * seen[:, :-1] * series.weights[:, None], []
    for given in pilot.given[:, :, 0].swapaxes(0, 1):
        past = np.array(
            [news.cumsum(axis=1), series.outcomes, given, (given * seen).cumsum(axis=1)]
        )
        rows = _about_period_means(past[..., :-1], weights).reshape(len(past), -1)
        weighted = rows * weights.ravel()
        slopes.append(np.linalg.lstsq(weighted @ rows.T, weighted @ given[:, 1:].ravel())[0][0])
    return np.array(slopes)


def squared_slack(pilot: Sample) -> Floats:
    """For each intervention: a moment's squared bias, over the information on a level in them all.

    Surprises keep a little of what could be foreseen. That biases each product of one with a later
    innovation, as a level would but in no set pattern, and more units do not shrink it.
    """
    series, surprises = pilot.series, pilot.surprises[:, :, 0].swapaxes(0, 1)
    weights = series.patterns.seen * series.weights[:, None] * (surprises != 0)
    given = _about_period_means(pilot.given[:, :, 0].swapaxes(0, 1), weights)
    whole, unforeseen = (np.sum(each**2 * weights, axis=(1, 2)) for each in (given, surprises))
    rows = series.patterns.seen.sum(axis=1)
    pairs = max(np.average(rows * (rows - 1) / 2, weights=series.weights), 1)
    return _SLACK**2 * (whole / (unforeseen + TINY) - 1).clip(0) / pairs


def _about_period_means(cells: Floats, weights: Floats) -> Floats:
    """Of (series, units, periods) cells."""
    totals = np.sum(cells * weights, axis=-2, keepdims=True)
    return cells - totals / (weights.sum(axis=-2, keepdims=True) + TINY)
