"""Clusters, sampling weights and anticipation."""

from pathlib import Path

import dask.dataframe as dd
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import clusters
import elsewise as ew
from clusters import ROLES

OFF = {"a": 0}
# The default estimator, and the mixed model that an order asks for.
ENGINES = pytest.mark.parametrize("order", [{}, {"lags": 0, "factors": 0}], ids=["auto", "fixed"])


def effect(frame, **options):
    return ew.fit_panel(frame, **ROLES, **options).effect("observed", OFF)


def test_a_policy_by_state_has_the_states_error():
    frame = pd.read_csv(Path(__file__).parent / "cases" / "policy_by_state.csv")
    assert effect(frame, cluster="state").se == pytest.approx(0.16, abs=0.035)


@ENGINES
@pytest.mark.parametrize("switching", [False, True])
def test_few_unequal_clusters_cover(order, switching):
    covered = 0
    for seed in range(50):
        frame, truth = clusters.by_state(seed, clusters=12, unequal=True, switching=switching)
        lower, upper = effect(frame, cluster="state", **order).per_treatment.interval()
        covered += lower <= truth <= upper
    assert covered >= 43


@ENGINES
def test_a_cluster_for_each_unit_changes_little(order):
    frame = clusters.by_state(0, clusters=400)[0]
    assert effect(frame, cluster="unit", **order).se == pytest.approx(
        effect(frame, **order).se, 0.1
    )


@pytest.mark.parametrize("kind", ["adoption", "switching", "yes or no"])
def test_whole_weights_are_repeated_units(kind):
    order = {"lags": 0, "factors": 0}  # Repeats would pass for evidence of a higher one.
    frame = clusters.weighted(0, switching=kind != "adoption")[0]
    frame["y"] = frame["y"] > 1 if kind == "yes or no" else frame["y"]
    repeated = frame.loc[frame.index.repeat(frame["size"])]
    repeated["unit"] += 1000 * repeated.groupby(["unit", "time"]).cumcount()
    found, expected = effect(frame, weights="size", **order), effect(repeated, **order)
    assert found.estimate == pytest.approx(expected.estimate, abs=0.1 * found.se)
    assert found.total.estimate == pytest.approx(expected.total.estimate, abs=0.1 * found.total.se)
    assert found.se > 1.4 * expected.se


@ENGINES
def test_a_weight_of_zero_drops_a_unit_and_says_so(order):
    frame = clusters.weighted(0)[0]
    found = effect(
        frame.assign(size=frame["size"] * (frame["unit"] >= 20)), weights="size", **order
    )
    expected = effect(frame[frame["unit"] >= 20], weights="size", **order)
    assert found.estimate == pytest.approx(expected.estimate, abs=0.05 * found.se)
    assert set(found.left_out["reason"]) == {"whose unit has a weight of zero"}


def test_anticipation_is_an_earlier_adoption():
    frame = clusters.by_state(0)[0]
    moved = frame.assign(
        a=frame.groupby("unit")["a"]
        .shift(-2)
        .fillna(frame["a"].groupby(frame["unit"]).transform("max"))
    )
    found, expected = effect(frame, anticipation=2), effect(moved)
    assert_allclose(found.by_exposure, expected.by_exposure, atol=0.1 * found.se)


@ENGINES
def test_tables_and_files_agree(order, tmp_path):
    frame = clusters.by_state(0)[0].sample(frac=0.95, random_state=0)
    frame = frame.assign(size=1 + frame["unit"] % 5, state="s" + frame["state"].astype(str))
    told = {"cluster": "state", "weights": "size", "anticipation": 1} | order
    model = ew.fit_panel(frame, **ROLES, **told)
    assert "clustered by state" in model.summary()
    model.save(tmp_path / "model")
    expected = model.effect("observed", OFF).total.interval()
    others = [effect(table, **told) for table in (pl.from_pandas(frame), dd.from_pandas(frame, 3))]
    for found in *others, ew.load(tmp_path / "model").effect("observed", OFF):
        assert_allclose(found.total.interval(), expected, rtol=1e-3)


@pytest.mark.parametrize("convert", [pd.DataFrame, lambda frame: dd.from_pandas(frame, 2)])
@pytest.mark.parametrize(
    ("column", "told", "message"),
    [
        (lambda f: f["time"], "cluster", "'x' changes within unit"),
        (lambda f: f["time"], "weights", "'x' changes within unit"),
        (lambda f: 1, "cluster", "'x' has only one cluster"),
        (lambda f: f["state"] % 2, "cluster", "'a' changes in only one cluster of 'x'"),
        (lambda f: f["state"].mask(f.index == 5), "cluster", "'x' is missing in row 5"),
        (lambda f: f["state"].mask(f.index == 5), "weights", "'x' is missing in row 5"),
        (lambda f: -1.5, "weights", "'x' is -1.5 in row 0"),
        (lambda f: 0, "weights", "Every weight in 'x' is zero"),
        (lambda f: "heavy", "weights", "must be numbers"),
    ],
)
def test_bad_columns_are_named(column, told, message, convert):
    with pytest.raises((ValueError, TypeError), match=message):
        effect(convert(clusters.by_state(0)[0].assign(x=column)), **{told: "x"})


def test_bad_arguments_are_named():
    frame = clusters.by_state(0, switching=True)[0]
    with pytest.raises(ValueError, match="never switches back, but 'a'"):
        effect(frame, anticipation=1)
    with pytest.raises(ValueError, match="`anticipation=99`, no unit has a row from before"):
        effect(clusters.by_state(0)[0], anticipation=99)
    with pytest.raises(ValueError, match="Did you mean 'state'"):
        effect(frame, cluster="stat")
    with pytest.raises(TypeError, match="names a column"):
        effect(frame, weights=frame["state"])
