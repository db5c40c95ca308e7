"""A covariate that the fit absorbed is never silently ignored in other data."""

import dask.dataframe as dd
import pytest
from numpy.testing import assert_allclose

import elsewise as ew
from studies import LONG, long

FRAME = long().assign(
    born=lambda f: f["id"] % 7 * 1.5,
    age=lambda f: f["id"] % 5 + f["t"] * 1.5,
    twice=lambda f: 2 * f["v"] + f["t"],
    region=lambda f: (f["id"] % 3).map({0: "east", 1: "north", 2: "west"}),
)
ABSORBED = ["born", "age", "twice", "region"]


@pytest.fixture(scope="module")
def model():
    return ew.fit_panel(FRAME, **LONG | {"covariates": ["v", *ABSORBED]}, lags=1, factors=0)


@pytest.mark.parametrize("hold", [lambda f: f, lambda f: dd.from_pandas(f, npartitions=2)])
@pytest.mark.parametrize("column", ABSORBED)
def test_it_may_not_vary_freely(model, column, hold):
    changed = FRAME.copy()
    changed.loc[3, column] = FRAME.loc[10, column]
    with pytest.raises(ValueError, match=f"covariate '{column}.* in the fitted table"):
        model.counterfactual({"a": 1}, data=hold(changed))


@pytest.mark.parametrize("rows", [6, 15, len(FRAME)])
def test_any_part_of_the_fitted_table_passes(model, rows):
    found = model.counterfactual({"a": 1}, data=FRAME[:rows]).mean
    assert_allclose(found[:6], model.counterfactual({"a": 1}).mean[:6])
