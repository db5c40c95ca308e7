"""Bad input to `fit` and to a model gets an error that names the cause."""

import numpy as np
import pandas as pd
import pytest

import elsewise as ew
import scenarios

ROLES = {"interventions": ["a"], "outcomes": ["y"], "unit_fields": ew.Shared()}


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {"v": rng.normal(size=200), "a": rng.integers(0, 2, 200), "y": rng.normal(size=200)}
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.assign(v=t.v.mask(t.index == 7, np.inf)), "'v' holds inf in row 7"),
        (lambda t: pd.concat([t, t.v], axis=1), "'v' is repeated"),
        (lambda t: t.assign(w=1 - 3 * t.v), "'w' is a repeated copy of 'v'"),
        (lambda t: t.assign(w=t.v + t.y), "exact linear functions"),
        (lambda t: t.assign(note=[f"said {i}" for i in t.index]), "'note' looks like free text"),
        (lambda t: t.assign(day=pd.Timestamp("2020")), "'day' holds Datetime"),
        (lambda t: t.assign(y=["p", "q", "r", "s"] * 50), "'y' is an unordered category"),
        (lambda t: t[:5], "Too few units"),
        (lambda t: t.y, "Expected a 2-D array"),
    ],
)
def test_bad_tables(table, change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ew.fit(change(table), **ROLES)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outcomes": ["yy"]}, "no column 'yy'. Did you mean 'y'"),
        ({"outcomes": ["a"]}, "'a' is repeated: it is in interventions and outcomes"),
        ({"outcomes": None}, "go together"),
        ({"proxies": ["v"]}, "One proxy"),
        ({"condition_on": ["y"]}, "'y' is in both"),
        (
            {"support": {"v": ew.Interval(-1, 1)}},
            r"'v' has the value .* in row \d+, which is outside",
        ),
        ({"support": {"w": ew.Real()}}, "names 'w'"),
        ({"loss": "screening"}, "needs bounded supports, but column 'v'"),
        ({"loss": "hinge"}, "`loss` must be one of"),
        ({"diagonal": False}, "diagonal=False leaves column 'v'"),
        ({"unit_fields": ew.Box(1), "method": "marginal"}, "cannot work with Box"),
        ({"unit_fields": ew.Shared}, "`unit_fields` must be one of"),
        ({"unit_fields": ew.Subspace(np.ones((4, 1)))}, "each of the 3 columns"),
    ],
)
def test_bad_options(table, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ew.fit(table, **ROLES | options)


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        ({"a": 0.5}, "'a' has the value 0.5, which is outside its support"),
        ({"a": [0, 1]}, "wrong length: expected a scalar, 200 values"),
        ({"a": np.nan}, "has no value"),
        ({"a": "often"}, "no category 'often'"),
        ({"v": 1}, "'v' is not an intervention"),
        ("observd", "A plan is"),
        ("observed", "same for every unit"),
    ],
)
def test_bad_plans(table, plan, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ew.fit(table, **ROLES).effect(plan, "observed")


def test_an_intervention_that_never_varies_has_no_effect(table):
    model = ew.fit(table.assign(a=0), **ROLES)
    with pytest.raises(ValueError, match="'a' never varies"):
        model.effect({"a": 1}, {"a": 0})
    assert "a never varies" in model.summary()


def test_an_effect_that_nothing_identifies_is_refused(table):
    model = ew.fit(table, interventions=["a"], outcomes=["y"])
    for ask in (model.counterfactual, model.effect):
        with pytest.raises(ValueError, match=r"(?s)groups.*proxies.*Subspace.*Shared.*fit_panel"):
            ask({"a": 1})


def test_an_effect_that_the_hidden_field_can_imitate_is_refused():
    study = scenarios.chain(500, 3)
    model = ew.fit(study.x, **study.groups, couplings=ew.Graph(np.ones((9, 9))))
    with pytest.raises(ValueError, match="can imitate"):
        model.effect({"a": 1}, {"a": -1})
    with pytest.raises(ValueError, match="can imitate"):
        model.counterfactual({"a": 1})


def test_a_group_that_varies_within_no_unit_is_refused():
    study = scenarios.chain(500, 4)
    study.x[:, study.role("a")] = study.x[:, [1]]
    with pytest.raises(ValueError, match="vary within units"):
        ew.fit(study.x, **study.groups).effect({"a": 1}, {"a": -1})


def test_a_graph_with_no_way_to_the_outcome_is_refused(table):
    model = ew.fit(table, **ROLES, couplings=ew.Graph([("v", "y")]))
    with pytest.raises(ValueError, match="no edge from 'a' to an outcome"):
        model.effect({"a": 1}, {"a": 0})


def test_several_outcomes_need_a_choice(table):
    model = ew.fit(table, **ROLES | {"outcomes": ["y", "v"]})
    with pytest.raises(ValueError, match="pick one with `outcome=`"):
        model.effect({"a": 1}, {"a": 0})
