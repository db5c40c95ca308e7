"""A mixed model with an intercept and a slope for each unit, and the unit's mean intervention."""

import numpy as np
import pandas as pd
from statsmodels.regression.mixed_linear_model import MixedLM


def unit_effects(**columns):
    frame = pd.DataFrame(columns)

    def call():
        share = frame.groupby("unit")["a"].transform("mean")
        terms = np.column_stack([np.ones(len(frame)), frame["a"], share])
        model = MixedLM(frame["y"].to_numpy(), terms, frame["unit"].to_numpy(), terms[:, :2])
        fit = model.fit(method="lbfgs")
        slopes = [effects.iloc[1] for _, effects in sorted(fit.random_effects.items())]
        return fit.fe_params[1] + np.array(slopes)

    return call
