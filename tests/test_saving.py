"""Saved models give the same answers, and files of every format keep opening."""

import copy
import dataclasses
import datetime as dt
import functools
import json
import pickle
import typing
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
from elsewise.storage import schema
from elsewise.storage.absent import Absent
from saved_models import FITS, SAVED, UNITS, answers, answers_for, declared_fields, some_rows
from studies import LONG, long, wide


@functools.cache
def fitted(kind):
    model = FITS[kind]()
    return model, answers(model)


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


@pytest.mark.parametrize("kind", FITS)
def test_a_loaded_model_answers_bit_for_bit(kind, reloaded, tmp_path):
    model, expected = fitted(kind)
    loaded = reloaded(model)
    assert type(loaded) is type(model)
    assert type(loaded.impute()) is type(model.impute())
    assert_identical(answers(loaded), expected)
    assert loaded.summary() == model.summary()
    loaded.save(tmp_path / "again")
    assert_identical(answers_for(ew.load(tmp_path / "again"), None), answers_for(model, None))


@pytest.mark.parametrize("kind", FITS)
def test_pickle_and_joblib_keep_the_answers(kind, tmp_path):
    model, expected = fitted(kind)
    joblib.dump(model, tmp_path / "model")
    for copied in (pickle.loads(pickle.dumps(model)), joblib.load(tmp_path / "model", "r")):
        assert_identical(answers(copied), expected)


@pytest.mark.parametrize("kind", FITS)
def test_without_its_data_a_model_answers_for_new_units(kind, reloaded, tmp_path):
    model = fitted(kind)[0]
    bare, new = reloaded(model, keep_data=False), some_rows(model)
    assert (repr(bare), bare._repr_html_()) == (repr(model), model._repr_html_())
    for copied in (bare, copy.deepcopy(bare)):
        assert_identical(answers_for(copied, new), answers_for(model, new))
    for ask in (bare.impute, lambda: bare.effect({"a": 1})):
        with pytest.raises(ValueError, match="saved without"):
            ask()
    with np.load(tmp_path / "model") as members:
        sizes = {size for name in members if "arrays" in name for size in members[name].shape}
        assert not {UNITS, 70, 31 * 6} & sizes
        assert b"unit 7" not in members["model.json"]


@pytest.mark.parametrize("kind", [kind for kind in FITS if "corrected" not in kind])
def test_a_unit_is_answered_from_its_own_rows(kind, reloaded):
    model, expected = fitted(kind)
    found = reloaded(model).counterfactual({"a": 1}, data=some_rows(model))
    assert_allclose(found.mean, expected["mean"][17::-1], rtol=1e-7)


@pytest.mark.parametrize("path", sorted(SAVED.glob("*/*.npz")), ids=lambda path: path.stem)
def test_files_of_every_format_open_whole(path):
    model, expected = ew.load(path.with_suffix(".elsewise")), np.load(path)
    found = answers(model)
    if (bare := path.with_suffix(".no-data.elsewise")).exists():
        found |= {f"new {n}": v for n, v in answers_for(ew.load(bare), some_rows(model)).items()}
    for name, values in expected.items():  # Another processor rounds in another way.
        assert_allclose(found[name], values, rtol=1e-5, atol=1e-7, err_msg=name)


def test_no_saved_class_changes_without_a_migration():
    recorded = json.loads((SAVED / f"format-{schema.FORMAT}" / "fields.json").read_text())
    assert declared_fields() == recorded, "See 'Changing the format' in docs/saving.md."
    assert set(schema.MIGRATIONS) == set(range(1, schema.FORMAT))
    for number in range(1, schema.FORMAT + 1):
        assert list((SAVED / f"format-{number}").glob("*.npz"))


def is_saved(kind):
    """What stands for a Dask table is never saved: the file holds no units instead."""
    return kind.__module__.startswith("elsewise") and ".cluster." not in kind.__module__


def test_every_class_that_a_model_can_hold_is_listed():
    found, waiting = set(), list(schema.MODELS)
    unimported = {kind.__name__: kind for kind in schema.CLASSES.values()}
    while waiting:
        waiting += typing.get_args(kind := waiting.pop())
        if isinstance(kind, type) and is_saved(kind) and kind not in found:
            found.add(kind)
            waiting += kind.__subclasses__()
            if dataclasses.is_dataclass(kind):
                names = unimported | vars(__import__(kind.__module__, fromlist=["_"]))
                waiting += typing.get_type_hints(kind, localns=names).values()
    assert set(filter(dataclasses.is_dataclass, found)) | {Absent} == set(schema.CLASSES.values())


def test_migrations_run_in_order_from_the_file_s_format(monkeypatch, tmp_path):
    def seeded(change):
        def migrate(records, arrays):
            (options,) = (record["fields"] for record in records if record["class"] == "Options")
            options["seed"] = change(options["seed"])

        return migrate

    monkeypatch.setattr(schema, "FORMAT", 2)
    fitted("array")[0].save(tmp_path / "model")
    changes = {1: lambda seed: 99, 2: lambda seed: seed + 3, 3: lambda seed: seed * 2}
    monkeypatch.setattr(schema, "MIGRATIONS", {n: seeded(change) for n, change in changes.items()})
    monkeypatch.setattr(schema, "FORMAT", 4)
    assert ew.load(tmp_path / "model").options.seed == 6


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
