"""scikit-learn's estimators, with their defaults."""

import numpy as np
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer
from sklearn.linear_model import LogisticRegressionCV


def one_logistic(x):
    return lambda: LogisticRegressionCV().fit(x[:, 1:], x[:, 0]).coef_


def impute(x):
    limits = {"min_value": np.nanmin(x), "max_value": np.nanmax(x)}
    return lambda: IterativeImputer(**limits, random_state=0).fit_transform(x)
