"""Saved models give the same answers, and their tables come back as they were."""

import copy
import datetime as dt
import functools
import pickle
import uuid
from decimal import Decimal
from zoneinfo import ZoneInfo

import joblib
import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import elsewise as ew
from saved_models import CASES, UNITS, answers, answers_for
from studies import LONG, long, wide


@functools.cache
def fitted(kind):
    model = CASES[kind].fit()
    return model, answers(model, CASES[kind])


@pytest.fixture
def reloaded(tmp_path):
    def through_a_file(model, **options):
        model.save(tmp_path / "model", **options)
        return ew.load(tmp_path / "model")

    return through_a_file


def assert_identical(found, expected):
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        assert_array_equal(found[name], values, err_msg=name, strict=True)


@pytest.mark.parametrize("kind", CASES)
def test_a_loaded_model_answers_bit_for_bit(kind, reloaded, tmp_path):
    model, expected = fitted(kind)
    loaded = reloaded(model)
    assert type(loaded) is type(model)
    assert type(loaded.impute()) is type(model.impute())
    assert_identical(answers(loaded, CASES[kind]), expected)
    assert loaded.summary() == model.summary()
    loaded.save(tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == (tmp_path / "model").read_bytes()


@pytest.mark.parametrize("kind", CASES)
def test_pickle_and_joblib_keep_the_answers(kind, tmp_path):
    model, expected = fitted(kind)
    joblib.dump(model, tmp_path / "model")
    for copied in (pickle.loads(pickle.dumps(model)), joblib.load(tmp_path / "model", "r")):
        assert_identical(answers(copied, CASES[kind]), expected)


@pytest.mark.parametrize("kind", CASES)
def test_without_its_data_a_model_answers_for_new_units(kind, reloaded, tmp_path):
    model = fitted(kind)[0]
    bare, new = reloaded(model, keep_data=False), CASES[kind].new_rows()
    assert (repr(bare), bare._repr_html_()) == (repr(model), model._repr_html_())
    for copied in (bare, copy.deepcopy(bare)):
        assert_identical(
            answers_for(copied, CASES[kind], new), answers_for(model, CASES[kind], new)
        )
    for ask in (bare.impute, lambda: bare.effect({"a": 1})):
        with pytest.raises(ValueError, match="saved without"):
            ask()
    with np.load(tmp_path / "model") as members:
        sizes = {size for name in members if "arrays" in name for size in members[name].shape}
        assert not {UNITS, 70, 31 * 6} & sizes
        assert b"unit 7" not in members["model.json"]


@pytest.mark.parametrize("kind", [kind for kind in CASES if "corrected" not in kind])
def test_a_unit_is_answered_from_its_own_rows(kind, reloaded):
    model, expected = fitted(kind)
    found = reloaded(model).counterfactual({"a": 1}, data=CASES[kind].new_rows())
    assert_allclose(found.mean, expected["mean"][17::-1], rtol=1e-7)


PARIS = ZoneInfo("Europe/Paris")
LABELS = [
    ("a", (1, 2.5)),
    2**70,
    np.int32(3),
    float("inf"),
    "naïve \ud800",
    b"\xff",
    Decimal("1.10"),
    uuid.UUID(int=5),
    dt.date(2020, 2, 29),
    dt.datetime(2020, 10, 25, 2, 30, tzinfo=PARIS, fold=1),
    dt.time(3, tzinfo=dt.UTC),
    dt.timedelta(-1, 2, 3),
    np.datetime64("2020-03"),
    pd.Timestamp("2020-01-01 00:00:00.000000001+02:00"),
    pd.Timedelta(1),
    pd.Period("2020Q3", "Q-MAR"),
    pd.Interval(0, 1.5),
]


@pytest.mark.parametrize("name", LABELS, ids=lambda name: type(name).__name__)
def test_names_keep_their_types(reloaded, name):
    names = pd.Index(["v", name], dtype=object)
    model = ew.fit(wide(30)[["v", "y0"]].set_axis(names, axis=1))
    assert list(map(repr, reloaded(model).columns)) == list(map(repr, model.columns))


def assorted(rows):
    numbers = np.arange(rows)
    gappy = pd.Series(numbers).where(numbers % 5 > 0)
    dates = pd.date_range("2020-03-01", periods=rows, tz=PARIS)
    columns = {
        "objects": np.resize(
            np.fromiter([*LABELS, None, pd.NA, pd.NaT, [1], {2: 3}], object), rows
        ),
        "words": pd.Series(numbers.astype(str), dtype=object),
        "str": gappy.map(str, na_action="ignore"),
        "string": gappy.astype("string[python]"),
        "nullable": gappy.astype("UInt16"),
        "floats": gappy.astype("Float32"),
        "flags": gappy.astype("Int64") > 9,
        "arrow": gappy.astype("int32[pyarrow]"),
        "sparse": gappy.astype(pd.SparseDtype(float)),
        "bins": pd.cut(gappy, 3),
        "zoned": pd.Series(dates).where(gappy.notna()),
        "spans": pd.to_timedelta(gappy, "s"),
        "months": pd.Series(pd.period_range("2020", periods=rows, freq="M")).where(gappy.notna()),
    }
    return pd.DataFrame(columns)


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(100, 0, -2, name=("a", 1)),
        pd.date_range("2020", periods=50, freq="MS", tz="UTC"),
        pd.period_range("2020", periods=50, freq="W"),
        pd.CategoricalIndex([*"ab"] * 25, ordered=True),
        pd.Index([(i, "x") for i in range(50)], tupleize_cols=False),
        pd.MultiIndex.from_product([[dt.date(2020, 1, 1), None], range(25)], names=["day", None]),
    ],
)
def test_a_pandas_table_comes_back_as_it_was(reloaded, index):
    frame = wide(50).join(assorted(50)).set_axis(index)
    filled = reloaded(ew.fit(frame, covariates=["v", "y0"])).impute()
    pd.testing.assert_frame_equal(filled, frame, check_exact=True, check_index_type=True)


@pytest.mark.parametrize("hold", [pl.from_pandas, pa.table])
def test_other_tables_come_back_as_they_were(reloaded, hold):
    extra = assorted(318)[["str", "nullable", "flags", "zoned", "spans"]]
    table = hold(long().astype({"id": str}).astype({"id": "category"}).join(extra))
    model = ew.fit_panel(table, **LONG)
    loaded = reloaded(model)
    assert loaded.impute().equals(table)
    assert nw.from_native(loaded.impute()).schema == nw.from_native(table).schema
    assert loaded.effect({"a": 1}).by_unit.equals(model.effect({"a": 1}).by_unit)


def test_a_value_that_no_file_can_hold_is_named(tmp_path):
    model = ew.fit(wide(50).assign(extra=[range(3)] * 50), covariates=["v", "y0"])
    with pytest.raises(TypeError, match=r"type range.*keep_data=False"):
        model.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())
    model.save(tmp_path / "model", keep_data=False)
