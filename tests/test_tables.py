"""A table as people hold it gives the answers of a clean one, or an error that says why not."""

import functools
import subprocess
import sys
from decimal import Decimal

import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import elsewise as ew
from elsewise.data import design, tables
from studies import LONG, WIDE, A, long, wide, with_gaps

close = functools.partial(assert_allclose, rtol=1e-5, atol=1e-6)


def column(frame, name):
    return nw.from_native(frame)[name].to_numpy()


def recast(convert, prefixes="vay"):
    def apply(frame):
        return frame.assign(**{name: convert(frame[name]) for name in frame if name[0] in prefixes})

    return apply


def spelled(no, yes, dtype=None):
    return recast(lambda cells: pd.Series(cells.map({0: no, 1: yes}), dtype=dtype), "a")


def arrow(frame):
    return pa.Table.from_pandas(frame, preserve_index=False)


def chunked(frame):
    return pa.concat_tables([arrow(frame[:50]), arrow(frame[50:])])


def then(first, second):
    return lambda frame: second(first(frame))


TYPES = {
    "float32": recast(lambda cells: cells.astype("float32")),
    "nullable": lambda frame: frame.convert_dtypes(),
    "arrow-backed": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "objects": recast(lambda cells: cells.astype("Float64").astype(object)),
    "decimals": recast(lambda cells: cells.map(Decimal)),
    "sparse": recast(lambda cells: cells.astype(pd.SparseDtype(float, 0.0)), "a"),
    "booleans": spelled(False, True),
    "nullable booleans": spelled(False, True, "boolean"),
    "yes and no": spelled("No", " yes", object),
    "t and f": spelled("f", "t", "string"),
    "digits": spelled("0", "1"),
    "categories": spelled(0, 1, "category"),
    "yes before no": spelled("no", "yes", pd.CategoricalDtype(["yes", "no"], ordered=True)),
    "polars": pl.from_pandas,
    "polars booleans": then(spelled(False, True, "boolean"), pl.from_pandas),
    "polars categories": then(spelled("no", "yes", "category"), pl.from_pandas),
    "polars decimals": lambda f: pl.from_pandas(f).cast({pl.Float64: pl.Decimal(20, 6)}),
    "polars int128": lambda f: pl.from_pandas(f).with_columns(pl.col("^a.*$").cast(pl.Int128)),
    "pyarrow": chunked,
    "pyarrow booleans": then(spelled(False, True, "boolean"), chunked),
    "pyarrow dictionaries": then(spelled("no", "yes", "category"), chunked),
    "pyarrow blank text": then(recast(lambda c: c.map({0: "n", 1: "y"}).fillna(""), "a"), arrow),
}


def gappy_wide():
    return with_gaps(wide(), ["a1", "y2"], every=40)


def gappy_long():
    return with_gaps(long(), ["a", "y"], every=40)


@pytest.fixture(scope="module")
def model():
    return ew.fit(gappy_wide(), **WIDE)


@pytest.fixture(scope="module")
def panel():
    return ew.fit_panel(gappy_long(), **LONG)


def assert_same_answers(found, clean, outcome, order=slice(None), scale=1):
    effects = [each.effect({"a": 1}, {"a": 0}) for each in (found, clean)]
    close(effects[0].estimate / scale, effects[1].estimate)
    close(effects[0].se / scale, effects[1].se)
    close(found.counterfactual({"a": 1}).mean / scale, clean.counterfactual({"a": 1}).mean[order])
    filled = column(found.impute(), outcome).astype(float)
    close(filled / scale, column(clean.impute(), outcome)[order])


@pytest.mark.parametrize("held", TYPES.values(), ids=TYPES)
def test_column_types_change_nothing(model, panel, held):
    for clean, frame, fit, outcome in (
        (model, held(gappy_wide()), functools.partial(ew.fit, **WIDE), "y2"),
        (panel, held(gappy_long()), functools.partial(ew.fit_panel, **LONG), "y"),
    ):
        found = fit(frame)
        assert_same_answers(found, clean, outcome)
        what_if, effect = found.counterfactual({"a": True}), found.effect({"a": "yes"}, {"a": 0})
        results = found.impute(), what_if.to_frame(None), effect.by_unit, effect.by_time
        assert {type(result) for result in results} == {type(frame)}
        close(clean.counterfactual({"a": 1}, data=frame).mean, what_if.mean)


@pytest.mark.parametrize("scale", [100, 1e-9, 1e9])
def test_units_of_measure_change_nothing(model, panel, scale):
    rescale = then(recast(lambda y: y * scale, "y"), recast(lambda v: v / scale + 5 / scale, "v"))
    assert_same_answers(ew.fit(rescale(gappy_wide()), **WIDE), model, "y2", scale=scale)
    assert_same_answers(ew.fit_panel(rescale(gappy_long()), **LONG), panel, "y", scale=scale)


IDS = {
    "integers": lambda ids: pd.Index(ids),
    "text": lambda ids: pd.Index([f"unit {i:03}" for i in ids]),
    "dates": lambda ids: pd.Timestamp("2020-01-01") + pd.to_timedelta(ids, "D"),
    "zoned": lambda ids: pd.to_datetime(ids, unit="D", utc=True).tz_convert("Asia/Tokyo"),
    "periods": lambda ids: pd.PeriodIndex.from_ordinals(ids, freq="M"),
    "categories": lambda ids: pd.CategoricalIndex([f"c{i:03}" for i in ids]),
    "nullable": lambda ids: pd.Index(ids, dtype="Int32"),
    "pairs": lambda ids: pd.MultiIndex.from_arrays([ids // 10, [f"x{i % 10}" for i in ids]]),
}


@pytest.mark.parametrize("name", IDS.values(), ids=IDS)
def test_shuffled_rows_keep_their_ids(model, name):
    frame = gappy_wide()
    frame.index, order = name(np.arange(211)), np.random.default_rng(0).permutation(211)
    found = ew.fit(frame.iloc[order], **WIDE)
    assert_same_answers(found, model, "y2", order)
    assert found.impute().index.equals(frame.index[order])

    plan = pd.Series(np.arange(211) % 2, frame.index)
    expected = model.counterfactual({"a": plan.to_numpy()}).mean[order]
    for given in (plan, plan.astype("boolean"), plan.to_dict(), plan.to_frame()):
        close(found.counterfactual({"a": given}).mean, expected)

    mask = pd.Series(np.arange(211) < 30, frame.index, dtype="boolean")
    expected = model.effect({"a": 1}, {"a": 0}, units=range(30))
    for units in (mask, frame.index[:30], frame.index[:30].to_numpy(), set(frame.index[:30])):
        close(found.effect({"a": 1}, {"a": 0}, units=units).estimate, expected.estimate)
    by_unit = found.effect({"a": 1}, {"a": 0}, units=mask).by_unit
    by_unit = by_unit.set_index(list(by_unit)[:-3]).loc[frame.index[:30]]
    close(by_unit["estimate"], expected.by_unit["estimate"])


@pytest.mark.parametrize("name", [name for name in IDS if name != "pairs"])
@pytest.mark.parametrize("held", ["columns", "index", "polars", "pyarrow"])
def test_a_shuffled_panel_keeps_its_ids(panel, name, held):
    frame, order = gappy_long(), np.random.default_rng(0).permutation(318)
    frame["id"], frame["t"] = (IDS[name](frame[key].to_numpy()) for key in ("id", "t"))
    if name in ("text", "categories"):
        frame["t"] = pd.Categorical(frame["t"], ordered=True) if held != "polars" else long()["t"]
    if name == "periods" and held in ("polars", "pyarrow"):
        frame["id"], frame["t"] = (frame[key].dt.start_time.dt.date for key in ("id", "t"))
    ids = frame["id"].drop_duplicates()
    hold = {"index": lambda f: f.set_index(["t", "id"]), "polars": pl.from_pandas, "pyarrow": arrow}
    found = ew.fit_panel(hold.get(held, pd.DataFrame)(frame.iloc[order]), **LONG)
    assert_same_answers(found, panel, "y", order)
    by_unit = found.effect({"a": 1}, {"a": 0}).by_unit
    assert nw.from_native(by_unit)["id"].to_list() == ids.tolist()
    some = found.effect({"a": 1}, units=by_unit["id"][:20])
    close(some.estimate, panel.effect({"a": 1}, units=range(20)).estimate)


def test_a_panel_s_series_go_by_their_index(panel):
    frame = gappy_long()
    plan, mask = (frame["id"] + frame["t"]) % 2, frame["id"] < 9
    expected = panel.effect({"a": plan.to_numpy()}, units=mask.to_numpy()).estimate
    close(panel.effect({"a": plan[::-1]}, units=mask[::-1]).estimate, expected)
    by_id = frame.set_axis(frame["id"].to_numpy())  # Repeated labels cannot be matched.
    close(panel.effect({"a": plan}, units=mask, data=by_id).estimate, expected)


def test_a_column_of_zeros_and_ones_is_a_mask(model):
    member = (wide()["v"] > 0) * 1
    expected = model.effect({"a": 1}, units=np.flatnonzero(member)).estimate
    for units in (member[::-1], member.to_numpy(float), pl.Series(member), pa.array(member)):
        assert model.effect({"a": 1}, units=units).estimate == expected
    for units, message in (
        (member + 1, "column of labels"),
        (member[:50].to_numpy(), "needs 211 entries"),
        (member.mask(member.index == 3), "missing entry"),
        (member.to_dict(), "got a dict"),
        (member.to_frame(0), "got a table"),
    ):
        with pytest.raises((ValueError, TypeError), match=message):
            model.effect({"a": 1}, units=units)


@pytest.mark.parametrize(
    ("fit", "frame", "outcome"),
    [
        (functools.partial(ew.fit, **WIDE, unit_fields=ew.Shared()), wide(), "y0"),
        (functools.partial(ew.fit_panel, **LONG), long(), "y"),
    ],
)
def test_labels_that_are_not_yes_and_no_must_be_named(fit, frame, outcome):
    frame = recast(lambda y: y > 0.5, "y")(frame)
    worded = recast(lambda y: y.map({True: "well", False: "ill"}), "y")(frame)
    model = fit(spelled("placebo", "drug")(worded))
    effects = model.effect({"a": "drug"}, {"a": "placebo"}), fit(frame).effect({"a": 1}, {"a": 0})
    assert effects[0].estimate == pytest.approx(effects[1].estimate, rel=0.01)
    assert f"{outcome} counts 'well' as 1 and 'ill' as 0" in model.summary()
    for plan in (1, True, np.ones(len(frame))):
        with pytest.raises(ValueError, match=r"'drug' and 'placebo'.*Name the label"):
            model.effect({"a": plan})
    with pytest.raises(ValueError, match="Name the label"):
        model.counterfactual("observed", data=worded)


def test_a_lazy_query_is_refused_with_the_way_to_run_it():
    with pytest.raises(TypeError, match=r"LazyFrame.*collect\(\)"):
        ew.fit(pl.from_pandas(wide()).lazy())


def test_a_table_too_wide_for_memory_is_refused(monkeypatch):
    monkeypatch.setattr(design, "_MATRICES", 2**45)
    with pytest.raises(ValueError, match=r"7 columns needs about \d+ GB"):
        ew.fit(wide())


def test_couplings_are_summarised_in_standard_deviations():
    x = wide()[["y0", "y1"]] * [100, 1]
    model = ew.fit(x, unit_fields=ew.Shared())
    assert f"y0 ~ y1: {model.coupling[0, 1] * x.std(ddof=0).prod():.3g}" in model.summary()


def test_plans_go_by_the_names_of_sites(model):
    planned = 1 - wide()[A]
    expected = model.counterfactual({"a": planned.to_numpy()}).mean
    for given in (planned[A[::-1]][::-1], pl.from_pandas(planned[A[::-1]]), arrow(planned)):
        assert_array_equal(model.counterfactual({"a": given}).mean, expected)
    by_site, expected = {"a2": 0, "a0": 1, "a1": 0}, model.counterfactual({"a": [1, 0, 0]}).mean
    for given in (by_site, pd.Series(by_site)):
        assert_array_equal(model.counterfactual({"a": given}).mean, expected)
    with pytest.raises(ValueError, match="index that does not match"):
        model.counterfactual({"a": pd.Series(1, index=np.arange(211) + 5)})


def test_arrays_of_any_layout_change_nothing(model):
    x = gappy_wide().to_numpy()
    padded = np.zeros(211, [("flag", "i1"), ("x", float, 7)])
    padded["x"] = x
    for held in (
        np.broadcast_to(x, x.shape),
        np.asfortranarray(x),
        np.repeat(x, 2, axis=1)[::-1, ::2].copy()[::-1],
        np.repeat(x, 2, axis=1)[:, ::2],
        padded["x"],
        x.astype(">f4"),
        np.ma.masked_invalid(x),
        gappy_wide().convert_dtypes().to_numpy(),
        x.tolist(),
    ):
        found = ew.fit(held, interventions={"a": [1, 2, 3]}, outcomes={"y": [4, 5, 6]})
        close(found.counterfactual({"a": 1}).mean, model.counterfactual({"a": 1}).mean)
        close(found.impute().astype(float), model.impute())


@pytest.mark.parametrize(
    "names",
    [
        pd.Index([7, 3, 0, 1, 2, 9, 8]),
        pd.MultiIndex.from_tuples([("v", 0), *((role, t) for role in "ay" for t in range(3))]),
        pd.date_range("2020", periods=7),
        pd.period_range("2020", periods=7, freq="Q"),
    ],
)
def test_columns_need_not_be_named_by_text(model, names):
    frame = gappy_wide().set_axis(names, axis=1)
    found = ew.fit(frame, interventions={"a": names[1:4]}, outcomes={"y": names[4:]})
    close(found.effect({names[1]: 1}).estimate, model.effect({"a0": 1}).estimate)
    pd.testing.assert_frame_equal(found.impute(), model.impute().set_axis(names, axis=1))
    close(
        found.counterfactual({"a": 1}).to_frame(None).iloc[:, 1:],
        model.counterfactual({"a": 1}).mean,
    )
    assert found.effect({"a": 1}).by_time["site"].tolist() == list(names[4:])


def test_ordered_categories_keep_their_order_in_every_library():
    frame, order = wide(), ["low", "middle", "high"]
    frame["v"] = pd.cut(frame["v"], [-9, -0.5, 0.5, 9], labels=order)
    clean = ew.fit(frame.assign(v=frame["v"].cat.codes), **WIDE, support={"v": ew.Levels(range(3))})
    as_enum = pl.from_pandas(frame).cast({"v": pl.Enum(order)})
    for held in (
        frame,
        chunked(frame),
        chunked(frame).to_pandas(types_mapper=pd.ArrowDtype),
        as_enum,
    ):
        close(ew.fit(held, **WIDE).coupling, clean.coupling)


@pytest.mark.parametrize(
    ("held", "high"),
    [(spelled("1", "2"), 2), (recast(lambda a: (a / 10).astype("float32"), "a"), 0.1)],
)
def test_a_plan_names_the_level_that_was_written(held, high):
    found = ew.fit(held(wide()), **WIDE).effect("observed", {"a": high})
    close(found.estimate, ew.fit(wide(), **WIDE).effect("observed", {"a": 1}).estimate)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1", "2", "3"], "numbers as text, such as '1'"),
        (["1,5", "2,25"], "numbers as text"),
        (["$1,200", "$90", "?"], r"numbers as text.*beside '\?'"),
        (["yes", "no", "NA"], "yes and no beside 'NA'"),
        (["north", "north ", "south"], "both 'north' and 'north '"),
        (["north", "North.", "south"], "both 'North.' and 'north'"),
        (["caf\xe9", "cafe\u0301", "bar"], "both 'caf"),
        (["north", 1], "holds int and str"),
        ([[1], [1, 2]], "holds list"),
        ([1j, 2], "holds complex"),
    ],
)
def test_ambiguous_cells_are_refused(cells, message):
    frame = wide().assign(v=pd.Series((cells * 211)[:211], dtype=object))
    with pytest.raises((ValueError, TypeError), match=f"'v'.*{message}"):
        ew.fit(frame, **WIDE)


def test_a_filled_arrow_table_goes_back_to_pandas(model):
    filled = model.impute(data=pa.table(gappy_wide().convert_dtypes())).to_pandas()
    close(filled["a1"], model.impute()["a1"])
    assert filled["a0"].dtype == "Int64"


def test_ids_may_be_arrow_string_views(panel):
    frame = pl.from_pandas(gappy_long()).cast({"id": pl.String})
    found = ew.fit_panel(frame.to_arrow(compat_level=pl.CompatLevel.newest()), **LONG)
    assert_same_answers(found, panel, "y")


def test_codes_and_declared_categories_are_categories():
    for cells in (np.resize(["01", "02", "03"], 211), pd.Categorical(np.resize([*"123"], 211))):
        assert len(ew.fit(wide().assign(v=cells), **WIDE).columns) == 8


@pytest.mark.parametrize("most_copied", [tables.MOST_COPIED_CELLS, 0])
def test_later_edits_to_a_frame_change_no_answer(model, panel, monkeypatch, most_copied):
    monkeypatch.setattr(tables, "MOST_COPIED_CELLS", most_copied)
    for hold in (pd.DataFrame, pl.from_pandas):
        frames = hold(gappy_wide()), hold(gappy_long())
        found = ew.fit(frames[0], **WIDE), ew.fit_panel(frames[1], **LONG)
        for frame, outcome in zip(frames, ("y2", "y"), strict=True):
            (frame.loc if hold is pd.DataFrame else frame)[0, outcome] = 99.0
            frame.columns = [f"new {name}" for name in frame.columns]
        assert_same_answers(found[0], model, "y2")
        assert_same_answers(found[1], panel, "y")


def test_later_edits_to_an_array_change_no_answer(monkeypatch):
    x = gappy_wide().to_numpy(copy=True)
    copied = ew.fit(x)
    monkeypatch.setattr(tables, "MOST_COPIED_CELLS", 0)
    borrowed = ew.fit(x)
    filled = borrowed.impute()
    x[[0, 1]] = x[[1, 0]]
    assert_array_equal(copied.impute(), filled)
    assert_array_equal(borrowed.unit_field, copied.unit_field)
    with pytest.raises(ValueError, match="changed since"):
        borrowed.impute()


ALONE = """
import sys
from importlib.machinery import PathFinder
library, folder = sys.argv[1:]
find, hidden = PathFinder.find_spec, {"pandas", "polars", "pyarrow"} - {library}
PathFinder.find_spec = lambda name, *more: None if name in hidden else find(name, *more)
import numpy as np, elsewise as ew
if library == "pyarrow":
    from pyarrow.csv import read_csv
else:
    read_csv = __import__(library).read_csv
wide, long = read_csv(f"{folder}/wide.csv"), read_csv(f"{folder}/long.csv")
x = np.random.default_rng(0).normal(size=(50, 2))
for model, plan in (
    (ew.fit(wide, **WIDE), {"a": "yes"}),
    (ew.fit_panel(long, **LONG), {"a": "yes"}),
    (ew.fit(x, interventions=0, outcomes=1, unit_fields=ew.Shared()), {0: 1}),
):
    model.save(f"{folder}/model")
    model = ew.load(f"{folder}/model")
    effect = model.effect(plan)
    model.impute(), model.summary()
    for frame in effect.by_unit, effect.by_time, model.counterfactual(plan).to_frame():
        assert type(frame) is type(wide)
    print(effect.estimate)
"""


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_each_library_serves_without_the_others(model, panel, tmp_path, library):
    as_text = spelled("no", "yes")
    as_text(gappy_wide()).to_csv(tmp_path / "wide.csv", index=False)
    frame = as_text(gappy_long()).assign(id=lambda f: "u" + f["id"].astype(str))
    frame.assign(t=[f"{2000 + t}-01-01" for t in frame["t"]]).to_csv(tmp_path / "long.csv")
    script = f"WIDE, LONG = {WIDE}, {LONG}\n{ALONE}"
    run = subprocess.run([sys.executable, "-c", script, library, tmp_path], capture_output=True)
    assert not run.returncode, run.stderr.decode()
    expected = [each.effect({"a": 1}).estimate for each in (model, panel)]
    close(np.array(run.stdout.split()[:2], float), expected)
