"""Effects by group, totals, lifts and the rows left out, from every kind of table."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import elsewise as ew
from studies import LONG, WIDE, A, Y, long, wide, with_gaps

ON, OFF = {"a": 1}, {"a": 0}
FIGURES = ["estimate", "se", "lower", "upper"]


def figures(estimate):
    return [estimate.estimate, estimate.se, *estimate.interval()]


def labelled(frame, ids):
    segment = np.array(["north", "south", None, "east"])[ids % 4]
    return frame.assign(segment=segment, many=ids % 70)


@pytest.fixture(scope="module")
def frame():
    frame = long(150).sample(frac=1, random_state=0, ignore_index=True)
    return labelled(frame.assign(y=frame["y"] + 10), frame["id"])


@pytest.fixture(scope="module")
def panel(frame):
    return ew.fit_panel(frame, **LONG, lags=0, factors=0)


@pytest.fixture(scope="module")
def rows():
    frame = wide()
    frame[Y] += 10
    return labelled(frame, frame.index)


@pytest.fixture(scope="module")
def model(rows):
    return ew.fit(rows, **WIDE, covariates="v")


@pytest.mark.parametrize("kind", [("panel", "frame"), ("model", "rows")])
@pytest.mark.parametrize("column", ["segment", "many"])
def test_a_group_is_the_effect_among_its_units(kind, column, request):
    fitted, table = map(request.getfixturevalue, kind)
    found = fitted.effect(ON, OFF).by(column)
    assert list(found.columns) == [column, *FIGURES]
    assert len(found) == table[column].nunique(dropna=False)
    for _, group in found.iloc[[0, 1, -2, -1]].iterrows():
        mask = table[column].isna() if pd.isna(group[column]) else table[column] == group[column]
        own = fitted.effect(ON, OFF, units=mask)
        assert_allclose(group[FIGURES].astype(float), figures(own), rtol=1e-6)


def test_a_column_may_change_within_a_unit(panel):
    effect = panel.effect("observed", OFF)
    pd.testing.assert_frame_equal(effect.by("t").drop(columns="se"), effect.by_time)


def test_cohorts_are_the_units_first_treated_in_a_period(panel, frame):
    first = frame[frame["a"] == 1].groupby("id")["t"].min()
    found = panel.effect("observed", OFF).by_cohort.set_index("cohort")
    assert list(found.index) == sorted(first.unique())
    own = panel.effect("observed", OFF, units=first.index[first == 2].tolist())
    assert_allclose(found.loc[2], figures(own))


def test_a_panels_total_and_lift_follow_their_definitions(panel, frame):
    effect = panel.effect("observed", OFF)
    counted = frame[frame.sort_values("t").groupby("id")["a"].cummax().sort_index() == 1]
    assert_allclose(figures(effect.total), np.multiply(figures(effect), len(counted)))
    assert_allclose(figures(effect.per_treatment), figures(effect.total) / counted["a"].sum())
    assert_allclose(figures(panel.effect(OFF).per_treatment), figures(effect.per_treatment))
    ends = np.array([effect.estimate, *effect.interval(0.8)])
    found = [effect.lift.estimate, *effect.lift.interval(0.8)]
    assert_allclose(found, ends / (counted["y"].mean() - ends))


def test_a_lift_between_two_plans_allows_for_both_means(panel, frame):
    """With no lags, the second plan's mean is the observed one less the effect on the treated."""
    effect, treated = panel.effect(ON, OFF), panel.effect("observed", OFF)
    mean = frame["y"].mean() - treated.total.estimate / len(frame)
    assert effect.lift.estimate == pytest.approx(effect.estimate / mean)
    slope = frame["y"].mean() / mean**2
    assert effect.lift.se == pytest.approx(slope * effect.se, rel=0.02)


@pytest.mark.parametrize("none", ["a", "z"])
def test_a_categorys_treatments_do_not_depend_on_which_label_sorts_first(none, frame):
    labels = np.where(frame["a"] == 1, np.where(frame["t"] % 2, "u", "v"), none)
    model = ew.fit_panel(frame.assign(a=labels), **LONG, lags=0, factors=0)
    effect = model.effect("observed", {"a": none})
    assert effect.per_treatment.estimate == pytest.approx(effect.total.estimate / frame["a"].sum())


def test_one_row_totals_run_over_units_and_sites(model, rows):
    effect = model.effect("observed", OFF)
    counted = rows[rows[A].any(axis=1)]
    assert effect.total.estimate == pytest.approx(effect.estimate * counted[Y].size)
    treatments = counted[A].to_numpy().sum()
    assert effect.per_treatment.estimate == pytest.approx(effect.total.estimate / treatments)
    ratio = model.counterfactual(ON).mean.mean() / model.counterfactual(OFF).mean.mean()
    assert model.effect(ON, OFF).lift.estimate == pytest.approx(ratio - 1, rel=0.01)


def test_a_lift_is_unbounded_if_the_mean_may_be_zero(panel, frame):
    effect = panel.effect("observed", OFF)
    mean = effect.estimate / effect.lift.estimate
    shifted = ew.fit_panel(frame.assign(y=frame["y"] - mean + 0.01), **LONG, lags=0, factors=0)
    assert shifted.effect("observed", OFF).lift.interval() == (-np.inf, np.inf)


def test_what_has_no_answer_is_refused(panel, frame):
    effect = panel.effect({"a": [1, 0] * 3}, {"a": [0, 1] * 3})
    with pytest.raises(ValueError, match="same amount of 'a'"):
        _ = effect.per_treatment
    with pytest.raises(ValueError, match="Did you mean 'segment'"):
        effect.by("segmnet")
    with pytest.raises(ValueError, match="'row' has over 1000"):
        panel.effect(ON, data=long(200).assign(row=range(1200))).by("row")


def dask_frame(frame):
    return dd.from_pandas(frame, npartitions=3)


def as_pandas(result):
    return result.compute() if hasattr(result, "compute") else pl.DataFrame(result).to_pandas()


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas, dask_frame, "saved"])
def test_every_kind_of_table_agrees(convert, frame, rows, model, tmp_path):
    frame = with_gaps(frame, ["y"])
    frame.loc[frame["id"] == 7, "y"] += 100 * (-1) ** frame["t"]
    panel = ew.fit_panel(frame, **LONG, lags=0, factors=0, robust=True)
    for fitted, table in (model, rows), (panel, frame):
        expected = fitted.effect(ON, OFF)
        if convert == "saved":
            fitted.save(tmp_path / "model")
            effect = ew.load(tmp_path / "model").effect(ON, OFF)
        else:
            effect = fitted.effect(ON, OFF, data=convert(table))
        for name in "total", "per_treatment", "lift":
            assert_allclose(figures(getattr(effect, name)), figures(getattr(expected, name)), 1e-6)
        found = as_pandas(effect.by("segment"))
        assert found["segment"].tolist()[:3] == ["east", "north", "south"]
        assert_allclose(found[FIGURES], expected.by("segment")[FIGURES], 1e-6)
    left_out = as_pandas(effect.left_out).sort_values("t")
    assert left_out.to_numpy().tolist() == [[7, t, "whose unit is an outlier"] for t in range(6)]
    assert "Left out: 6 rows whose unit is an outlier." in repr(effect)
    assert len(as_pandas(panel.effect(ON, OFF, units=[1]).left_out)) == 0
