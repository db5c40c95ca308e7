"""Regressions with fixed effects, and errors clustered by unit."""

import numpy as np
import pandas as pd
import pyfixest


def _coefficient(estimator, formula, columns, **options):
    frame = pd.DataFrame(columns)

    def call():
        lean = {"copy_data": False, "store_data": False, "lean": True}
        fit = estimator(formula, frame, vcov={"CRV1": "unit"}, **lean, **options)
        return fit.coef()["a"], fit.se()["a"]

    return call


def logit(**columns):
    return _coefficient(pyfixest.feglm, "y ~ a | unit + time", columns, family="logit")


def poisson(**columns):
    return _coefficient(pyfixest.fepois, "y ~ a | unit + time", columns)


def hazard(**columns):
    return _coefficient(pyfixest.feglm, "y ~ a | time", columns, family="logit")


def lagged_panel(start, **columns):
    """With a lag, rolled forward to an effect."""
    frame, powers = pd.DataFrame(columns), np.arange(columns["time"].max() + 1 - start)

    def call():
        # It is trusted that the rows are sorted and have no gaps.
        lagged = frame.assign(lag=frame["y"].shift())[frame["time"] > 0]
        lean = {"copy_data": False, "store_data": False, "lean": True, "fixef_rm": "none"}
        fit = pyfixest.feols("y ~ a + lag | unit + time", lagged, vcov={"CRV1": "unit"}, **lean)
        # The standard error leaves out the doubt about the lag's coefficient.
        build_up = np.cumsum(fit.coef()["lag"] ** powers).mean()
        return build_up * fit.coef()["a"], build_up * fit.se()["a"]

    return call
