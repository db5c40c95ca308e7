"""Accuracy with measurement errors and missing cells.

    python bench/correction_accuracy.py [--data FOLDER] [--seeds 5] [PART ...]

The parts `voc` and `senate` read voc.csv and senate109.csv from FOLDER. robpy's DDC is compared
with ours by `python -m speed voc`, which gives it an environment of its own.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer
from sklearn.metrics import average_precision_score, roc_auc_score

import elsewise as ew
import scenarios
from correction_scenarios import (
    BOX,
    calibration_gap,
    driven_outcome,
    hide_cells,
    noisy_covariates,
    shift_cells,
)

ROLES = {"interventions": [8], "outcomes": [9]}


def show(title: str, runs: list[dict]) -> None:
    print(f"\n{title}\n{pd.DataFrame(runs).agg(['mean', 'min', 'max']).round(4).to_string()}")


def correct(study, table=None, **options):
    table = study.recorded if table is None else table
    return ew.correct_errors(
        table, covariates=study.covariates, clean=study.clean, support=BOX, **options
    )


def noisy(seeds, _) -> None:
    for edge, diagonal in ((0.25, 0), (0.5, 0), (2.5, -11)):
        runs = []
        for seed in seeds:
            study = noisy_covariates(edge, diagonal, seed=seed)
            fixed, suspect = correct(study), ~study.clean
            chance, wrong = fixed.probability[suspect], study.errors[suspect] != 0
            needless = np.square(correct(study, study.true).errors[suspect]).mean(axis=0)
            runs.append(
                {
                    "posterior": study.error_ratio(fixed.errors),
                    "sparse": study.error_ratio(
                        correct(study, estimator="sparse", max_errors=2).errors
                    ),
                    "AUC": roc_auc_score(wrong.ravel(), chance.ravel()),
                    "calibration": calibration_gap(chance, wrong),
                    "with no errors": (
                        needless / study.true[:, study.covariates].var(axis=0)
                    ).max(),
                }
            )
        show(f"Noisy covariates, edges {edge}, diagonal {diagonal}", runs)


def scaling(seeds, _) -> None:
    """Eq. (22) bounds the worst unit's MSE by a constant times s·log(p_v)/p."""
    print(
        "\nThe sparse estimator's MSE over a unit's p columns\n   p    mean   worst  s·log(p_v)/p"
    )
    for p in (15, 30, 60, 120, 240):
        study = noisy_covariates(2.5, -11, n=4000, p=p, seed=seeds[0])
        found = correct(study, estimator="sparse", max_errors=2).errors
        by_unit = np.square(found - study.errors)[~study.clean].sum(axis=1) / p
        print(f"{p:4} {by_unit.mean():7.4f} {by_unit.max():7.4f} {2 * np.log(p // 3) / p:10.4f}")


def what_ifs(seeds, _) -> None:
    for sizes in ((0.5, 1), (1.5, 3), (3, 6)):
        runs = []
        for seed in seeds:
            study, treated = driven_outcome(sizes=sizes, seed=seed)
            models = {
                "uncorrected": ew.fit(study.recorded, unit_fields=ew.Shared(), **ROLES),
                "clean marked": ew.correct_errors(study.recorded, clean=study.clean, **ROLES).model,
                "clean=None": ew.correct_errors(study.recorded, **ROLES).model,
            }
            misses = {
                name: each.counterfactual({8: 1}).mean[:, 0] - treated
                for name, each in models.items()
            }
            runs.append(
                {name: scenarios.rmse(miss[~study.clean], 0) for name, miss in misses.items()}
            )
        show(f"Counterfactual RMSE of noisy units, errors of {sizes[0]} to {sizes[1]} sd", runs)


def judged(effect) -> dict:
    lower, upper = effect.interval()
    return {"estimate": effect.estimate, "se": effect.se, "covers": 1.0 * (lower < 1 < upper)}


def coverage(seeds, _) -> None:
    runs = {"a quarter missing": [], "clean marked": [], "clean=None": []}
    runs["clean=None, four covariates"] = []
    for seed in range(20 * len(seeds)):
        study, _ = driven_outcome(n=1000, sizes=(3, 6), seed=seed)
        roles = ROLES | {"unit_fields": ew.Shared()}
        models = (
            ew.fit(hide_cells(study.true, seed, 0.25)[0], **roles),
            ew.correct_errors(study.recorded, clean=study.clean, **roles).model,
            ew.correct_errors(study.recorded, **roles).model,
        )
        for found, model in zip(runs.values(), models, strict=False):
            found.append(judged(model.effect({8: 1}, {8: 0})))
        crowded = driven_outcome(n=1000, covariates=4, sizes=(3, 6), seed=seed)[0].recorded
        model = ew.correct_errors(crowded, interventions=[4], outcomes=[5]).model
        runs["clean=None, four covariates"].append(judged(model.effect({4: 1}, {4: 0})))
    for name, found in runs.items():
        show(f"95% intervals for an effect of 1, {name}", found)


def graph(seeds, _) -> None:
    runs = []
    for seed in seeds:
        x, _, coupling = scenarios.hidden_graph(seed=seed)
        whole, holed = (
            scenarios.largest_row_error(ew.fit(table).coupling, coupling)
            for table in (x, hide_cells(x, seed, 0.2)[0])
        )
        runs.append({"complete": whole, "a fifth missing": holed, "ratio": holed / whole})
    show("Hidden graph: largest row error", runs)


def voc(seeds, folder) -> None:
    x, runs = pd.read_csv(folder / "voc.csv").to_numpy()[:, :16], []
    for seed in seeds:
        table, moved = shift_cells(x, seed)
        apart = np.abs(table - np.median(table, axis=0))
        scores = {
            "elsewise": ew.correct_errors(table).probability,
            "robust z": apart / np.median(apart, axis=0),
        }
        runs.append(
            {name: average_precision_score(moved.flat, odd.flat) for name, odd in scores.items()}
        )
    show("voc: average precision", runs)
    print(f"Unshifted: {(ew.correct_errors(x).probability > 0.5).mean():.2%} likely wrong")


def senate(seeds, folder) -> None:
    votes, runs = pd.read_csv(folder / "senate109.csv").to_numpy(float), []
    for seed in seeds:
        table, hidden = hide_cells(votes, seed)
        with warnings.catch_warnings(action="ignore"):
            iterative = IterativeImputer().fit_transform(table)
        filled = {
            "elsewise": ew.fit(table).impute(),
            "IterativeImputer": iterative,
            "the same, clipped": iterative.clip(0, 1),
            "KNNImputer": KNNImputer().fit_transform(table),
        }
        runs.append({name: np.square(x - votes)[hidden].mean() for name, x in filled.items()})
    show("senate109: Brier score", runs)


if __name__ == "__main__":
    simulated, real = [noisy, scaling, what_ifs, coverage, graph], [voc, senate]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--data", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    given = parser.parse_args()
    parts = {part.__name__: part for part in simulated + (real if given.data else [])}
    for name in given.parts or parts:
        parts[name](range(given.seeds), given.data)
