"""Encoders on other scales, since one wild value sets a column's mean and deviation."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from elsewise.base.arrays import Floats, Integers
from elsewise.data.encoding import Encoder


def rescaled(encoder: Encoder, means: Floats, deviations: Floats) -> Encoder:
    variables = []
    for variable in encoder.variables:
        own = encoder.positions([variable.name])
        centre, scale = tuple(means[own].tolist()), tuple(deviations[own].tolist())
        variables.append(replace(variable, means=centre, deviations=scale))
    return replace(encoder, variables=tuple(variables))


def scaled_by(encoder: Encoder, columns: Integers, values: Floats) -> Encoder:
    """With the moments of these `values` of some columns, where any that are not NaN differ."""
    means, deviations = encoder.centre.copy(), encoder.scale * ~encoder.constant
    for t, column in zip(columns, values.T, strict=True):
        if len(seen := column[~np.isnan(column)]) and np.ptp(seen):
            means[t], deviations[t] = seen.mean(), seen.std()
    return rescaled(encoder, means, deviations)


def unscaled(encoder: Encoder) -> Encoder:
    """Gives the model's columns in the user's units."""
    return rescaled(encoder, np.zeros(len(encoder.columns)), np.ones(len(encoder.columns)))
