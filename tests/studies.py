"""Two small clean tables, whose numbers float32 holds exactly."""

import numpy as np
import pandas as pd

A, Y = ["a0", "a1", "a2"], ["y0", "y1", "y2"]
WIDE = {"interventions": {"a": A}, "outcomes": {"y": Y}}
LONG = {"unit": "id", "time": "t", "outcomes": "y", "interventions": "a", "covariates": "v"}


def rounded(values):
    return np.round(values * 64) / 64


def wide(units=211, seed=0):
    rng = np.random.default_rng(seed)
    hidden, v = rng.normal(size=(2, units, 1))
    a = (hidden + rng.normal(size=(units, 3)) > 0).astype(float)
    y = a + hidden + v / 2 + rng.normal(size=(units, 3))
    return pd.DataFrame(rounded(np.hstack([v, a, y])), columns=["v", *A, *Y])


def long(units=53, periods=6, seed=0):
    rng = np.random.default_rng(seed)
    hidden, v = rng.normal(size=(units, 1)), rng.normal(size=(units, periods))
    a = (hidden + rng.normal(size=v.shape) > 0).astype(float)
    y = a + hidden + v / 2 + rng.normal(size=v.shape)
    ids, times = np.indices(v.shape).reshape(2, -1)
    values = {name: rounded(cells).ravel() for name, cells in {"v": v, "a": a, "y": y}.items()}
    return pd.DataFrame({"id": ids, "t": times} | values)


def with_gaps(frame, columns, every=13):
    frame = frame.copy()
    for offset, column in enumerate(columns):
        frame.loc[frame.index[3 + offset :: every], column] = np.nan
    return frame
