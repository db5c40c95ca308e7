"""Accuracy of robust fits: `python bench/robust_accuracy.py JOB [--seeds N] [--data FOLDER]`."""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd

import elsewise as ew
import panel_scenarios
import scenarios
from robust_scenarios import FIXABLE, OTHERS, WILD, contaminated, wild_while_treated
from scenarios import largest_row_error, rmse


def errors(kind, epsilon, seed, fields):
    """Largest row errors of the robust, clean-rows and plain fits, and who was marked."""
    case = contaminated(kind, epsilon, seed=seed)
    model = ew.fit(case.x, unit_fields=fields, robust=True)
    fits = model, ew.fit(case.x[~case.bad], unit_fields=fields), ew.fit(case.x, unit_fields=fields)
    found = (model.outliers & case.bad).sum() / max(case.bad.sum(), 1)
    return (
        *(largest_row_error(m.coupling, case.coupling) for m in fits),
        found,
        model.outliers[~case.bad].mean(),
    )


def kinds(options):
    """Every kind of bad row, at p = 40 and n = 10,000."""
    fields = ew.LowRank() if options.low_rank else ew.Shared()
    print(f"{'':20}robust  clean  plain | worst ratio to clean, plain | marked: bad, genuine")
    cases = [(kind, epsilon) for kind in FIXABLE + OTHERS for epsilon in (0.05, 0.1, 0.2)]
    for kind, epsilon in [("none", 0), *cases]:
        runs = np.array([errors(kind, epsilon, seed, fields) for seed in options.seeds])
        means, worst = runs.mean(axis=0), (runs[:, :1] / runs[:, 1:3]).max(axis=0)
        print(
            f"{kind:14}{epsilon:4}  {means[0]:.4f} {means[1]:.4f} {means[2]:.4f} | "
            f"{worst[0]:.2f} {worst[1]:.2f} | {means[3]:.3f} {means[4]:.4f}",
            flush=True,
        )


def curve(options):
    """Error against ε, beside the plain fit and the paper's rate, saved to robust_error.png."""
    import matplotlib.pyplot as plt

    shares = np.array([0.01, 0.025, 0.05, 0.1, 0.15, 0.2, 0.3])
    figure, panels = plt.subplots(2, 3, figsize=(10, 6), sharex=True, sharey=True, layout="tight")
    for kind, axes in zip((*FIXABLE, OTHERS[0]), panels.flat, strict=True):
        runs = [[errors(kind, e, seed, ew.Shared())[:3] for seed in options.seeds] for e in shares]
        labels = "robust=True", "clean rows alone", "plain fit"
        for values, label, style in zip(np.mean(runs, 1).T, labels, ("o-", "-", "s-"), strict=True):
            axes.plot(shares, values, style, label=label, markersize=4)
        axes.plot(shares, shares * np.sqrt(np.log(1 / shares)), "k:", label="ε·√log(1/ε)")
        axes.set(title=kind, xlabel="ε", ylabel="largest row error")
        axes.label_outer()
    panels[1, 1].legend(loc="upper left")
    figure.savefig("robust_error.png", dpi=90)


def chain(options):
    """The clean units' counterfactual RMSE, with a tenth of a chain's rows replaced by three."""
    for seed in options.seeds:
        study, rng = (
            scenarios.chain(support=ew.Interval(-1, 1), seed=seed),
            np.random.default_rng(seed),
        )
        bad, x = rng.random(len(study.x)) < 0.1, study.x.copy()
        x[bad] = rng.uniform(-1, 1, (3, x.shape[1]))[rng.integers(3, size=bad.sum())]
        truth, found = study.true_means(1, chains=50)[~bad], []
        for table, robust in ((x, True), (study.x, False), (x, False)):
            model = ew.fit(table, **study.known, robust=robust)
            found.append(rmse(model.counterfactual({"a": 1}).mean[~bad], truth))
        print("robust {:.4f}, on clean data {:.4f}, plain {:.4f}".format(*found))


def feedback(options):
    """Bias of a panel's effect when 5% of its units have wild outcomes while treated."""
    roles = {"unit": "unit", "time": "time", "outcomes": ["y"], "interventions": ["a"]}
    for kind in ("none", *WILD):
        runs = []
        for seed in options.seeds:
            study = panel_scenarios.feedback(seed, gamma=(0.5, 0, -0.5)[seed % 3])
            frame, bad = study.frame, np.zeros(2000, bool)
            if kind != "none":
                frame, bad = wild_while_treated(frame, kind, seed=seed)
            model = ew.fit_panel(frame, **roles, robust=True)
            effect = model.effect({"a": 1}, {"a": 0}, start=study.start).estimate
            found = (model.outliers & bad).sum() / max(bad.sum(), 1)
            runs.append([effect / study.truth - 1, found, model.outliers[~bad].mean()])
        (bias, found, false), spread = np.mean(runs, axis=0), np.std(runs, axis=0)[0]
        print(
            f"{kind:14}bias {bias:+.1%}, sd {spread:.1%}; marked {found:.0%}, falsely {false:.2%}"
        )


def ability(options):
    """How far the couplings move when 5% of the rows become one alternating pattern."""
    x = pd.read_csv(options.data / "ability.csv").dropna().to_numpy(float)[:, -16:]
    every_pair = ew.Graph(~np.eye(16, dtype=bool))
    for name, given in (
        ("defaults", {}),
        ("every pair", {"unit_fields": ew.Shared(), "couplings": every_pair}),
    ):
        before = ew.fit(x, **given, robust=True)
        print(f"{name}: {before.outliers.mean():.1%} of the original rows are marked")
        for seed in options.seeds:
            bad, y = np.random.default_rng(seed).permutation(len(x)) < 0.05 * len(x), x.copy()
            y[bad] = np.arange(16) % 2
            fits = ew.fit(y, **given, robust=True), ew.fit(x[~bad], **given), ew.fit(y, **given)
            moves = [np.linalg.norm(m.coupling - before.coupling) for m in fits]
            moves /= np.linalg.norm(before.coupling)
            print("  robust {:.1%}, clean rows alone {:.1%}, plain {:.1%}".format(*moves))


def speed(options):
    """CPU time of a robust fit, in plain fits of the uncontaminated table."""

    def seconds(x, **given):
        start = time.process_time()
        ew.fit(x, **given)
        return time.process_time() - start

    clean = contaminated("none", 0).x
    for fields in (ew.LowRank(), ew.Shared()):
        plain = min(seconds(clean, unit_fields=fields) for _ in range(3))
        for kind in ("none", *FIXABLE):
            x = contaminated(kind, 0.2 * (kind != "none")).x
            robust = min(seconds(x, unit_fields=fields, robust=True) for _ in range(3))
            print(f"{type(fields).__name__:8}{kind:14}{robust:.2f} s, {robust / plain:.1f} fits")


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (kinds, curve, chain, feedback, ability, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("--seeds", type=lambda count: range(int(count)), default=range(3))
    parser.add_argument("--low-rank", action="store_true", help="in place of Shared(), for kinds")
    parser.add_argument("--data", type=Path, help="the folder of ability.csv")
    options = parser.parse_args()
    jobs[options.job](options)
