"""Answers hold, whatever the columns are called and however the rows are partitioned."""

import pickle

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import elsewise as ew
from studies import LONG, WIDE, long, wide

ON = {"a": 1}


@pytest.mark.parametrize(
    ("role", "name", "result"),
    [("unit", "estimate", "by_unit"), ("unit", "lower", "by_unit"), ("time", "upper", "by_time")],
)
def test_an_effect_never_overwrites_a_panels_ids(role, name, result):
    model = ew.fit_panel(long().rename(columns={LONG[role]: name}), **LONG | {role: name})
    with pytest.raises(ValueError, match=f"two columns named '{name}'"):
        getattr(model.effect(ON), result)


def test_an_effect_never_overwrites_an_index():
    with pytest.raises(ValueError, match="two columns named 'estimate'"):
        _ = ew.fit(wide().rename_axis("estimate"), **WIDE).effect(ON).by_unit


@pytest.mark.parametrize("name", ["y_lower", "unit"])
def test_a_what_if_never_overwrites_an_outcome_or_the_ids(name):
    rng = np.random.default_rng(0)
    frame = wide().iloc[:, :0].reset_index(drop=True)
    frame[["y", name]], frame["a"] = rng.normal(size=(len(frame), 2)), frame.index % 2
    model = ew.fit(frame, interventions="a", outcomes=[name, "y"], unit_fields=ew.Shared())
    with pytest.raises(ValueError, match=f"two columns named '{name}'"):
        model.counterfactual(ON).to_frame()


def test_a_pickled_dask_model_holds_no_rows_whatever_it_was_asked_before():
    frame = wide()
    frame.index = [f"private {number:05}" for number in range(len(frame))]
    model = ew.fit(dd.from_pandas(frame, 2), **WIDE, robust=True)
    assert model.unit_field.shape[0] == model.outliers.shape[0] == len(frame)
    assert b"private" not in pickle.dumps(model)


def test_an_ordered_category_keeps_its_order_across_partitions():
    sizes = ["small", "medium", "large"]
    frame = wide()
    frame["size"] = pd.Categorical(np.resize(sizes, len(frame)), sizes, ordered=True)

    def fit(first, second):
        parts = [frame[frame["size"].isin(labels)] for labels in (first, second)]
        parts = [p.assign(size=p["size"].cat.remove_unused_categories()) for p in parts]
        blank = dd.utils.clear_known_categories(frame.iloc[:0])
        return ew.fit(dd.from_delayed(list(map(dask.delayed, parts)), blank), **WIDE)

    assert fit(["large"], sizes).fitted.encoder.variable("size").labels == tuple(sizes)
    with pytest.raises(ValueError, match="'size' is an ordered category, but the table's part"):
        fit(["small", "large"], ["medium"])


def test_a_path_may_start_at_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    model = ew.fit(wide(), **WIDE)
    model.save("~/model")
    assert (tmp_path / "model").is_file()
    np.testing.assert_array_equal(ew.load("~/model").coupling, model.coupling)
