"""The calls to measure. Each takes a size and a library's converter, and returns the call."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import polars as pl

import elsewise as ew
import panel_scenarios
import scenarios

LIBRARIES = {
    "numpy": lambda frame: np.ascontiguousarray(frame),
    "pandas": lambda frame: frame,
    "polars": pl.from_pandas,
}


@dataclass(frozen=True)
class Size:
    """A one-row table has three columns a period."""

    units: int
    periods: int

    def __str__(self) -> str:
        return f"{self.units:,} × {self.periods:,}"


# Tiny, usual and ten times usual.
ONE_ROW_SIZES = {
    "long": (Size(200, 4), Size(5000, 7), Size(50_000, 7)),
    "wide": (Size(100, 15), Size(1000, 45), Size(10_000, 45)),
}
PANEL_SIZES = {
    "long": (Size(30, 8), Size(1500, 14), Size(15_000, 14)),
    "wide": (Size(10, 25), Size(60, 70), Size(60, 700)),
}
SUPPORTS = {
    "binary": scenarios.SPINS,
    "five levels": ew.Levels([-1, -0.5, 0, 0.5, 1]),
    "interval": ew.Interval(-1, 1),
    "real": ew.Real(),
}
PLANS = {"a": 1}, {"a": -1}
RULE = {"a": lambda past: past["y"] < 1}


def _chain(size: Size, support: str):
    study = scenarios.chain(size.units, size.periods, seed=7)
    if support == "binary":
        return study, study.x
    coupling = 2 * study.coupling - np.eye(len(study.coupling))
    return study, ew.sample(2 * study.field, coupling, SUPPORTS[support], sweeps=30)


def _table(x: np.ndarray, study: scenarios.Study, library: str):
    """The table, and the arguments that name its groups."""
    name = int if library == "numpy" else "x{}".format
    groups = {
        role: {group: [name(t) for t in columns] for group, columns in named.items()}
        for role, named in study.groups.items()
    }
    return LIBRARIES[library](pd.DataFrame(x).rename(columns=name)), groups


def fit(size, library, *, support="binary", options=lambda study: {}, grouped=True, missing=0.0):
    study, x = _chain(size, support)
    x = np.where(np.random.default_rng(0).random(x.shape) < missing, np.nan, x)
    table, groups = _table(x, study, library)
    arguments = (groups if grouped else {}) | options(study)
    return lambda: ew.fit(table, support=SUPPORTS[support], **arguments)


def correct_errors(size, library, *, clean: bool, **options):
    study, x = _chain(size, "interval")
    rng, noisy = np.random.default_rng(0), np.arange(len(x)) % 2 == 0
    cells = np.ix_(noisy, study.role("v"))
    x[cells] += rng.choice([-0.8, 0, 0.8], x[cells].shape, p=[0.05, 0.9, 0.05])
    table, groups = _table(x, study, library)
    options |= {"covariates": groups["covariates"]["v"], "clean": ~noisy if clean else None}
    return lambda: ew.correct_errors(table, support=SUPPORTS["interval"], **options).corrected


def fit_panel(size, library, *, simulate=panel_scenarios.feedback, missing=0.0, **options):
    frame = simulate(7, units=size.units, periods=size.periods).frame
    frame.loc[np.random.default_rng(0).random(len(frame)) < missing, "y"] = np.nan
    table = LIBRARIES[library](frame)
    roles = {"unit": "unit", "time": "time", "outcomes": ["y"], "interventions": ["a"]}
    return lambda: ew.fit_panel(table, **roles, **options)


def _adopting(seed, units, periods):
    rng = np.random.default_rng(seed)
    a = 1 * (np.arange(periods)[:, None] >= rng.integers(periods // 3, 3 * periods // 2, units))
    y = a + rng.normal(size=units) + rng.normal(size=a.shape)
    return panel_scenarios.Study(panel_scenarios.long_table(y=y, a=a), 1, 0)


def _after(prepare, ask, **settings):
    """A question put to a model whose fit is not measured."""
    return lambda size, library: partial(ask, prepare(size, library, **settings)())


def _with(options):
    return partial(fit, options=options)


def _joint(**options):
    return _with(lambda study: options | {"unit_fields": ew.Subspace(study.basis, bound=2)})


def _what_if(model):
    return model.counterfactual({"a": 1}).mean


ONE_ROW = {
    **{f"fit, {name}": partial(fit, support=name) for name in SUPPORTS},
    "fit, graphical model": partial(fit, grouped=False),
    "fit, Shared": _with(lambda study: {"unit_fields": ew.Shared()}),
    "fit, Subspace": _with(lambda study: {"unit_fields": ew.Subspace(study.basis)}),
    "fit, Box": _with(lambda study: {"unit_fields": ew.Box(1)}),
    "fit, SparseCombination": _with(
        lambda study: {"unit_fields": ew.SparseCombination(study.basis, 2, bound=2)}
    ),
    "fit, Graph": _with(lambda study: {"couplings": ew.Graph(study.labels > 0)}),
    "fit, Tied": _with(lambda study: {"couplings": ew.Tied(study.labels)}),
    "fit, RowBall": _with(lambda study: {"couplings": ew.RowBall(0.6)}),
    "fit, MaxDegree": _with(lambda study: {"couplings": ew.MaxDegree(5)}),
    "fit, screening": _with(lambda study: {"loss": "screening"}),
    "fit, joint": _joint(method="joint"),
    "fit, joint screening": _joint(method="joint", loss="screening", diagonal=False),
    "fit, robust": _with(lambda study: {"robust": True}),
    "fit, missing cells": partial(fit, missing=0.1),
    **{f"counterfactual, {name}": _after(fit, _what_if, support=name) for name in SUPPORTS},
    "counterfactual interval": _after(fit, lambda m: m.counterfactual({"a": 1}).interval()),
    **{
        f"effect, {name}": _after(fit, lambda model: model.effect(*PLANS).se, support=name)
        for name in ("binary", "real")
    },
    "impute": _after(fit, lambda model: model.impute(), missing=0.1),
    "correct_errors": partial(correct_errors, clean=True),
    "correct_errors, sparse": partial(correct_errors, clean=True, estimator="sparse", max_errors=2),
    "correct_errors, no clean units": partial(correct_errors, clean=False),
}
PANEL = {
    "fit_panel": fit_panel,
    "fit_panel, orders given": partial(fit_panel, lags=1, factors=0),
    "fit_panel, binary": partial(fit_panel, simulate=panel_scenarios.binary_feedback),
    "fit_panel, adoption": partial(fit_panel, simulate=_adopting),
    "fit_panel, robust": partial(fit_panel, robust=True),
    "panel counterfactual": _after(fit_panel, _what_if),
    "panel effect": _after(fit_panel, lambda model: model.effect({"a": 1}, {"a": 0}).se),
    "panel rule": _after(fit_panel, lambda model: model.effect(RULE, {"a": 0}).se),
    "panel own noise": _after(fit_panel, lambda m: m.counterfactual({"a": 1}, noise="own").mean),
    "panel recommend": _after(fit_panel, lambda model: model.recommend("a")["gain"]),
    "panel event study": _after(
        fit_panel, lambda model: model.event_study().to_frame()["estimate"], simulate=_adopting
    ),
    "panel impute": _after(fit_panel, lambda model: model.impute(), missing=0.1),
}


def hidden_graph(units: int, columns: int, spread: float, library: str):
    x = scenarios.hidden_graph(units, columns, spread=spread)[0]
    table = LIBRARIES[library](pd.DataFrame(x).rename(columns=str))
    return lambda: ew.fit(table)
