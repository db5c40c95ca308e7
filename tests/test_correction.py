"""`correct_errors`, with and without clean units."""

import itertools

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy.optimize import minimize
from scipy.special import expit

import elsewise as ew
from correction_scenarios import BOX, calibration_gap, driven_outcome, noisy_covariates
from elsewise.data import tables
from scenarios import rmse

ROLES = {"interventions": [8], "outcomes": [9]}


@pytest.fixture(scope="module")
def noisy():
    return noisy_covariates(2.5, -11, n=3000, p=30)


@pytest.fixture(scope="module")
def driven():
    study, treated = driven_outcome(n=2000)
    return study, treated, ew.correct_errors(study.recorded, clean=study.clean, **ROLES)


def test_the_posterior_finds_errors_and_leaves_clean_units_alone(noisy):
    recorded = noisy.recorded
    fixed = ew.correct_errors(recorded, covariates=noisy.covariates, clean=noisy.clean, support=BOX)
    assert noisy.error_ratio(fixed.errors) < 0.26
    wrong, suspect = noisy.errors != 0, ~noisy.clean
    assert calibration_gap(fixed.probability[suspect], wrong[suspect], least=1000) < 0.03
    assert (fixed.probability[np.abs(recorded[:, :10]) > 1] > 1 - 1e-12).all()
    np.testing.assert_allclose(fixed.corrected[:, :10], recorded[:, :10] - fixed.errors, atol=1e-9)
    np.testing.assert_array_equal(fixed.corrected[noisy.clean], recorded[noisy.clean])
    np.testing.assert_array_equal(recorded, noisy.recorded)
    assert not fixed.errors[noisy.clean].any()
    assert not fixed.probability[noisy.clean].any()


@pytest.mark.parametrize("marked", [True, False])
def test_a_table_with_no_errors_is_left_nearly_alone(noisy, marked):
    clean = noisy.clean if marked else None
    fixed = ew.correct_errors(noisy.true, covariates=noisy.covariates, clean=clean, support=BOX)
    assert np.square(fixed.errors).mean() < 0.005 * noisy.true.var()


@pytest.mark.parametrize("marked", [True, False])
def test_heavy_tails_do_not_pass_for_errors(marked):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 1)) + rng.standard_t(5, (3000, 8))
    fixed = ew.correct_errors(x, clean=np.arange(3000) < 1500 if marked else None)
    assert (fixed.probability > 0.5).mean() < 0.003


@pytest.mark.parametrize("n", [500, 3000])
@pytest.mark.parametrize(
    "noise",
    [
        lambda rng, shape: rng.standard_t(3, shape),
        lambda rng, shape: rng.laplace(size=shape),
        lambda rng, shape: rng.lognormal(size=shape),
    ],
)
def test_heavy_tailed_columns_keep_their_variance_without_clean_units(noise, n):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n, 1)) + noise(rng, (n, 6))
    np.testing.assert_allclose(ew.correct_errors(x).corrected.var(axis=0), x.var(axis=0), rtol=0.02)


@pytest.mark.parametrize("predicted", [True, False])
def test_a_heap_is_an_error_unless_other_columns_predict_it(predicted):
    x = driven_outcome(n=600)[0].true[:, :8].copy()
    heap = x[:, 1] + x[:, 2] > 1.3 if predicted else np.arange(600) % 4 == 0
    x[heap, 0] = 12
    found = ew.correct_errors(x).probability[:, 0] > 0.5
    assert np.array_equal(found, heap & (not predicted))


def test_moderate_errors_are_told_from_tails_without_clean_units():
    study, _ = driven_outcome(n=1500, seed=3)
    assert study.error_ratio(ew.correct_errors(study.recorded, **ROLES).errors) < 0.25


@pytest.mark.parametrize("marked", [True, False])
@pytest.mark.parametrize(
    "shape", [np.exp, lambda z: np.floor(np.exp(z)), lambda z: (z - 0.5).clip(0)]
)
def test_skewed_covariates_keep_their_tails_and_lose_their_gross_errors(shape, marked):
    x = driven_outcome(n=2000)[0].true.copy()
    x[:, :8] = shape(x[:, :8])
    clean = np.arange(2000) >= 1000 if marked else None
    fixed = ew.correct_errors(x, clean=clean, **ROLES)
    assert np.square(fixed.errors).mean() < 0.01 * x[:, :8].var()
    x[:100, 0] = 999
    found = ew.correct_errors(x, clean=clean, **ROLES).probability > 0.5
    assert found[:100, 0].all()
    assert found[:, 1:].sum() <= 3


def test_values_far_beyond_the_scale_do_not_make_columns_copies():
    x = np.exp(2 * driven_outcome(n=3000)[0].true[:, :5])
    assert (ew.correct_errors(x).probability > 0.5).mean() < 0.005


def test_model_and_errors_are_learned_together():
    study, _ = driven_outcome(n=2000, sizes=(3, 6))
    fixed = ew.correct_errors(study.recorded, **ROLES)
    assert study.error_ratio(fixed.errors) < 0.04
    effect = fixed.model.effect({8: 1}, {8: 0})
    assert abs(effect.estimate - 1) < 3 * effect.se < 0.25


@pytest.mark.parametrize("shift", [3.5, 5, 999])
def test_errors_in_one_column_alone_are_found_without_clean_units(shift):
    x = driven_outcome(n=1500)[0].true[:, :8].copy()
    x[::14, 0] += shift
    found = ew.correct_errors(x).probability > 0.5
    assert found[::14, 0].mean() > 0.95
    assert found.sum() < 1.1 * len(x[::14])


@pytest.mark.parametrize(("diagonal", "most"), [(0, 1), (0, 2), (-3, 2), (-3, 3)])
def test_the_sparse_estimator_equals_exhaustive_search(diagonal, most):
    study = noisy_covariates(0.6, diagonal, n=1200, p=12)
    x, support = 3 * study.recorded + 1, ew.Interval(-2, 4)
    fixed = ew.correct_errors(
        x,
        covariates=study.covariates,
        clean=study.clean,
        support=support,
        estimator="sparse",
        max_errors=most,
    )
    coupling, field = fixed.model.coupling, fixed.model.unit_field[0]
    own = coupling.diagonal()

    def loss(errors, row, columns):
        h = field - 2 * coupling[:, columns] @ errors + 2 * (row @ coupling - own * row)
        return np.exp(-h * (row - 1) - own * (row**2 - 4)).sum()

    for row, errors in zip(x[:12], fixed.errors, strict=False):
        searches = (
            minimize(loss, np.zeros(most), (row, list(columns)), bounds=[(-3, 3)] * most, tol=1e-13)
            for columns in itertools.combinations(study.covariates, most)
        )
        least = min(search.fun for search in searches)
        assert loss(errors, row, study.covariates) == pytest.approx(least, rel=1e-7)
    assert np.abs(fixed.errors).max() <= 3 + 1e-9
    assert (fixed.errors != 0).sum(axis=1).max() == most


def test_an_effect_that_varies_by_segment_is_kept_and_is_no_error():
    rng = np.random.default_rng(1)
    v, segment = rng.normal(size=2000), rng.random(2000) < 0.3
    a, effects = rng.random(2000) < expit(v), np.where(segment, 2.5, -0.2)
    echoes = v[:, None] + rng.normal(0, 0.5, (2000, 2))
    x = np.column_stack([a, v + a * effects + rng.normal(size=2000), segment, v, echoes])
    fixed = ew.correct_errors(x, interventions=[0], outcomes=[1])
    assert (fixed.probability > 0.5).sum() < 5
    assert rmse(fixed.model.effect({0: 1}, {0: 0}).by_unit["estimate"], effects) < 0.2


def test_what_ifs_improve_and_carry_the_doubt(driven):
    study, treated, fixed = driven
    suspect, what_if = ~study.clean, fixed.model.counterfactual({8: 1})
    plain = ew.fit(study.recorded, unit_fields=ew.Shared(), **ROLES).counterfactual({8: 1})
    ours, theirs = (rmse(each.mean[suspect, 0], treated[suspect]) for each in (what_if, plain))
    assert ours < 0.5 * theirs
    lower, upper = (end[suspect, 0] for end in what_if.interval(0.9))
    fresh = treated[suspect] + np.random.default_rng(1).normal(size=(10, suspect.sum()))
    assert np.mean((lower < fresh) & (fresh < upper)) == pytest.approx(0.9, abs=0.025)
    assert "Effect on 9" in str(fixed.model.summary())


def test_new_units_are_corrected_too_and_may_lack_cells(driven):
    study, _, fixed = driven
    new = study.recorded[:50].copy()
    np.testing.assert_allclose(
        fixed.model.counterfactual({8: 1}, data=new).mean,
        fixed.model.counterfactual({8: 1}).mean[:50],
    )
    new[:, 0] = np.nan
    assert rmse(fixed.model.impute(data=new)[:, 0], study.true[:50, 0]) < 0.85


@pytest.mark.parametrize("marked", [True, False])
def test_results_do_not_depend_on_order_blocks_or_units(monkeypatch, marked):
    study, _ = driven_outcome(n=400, sizes=(3, 6))
    x = np.where(np.random.default_rng(0).random((400, 10)) < 0.03, np.nan, study.recorded)
    order, clean = np.random.default_rng(1).permutation(400), study.clean
    first = ew.correct_errors(x, clean=clean if marked else None)
    monkeypatch.setattr(tables, "_BLOCK_CELLS", 0)
    monkeypatch.setattr(tables, "_LEAST_BLOCK_ROWS", 150)
    second = ew.correct_errors(100 * x[order] + 5, clean=clean[order] if marked else None)
    np.testing.assert_allclose(second.errors / 100, first.errors[order], atol=1e-6)
    assert np.isnan(first.corrected[np.isnan(x)]).all()
    assert np.isfinite(first.errors).all()


def survey(n=1200):
    """The truth, and a record in which every tenth of the first half has each answer wrong."""
    rng = np.random.default_rng(0)
    kind, smoker, grade = rng.integers(0, 3, n), rng.random(n) < 0.4, rng.integers(1, 4, n)
    member = rng.random(n) < expit(2 * smoker - 1)

    def frame(kind, smoker, grade, member):
        return pd.DataFrame(
            {
                "kind": pd.Categorical(np.array(["red", "green", "blue"])[kind]),
                "smoker": smoker,
                "grade": grade,
                "member": np.where(member, "yes", "no"),
            }
        )

    true, wrong = (
        frame(kind, smoker, grade, member),
        np.arange(n) % 10 + 10 * (np.arange(n) >= n / 2),
    )
    record = frame(
        (kind + (wrong == 0)) % 3,
        smoker ^ (wrong == 1),
        np.where(wrong == 2, 9, grade),
        member ^ (wrong == 3),
    )
    for j, sign in enumerate([kind == 0, kind == 1, smoker, grade, member]):
        record[f"test {j}"] = 5 * sign + rng.normal(size=n)
    return true, record.assign(checked=np.where(wrong >= 10, "yes", "no"))


@pytest.mark.parametrize("convert", [lambda frame: frame, pl.from_pandas, pa.Table.from_pandas])
def test_wrong_answers_are_corrected_in_the_type_they_came_in(convert):
    true, record = survey()
    record["kind"] = record["kind"].cat.add_categories("rde")
    record.loc[5, "kind"] = "rde"
    table = convert(record)
    fixed = ew.correct_errors(
        table, covariates=list(true), clean="checked", support={"grade": ew.Levels([1, 2, 3])}
    )
    assert type(fixed.corrected) is type(table)
    corrected = fixed.corrected if table is record else fixed.corrected.to_pandas()
    for name in true:
        assert (corrected[name].astype(object) == true[name].astype(object)).mean() > 0.985
        assert corrected[name].dtype.name == record[name].dtype.name
    assert fixed.probability[5, 0] == fixed.probability[2, 2] == 1
    assert fixed.errors[2, 2] == pytest.approx(9 - true["grade"][2], abs=0.5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"clean": np.arange(3000) > 2995}, "Too few clean units"),
        ({"clean": np.ones(5, bool)}, "wrong length"),
        ({"clean": np.arange(3000)}, "true or false.*row 2 it is 2"),
        ({"clean": np.ones(3000, bool)}, r"row \d+ is marked clean.*outside its support"),
        ({"clean": 0}, "marks the clean units"),
        ({"covariates": [0]}, "Column 1 has the value.*outside its support"),
        ({"covariates": []}, "no columns"),
        ({"condition_on": [0]}, "Covariate 0 is in `condition_on`"),
        ({"estimator": "lasso"}, "`estimator` must be"),
        ({"max_errors": 2}, "`max_errors` is for"),
        ({"estimator": "sparse"}, "needs `max_errors`"),
        ({"estimator": "sparse", "max_errors": 2, "support": None}, "bounded supports"),
        ({"estimator": "sparse", "max_errors": 8, "covariates": None}, "past the limit"),
        ({"robust": True}, "cannot work with robust=True"),
        ({"unit_fields": ew.Box(1.0)}, "cannot work with the joint method"),
    ],
)
def test_bad_input_is_refused_by_name(noisy, changes, message):
    arguments = {"covariates": noisy.covariates, "clean": noisy.clean, "support": BOX} | changes
    with pytest.raises(ValueError, match=message):
        ew.correct_errors(noisy.recorded, **arguments)


def test_a_column_that_the_clean_units_cannot_teach_is_refused(noisy):
    x = noisy.true.copy()
    x[noisy.clean, 0] = np.nan
    with pytest.raises(ValueError, match="Column 0 has no observed value"):
        ew.correct_errors(x, clean=noisy.clean)
    x[noisy.clean, 0] = 0.5
    with pytest.raises(ValueError, match="Covariate 0 never varies among the clean units"):
        ew.correct_errors(x, clean=noisy.clean)
