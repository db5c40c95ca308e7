"""Fits on a small cluster of worker processes, against the same fits in memory."""

import pickle
import subprocess
import sys
from itertools import pairwise

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import elsewise as ew
from elsewise.cluster import spread
from panel_scenarios import spells
from shop_scenarios import churn, clicks, spend
from studies import LONG, WIDE, A, long, wide, with_gaps

CLOSE = {"rtol": 1e-6, "atol": 1e-6}
BASIS = np.repeat(np.eye(3), [1, 3, 3], axis=0)
ON, OFF = {"a": 1}, {"a": 0}


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def workers(client):
    with dask.config.set(scheduler=client), client.as_current():
        yield client


def uneven(frame, shares=(0, 0.3, 0.3, 0.31)):
    """Partitions that are empty, of one row, short and long."""
    cuts = sorted([0, 1, *(int(share * len(frame)) for share in shares), len(frame)])
    parts = [dask.delayed(frame.iloc[a:b]) for a, b in pairwise(cuts)]
    return dd.from_delayed(parts, frame.iloc[:0])


def same_frame(lazy, frame, by=None):
    assert isinstance(lazy, dd.DataFrame)
    found = lazy.compute()
    assert list(found.columns) == list(lazy.columns)
    if by:
        found, frame = (each.sort_values(by).reset_index(drop=True) for each in (found, frame))
    assert_frame_equal(found, frame, check_dtype=False, check_index_type=False, **CLOSE)


def same_effect(found, expected):
    assert_allclose([found.estimate, found.se], [expected.estimate, expected.se], **CLOSE)


def same_error(call, frame):
    with pytest.raises((ValueError, TypeError)) as expected:
        call(frame)
    with pytest.raises(expected.type) as found:
        call(uneven(frame))
    assert str(found.value) == str(expected.value)


def labelled():
    """The label "west" and the index's names occur in the last partition alone."""
    frame = wide().assign(kind=["north", "south"] * 90 + ["west"] * 31)
    return frame.set_axis(pd.Index([f"unit {i}" for i in range(len(frame))], name="name"))


def spoiled(frame, columns):
    frame.loc[frame.index[-3:], columns] += 40
    return frame


def panel():
    frame = with_gaps(long(), ["y"]).drop([8, 100]).sample(frac=1, random_state=0)
    return frame.assign(id="u" + frame["id"].astype(str))


def test_importing_the_package_leaves_dask_alone():
    check = "import sys, elsewise; sys.exit('dask' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


def test_one_row_answers_agree_and_are_lazy(workers, tmp_path):
    frame = with_gaps(labelled(), ["y1", "kind"], every=300)
    model, expected = ew.fit(uneven(frame), **WIDE), ew.fit(frame, **WIDE)
    assert_allclose(model.coupling, expected.coupling, **CLOSE)
    effect, truth = model.effect(ON, OFF), expected.effect(ON, OFF)
    same_effect(effect, truth)
    same_frame(effect.by_unit, truth.by_unit, by="name")
    same_frame(model.impute(), expected.impute())
    what_if, truth = model.counterfactual(ON), expected.counterfactual(ON)
    assert isinstance(what_if.mean, da.Array)
    assert_allclose(what_if.mean.compute(), truth.mean, **CLOSE)
    what_if.to_frame().to_parquet(tmp_path)
    same_frame(dd.read_parquet(tmp_path), truth.to_frame(), by="name")


@pytest.mark.parametrize(
    "options",
    [
        {"unit_fields": ew.Subspace(BASIS, bound=2), "couplings": ew.RowBall(3)},
        {"unit_fields": ew.Shared(), "condition_on": ["v"]},
        {"robust": True},
    ],
)
def test_options_agree_on_the_local_scheduler(options):
    frame = spoiled(wide(), "y0") if "robust" in options else wide()
    model, expected = ew.fit(uneven(frame), **WIDE, **options), ew.fit(frame, **WIDE, **options)
    assert_allclose(model.coupling, expected.coupling, **CLOSE)
    assert_allclose(model.unit_field.compute(), expected.unit_field, **CLOSE)
    same_effect(model.effect(ON, OFF), expected.effect(ON, OFF))
    assert_allclose(
        dask.compute(*model.counterfactual(ON).interval()),
        expected.counterfactual(ON).interval(),
        **CLOSE,
    )
    if "robust" in options:
        assert np.array_equal(model.outliers.compute(), expected.outliers)
        assert expected.outliers.any()


@pytest.mark.parametrize(
    "fields", [ew.Subspace(BASIS, bound=2), ew.SparseCombination(BASIS, 2, bound=2)]
)
def test_the_joint_method_agrees_though_rows_repeat(fields, monkeypatch):
    monkeypatch.setattr("elsewise.paper.joint_estimate.REFITS", 2)
    frame = wide(101) > 0.5
    options = WIDE | {"unit_fields": fields, "couplings": ew.Sparse(0, bound=1), "method": "joint"}
    model, expected = ew.fit(uneven(frame, [0.5]), **options), ew.fit(frame, **options)
    assert_allclose(model.coupling, expected.coupling, **CLOSE)
    same_effect(model.effect(ON, OFF), expected.effect(ON, OFF))


def test_corrected_errors_agree():
    frame = wide().assign(w=lambda f: f["v"] + f["y0"] > 0, sure=np.arange(211) < 150)
    frame.loc[200:, "v"] += 5
    lazy, options = uneven(frame), WIDE | {"covariates": ["v", "w"]}
    found = ew.correct_errors(lazy, clean=lazy["sure"], **options)
    expected = ew.correct_errors(frame, clean="sure", **options)
    assert_allclose(found.errors.compute(), expected.errors, **CLOSE)
    assert_allclose(found.probability.compute(), expected.probability, **CLOSE)
    same_frame(found.corrected, expected.corrected)
    same_effect(found.model.effect(ON), expected.model.effect(ON))


def test_plans_and_units_may_be_dask_series_cut_in_another_way():
    frame = labelled()
    other = dd.from_pandas(frame, npartitions=3, sort=False)
    model, expected = ew.fit(uneven(frame), **WIDE), ew.fit(frame, **WIDE)
    same_effect(
        model.effect({"a": 1 - other[A]}, {"a0": other["a1"]}, units=other["v"] > 0),
        expected.effect({"a": 1 - frame[A]}, {"a0": frame["a1"]}, units=frame["v"] > 0),
    )
    ids = ["unit 0", "unit 200"]
    same_effect(model.effect(ON, OFF, units=ids), expected.effect(ON, OFF, units=ids))
    with pytest.raises(ValueError, match="'unit 999', which is not a unit"):
        model.effect(ON, OFF, units=["unit 999"])
    with pytest.raises(ValueError, match="index that does not match"):
        model.counterfactual({"a0": dd.from_pandas(frame["a1"][::-1], 2, sort=False)})


def test_files_with_no_index_name_units_by_position(tmp_path):
    dd.from_pandas(wide(), npartitions=3).to_parquet(tmp_path, write_index=False)
    model = ew.fit(dd.read_parquet(tmp_path).query("v > -1"), **WIDE)
    expected = ew.fit(wide().query("v > -1").reset_index(drop=True), **WIDE)
    same_frame(model.effect(ON).by_unit, expected.effect(ON).by_unit, by="unit")


def test_panel_answers_agree_though_units_are_spread_over_partitions(workers):
    frame = panel()
    lazy = uneven(frame)
    model, expected = ew.fit_panel(lazy, **LONG), ew.fit_panel(frame, **LONG)
    assert model.summary() == expected.summary()
    effect, truth = model.effect(ON, OFF), expected.effect(ON, OFF)
    same_effect(effect, truth)
    same_frame(effect.by_unit, truth.by_unit, by="id")
    assert_frame_equal(effect.by_time, truth.by_time, **CLOSE)
    same_frame(model.counterfactual(ON).to_frame(), expected.counterfactual(ON).to_frame())
    same_frame(model.impute(), expected.impute())
    same_effect(
        model.effect({"a": 1 - lazy["a"]}, units=lazy["v"] > 1),
        expected.effect({"a": 1 - frame["a"]}, units=frame["v"] > 1),
    )


@pytest.mark.parametrize("lasting", [False, True])
def test_short_spells_agree(lasting):
    frame = spells(0, units=200, dates=12, lasting=lasting).frame
    roles = {"unit": "unit", "time": "time", "outcomes": "y", "interventions": "a"}
    same_effect(*(ew.fit_panel(f, **roles).effect(ON, OFF) for f in (uneven(frame), frame)))


@pytest.mark.parametrize("simulate", [clicks, spend, churn])
def test_counts_amounts_and_events_agree(simulate):
    frame = simulate(0, units=300).frame.rename(columns={"unit": "id", "time": "t"})
    roles = {"unit": "id", "time": "t", "outcomes": "y", "interventions": "a"}
    model, expected = (ew.fit_panel(f, **roles) for f in (uneven(frame), frame))
    assert "is modelled as" in model.summary()
    found, wanted = (each.effect({"a": 1}, {"a": 0}) for each in (model, expected))
    assert (found.estimate, found.se) == pytest.approx((wanted.estimate, wanted.se), rel=0.01)


def test_a_robust_panel_agrees():
    frame = spoiled(long(), "y")
    model, expected = (ew.fit_panel(f, **LONG, robust=True) for f in (uneven(frame), frame))
    same_effect(model.effect(ON, units=[3, 40]), expected.effect(ON, units=[3, 40]))
    assert model.outliers.compute().query("outlier")["id"].tolist() == [52]
    draws = [each.counterfactual(ON).sample(2) for each in (model, expected)]
    assert_allclose(*draws, **CLOSE)


@pytest.mark.parametrize(("column", "value"), [("y1", np.inf), ("a1", 7), ("v", np.nan)])
def test_a_bad_value_gives_the_same_error(column, value):
    frame = wide()
    frame.loc[[64, 150], column] = value
    options = {"support": {"a": ew.Levels([0, 1])}, "condition_on": ["v"]}
    same_error(lambda data: ew.fit(data, **WIDE, **options), frame)


@pytest.mark.parametrize(("column", "value"), [("a", 7), ("id", np.nan), ("t", np.nan), ("id", 2)])
def test_a_bad_panel_gives_the_same_error(column, value):
    frame = long().astype(float)
    frame.loc[200, column] = value
    same_error(lambda data: ew.fit_panel(data, **LONG, support={"a": ew.Levels([0, 1])}), frame)


def test_an_empty_table_gives_the_same_error():
    same_error(lambda data: ew.fit(data, **WIDE), wide().iloc[:0])
    same_error(lambda data: ew.fit_panel(data, **LONG), long().iloc[:0])


@pytest.mark.parametrize(
    ("fit", "table", "roles"), [(ew.fit, wide, WIDE), (ew.fit_panel, long, LONG)]
)
def test_a_saved_model_holds_no_units_and_answers_for_data(fit, table, roles, tmp_path):
    model = fit(uneven(table()), **roles)
    model.save(tmp_path / "model")
    for loaded in ew.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        with pytest.raises(ValueError, match="Pass `data=`"):
            loaded.effect(ON)
        for data in table(), uneven(table()):
            same_effect(loaded.effect(ON, data=data), model.effect(ON))
    for needs_every_unit in model.diagnose, model.counterfactual(ON).plot:
        with pytest.raises(ValueError, match="Dask DataFrame"):
            needs_every_unit()


def test_a_worker_that_ends_in_mid_fit_changes_nothing(workers, monkeypatch):
    lazy = uneven(wide())
    expected, rounds, total = ew.fit(lazy, **WIDE), [], spread.total

    def ending_a_worker(*args, **kwargs):
        rounds.append(None)
        if len(rounds) == 8:
            held = workers.has_what()
            workers.restart_workers([max(held, key=lambda worker: len(held[worker]))])
        return total(*args, **kwargs)

    monkeypatch.setattr(spread, "total", ending_a_worker)
    model = ew.fit(lazy, **WIDE)
    assert len(rounds) > 8
    assert np.array_equal(model.coupling, expected.coupling)


def test_a_closed_client_is_named(client):
    with Client(client.scheduler.address):
        model = ew.fit(dd.from_pandas(wide(), npartitions=1), **WIDE, unit_fields=ew.Shared())
    with pytest.raises(ValueError, match="client whose workers held these units is closed"):
        model.effect(ON)
    assert model.effect(ON, data=wide()).se > 0


@pytest.mark.usefixtures("workers")
@pytest.mark.parametrize("roles", [{}, {"covariates": None, "states": "v"}])
def test_decisions(roles):
    frame, rule = with_gaps(long(), ["y"]), {"a": lambda past: (past["y"] < past["v"]) / 2}
    far, near = (ew.fit_panel(each, **LONG | roles) for each in (uneven(frame), frame))
    same_effect(far.effect(rule, OFF, start=2), near.effect(rule, OFF, start=2))
    assert_allclose(far.effect(rule).treatments, near.effect(rule).treatments)
    chosen = (model.recommend("a", budget=9, horizon=2) for model in (far, near))
    same_frame(*(each[["id", "gain", "give"]] for each in chosen), by="id")
    own = (model.counterfactual(ON, noise="own").to_frame(None) for model in (far, near))
    same_frame(*own, by=["id", "t"])
    assert_frame_equal(far.dose_response("a"), near.dose_response("a"), atol=1e-4)
