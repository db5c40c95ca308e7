"""Answers are continuous in the data: no small change to a table may move an effect far.

A unit's true influence is about one standard error over √n, and a cell's is less. A larger move
means that the estimator switched. Only public calls are made, so the cases outlast any estimator.
"""

from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np
import pytest

import elsewise as ew
import panel_scenarios as panels
import scenarios
import sites as strained

MOST_MOVE = 0.3  # In standard errors.


@dataclass(frozen=True)
class Rows:
    """A table of one row a unit. `truth` matters only where a change to the table alters it."""

    x: np.ndarray
    options: dict
    intervention: object = 0
    low: int = 0
    outcome: int = 1
    truth: float = 0.0

    def effect(self):
        plans = {self.intervention: 1}, {self.intervention: self.low}
        asked = self.x[-500:] if len(self.x) > 10_000 else None  # What-ifs for all would be slow.
        return ew.fit(self.x, **self.options).effect(*plans, data=asked)

    def blanked(self, column=None):
        x = self.x.copy()
        x[0, self.outcome if column is None else column] = np.nan
        return replace(self, x=x)

    def less_a_unit(self):
        return replace(self, x=self.x[1:])

    def less_a_column(self):
        return replace(self, x=self.x[:, :-1])


@dataclass(frozen=True)
class Panel:
    study: panels.Study
    options: dict = field(default_factory=dict)
    truth: float = 0.0

    def effect(self):
        roles = {"unit": "unit", "time": "time", "outcomes": ["y"], "interventions": ["a"]}
        model = ew.fit_panel(self.study.frame, **roles, **self.options)
        first = self.study.first if self.study.first == "observed" else {"a": self.study.first}
        return model.effect(first, {"a": 0}, start=self.study.start)

    def blanked(self, column="y"):
        frame = self.study.frame.copy()
        rows = frame.index[frame["unit"] == self._least_treated()]
        frame.loc[rows[len(rows) // 2], column] = np.nan
        return self.on(frame)

    def less_a_unit(self, unit=None):
        frame = self.study.frame
        return self.on(frame[frame["unit"] != (self._least_treated() if unit is None else unit)])

    def on(self, frame):
        return replace(self, study=replace(self.study, frame=frame))

    def _least_treated(self):
        """An effect may truly rest on a single treated unit."""
        return self.study.frame.groupby("unit")["a"].sum().idxmin()


def sites(study, **options):
    return Rows(study.x, study.groups | {"support": study.support} | options, "a", -1, 2)


def proxies(case, n=1000, **options):
    x, roles = scenarios.proxies(case, n)
    return Rows(x, roles | options)


def covariates(n, count):
    """All but the first ten are idle."""
    slopes = 0.3 * (np.arange(count) < 10)
    x = scenarios.covariates(n, slopes, slopes)[0]
    return Rows(x, {"interventions": [0], "outcomes": [1], "unit_fields": ew.Shared()})


def spreading(count=8, most=8, n=3000, **options):
    """Each outcome follows its own cause and its neighbours, on the first sites of `most`."""
    rng = np.random.default_rng(0)
    hidden, shocks = 0.4 * rng.normal(size=(n, 1)), rng.normal(size=(2, n, most))
    a, noise = hidden + shocks[0, :, :count], shocks[1, :, :count]
    spread = np.linalg.inv(np.eye(count) - 0.4 * (np.eye(count, k=1) + np.eye(count, k=-1)))
    y = (3 * a - hidden) @ spread + noise @ np.linalg.cholesky(spread).T
    groups = {"interventions": {"a": range(count)}, "outcomes": {"y": range(count, 2 * count)}}
    return Rows(
        np.hstack([a, y]), groups | options, "a", outcome=count, truth=3 * spread.sum() / count
    )


def simulated(case):
    x, roles, _ = strained.CASES[case](np.random.default_rng(0))
    return Rows(x, roles, "a", outcome=len(roles["interventions"]["a"]))


def few_switchers(simulate, count, **options):
    """`count` units ever have the intervention, and the last of them only in the last period."""
    study = simulate(0, **options)
    frame, treated = study.frame.copy(), study.frame.groupby("unit")["a"].transform("mean")
    switchers = frame["unit"][treated.between(0, 1, "neither")].unique()[: count - 1]
    last = frame["unit"][treated == 0].iloc[0]
    cell = (frame["unit"] == last) & (frame["time"] == frame["time"].max())
    frame.loc[cell, ["a", "y"]] += 1
    kept = frame[frame["unit"].isin(switchers) | (treated == 0)]
    panel = Panel(replace(study, frame=kept, first="observed"))
    return panel, panel.less_a_unit(last)


def adoption_dates():
    """Two cohorts, and the highest of the other units, which adopts in the last period."""
    study = panels.common_date(0, units=150, periods=16, treated=50, before=10)
    frame = study.frame.copy()
    waiting = (frame["unit"] % 2 == 0) & (frame["time"] < 12) & (frame["a"] == 1)
    frame.loc[waiting, ["a", "y"]] -= 1
    last = frame.loc[frame.query("time == 14 and a == 0")["y"].idxmax(), "unit"]
    frame.loc[(frame["unit"] == last) & (frame["time"] == 15), ["a", "y"]] += 1
    panel = Panel(replace(study, frame=frame))
    return panel, panel.less_a_unit(last)


def returning(count):
    """`count` units miss one period and come back, and then one fewer does."""
    panel = Panel(panels.feedback(0, units=400))
    frame = panel.study.frame
    gap = frame["time"] == 3 + frame["unit"] % 6
    return tuple(panel.on(frame[~gap | (frame["unit"] >= n)]) for n in (count, count - 1))


def weak_graph(n=2000, p=50):
    coupling = scenarios.ring(p, np.random.default_rng(0), np.linspace(-0.08, 0.08, 9))
    field = np.zeros((n, p))
    return ew.sample(field, coupling, scenarios.SPINS, sweeps=20), field, coupling


def and_less_a_unit(table):
    return table, table.less_a_unit()


def and_less_a_column(table):
    return table, table.less_a_column()


def and_blanked(table, column):
    return table, table.blanked(column)


SCENARIOS = {
    "chain": lambda: sites(scenarios.chain(1000, 5)),
    "chain on an interval": lambda: sites(scenarios.chain(600, 4, support=ew.Interval(-1, 1))),
    "network": lambda: sites(scenarios.network(500, 8)),
    **{f"proxies {case}": lambda case=case: proxies(case) for case in (1, 2, 3, 4)},
    "proxies, robust": lambda: proxies(1, robust=True),
    "covariates": lambda: covariates(500, 12),
    "spreading": spreading,
    **{
        case: lambda case=case: simulated(case)
        for case in (
            "correlated noise, shuffled",
            "4 sites, coupled",
            "6 sites, binary spillover, shuffled",
            "segments, yes or no, shared",
            "segments, real, groups",
            "segments, count, shared",
            "segments, count, proxies",
            "segments, amount, groups",
        )
    },
    "feedback": lambda: Panel(panels.feedback(0, units=300)),
    "feedback, robust": lambda: Panel(panels.feedback(0, units=300), {"robust": True}),
    "feedback with gaps": lambda: Panel(panels.with_gaps(panels.feedback, 0.1, 0, units=300)),
    "combined": lambda: Panel(panels.feedback(0, units=150, periods=20, combined=True)),
    "binary feedback": lambda: Panel(panels.binary_feedback(0, units=300)),
    "drifting": lambda: Panel(panels.drifting(0, units=120, periods=20)),
    "staggered": lambda: Panel(panels.staggered(0, units=150, periods=24)),
    "common date": lambda: Panel(panels.common_date(0)),
}
# Pairs of tables that lie on either side of a count at which the fit takes another path.
THRESHOLDS = {
    "30 covariates": lambda: and_less_a_column(covariates(500, 31)),
    "30 covariates, one blank": lambda: and_blanked(covariates(500, 31), 2),
    "60 covariates with a blank": lambda: and_less_a_column(covariates(400, 61).blanked()),
    "32 outcomes": lambda: tuple(
        spreading(k, 33, 1500, unit_fields=ew.LowRank(0)) for k in (33, 32)
    ),
    "a pilot of rows": lambda: and_less_a_unit(sites(scenarios.chain(2**16 + 1, 5))),
    "a screen's sample of rows": lambda: and_less_a_unit(proxies(1, 50_001, robust=True)),
    "a pilot of units": lambda: and_less_a_unit(Panel(panels.feedback(0, units=8193, periods=16))),
    "200 units": lambda: and_less_a_unit(Panel(panels.feedback(0, units=200, skewed=True))),
    "20 adopters": lambda: few_switchers(panels.staggered, 20, units=150, periods=24),
    "8 frequent switchers": lambda: few_switchers(panels.feedback, 8, units=400, periods=24),
    "3 adoption dates": adoption_dates,
    "80 units that return": lambda: returning(80),
}
GRAPHS = {"50 columns": weak_graph, "60 columns": lambda: scenarios.hidden_graph(1000, 60)}


@cache
def scenario(name):
    table = SCENARIOS[name]()
    return table, table.effect()


def assert_near(first, second, shift=0.0):
    move = abs(first.estimate - second.estimate - shift) / min(first.se, second.se)
    assert move < MOST_MOVE


@pytest.mark.parametrize("name", SCENARIOS)
def test_blanking_one_cell(name):
    table, effect = scenario(name)
    assert_near(effect, table.blanked().effect())


@pytest.mark.parametrize("name", SCENARIOS)
def test_dropping_one_unit(name):
    table, effect = scenario(name)
    assert_near(effect, table.less_a_unit().effect())


@pytest.mark.parametrize("name", THRESHOLDS)
def test_crossing_a_threshold(name):
    above, below = THRESHOLDS[name]()
    assert_near(above.effect(), below.effect(), above.truth - below.truth)


@pytest.mark.parametrize("name", GRAPHS)
def test_an_unrelated_column_leaves_a_graph_as_it_was(name):
    """A graphical model has no effect, so this holds its edges, each known to about 1/(2√n)."""
    x, _, coupling = GRAPHS[name]()
    wider = np.column_stack([x, np.random.default_rng(1).choice([-1, 1], len(x))])
    change = ew.fit(wider).coupling[:-1, :-1] - ew.fit(x).coupling
    assert scenarios.rmse(change[coupling != 0], 0) * 2 * np.sqrt(len(x)) < MOST_MOVE
