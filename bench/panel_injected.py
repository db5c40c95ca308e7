"""Known effects added to real panels, estimated by `fit_panel` and by the usual estimators.

python bench/panel_injected.py FOLDER [--repeats 20] [--seed 0] [--published]

FOLDER holds the long tables that PANELS and PUBLISHED name, with the columns unit, time and y.
A cell of the study is a panel, a design and a way of selecting units. `--published` runs instead
the placebo studies of Arkhangelsky et al. (2021).
"""

import argparse
import itertools
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.linalg import toeplitz
from scipy.special import expit, ndtri
from sklearn.linear_model import LogisticRegression

import elsewise as ew
import panel_rivals as rivals
from panel_scenarios import SHAPES, long_table

PANELS = "cps", "prop99", "penn", "wagepan", "detailing", "hh2019"
PUBLISHED = {"cps": 10, "penn": 10, "germany": 1, "basque": 1, "prop99": 1}  # Treated units.
DESIGNS = "one unit", "one date", "staggered", "switching"
SELECTIONS = "chance", "early outcomes", "trend", "dip", "hidden level", "hidden slope"
ABSORBING = {
    "fixed effects": rivals.dynamic_regression,
    "imputation": rivals.imputation,
    "DiD on the last period": partial(rivals.by_cohort, forecast=rivals.last_period),
    "regression on the past": partial(rivals.by_cohort, forecast=rivals.on_the_past),
    "synthetic DiD": partial(rivals.by_cohort, forecast=rivals.synthetic_did),
}
SWITCHING = {
    "fixed effects": rivals.dynamic_regression,
    "distributed lags": partial(rivals.dynamic_regression, lags=3),
    "a lagged outcome": partial(rivals.dynamic_regression, own_lags=1, lags=1),
}


def read(folder, name, column="y"):
    """(periods, units), of the units with every period."""
    frame = pd.read_csv(folder / f"{name}.csv")
    return frame.pivot(index="time", columns="unit", values=column).dropna(axis=1).to_numpy(float)


def untreated_panel(folder, name):
    y = read(folder, name)
    return y[:, ~read(folder, name, "a").any(axis=0)] if name in ("prop99", "hh2019") else y


def history(periods):
    """How many come before a switching intervention's average starts."""
    return min(periods // 3, 4)


def appeal(selection, early, past, trait):
    """Each unit's log odds, on a normal scale. Only the assigner sees the `early` outcomes."""
    known = np.vstack([early, past])
    value = {
        "chance": None,
        "early outcomes": early.mean(axis=0),
        "trend": np.polyfit(range(len(known)), known, 1)[0],
        "dip": known[:-1].mean(axis=0) - known[-1],
    }.get(selection, trait)
    if value is None:
        return 0 * trait
    return ndtri(pd.Series(value).rank().to_numpy() / (len(value) + 1))


def inject(panel, design, selection, rng):
    """Outcomes with some blanks, interventions, and each cell's true effect."""
    panel = rng.permutation(panel, axis=1)[:, :400]
    early, y = np.vsplit(panel, [max(len(panel) // 6, 2)])
    (periods, units), trait = y.shape, rng.normal(size=y.shape[1])
    scale = np.std(y - rivals.additive_fit(y, np.isfinite(y)))
    course = {"hidden level": [[2]], "hidden slope": np.linspace([0], [3], periods)}
    y = y + scale * trait * course.get(selection, 0)
    size = scale * rng.integers(2) * rng.uniform(0.5, 1.5, units)
    a, effects = np.zeros((2, periods, units))
    if design == "switching":
        memory, carried = rng.choice([0, 0.5]), np.zeros(units)
        for t in range(periods):
            odds = 1.2 * (a[t - 1] - 1) + appeal(selection, early, y[:t], trait)
            a[t] = rng.random(units) < expit(odds)
            carried = memory * carried + size * a[t]
            effects[t] = memory * effects[t - 1] + size * a[t] * (t >= history(periods))
            y[t] += carried
    else:
        first = max(periods // 3, 2) if design == "staggered" else round(0.7 * periods)
        for t in range(first, periods if design == "staggered" else first + 1):
            odds = appeal(selection, early, y[:t], trait)
            if design == "staggered":
                a[t:, rng.random(units) < expit(odds + np.log(0.5 / (periods - first)))] = 1
            else:
                count = units // 5 if design == "one date" else 1
                a[t:, np.argsort(odds + rng.gumbel(size=units))[-count:]] = 1
        shape = SHAPES[rng.choice(list(SHAPES))]
        effects = a * size * shape((a.cumsum(axis=0) - 1).clip(0) * 16 / periods)
        y += effects
    return np.where(rng.random(y.shape) < rng.choice([0, 0.08]), np.nan, y), a, effects


def errors(y, a, effects, start, others):
    """Of each estimator's mean effect on the treated; and the ends of our interval."""
    changed = a * (np.arange(len(a)) >= start)[:, None]
    averaged = changed.cumsum(axis=0) > 0
    model = ew.fit_panel(
        long_table(y=y, a=a), unit="unit", time="time", outcomes="y", interventions="a"
    )
    effect = model.effect("observed", {"a": 0}, start=start)
    found = dict(zip(("lower", "upper"), effect.interval(), strict=True), elsewise=effect.estimate)
    found |= {name: np.nanmean(rival(y, a, changed)[averaged]) for name, rival in others.items()}
    return pd.Series(found) - effects[averaged].mean()


def injected(folder, repeats, seed):
    rng, cells = np.random.default_rng(seed), {"absorbing": [], "switching": []}
    for name, design, selection in itertools.product(PANELS, DESIGNS, SELECTIONS):
        panel, switches = untreated_panel(folder, name), design == "switching"
        others = SWITCHING if switches else ABSORBING
        tables = (inject(panel, design, selection, rng) for _ in range(repeats))
        found = pd.DataFrame(
            errors(*each, history(len(each[0])) * switches, others) for each in tables
        )
        rmse = found.pow(2).mean() ** 0.5
        ratios = {other: rmse[other] for other in others} | {"the best": rmse[list(others)].min()}
        cell = {f"RMSE over {other}": rmse.elsewise / each for other, each in ratios.items()}
        cell["half-width over RMSE"] = (found.upper - found.lower).mean() / 2 / rmse.elsewise
        cell["coverage"] = np.mean((found.lower < 0) & (found.upper > 0))
        cells["switching" if switches else "absorbing"].append(cell)
    for kind, rows in cells.items():
        table = pd.DataFrame(rows)
        means = np.exp(np.log(table.drop(columns="coverage")).mean())
        print(f"{kind}, coverage {table.coverage.mean():.1%}\n{means.round(2).to_string()}")


def published(folder, repeats, seed):
    """A rank-4 signal with AR(2) noise, and no effect in the last ten periods."""
    rng = np.random.default_rng(seed)
    for name, treated in PUBLISHED.items():
        y = np.log(read(folder, name)) if name == "germany" else read(folder, name)
        left, sizes, right = np.linalg.svd(y := (y - y.mean()) / y.std(), full_matrices=False)
        signal, (periods, units) = left[:, :4] * sizes[:4] @ right[:4], y.shape
        covariance, chances, found = _noise_covariance(y - signal), np.ones(units), []
        if name == "penn":
            democratic, factors = read(folder, name, "dem").any(axis=0), right[:4].T * units**0.5
            logit = LogisticRegression(C=1e6).fit(factors, democratic)
            chances = logit.predict_proba(factors)[:, 1]
        for _ in range(repeats):
            a = np.zeros(y.shape)
            a[-10:, rng.choice(units, treated, False, chances / chances.sum())] = 1
            noise = rng.multivariate_normal(np.zeros(periods), covariance, units).T
            others = {"synthetic DiD": ABSORBING["synthetic DiD"]}
            found.append(errors(signal + noise, a, 0 * a, 0, others)[["elsewise", *others]])
        print(name, (pd.DataFrame(found).pow(2).mean() ** 0.5).round(4).to_dict(), flush=True)


def _noise_covariance(residuals):
    lags = np.column_stack([residuals[1:-1].ravel(), residuals[:-2].ravel()])
    first, second = np.linalg.lstsq(lags, residuals[2:].ravel())[0]
    correlations = [1, first / (1 - second)]
    while len(correlations) < len(residuals):
        correlations.append(first * correlations[-1] + second * correlations[-2])
    matrix, sample = toeplitz(correlations), residuals @ residuals.T / residuals.shape[1]
    return matrix * np.linalg.norm(sample) / np.linalg.norm(matrix)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--repeats", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--published", action="store_true")
    asked = parser.parse_args()
    (published if asked.published else injected)(asked.folder, asked.repeats, asked.seed)
