"""Panels drawn at random, to find the shapes, families and options that cost most for each row."""

from dataclasses import astuple, dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

import elsewise as ew
from growth.calls import LIBRARIES

ALWAYS, NEVER = {"a": 1}, {"a": 0}
QUESTIONS = {
    "effect": lambda model: model.effect(ALWAYS, NEVER).se,
    "by_time": lambda model: model.effect(ALWAYS, NEVER).by_time,
    "by_unit": lambda model: model.effect(ALWAYS, NEVER).by_unit,
    "by": lambda model: model.effect("observed", NEVER).by("region"),
    "lift": lambda model: model.effect("observed", NEVER).lift.se,
    "event_study": lambda model: model.event_study().to_frame(),
    "rule": lambda model: (
        model.effect({"a": lambda past: (past["y"] <= 0) | (past["a"] == 1)}, NEVER).se
    ),
    "counterfactual": lambda model: model.counterfactual(NEVER).mean,
    "interval": lambda model: model.counterfactual(NEVER).interval(),
    "own noise": lambda model: model.counterfactual(NEVER, noise="own").mean,
    "recommend": lambda model: model.recommend("a", horizon=2),
    "impute": lambda model: model.impute(),
    "summary": lambda model: str(model.summary()),
    "diagnose": lambda model: str(model.diagnose()),
}
OPTIONS = {
    "defaults": {},
    "cluster": {"cluster": "region"},
    "weights": {"weights": "weight"},
    "strata": {"strata": "region"},
    "robust": {"robust": True},
    "lags": {"lags": 1, "factors": 0},
    "state": {"states": ["marker"]},
}
CHOICES = {
    "periods": [5, 12, 12, 40, 150, 600],
    "layout": ["balanced", "balanced", "blanks", "late entry", "sign-ups", "few long"],
    "family": ["real", "real", "yes", "rare yes", "count", "amount", "ordered", "event"],
    "pattern": ["switching", "switching", "adoption", "dose", "six arms"],
    "outcomes": [1, 1, 1, 1, 1, 3],
    "covariates": [0, 0, 3, 15],
    "option": ["defaults"] * 4 + list(OPTIONS),
    "library": ["pandas", "polars"],
}


@dataclass(frozen=True)
class Case:
    periods: int
    layout: str
    family: str
    pattern: str
    outcomes: int
    covariates: int
    option: str
    library: str

    @classmethod
    def drawn(cls, seed: int) -> "Case":
        rng = np.random.default_rng(seed)
        return cls(*(values[rng.integers(len(values))] for values in CHOICES.values()))

    def __str__(self) -> str:
        return "{} periods, {}, {}, {}, {} outcomes, {} covariates, {}, {}".format(*astuple(self))

    def table(self, rows: int) -> pd.DataFrame:
        rng = np.random.default_rng(0)
        first, lengths = self._spans(rng, rows)
        unit = np.repeat(np.arange(len(first)), lengths)
        period = first[unit] + np.arange(len(unit)) - (lengths.cumsum() - lengths)[unit]
        hidden = rng.normal(size=len(first))[unit]
        given = rng.random(len(unit)) < expit(hidden)
        if self.pattern == "adoption":
            given = period >= (first + 1 + rng.integers(2 * lengths))[unit]
        elif self.pattern != "switching":
            sizes = (
                rng.random(len(unit)) * 2
                if self.pattern == "dose"
                else rng.integers(1, 6, len(unit))
            )
            given = given * sizes
        index = 0.7 * hidden + 0.3 * np.minimum(given, 1) + rng.normal(0, 0.2, self.periods)[period]
        frame = pd.DataFrame({"unit": unit, "time": period, "a": 1 * given, "region": unit % 8})
        frame["weight"], frame["marker"] = 1 + unit % 3, rng.normal(index)
        for name in self.covariate_names:
            frame[name] = rng.normal(0.3 * hidden)
        for name in self.outcome_names:
            frame[name] = self._outcome(rng, index)
        if self.pattern == "six arms":
            frame["a"] = pd.Categorical(frame["a"])
        if self.family == "event":
            frame = frame[frame.groupby("unit")["y"].cumsum() == frame["y"]]
        if self.layout == "blanks":
            frame.loc[rng.random(len(frame)) < 0.1, "y"] = np.nan
        return frame

    @property
    def outcome_names(self) -> list[str]:
        return ["y", *(f"y{k}" for k in range(1, 1 if self.family == "event" else self.outcomes))]

    @property
    def covariate_names(self) -> list[str]:
        return [f"x{k}" for k in range(self.covariates)]

    def fit(self, table) -> ew.PanelModel:
        roles = {"outcomes": self.outcome_names, "covariates": self.covariate_names}
        support = ew.Levels(range(5)) if self.family == "ordered" else None
        options = {"support": support, **OPTIONS[self.option]}
        return ew.fit_panel(table, unit="unit", time="time", interventions="a", **roles, **options)

    def _spans(self, rng, rows: int) -> tuple[np.ndarray, np.ndarray]:
        """Each unit's first period, and its number of rows."""
        lengths = np.full(rows, self.periods)
        if self.layout == "late entry":
            lengths = rng.integers(3, self.periods + 1, rows)
        elif self.layout in ("sign-ups", "few long"):
            lengths[(np.arange(rows) % 100 > 0) | (self.layout == "sign-ups")] = 5
        lengths = lengths[lengths.cumsum() <= rows]
        latest = self.periods - lengths
        first = {"late entry": latest, "sign-ups": rng.integers(latest + 1)}
        return first.get(self.layout, 0 * lengths), lengths

    def _outcome(self, rng, index: np.ndarray) -> np.ndarray:
        rarity = {"rare yes": 5, "event": np.log(self.periods)}.get(self.family, 0)
        match self.family:
            case "real":
                return rng.normal(index)
            case "count":
                return rng.poisson(np.exp(index)).astype(float)
            case "amount":
                return rng.gamma(2, np.exp(index)) * rng.binomial(1, expit(index))
            case "ordered":
                return rng.binomial(4, expit(index)).astype(float)
        return rng.binomial(1, expit(index - rarity)).astype(float)


def fitting(case: Case, rows: int):
    table = LIBRARIES[case.library](case.table(rows))
    return lambda: case.fit(table)


def asking(case: Case, rows: int, question: str):
    model = fitting(case, rows)()
    several = len(case.outcome_names) > 1
    return lambda: QUESTIONS[question](_OfOneOutcome(model) if several else model)


class _OfOneOutcome:
    """Names the outcome in each call that needs one."""

    def __init__(self, model: ew.PanelModel) -> None:
        self._model = model

    def __getattr__(self, name: str):
        method = getattr(self._model, name)
        named = {"outcome": "y"} if name in ("effect", "event_study", "recommend") else {}
        return lambda *args, **options: method(*args, **options, **named)
