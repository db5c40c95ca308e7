"""`fit_panel` on real panels, beside other tools.

python bench/panel_real.py FOLDER [stroop] [placebo] [psid] [replication] [--first-repeat 10]

FOLDER holds long tables with the columns unit, time, y and a: stroop_confounded.csv and its
stroop_confounded_truth.csv, prop99.csv, cps.csv, psid_lfp.csv, wagepan.csv and democracy.csv.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import elsewise as ew

ROLES = {"unit": "unit", "time": "time", "outcomes": "y"}


def rmse(errors):
    return float(np.sqrt(np.mean(np.square(errors))))


def mixed_model(frame):
    """Unit slopes, and each unit's mean intervention: each unit's effect."""
    from statsmodels.formula.api import mixedlm

    frame = frame.assign(share=frame.groupby("unit").a.transform("mean"))
    with warnings.catch_warnings(action="ignore"):
        fitted = mixedlm("y ~ a * share", frame, groups="unit", re_formula="~a").fit()
    shared = fitted.params["a"] + fitted.params["a:share"] * frame.groupby("unit").share.first()
    return shared + pd.DataFrame(fitted.random_effects).loc["a"]


def stroop(folder, options):
    trials = pd.read_csv(folder / "stroop_confounded.csv")
    truths = pd.read_csv(folder / "stroop_confounded_truth.csv").set_index(["rep", "unit"])
    scores = {"elsewise": [], "mixed model": []}
    for repeat, frame in trials.groupby("rep"):
        truth = (truths.mu1 - truths.mu0)[repeat]
        effect = ew.fit_panel(frame, **ROLES, interventions="a").effect({"a": 1}, {"a": 0})
        ours = effect.by_unit.set_index("unit").estimate
        scores["elsewise"].append((effect.estimate, rmse(ours - truth)))
        if options.rivals:
            theirs = mixed_model(frame)
            scores["mixed model"].append((theirs.mean(), rmse(theirs - truth)))
    print(f"Stroop: average effect (truly {(truths.mu1 - truths.mu0).mean():.1f}), RMSE by unit")
    for tool, rows in scores.items():
        if rows:
            print(f"  {tool:<28}{np.mean(rows, axis=0)[0]:8.1f}{np.mean(rows, axis=0)[1]:8.1f}")


def hide_last_periods(frame, repeat):
    """Hides the last quarter of the outcomes of a fifth of the units."""
    units, times = np.sort(frame.unit.unique()), np.sort(frame.time.unique())
    chosen = np.random.default_rng(repeat).choice(len(units), round(0.2 * len(units)), False)
    hidden = frame.unit.isin(units[chosen]) & frame.time.isin(times[-round(0.25 * len(times)) :])
    return frame.assign(y=frame.y.mask(hidden)), hidden


def placebo_baselines(frame):
    """Wide tables of two simple imputations, for units that are hidden from one period on."""
    wide = frame.pivot(index="time", columns="unit", values="y")
    distance = wide.sub(wide.dropna(axis=1).mean(axis=1), axis=0)
    common = wide.dropna(axis=1).mean(axis=1)
    return {
        "unit and period effects": distance.fillna(distance.mean()).add(common, axis=0),
        "last value plus mean change": distance.ffill().add(common, axis=0),
    }


def placebo(folder, options):
    print("Placebo: RMSE on hidden cells")
    for name in ("prop99", "cps"):
        frame = pd.read_csv(folder / f"{name}.csv").query("unit != 'California'")
        truth, scores = frame.set_index(["time", "unit"]).y, []
        for repeat in range(options.first_repeat, options.first_repeat + 10):
            masked, hidden = hide_last_periods(frame, repeat)
            score = {"elsewise": rmse((ew.fit_panel(masked, **ROLES).impute().y - frame.y)[hidden])}
            for tool, wide in placebo_baselines(masked).items():
                score[tool] = rmse((wide.stack() - truth)[truth.index[hidden]])
            scores.append(score)
        for tool, score in pd.DataFrame(scores).mean().items():
            print(f"  {name:<8}{tool:<30}{score:8.4g}")


def psid(folder, options):
    from statsmodels.formula.api import logit

    frame = pd.read_csv(folder / "psid_lfp.csv").assign(age2=lambda frame: frame.age**2)
    covariates, last = ["kid2", "kid3", "log_inch", "age", "age2"], frame.time == 9
    masked = frame.assign(y=frame.y.mask(last))
    model = ew.fit_panel(masked, **ROLES, interventions="a", covariates=covariates)
    units = masked.groupby("unit")
    features = masked.join(units[["a", *covariates]].transform("mean").add_suffix("_mean")).assign(
        lag=units.y.shift(), past=(units.y.cumsum() / frame.time).groupby(frame.unit).shift()
    )
    terms = " + ".join(f"{name} + {name}_mean" for name in ["a", *covariates])
    rival = logit(f"y ~ lag + past + {terms}", features).fit(disp=False).predict(features[last])
    print("psid_lfp: Brier score in period 9")
    for tool, chance in (("elsewise", model.impute().y[last]), ("logit on lag and means", rival)):
        print(f"  {tool:<28}{rmse(chance - frame.y[last]) ** 2:8.4f}")


def replication(folder, options):
    import pyfixest

    print("Same-period effect (standard error), with the lags given and no factors")
    for name, lags, covariates in (("wagepan", 1, ["married", "expersq"]), ("democracy", 4, [])):
        frame = pd.read_csv(folder / f"{name}.csv")
        (ours,) = ew.fit_panel(
            frame, **ROLES, interventions="a", covariates=covariates, lags=lags, factors=0
        ).fitted.steps.values()
        lagged = {f"y{k}": frame.groupby("unit").y.shift(k) for k in range(1, lags + 1)}
        formula = f"y ~ {' + '.join(['a', *covariates, *lagged])} | unit + time"
        theirs = pyfixest.feols(formula, frame.assign(**lagged), vcov={"CRV1": "unit"})
        print(
            f"  {name:<11}elsewise {ours.estimates[0]:.3f} ({ours.errors[0]:.3f})   "
            f"pyfixest {theirs.coef()['a']:.3f} ({theirs.se()['a']:.3f})"
        )


def main():
    studies = {study.__name__: study for study in (stroop, placebo, psid, replication)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("studies", nargs="*", default=list(studies))
    parser.add_argument("--first-repeat", type=int, default=0, help="of the placebo's ten")
    parser.add_argument("--no-mixed-model", dest="rivals", action="store_false")
    options = parser.parse_args()
    for name in options.studies:
        studies[name](options.folder, options)


if __name__ == "__main__":
    main()
