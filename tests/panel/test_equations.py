"""What a panel's equations declare: derived columns, cells at risk, and the order in a period."""

import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import elsewise as ew
from elsewise.data.blocks import Blocks
from elsewise.data.grid import Grid
from elsewise.directed import columns, equations
from elsewise.directed.design import PanelDesign
from elsewise.directed.equations import build_system
from elsewise.directed.kernel import prepare
from elsewise.directed.likelihood import maximise
from elsewise.directed.risk import AtRisk, Condition
from elsewise.directed.system import Order
from panel_scenarios import long_table

ROLES = {"unit": "unit", "time": "time", "outcomes": "y", "interventions": "a"}
PLAIN = {"lags": 0, "factors": 0}
UNITS, PERIODS = 400, 6


def drawn(seed=0):
    """An intervention that depends on the unit, a covariate, and all else in the outcome."""
    rng = np.random.default_rng(seed)
    hidden, (x, noise) = rng.normal(size=(UNITS, 1)), rng.normal(size=(2, UNITS, PERIODS))
    return (hidden + rng.logistic(size=x.shape) > 0) * 1.0, x, hidden + noise / 2


def table(**cells):
    return long_table(**{name: values.T for name, values in cells.items()})


def add_derived(monkeypatch, source, evaluate):
    """The two lines that give every outcome equation one more column."""
    monkeypatch.setitem(columns.DERIVED, source[0], evaluate)
    add_outcome = equations._Builder.add_outcome

    def with_column(builder):
        add_outcome(builder)
        builder.add(builder.name("coupling", builder.equation, source, 0), source=source)

    monkeypatch.setattr(equations._Builder, "add_outcome", with_column)


def exposure(cells, design, column):
    return np.cumsum(cells.values[column] > 0, axis=0, dtype=float)


def test_a_derived_exposure_follows_the_plan(monkeypatch, tmp_path):
    add_derived(monkeypatch, ("exposure", 1), exposure)
    a, _, rest = drawn()
    ew.fit_panel(table(a=a, y=a + a.cumsum(axis=1) / 2 + rest), **ROLES, **PLAIN).save(
        tmp_path / "m"
    )
    model = ew.load(tmp_path / "m")
    by_time = model.effect({"a": 1}, {"a": 0}).by_time
    assert_allclose(by_time["estimate"], 1 + np.arange(1, PERIODS + 1) / 2, atol=0.25)
    widths = np.asarray(by_time["upper"] - by_time["lower"])
    assert widths[-1] > 1.5 * widths[0]  # Six periods of exposure carry more of its error than one.
    always, never = (model.counterfactual({"a": value}).mean.mean() for value in (1, 0))
    assert always - never == pytest.approx(by_time["estimate"].mean())


def test_a_derived_product_follows_the_plan_for_a_binary_outcome(monkeypatch):
    add_derived(monkeypatch, ("product", 1, 2), lambda c, _, j, k: c.values[j] * c.values[k])
    a, x, rest = drawn()
    model = ew.fit_panel(table(a=a, x=x, y=2 * a * x + rest > 0), **ROLES, covariates="x", **PLAIN)
    always, never = (model.counterfactual({"a": value}).mean[:, 0] for value in (1, 0))
    truth = table(gain=(2 * x + rest > 0) * 1.0 - (rest > 0), x=x)
    for side in (truth["x"] > 0, truth["x"] < 0):
        assert (always - never)[side].mean() == pytest.approx(truth["gain"][side].mean(), abs=0.06)


def holds(condition, values, t, unit):
    """The slow twin of `Condition.narrow`."""
    for column, lag in itertools.product(condition.columns, condition.lags):
        past = values[column, : max(t - lag + 1, 0), unit]
        known = past[~np.isnan(past)]
        state = {
            "seen": len(past) and not np.isnan(past[-1]),
            "on": len(known) and known[-1] > 0,
            "off": len(known) and known[-1] < 0,
        }
        if not state[condition.state]:
            return False
    return True


def some(most):
    return st.lists(st.integers(0, most), unique=True, max_size=most).map(tuple)


CONDITIONS = st.lists(
    st.builds(Condition, st.sampled_from(["seen", "on", "off"]), some(2), some(2)), max_size=2
).map(tuple)


@settings(max_examples=150)
@given(st.builds(AtRisk, some(5), st.integers(0, 2), CONDITIONS, CONDITIONS), st.booleans())
def test_a_rule_marks_the_cells_that_it_describes(rule, gaps):
    rng = np.random.default_rng(0)
    values = rng.choice([-1, 1, np.nan] if gaps else [-1.0, 1.0], (3, 6, 12))
    ids = np.arange(12)
    by_unit = ids, ids.astype(np.uint64), np.ones(12), np.ones(12, bool)
    grid = Grid(values, np.arange(72).reshape(6, 12), *by_unit, 1)
    expected = np.zeros((6, 12), bool)
    for t, unit in itertools.product(rule.periods, ids):
        entry = np.argmax(~np.isnan(values[0, :, unit]))
        when, unless = ([holds(c, values, t, unit) for c in cs] for cs in (rule.when, rule.unless))
        expected[t, unit] = t - entry >= rule.age and all(when) and not (unless and all(unless))
    assert_array_equal(rule.cells(grid), expected)


def fitted(frame, **options):
    record = ew.fit_panel(frame, **ROLES | PLAIN | options).fitted
    return record.estimate.fit, *record.panel.grids.collect()


def test_an_adopter_leaves_the_hazard_s_risk_set():
    a, _, rest = drawn()
    a = np.maximum.accumulate(a * drawn(1)[0], axis=1)
    fit, grid = fitted(table(a=a, y=a + rest))
    cells = fit.system.equation("assignment", 1).at_risk.cells(grid)
    assert not cells[0].any()
    assert_array_equal(cells[1:], a.T[:-1] == 0)


def same_period_parents(system):
    pairs = ((system.equations[s.equation], s.source) for s in system.formula if not s.lag)
    return {
        (equation.column, system.sources[source][1]) for equation, source in pairs if source >= 0
    }


def test_each_column_depends_on_those_declared_before_it(monkeypatch):
    a, x, rest = drawn()
    frame = table(y=a + rest, z=drawn(1)[2], a=a, b=drawn(2)[0], x=x)
    design = fitted(frame, outcomes=["y", "z"], interventions=["a", "b"], covariates="x")[0].design
    y, z, a, b, x = range(5)

    def every_pair(*sequence):
        return {(later, earlier) for earlier, later in itertools.combinations(sequence, 2)}

    assert same_period_parents(build_system(design, Order())) == every_pair(x, a, b, y, z)
    monkeypatch.setattr(PanelDesign, "sequence", (x, y, b, a, z))
    found = same_period_parents(build_system(design, Order(slopes=False)))
    assert found == every_pair(x, y, b, a, z)


def test_a_weight_of_two_fits_as_a_repeated_unit_does():
    a, _, rest = drawn()
    fit, grid = fitted(table(a=a, y=a + rest))
    weights = 1.0 + (grid.values[0].mean(axis=0) > 0)
    repeated = grid.take(np.repeat(np.arange(UNITS), weights.astype(int)))
    first, second = (
        maximise(Blocks([prepare(each, fit.system)]), fit.system, fit.parameters, tolerance=1e-10)
        for each in (replace(grid, sampling_weights=weights), repeated)
    )
    place = fit.system.places["period", fit.system.equations[0]]
    assert_allclose(first.parameters[place], second.parameters[place], atol=1e-5)
    assert np.abs(first.parameters[place] - fit.parameters[place]).min() > 0.05


def test_rows_for_later_periods_do_not_move_a_late_entrant_s_past():
    a, _, rest = drawn()
    frame = table(a=a, y=a + rest + 2 * (np.arange(UNITS)[:, None] % 3 == 0))
    frame = frame[(frame["unit"] % 3 > 0) | (frame["time"] > 2)]
    model, own = ew.fit_panel(frame, **ROLES, **PLAIN), frame[frame["unit"] == 0]
    longer = pd.concat([own, own.tail(1).assign(time=3 * PERIODS, y=np.nan)])
    short, long = (model.counterfactual({"a": 1}, data=data).mean for data in (own, longer))
    assert_allclose(long[:-1], short)
