"""Clusters and sampling weights in `fit`."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import elsewise as ew
from studies import WIDE, wide, with_gaps

PLAIN = {"interventions": "a", "outcomes": "y", "unit_fields": ew.Shared()}
PLANS = {"a": 1}, {"a": 0}


def towns(seed, count=24, size=40, *, binary=False, blank=0.0):
    """Whole towns are treated, and share a shock. The intervention does nothing."""
    rng = np.random.default_rng(seed)
    town = np.repeat(range(count), size)
    v = rng.normal(size=len(town))
    y = v + 0.5 * rng.normal(size=count)[town] + rng.normal(size=len(town))
    v[rng.random(len(v)) < blank] = np.nan
    frame = pd.DataFrame({"a": town % 2, "y": y > 0 if binary else y, "v": v, "town": town})
    return frame.assign(w=rng.integers(0, 4, len(town)) * (1 + (y > 0)))


def test_weights_give_weighted_least_squares_and_its_sandwich():
    frame = towns(0).drop(columns="town")
    x, w = np.c_[frame.a, frame.v, np.ones(len(frame))], frame.w.to_numpy()
    solve = np.linalg.solve(x.T * w @ x, x.T * w)
    model = ew.fit(frame, **PLAIN, weights="w")
    effect = model.effect(*PLANS)
    assert_allclose(model.coefficients.estimate[0], solve[0] @ frame.y, rtol=1e-6)
    assert_allclose(effect.estimate, solve[0] @ frame.y, atol=0.01 * effect.se)
    assert_allclose(effect.se, np.linalg.norm(solve[0] * (frame.y - x @ solve @ frame.y)), 0.01)
    assert_allclose(effect.total.estimate, effect.estimate * w.sum())
    means = model.counterfactual("observed").mean[:, 0]
    assert_allclose(means * w @ x, frame.y * w @ x, rtol=1e-5)
    assert "960 units" in model.summary()
    assert "weighted by w" in model.summary()


@pytest.mark.parametrize("blank", [0, 0.1])
@pytest.mark.parametrize("kind", ["real", "binary", "groups"])
def test_whole_weights_are_repeated_units(kind, blank):
    frame, roles = towns(1, binary=kind == "binary", blank=blank).drop(columns="town"), PLAIN
    if kind == "groups":
        frame, roles = wide(600).assign(w=np.arange(600) % 3), WIDE
        frame = with_gaps(frame, ["y0", "v"]) if blank else frame
    repeated = frame.loc[frame.index.repeat(frame.w)].drop(columns="w")
    weighted = ew.fit(frame, **roles, weights="w").effect("observed", PLANS[1])
    expected = ew.fit(repeated, **roles).effect("observed", PLANS[1])
    assert abs(weighted.estimate - expected.estimate) < 0.1 * weighted.se


@pytest.mark.parametrize("blank", [0, 0.1])
@pytest.mark.parametrize("binary", [False, True])
def test_clustered_errors_match_the_spread(binary, blank):
    frames = (towns(seed, 12, 30, binary=binary, blank=blank) for seed in range(40))
    found = [ew.fit(f, **PLAIN, covariates="v", cluster="town").effect(*PLANS) for f in frames]
    spread = np.sqrt(np.mean([effect.estimate**2 for effect in found]))
    assert np.mean([effect.se for effect in found]) == pytest.approx(spread, rel=0.25)
    assert np.ptp(found[0].interval()) / 2 / found[0].se == pytest.approx(2.2, abs=0.05)


@pytest.mark.parametrize("robust", [False, True])
@pytest.mark.parametrize("way", ["polars", "dask", "saved"])
def test_every_kind_of_table_agrees(way, robust, tmp_path):
    frame, options = towns(2, blank=0.05), {"cluster": "town", "weights": "w", "robust": robust}
    model = ew.fit(frame, **PLAIN, **options)
    if way == "saved":
        model.save(tmp_path / "model")
        other = ew.load(tmp_path / "model")
        assert other.summary() == model.summary()
        assert list(other.diagnose())
    else:
        table = pl.from_pandas(frame) if way == "polars" else dd.from_pandas(frame, 3)
        other = ew.fit(table, **PLAIN, **options)
    first, second = (each.effect(*PLANS) for each in (model, other))
    assert_allclose(second.interval(), first.interval(), rtol=1e-5)
    assert_allclose(second.lift.estimate, first.lift.estimate, rtol=1e-5)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"w": -1}, {"weights": "w"}, "'w' is -1 in row 0"),
        ({"w": 0}, {"weights": "w"}, "Every weight in 'w' is zero"),
        ({"town": "one"}, {"cluster": "town"}, "only one cluster"),
        ({"town": np.nan}, {"cluster": "town", "covariates": "v"}, "'town' is missing in row 0"),
        ({}, {"cluster": "twon"}, "no column 'twon'"),
        ({}, {"weights": "w", "unit_fields": ew.Box(1)}, "joint method has no"),
    ],
)
def test_bad_designs_are_refused(change, options, message):
    with pytest.raises(ValueError, match=message):
        ew.fit(towns(0).assign(**change), **PLAIN | options)
