"""Callaway and Sant'Anna's event study, and synthetic DiD with its placebo interval."""

import warnings

import diff_diff
import numpy as np
import pandas as pd

warnings.simplefilter("ignore")


def by_exposure(**columns):
    frame = pd.DataFrame(columns)
    frame["first"] = frame["time"].where(frame["a"] == 1).groupby(frame["unit"]).transform("min")
    frame = frame.fillna({"first": 0})

    def call():
        roles = "y", "unit", "time", "first"
        fit = diff_diff.CallawaySantAnna().fit(frame, *roles, aggregate="event_study")
        path = sorted(fit.event_study_effects.items())
        return np.array([each["effect"] for exposure, each in path if exposure >= 0])

    return call


def on_the_treated(**columns):
    frame = pd.DataFrame(columns)
    frame["ever"] = frame.groupby("unit")["a"].transform("max")
    after = sorted(set(frame["time"][frame["a"] == 1]))

    def call():
        fit = diff_diff.SyntheticDiD(seed=0).fit(frame, "y", "ever", "unit", "time", after)
        return fit.att, fit.se

    return call
