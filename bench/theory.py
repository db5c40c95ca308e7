"""The paper's rates, and where the joint estimator stops following them.

python bench/theory.py columns    field and counterfactual MSE against p (Corollary 1)
python bench/theory.py units      coupling error against n, joint beside marginal
"""

import argparse
from dataclasses import replace

import numpy as np

import elsewise as ew
import scenarios

BOUND = 2.0


def sparse_chain(n: int, periods: int, seed: int) -> tuple[scenarios.Study, np.ndarray]:
    """The chain's coupling, under fields that each use two of eight known ±1 vectors."""
    study, rng = scenarios.chain(10, periods), np.random.default_rng(seed)
    basis = rng.choice([-1.0, 1.0], (3 * periods, 8))
    used = rng.permuted(np.tile(np.arange(8) < 2, (n, 1)), axis=1)
    field = (used * rng.choice([-1, 1], used.shape) * rng.uniform(0.3, 0.5, used.shape)) @ basis.T
    x = ew.sample(field, study.coupling, study.support, sweeps=60, seed=seed)
    return replace(study, x=x, field=field), basis


def against_columns(seeds: range) -> None:
    print("| p | 1/p | Field MSE | times p | Counterfactual MSE | times p |\n" + "|---" * 6 + "|")
    for periods in (8, 16, 32, 64, 128):
        errors, p = [], 3 * periods
        for seed in seeds:
            study, basis = sparse_chain(300, periods, seed)
            fields = ew.SparseCombination(basis, 2, bound=BOUND)
            model = ew.fit(study.x, **study.known | {"unit_fields": fields}, loss="screening")
            means = model.counterfactual({"a": 1}).mean, study.true_means(1, chains=200)
            errors.append([scenarios.rmse(model.unit_field, study.field), scenarios.rmse(*means)])
        cells = (f"{mse:.4f} | {mse * p:.1f}" for mse in np.square(errors).mean(axis=0))
        print(f"| {p} | {1 / p:.4f} | {' | '.join(cells)} |", flush=True)


def against_units(seeds: range) -> None:
    print("| n | Joint | Marginal | Marginal times √n |\n" + "|---" * 4 + "|")
    for n in (250, 1000, 4000, 16_000, 64_000):
        errors = []
        for seed in seeds:
            study = scenarios.chain(n, seed=seed)
            joint = {"unit_fields": ew.Subspace(study.basis, bound=BOUND), "method": "joint"}
            models = ew.fit(study.x, **study.known | joint), ew.fit(study.x, **study.known)
            errors.append([scenarios.largest_row_error(m.coupling, study.coupling) for m in models])
        joint_error, error = np.mean(errors, axis=0)
        print(f"| {n} | {joint_error:.4f} | {error:.4f} | {error * n**0.5:.2f} |", flush=True)


if __name__ == "__main__":
    tables = {"columns": against_columns, "units": against_units}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("table", choices=tables)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    tables[arguments.table](range(arguments.seeds))
