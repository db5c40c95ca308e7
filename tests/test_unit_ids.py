"""Units that several columns identify together."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import elsewise as ew
from studies import LONG, long

ON, OFF = {"a": 1}, {"a": 0}
PAIR = LONG | {"unit": ["to", "from"], "lags": 1, "factors": 0}


@pytest.fixture(scope="module")
def frame():
    frame = long()
    return frame.assign(to=np.array(list("abcdefg"))[frame["id"] // 8], **{"from": frame["id"] % 8})


def shuffled(frame):
    return dd.from_pandas(frame.sample(frac=1, random_state=0, ignore_index=True), npartitions=3)


def in_order(frame):
    return dd.from_pandas(frame, npartitions=3)


def indexed(frame):
    return frame.set_index(["to", "from", "t"])


@pytest.mark.parametrize(
    "convert", [pd.DataFrame, indexed, pl.from_pandas, pa.Table.from_pandas, shuffled, in_order]
)
def test_a_pair_is_as_good_as_one_id(convert, frame):
    model = ew.fit_panel(convert(frame), **PAIR)
    single = ew.fit_panel(frame, **PAIR | {"unit": "id"})
    found = model.effect(ON, OFF, units=[("a", 1), ("b", 1), ("g", 4)])
    expected = single.effect(ON, OFF, units=[1, 9, 52])
    assert_allclose([found.estimate, found.se], [expected.estimate, expected.se], 1e-5)
    assert_allclose(pl.DataFrame(found.by("id"))["estimate"], expected.by_unit["estimate"], 1e-5)
    by_unit = found.by_unit.compute() if hasattr(found.by_unit, "compute") else found.by_unit
    assert sorted(pl.DataFrame(by_unit)["to", "from"].rows()) == [("a", 1), ("b", 1), ("g", 4)]


def test_pairs_reach_files_checks_and_plots(frame, tmp_path):
    ew.fit_panel(frame, **PAIR).save(tmp_path / "model")
    model = ew.load(tmp_path / "model")
    what_if = model.counterfactual(ON)
    assert list(what_if.to_frame().columns[:3]) == ["to", "from", "t"]
    assert what_if.plot(Figure().subplots(), unit=("b", 2)).get_title("left") == "Unit ('b', 2)"
    assert list(model.diagnose().overlap.by_unit.columns[:2]) == ["to", "from"]
    assert model.effect(ON).plot(Figure().subplots()).has_data()


def test_bad_ids_are_named(frame):
    with pytest.raises(ValueError, match=r"Unit \('a', 0\) is repeated in period 0"):
        ew.fit_panel(pd.concat([frame, frame[:1]]), **PAIR)
    with pytest.raises(ValueError, match="`unit` is empty"):
        ew.fit_panel(frame, **PAIR | {"unit": []})
    with pytest.raises(ValueError, match=r"no unit \('a', 9\)"):
        ew.fit_panel(frame, **PAIR).effect(ON, units=[("a", 9)])
