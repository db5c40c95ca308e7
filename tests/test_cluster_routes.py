"""How rows get to their unit's partition, and what names and holds them afterwards."""

import pickle
from itertools import pairwise

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import elsewise as ew
from elsewise.cluster import exchange, spread
from elsewise.cluster.routes import route_by_unit
from elsewise.cluster.table import DaskTable
from studies import LONG, WIDE, long, wide

ON = {"a": 1}
FIXED = LONG | {"lags": 1, "factors": 0}


@pytest.fixture(autouse=True)
def serial():
    with dask.config.set(scheduler="synchronous"):
        yield


def joined(frames):
    return dd.from_delayed([dask.delayed(frame) for frame in frames], frames[0].iloc[:0])


def cut(frame, ends):
    return joined([frame.iloc[a:b] for a, b in pairwise([0, *ends, len(frame)])])


@pytest.mark.parametrize(("senders", "receivers"), [(1, 1), (3, 3), (7, 7), (4, 11), (10, 2)])
def test_an_exchange_delivers_every_row_in_order(senders, receivers, monkeypatch):
    monkeypatch.setattr(exchange, "_MOST_PIECES", 3)
    frame = pd.DataFrame({"to": np.random.default_rng(0).integers(receivers, size=60)})
    parts = [dask.delayed(frame.iloc[rows]) for rows in np.array_split(range(60), senders)]
    parts = DaskTable.kept(dd.from_delayed(parts, frame.iloc[:0])).parts
    stages = exchange.all_to_all(senders, receivers, lambda rows: rows["to"].to_numpy())
    for number, found in enumerate(dask.get(*exchange.exchange(parts, stages, receivers))):
        assert_frame_equal(found, frame[frame["to"] == number])


def test_a_shuffle_gives_no_partition_its_own_copy_of_the_graph(monkeypatch):
    sizes, ancestry = [], spread.ancestry

    def measured(graph, key):
        sizes.append(len(needed := ancestry(graph, key)))
        return needed

    monkeypatch.setattr(spread, "ancestry", measured)
    ew.fit_panel(cut(long().sort_values("t"), range(30, 300, 30)), **FIXED)
    assert max(sizes) < 10


@pytest.mark.parametrize("ids", [int, "str", "category"])
@pytest.mark.parametrize(
    ("order", "ends", "pieces"),
    [
        (lambda f: f, [60, 120], 0),
        (lambda f: f[::-1], [60, 120], 0),
        (lambda f: f, [61, 63, 64, 200], 9),
        (lambda f: f.sort_values("t"), [100, 200], 9),
    ],
    ids=["whole units", "whole units backwards", "cut inside units", "scattered"],
)
def test_only_the_rows_that_must_move_do(order, ends, pieces, ids):
    frame = order(long().assign(id=lambda f: (f["id"] + 100).astype(ids)))
    lazy = cut(frame, ends)
    stages = route_by_unit(DaskTable.kept(lazy), ("id",))
    assert sum(len(each) for stage in stages for each in stage.targets.values()) == pieces
    model, expected = ew.fit_panel(lazy, **FIXED), ew.fit_panel(frame, **FIXED)
    assert model.fitted.panel.size == 53
    assert_allclose(
        model.fitted.estimate.fit.parameters, expected.fitted.estimate.fit.parameters, atol=1e-6
    )
    found = model.counterfactual({"a": 1 - lazy["a"]}).mean.compute()
    assert_allclose(found, expected.counterfactual({"a": 1 - frame["a"]}).mean, atol=1e-6)


@pytest.mark.parametrize(
    "change",
    [
        lambda f: f[f["k"] > 600],
        lambda f: f[f["k"] % 3 == 0],
        lambda f: f.map_partitions(pd.DataFrame.sort_values, "v"),
        lambda f: f.repartition(npartitions=1),
    ],
)
def test_row_numbers_that_start_afresh_give_way_to_positions(change):
    frame = wide(1500).assign(k=range(1500))
    lazy = change(joined([frame[:750], frame[750:].reset_index(drop=True)]))
    by_unit = ew.fit(wide(), **WIDE).effect({"a": 1}, {"a": 0}, data=lazy).by_unit
    assert by_unit["unit"].compute().tolist() == list(range(len(lazy)))


def test_a_shuffled_index_with_no_repeats_still_names_the_units():
    frame = wide().sample(frac=1, random_state=0)
    by_unit = ew.fit(frame, **WIDE).effect({"a": 1}, {"a": 0}, data=cut(frame, [99])).by_unit
    assert by_unit["unit"].compute().tolist() == frame.index.tolist()


@pytest.mark.parametrize(
    ("fit", "frame", "roles", "column"),
    [(ew.fit, wide(8000), WIDE, "a0"), (ew.fit_panel, long(700), FIXED, "a")],
)
def test_pickles_hold_no_rows(fit, frame, roles, column, monkeypatch):
    monkeypatch.setattr("elsewise.data.design._LEAST_PILOT_ROWS", 1500)
    model = fit(cut(frame, [2001]), **roles)
    effect = model.effect({column: 1 - frame[column].to_numpy()}, units=(frame["v"] > 0).to_numpy())
    what_if = model.counterfactual(ON)
    assert all(map(dask.is_dask_collection, (effect.by_unit, what_if.mean)))
    for answer in model, effect, what_if:
        assert len(pickle.dumps(answer)) < frame[column].nbytes
    assert pickle.loads(pickle.dumps(effect)).interval() == effect.interval()


@pytest.mark.parametrize("kind", [str, int])
def test_results_with_many_categorical_ids_can_be_written(kind, tmp_path):
    frame = long(300).astype({"id": kind})
    model = ew.fit_panel(cut(frame, [1000]).astype({"id": "category"}), **FIXED)
    named = cut(wide(300).assign(id=frame["id"].unique()), [200]).astype({"id": "category"})
    one_row = ew.fit(named.set_index("id", sort=False), **WIDE)
    results = [model.impute()]
    for each in model, one_row:
        results += [each.effect(ON, {"a": 0}).by_unit, each.counterfactual(ON).to_frame()]
    for result in results:
        result.to_parquet(tmp_path, overwrite=True)
        assert set(pd.read_parquet(tmp_path)["id"]) == set(frame["id"])
