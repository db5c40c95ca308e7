"""Accuracy of `fit` on simulations with a known truth, beside each target.

python bench/accuracy.py [--seeds 400] [--first-seed 0] [studies ...]
"""

import argparse
import contextlib

import numpy as np

import elsewise as ew
import scenarios
from scenarios import largest_row_error, rmse

FEW = 10  # Seeds for the errors, which vary little. Bias and coverage take them all.


def show(name: str, values: list[float], target: str) -> None:
    print(f"{name:<52} mean {np.mean(values):7.4f}  worst {np.max(values):7.4f}  target {target}")


def show_effects(name: str, found: list[tuple[float, ew.Effect]]) -> None:
    truth, estimate, lower, upper = np.array([(t, e.estimate, *e.interval()) for t, e in found]).T
    size, unit = (truth.mean() / 100, "%") if truth.any() else (1, "")
    errors = (estimate - truth) / size
    print(
        f"{name:<36} bias {errors.mean():7.3f}{unit} ± {errors.std() / len(errors) ** 0.5:.3f}  "
        f"coverage {np.mean((lower <= truth) & (truth <= upper)):.1%}  "
        f"width {np.mean(upper - lower):.3f}",
        flush=True,
    )


def counterfactual_rmse(study: scenarios.Study, model: ew.Model) -> float:
    return rmse(model.counterfactual({"a": 1}).mean, study.true_means(1))


def known_structure(seeds: range) -> None:
    cases = [
        ("Chain, ±1", scenarios.chain, {}, ".015", ".27"),
        ("Chain, [-1, 1]", scenarios.chain, {"support": ew.Interval(-1, 1)}, ".035", ".14"),
        ("Chain, strong", scenarios.chain, {"n": 500, "periods": 100, "strength": 2.5}, "", ".095"),
        ("Network", scenarios.network, {}, "", ".18"),
    ]
    for name, simulate, options, coupling_target, rmse_target in cases:
        studies = [simulate(seed=seed, **options) for seed in seeds[:FEW]]
        fits = [(study, ew.fit(study.x, **study.known)) for study in studies]
        errors = [np.abs(model.coupling - study.coupling).max() for study, model in fits]
        show(f"{name}: largest coupling error", errors, coupling_target or "none")
        show(f"{name}: counterfactual RMSE", [counterfactual_rmse(*f) for f in fits], rmse_target)


def groups(seeds: range) -> None:
    for n, strength, target in [(6000, 1, ".26"), (600, 1, ".29"), (600, 0, None)]:
        found, errors = [], []
        for seed in seeds:
            study = scenarios.chain(n, effect=strength, seed=seed)
            model = ew.fit(study.x, **study.groups)
            truth = (study.true_means(1) - study.true_means(-1)).mean()
            found.append((truth, model.effect({"a": 1}, {"a": -1})))
            if len(errors) < FEW:
                errors.append(counterfactual_rmse(study, model))
        show_effects(f"Chain, groups only, n = {n}{'' if strength else ', no effect'}", found)
        if target:
            show(f"Chain, groups only, n = {n}: counterfactual RMSE", errors, target)


def proxies(seeds: range) -> None:
    for case, truth in [(1, 0.5), (2, 0.5), (3, 0.5), (4, 0.5), (1, 0.0)]:
        studies = (scenarios.proxies(case, effect=truth, seed=seed) for seed in seeds)
        found = [(truth, ew.fit(x, **told).effect({0: 1}, {0: 0})) for x, told in studies]
        show_effects(f"Proxies, case {case}{'' if truth else ', no effect'}", found)


def few_units(seeds: range) -> None:
    told = {"interventions": 0, "outcomes": 1, "unit_fields": ew.Shared()}
    drivers, found, covered = 1.0 * (np.arange(150) < 4), [], []
    for seed in seeds:
        x, _ = scenarios.covariates(100, drivers, drivers / 4, seed=seed)
        with contextlib.suppress(ValueError):
            found.append((0.5, ew.fit(x, **told).effect({0: 1}, {0: 0})))
        x, fresh = scenarios.covariates(20, np.full(3, 0.5), np.ones(3), seed=seed)
        lower, upper = ew.fit(x, **told).counterfactual({0: 1}).interval()
        covered.append((lower[:, 0] <= fresh) & (fresh <= upper[:, 0]))
    show_effects(f"150 covariates, {len(seeds) - len(found)} refused", found)
    print(f"Predictive intervals, n = 20: coverage {np.mean(covered):.1%}")


def hidden_graph(seeds: range) -> None:
    studies = [scenarios.hidden_graph(seed=seed) for seed in seeds[:FEW]]
    fits = [(ew.fit(x), field, coupling) for x, field, coupling in studies]
    errors = [largest_row_error(model.coupling, coupling) for model, _, coupling in fits]
    show("Hidden graph: largest row error", errors, ".07")
    show("Hidden graph: field RMSE", [rmse(m.unit_field, field) for m, field, _ in fits], ".26")


if __name__ == "__main__":
    available = {
        study.__name__: study
        for study in (known_structure, groups, proxies, few_units, hidden_graph)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", help=", ".join(available))
    parser.add_argument("--seeds", type=int, default=400)
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    for chosen in arguments.studies or available:
        available[chosen](range(arguments.first_seed, arguments.first_seed + arguments.seeds))
