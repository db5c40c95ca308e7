"""Small models of every kind, and the files of them that every later version must open.

    python tests/saved_models.py [--unreleased]

writes the files of the current format, each beside its answers.
"""

import argparse
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

import elsewise as ew
from elsewise.storage.files import FORMAT
from studies import LONG, WIDE, A, Y, long, rounded, wide, with_gaps

SAVED = Path(__file__).parent / "saved"
BASIS = np.repeat(np.eye(3), [1, 3, 3], axis=0)
UNITS = 101
DRAWN = ("sample", "interval")  # A later version may draw in another way.


@dataclass(frozen=True)
class Case:
    """A table and how to fit it. Its first `rows` rows are whole units, which serve as `data=`."""

    table: Callable
    options: dict
    fitter: Callable = ew.fit
    plans: tuple = ({"a": 1}, {"a": 0})
    asked: dict = field(default_factory=dict)
    rows: int = 18

    def fit(self):
        return self.fitter(self.table(), **self.options)

    def new_rows(self):
        table, rows = self.table(), np.arange(self.rows)[::-1]
        return (
            table[rows]
            if isinstance(table, np.ndarray)
            else nw.from_native(table)[rows].to_native()
        )


def named():
    frame = wide(UNITS).assign(kind=np.resize(["north", "south", "west"], UNITS))
    frame[A] = frame[A].map({0: "no", 1: "yes"}.get)
    return frame.set_axis(pd.Index([f"unit {i}" for i in range(UNITS)], name="name"))


def dated():
    frame = long(31)
    return frame.assign(id="u" + frame["id"].astype(str), t=pd.Period("2020Q1") + frame["t"])


def spoiled(frame, columns):
    frame.loc[frame.index[:3], columns] += 40
    return frame


def misrecorded():
    frame = wide(UNITS).assign(w=lambda f: (f["v"] + f["y0"] / 2 > 0) * 1.0)
    frame.loc[90:, "v"] += 5
    return frame


def proxied():
    rng = np.random.default_rng(0)
    hidden, v, noise, *others = rng.normal(size=(7, 150))
    a = hidden + v / 2 + noise
    columns = {"v": v, "a": a, "y": a + hidden + others[0]}
    return rounded(pd.DataFrame(columns | {f"w{k}": hidden + others[k] for k in (1, 2, 3)}))


def segmented():
    rng = np.random.default_rng(0)
    (a, member), (v, noise) = rng.random((2, 200)) < 0.5, rounded(rng.normal(size=(2, 200)))
    visits = rng.integers(1, 9, 200)
    y, k = 2 * a * member + v + noise, rng.poisson(visits * np.exp(a * member + np.abs(v) / 2))
    return pd.DataFrame({"a": a, "member": member, "v": v, "visits": visits, "y": y, "k": k})


def spreading():
    """A strong effect that passes to neighbouring sites."""
    rng = np.random.default_rng(0)
    passed = np.linalg.inv(np.eye(3) - 0.4 * (np.eye(3, k=1) + np.eye(3, k=-1)))
    hidden = 0.4 * rng.normal(size=(300, 1))
    a = hidden + rng.normal(size=(300, 3))
    y = (30 * a - hidden) @ passed + rng.normal(size=a.shape) @ np.linalg.cholesky(passed).T
    return pd.DataFrame(rounded(np.hstack([a, y])), columns=A + Y)


def faintly_coupled():
    rng = np.random.default_rng(0)
    faint = np.triu(rng.normal(0, 0.045, (24, 24)), 1)
    x = rng.multivariate_normal(np.zeros(24), np.linalg.inv(np.eye(24) + faint + faint.T), 500)
    return np.where(rng.random(x.shape) < 0.03, np.nan, rounded(x)).astype(np.float32)


def long_rows():
    rng = np.random.default_rng(0)
    return 2.5 * rng.normal(size=(100, 1)) + rng.logistic(size=(100, 64)) > 0


def mixed():
    frame = wide(UNITS)
    return frame.assign(v=np.tanh(frame["v"]), **{y: frame[y].round().clip(-1, 3) for y in Y})


def infiltrated():
    """Yes-or-no rows, among which are a pasted row and a cluster about another."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 1)) + rng.logistic(size=(300, 24)) > 0
    x[:60] = (np.arange(24) % 2 == 0) ^ (rng.random((60, 24)) < 0.08)
    x[60:75] = np.arange(24) % 3 == 0
    return x


def dynamic(units, periods, *, memory=0.6, noise_memory=0.0, factor=0.0, spread=0.0, adopt=None):
    """A panel whose intervention reacts to the last outcome. `adopt` makes it absorbing."""
    rng = np.random.default_rng(0)
    hidden, loading, size = rng.normal(size=(3, units))
    v, shocks = rng.normal(size=(2, units, periods))
    a, y, noise = np.zeros((3, units, periods))
    for t in range(periods):
        push = hidden + 0.3 * y[:, t - 1] + rng.logistic(size=units)
        a[:, t] = push > 0 if adopt is None else np.maximum(a[:, t - 1], (push > 2) & (t >= adopt))
        noise[:, t] = noise_memory * noise[:, t - 1] + shocks[:, t] * np.exp(spread * size)
        drift = factor * loading * np.sin(t)
        y[:, t] = memory * y[:, t - 1] + a[:, t] + hidden + v[:, t] / 2 + drift + noise[:, t]
    ids, times = np.indices(v.shape, np.int16).reshape(2, -1)
    values = {"v": v, "a": a, "y": y}
    cells = {name: rounded(each).ravel().astype(np.float32) for name, each in values.items()}
    return pd.DataFrame({"id": ids, "t": times} | cells)


def ragged():
    """A third of the units lose an outcome in the middle, and some enter late."""
    frame = dynamic(260, 7)
    frame.loc[(frame["id"] % 3 == 0) & (frame["t"] == 3), "y"] = np.nan
    return frame[(frame["id"] % 11 < 10) | (frame["t"] > 1)].reset_index(drop=True)


def absorbed():
    return long(31).eval("fixed = id % 3").eval("trend = id + t").eval("twice = 2 * v")


def rarely_treated(frame):
    return frame.assign(a=frame["a"] * (frame["id"] % 8 == 1))


def two_outcomes():
    frame = dynamic(60, 7)
    noise = rounded(np.random.default_rng(1).normal(size=(2, len(frame))))
    return frame.assign(z=frame["y"] / 2 + noise[0], b=frame["a"] + noise[1] > 0.5)


def three_arms():
    frame = long(45)
    arms = np.where(np.random.default_rng(1).random(len(frame)) < 0.5, "low", "high")
    dose = rounded(np.random.default_rng(2).normal(size=len(frame)))
    return frame.assign(a=np.where(frame["a"] > 0, arms, "none"), dose=dose)


def pasted_histories():
    frame = long(150, 12).drop(columns="v")
    return frame.assign(y=np.where(frame["id"] < 130, frame["y"] > 0.5, frame["t"] % 3 == 0))


def correct(table, **options):
    return ew.correct_errors(table, **options).model


def on_dask(fitter):
    def fit(table, **options):
        import dask.dataframe as dd
        from distributed import Client

        with Client(processes=False, n_workers=1, threads_per_worker=1, dashboard_address=None):
            return fitter(dd.from_pandas(table, npartitions=2), **options)

    return fit


def panel(table, periods=6, *, plans=Case.plans, asked=None, fitter=ew.fit_panel, **options):
    return Case(table, LONG | options, fitter, plans, asked or {}, 3 * periods)


CLEAN = WIDE | {"clean": np.arange(UNITS) < 70}
JOINT = WIDE | {"method": "joint"}
GRAPH = {"plans": ()}
PLAIN = {"interventions": "a", "outcomes": "y", "unit_fields": ew.Shared()}
CASES = {
    "marginal": Case(named, WIDE),
    "array": Case(
        lambda: wide(UNITS).to_numpy(),
        {
            "interventions": {"a": [1, 2, 3]},
            "outcomes": {"y": [4, 5, 6]},
            "unit_fields": ew.Subspace(BASIS, bound=2),
            "couplings": ew.RowBall(3),
        },
    ),
    "joint": Case(lambda: pa.table(wide(UNITS) > 0.5), JOINT | {"unit_fields": ew.Box(0.1)}),
    "missing": Case(lambda: pl.from_pandas(with_gaps(wide(UNITS), ["a1", "y2"])), WIDE),
    "robust": Case(lambda: spoiled(wide(UNITS), Y), WIDE | {"robust": True}),
    "corrected": Case(misrecorded, CLEAN, correct),
    "corrected-sparse": Case(
        lambda: misrecorded() > 0.5, CLEAN | {"estimator": "sparse", "max_errors": 1}, correct
    ),
    "panel": panel(lambda: with_gaps(dated(), ["y"]).set_index(["id", "t"])),
    "panel-binary": panel(lambda: pl.from_pandas(long(31).eval("y = y > 0.5"))),
    "panel-robust": panel(lambda: spoiled(long(31), "y"), robust=True),
}
"""One of each kind of model."""

VARIANTS = {
    "proxies": Case(
        proxied,
        {"interventions": "a", "outcomes": "y", "proxies": ["w1", "w2", "w3"], "condition_on": "v"},
    ),
    "shear": Case(spreading, WIDE),
    "faint-edges": Case(faintly_coupled, {}, **GRAPH),
    "long-rows": Case(long_rows, {"unit_fields": ew.LowRank(1)}, **GRAPH),
    "supports": Case(
        mixed, WIDE | {"support": {"v": ew.Interval(-1, 1), "y": ew.Levels(range(-1, 4))}}
    ),
    "known-graph": Case(
        lambda: wide(UNITS),
        {"unit_fields": ew.Shared(), "couplings": ew.Graph([("a0", "y0"), ("v", "y1")])},
        **GRAPH,
    ),
    "tied": Case(
        lambda: wide(UNITS)[A],
        {"couplings": ew.Tied(1 - np.eye(3)), "unit_fields": ew.Shared(), "loss": "screening"},
        **GRAPH,
    ),
    "max-degree": Case(lambda: wide(UNITS), {"couplings": ew.MaxDegree(1), "seed": 3}, **GRAPH),
    "joint-subspace": Case(
        lambda: wide(60) > 0.5, JOINT | {"unit_fields": ew.Subspace(BASIS[:, 1:], bound=0.2)}
    ),
    "joint-sparse": Case(
        lambda: wide(60) > 0.5,
        {"method": "joint", "unit_fields": ew.SparseCombination(BASIS, 1, bound=0.3)},
        **GRAPH,
    ),
    "robust-clusters": Case(infiltrated, {"robust": 0.3}, **GRAPH),
    "robust-missing": Case(
        lambda: with_gaps(spoiled(wide(UNITS), Y), ["v"]), WIDE | {"robust": True}
    ),
    "corrected-together": Case(misrecorded, WIDE, correct),
    "corrected-column": Case(
        lambda: misrecorded().assign(audited=CLEAN["clean"]), WIDE | {"clean": "audited"}, correct
    ),
    "dask": Case(lambda: wide(UNITS), WIDE, on_dask(ew.fit)),
    "panel-hundreds": panel(lambda: dynamic(210, 6), lags=1),
    "panel-gaps": panel(ragged, 7, lags=1, factors=0),
    "panel-absorbed": panel(absorbed, covariates=["v", "fixed", "trend", "twice"]),
    "panel-factors": panel(lambda: dynamic(40, 14, factor=2), 14, lags=2, factors=2),
    "panel-autocorrelated": panel(lambda: dynamic(100, 10, memory=0, noise_memory=0.7), 10),
    "panel-staggered": panel(lambda: dynamic(90, 10, factor=1, adopt=4), 10, lags=1, factors=1),
    "panel-withdrawn": panel(lambda: dynamic(60, 8, adopt=2).eval("a = 1 - a"), 8),
    "panel-few-adopters": panel(lambda: rarely_treated(dynamic(40, 8, adopt=3)), 8),
    "panel-few-switchers": panel(lambda: rarely_treated(long(31))),
    "panel-outcomes": panel(
        two_outcomes, 7, outcomes=["y", "z", "b"], lags=1, factors=0, asked={"outcome": "z"}
    ),
    "panel-categories": panel(
        three_arms, interventions=["a", "dose"], plans=({"a": "high"}, {"a": "none", "dose": 0})
    ),
    "panel-ordered": panel(
        lambda: long(40).assign(y=lambda f: f["y"].round().clip(-1, 3)),
        support=ew.Levels(range(-1, 4)),
    ),
    "panel-interval": panel(
        lambda: long(40).assign(y=lambda f: rounded(np.tanh(f["y"] / 3))),
        support=ew.Interval(-1, 1),
    ),
    "panel-noise-spread": panel(lambda: dynamic(50, 12, memory=0, spread=0.7), 12),
    "panel-forecasters": panel(lambda: with_gaps(dynamic(30, 14, factor=1), ["y"], 29), 14),
    "panel-no-intervention": panel(
        lambda: with_gaps(long(31), ["y"]), interventions=None, plans=()
    ),
    "panel-robust-binary": panel(
        pasted_histories, 12, covariates=None, lags=0, factors=0, robust=True
    ),
    "panel-dask": panel(lambda: long(31), fitter=on_dask(ew.fit_panel)),
}
"""What else a file of format 1 can hold. Those files pass through every later migration too."""

REGRESSIONS = {
    "effects-that-vary": Case(segmented, PLAIN | {"covariates": ["v", "member"]}),
    "count": Case(
        segmented, PLAIN | {"outcomes": "k", "support": {"k": ew.Count(exposure="visits")}}
    ),
    "amounts": Case(
        lambda: wide(UNITS).assign(**{y: lambda f, y=y: f[y].clip(0) for y in Y}),
        WIDE | {"support": {"y": ew.NonNegative()}},
    ),
}
"""One-row regressions, which are kept from format 2 on."""

EQUATIONS = ("panel-hundreds", "panel-gaps", "panel-staggered")
"""The variants that are kept in every format. Between them they have every kind of equation."""

WITHOUT_DATA = ("marginal", "panel", "joint-subspace", "corrected-together", "panel-gaps")
"""These are also kept with `keep_data=False`."""


def numbers(table):
    frame = nw.from_native(table, pass_through=True)
    if frame is table:
        return table
    return frame.select(
        (nw.selectors.numeric() | nw.selectors.boolean()).cast(nw.Float64)
    ).to_numpy()


def answers_for(model, case, data):
    """With `data`, those that need nothing of the fitted units. The joint effect needs refits."""
    found = {"impute": numbers(model.impute(data=data))}
    if not case.plans:
        return found
    what_if = model.counterfactual(case.plans[0], data=data)
    found |= {
        "mean": what_if.mean,
        "interval": np.array(what_if.interval(0.9)),
        "sample": what_if.sample(1, seed=1),
    }
    if data is None or case.options.get("method") != "joint":
        effect = model.effect(*case.plans, data=data, **case.asked)
        found["effect"] = np.array([effect.estimate, effect.se])
        tables = ["by_unit", "by_time", *["by_exposure"] * isinstance(model, ew.PanelModel)]
        found |= {name: numbers(getattr(effect, name)) for name in tables}
    return found


def new_answers(model, case):
    found = answers_for(model, case, case.new_rows())
    return {f"new {name}": value for name, value in found.items()}


def answers(model, case):
    found = answers_for(model, case, None) | new_answers(model, case)
    if "robust" in case.options:
        found["outliers"] = model.outliers
    if isinstance(model, ew.Model):
        return found | {"coupling": model.coupling, "unit_field": model.unit_field}
    if case.plans:
        steps = model.same_period
        found["same_period"] = np.array(list(steps.values()) if isinstance(steps, dict) else steps)
    if isinstance(rows := case.new_rows(), pd.DataFrame) and "t" in rows:
        last = rows[rows["t"] == rows["t"].max()]
        ahead = pd.concat([rows, last.assign(t=last["t"] + 2, y=np.nan)])
        if not (case.table().groupby("id")["t"].min() > 0).any():
            found["forecast"] = numbers(model.impute(data=ahead))
    return found


def write(folder, name, case):
    model = case.fit()
    model.save(path := folder / f"{name}.elsewise")
    if name in WITHOUT_DATA:
        model.save(folder / f"{name}.no-data.elsewise", keep_data=False)
    found = new_answers(ew.load(path), case) if "dask" in name else answers(model, case)
    kept = {key: values for key, values in found.items() if not key.endswith(DRAWN)}
    np.savez_compressed(folder / f"{name}.npz", **kept)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--unreleased", action="store_true", help="replace this format's files")
    folder = SAVED / f"format-{FORMAT}"
    if parser.parse_args().unreleased:
        shutil.rmtree(folder, ignore_errors=True)
    elif folder.exists():
        parser.error(
            f"Format {FORMAT} has its files. If a release has written it, they must stay: "
            "raise FORMAT and add a migration. If none has, pass --unreleased."
        )
    folder.mkdir()
    for name in (*CASES, *EQUATIONS, *REGRESSIONS):
        write(folder, name, (CASES | VARIANTS | REGRESSIONS)[name])


if __name__ == "__main__":
    main()
