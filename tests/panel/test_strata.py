"""Period effects of their own for each stratum."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import elsewise as ew
from clusters import ROLES, stratified
from diagnosed import assert_sound
from elsewise.data.blocks import Blocks
from elsewise.directed.gaussian.conditioning import Covariance, Patterns
from elsewise.directed.gaussian.strata import Regression, least_squares, membership

OFF, CROSSED = {"a": 0}, ["row", "column"]
KINDS = pytest.mark.parametrize("switching", [False, True], ids=["adoption", "switching"])


def effect(frame, **options):
    return ew.fit_panel(frame, **ROLES, **options).effect("observed", OFF)


def test_the_solver_gives_generalised_least_squares():
    rng, cells = np.random.default_rng(0), 4
    matrix = 0.7 ** np.abs(np.subtract.outer(range(cells), range(cells))) + 1
    members = membership(rng.integers(0, 3, (40, 2)) + np.array([0, 3]), 6)
    seen, values, weights = (
        rng.random((40, cells)) < 0.8,
        rng.normal(size=(40, cells)),
        rng.random(40),
    )
    rows, targets = [], []
    for own, kept, y, weight in zip(members.toarray(), seen, values, weights, strict=True):
        whitener = np.linalg.inv(np.linalg.cholesky(matrix[kept][:, kept] / weight))
        rows.append(whitener @ np.kron(own, np.eye(cells))[kept])
        targets.append(whitener @ y[kept])
    expected = np.linalg.lstsq(np.vstack(rows), np.hstack(targets))[0].reshape(6, cells)
    block = Regression(members, weights, Patterns(seen), values)
    found = least_squares(Blocks([block]), Covariance.of(matrix))
    assert_allclose(members @ found, members @ expected, atol=1e-5)


@KINDS
def test_any_shocks_of_the_strata_leave_the_effect_and_pass_into_what_ifs(switching):
    frame = stratified(0, crossed=True, switching=switching)[0].sample(frac=0.9, random_state=0)
    shocks = np.random.default_rng(1).normal(0, 3, (2, 40, 8))
    added = shocks[0, frame["row"], frame["time"]] + shocks[1, frame["column"], frame["time"]]
    plain, shocked = (
        ew.fit_panel(frame.assign(y=frame["y"] + each), **ROLES, strata=CROSSED)
        for each in (0, added)
    )
    found, expected = (model.effect("observed", OFF) for model in (shocked, plain))
    # A switching response may vary with the last outcome, shocks and all.
    assert found.estimate == pytest.approx(
        expected.estimate, abs=(0.05 + 0.5 * switching) * found.se
    )
    assert found.per_treatment.estimate == pytest.approx(1, abs=3 * found.per_treatment.se)
    means = [model.counterfactual(OFF).to_frame()["y"].to_numpy() for model in (shocked, plain)]
    assert np.median(np.abs(means[0] - means[1] - added)) < 0.05


@pytest.mark.parametrize("size", [2, 10])
def test_intervals_cover_however_small_the_strata(size):
    found = [effect(stratified(seed, size=size)[0], strata="row") for seed in range(30)]
    scores = [(each.estimate - 1) / each.se for each in found]
    assert np.mean(scores) == pytest.approx(0, abs=0.5)
    assert np.std(scores) == pytest.approx(1, abs=0.3)


def test_a_stratum_with_no_untreated_unit_is_left_out_and_counted():
    frame = stratified(0)[0]
    frame.loc[(frame["row"] == 3) & (frame["time"] >= 5), "a"] = 1
    lost = effect(frame, strata="row").left_out
    expected = frame[frame.groupby(["row", "time"])["a"].transform("min") == 1]
    assert set(lost["reason"]) == {"whose stratum has no untreated unit"}
    assert len(lost.merge(expected)) == len(lost) == len(expected)


def test_covariates_keep_their_slopes_unless_the_strata_determine_them():
    frame, rng = stratified(0)[0], np.random.default_rng(0)
    frame["local"] = frame.groupby(["row", "time"])["y"].transform("mean")
    frame["x"] = 3 * frame["local"] + rng.normal(size=len(frame))
    frame["y"] += 2 * frame["x"]
    model = ew.fit_panel(frame, **ROLES, covariates=["x", "local"], strata="row")
    found = model.coefficients.set_index("term")
    assert found.index.tolist() == ["a", "x"]
    assert found["estimate"]["x"] == pytest.approx(2, abs=0.07)
    assert found["se"]["x"] == pytest.approx(0.022, rel=0.2)
    assert "local is absorbed" in model.summary()


@KINDS
def test_tables_and_files_agree_and_checks_find_no_fault(switching, tmp_path):
    frame = stratified(1, crossed=True, switching=switching)[0].sample(frac=0.95, random_state=0)
    model = ew.fit_panel(frame, **ROLES, strata=CROSSED)
    model.save(tmp_path / "model")
    assert "differ by row, column" in model.summary()
    expected = model.effect("observed", OFF).interval()
    tables = pl.from_pandas(frame.astype({"row": str})), dd.from_pandas(frame, 3)
    others = [ew.fit_panel(table, **ROLES, strata=CROSSED) for table in tables]
    for other in *others, ew.load(tmp_path / "model"):
        assert_allclose(other.effect("observed", OFF).interval(), expected, rtol=1e-3)
        assert other.event_study().p_value == pytest.approx(model.event_study().p_value, rel=0.02)
    assert_sound(checks := model.diagnose())
    assert checks.confounding.status != "warning"


@pytest.mark.parametrize("convert", [pd.DataFrame, lambda frame: dd.from_pandas(frame, 2)])
@pytest.mark.parametrize(
    ("column", "options", "message"),
    [
        (lambda f: f["time"], {}, "'x' changes within unit"),
        (lambda f: f["row"].mask(f.index == 5), {}, "'x' is missing in row 5"),
        (lambda f: f["unit"], {}, "the same for all the units of a stratum"),
        (lambda f: f["row"], {"lags": 1}, "does not serve `lags`"),
    ],
)
def test_bad_strata_are_named(column, options, message, convert):
    with pytest.raises(ValueError, match=message):
        effect(convert(stratified(0)[0].assign(x=column)), strata="x", **options)


def test_other_units_need_a_fitted_stratum():
    frame = stratified(0)[0]
    model = ew.fit_panel(frame.query("row > 0"), **ROLES, strata="row")
    assert model.effect("observed", OFF, data=frame.query("row > 20")).se < 0.2
    with pytest.raises(ValueError, match="10 units have a label of 'row'"):
        model.effect("observed", OFF, data=frame)
