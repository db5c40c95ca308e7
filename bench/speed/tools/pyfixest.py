"""Unit and period effects and a lag, with errors clustered by unit, rolled forward to an effect."""

import numpy as np
import pandas as pd
import pyfixest


def lagged_panel(start, **columns):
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
