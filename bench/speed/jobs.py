"""Each job's data, rivals, targets and measure of accuracy. A job yields one or more races."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score

import elsewise as ew
import panel_scenarios
import robust_scenarios
import scenarios
import shop_scenarios
import tumour
from correction_scenarios import shift_cells
from panel_real import hide_last_periods
from scenarios import SPINS, largest_row_error, rmse
from speed.runner import Race, Rival

UNITS, COLUMNS = 20_000, 300


def _graph(seed: int) -> np.ndarray:
    return robust_scenarios.regular_graph(COLUMNS, np.random.default_rng(seed))


def _recovery(truth: np.ndarray):
    def describe(coupling):
        found, real = np.triu(coupling, 1) != 0, np.triu(truth, 1) != 0
        return (
            f"{(found & real).sum()} of {real.sum()} edges, {(found & ~real).sum()} false; "
            f"row error {largest_row_error(coupling, truth):.3f}"
        )

    return describe


def ising(seed: int) -> Iterator[Race]:
    truth = _graph(seed)
    x = ew.sample(np.zeros((UNITS, COLUMNS)), truth, SPINS, sweeps=40, seed=seed)
    rivals = [Rival("adelie.ising", 8, "told a good penalty")]
    title = "Ising graph, p = 300, n = 20,000"
    yield Race(title, {"x": x}, "elsewise.ising", rivals, _recovery(truth))


def _screening(seed: int, kind: str, pattern: np.ndarray, target: float) -> Race:
    rng = np.random.default_rng(seed)
    upper = np.triu(pattern * rng.normal(size=pattern.shape), 1) * 0.3 / pattern[0].sum() ** 0.5
    x, coupling = rng.choice([-1.0, 1.0], (UNITS, COLUMNS)), upper + upper.T
    field = rng.normal(0, 0.3, x.shape)
    cells = np.exp(-x * (field + 2 * x @ coupling)) / UNITS
    one_sided = (-x * cells).T @ x
    truth = cells.sum(), -x * cells, (one_sided + one_sided.T)[pattern]

    def accuracy(*answer):
        *found, gradient = answer
        gradient = gradient[pattern] if gradient.ndim == 2 else gradient
        pairs = zip((*found, gradient), truth, strict=True)
        return f"relative error {max(np.abs(a - b).max() / np.abs(b).max() for a, b in pairs):.0e}"

    inputs = {"x": x, "field": field, "coupling": coupling}
    rivals = [Rival(f"{tool}.{kind}_screening", target) for tool in ("numpy", "jax")]
    title = f"Screening loss and gradients, {kind}"
    return Race(title, inputs, f"elsewise.{kind}_screening", rivals, accuracy)


def sparse_screening(seed: int) -> Iterator[Race]:
    """Nine entries a row: on a shuffled ring, four to either side and the one opposite."""
    place = np.random.default_rng(seed).permutation(COLUMNS)
    steps = (place[:, None] - place) % COLUMNS
    pattern = np.isin(np.minimum(steps, COLUMNS - steps), [1, 2, 3, 4, COLUMNS // 2])
    yield _screening(seed, "sparse", pattern, 3)


def dense_screening(seed: int) -> Iterator[Race]:
    yield _screening(seed, "dense", ~np.eye(COLUMNS, dtype=bool), 1.5)


def _gibbs(seed: int, title: str, name: str, coupling: np.ndarray, rivals: list[Rival]) -> Race:
    field = np.random.default_rng(seed).normal(0, 0.3, (1000, COLUMNS))

    def accuracy(x):
        energy = ((field + x @ coupling) * x).sum(axis=1)
        return f"mean energy {energy.mean():.1f} ± {energy.std() / len(x) ** 0.5:.1f}"

    inputs = {"field": field, "coupling": coupling, "sweeps": 100}
    return Race(f"{title}, 30 million updates", inputs, f"elsewise.{name}", rivals, accuracy)


def gibbs_spins(seed: int) -> Iterator[Race]:
    rivals = [Rival("thrml.spins", 5, "in float32"), Rival("numba.spins", 3)]
    yield _gibbs(seed, "Gibbs, ±1", "spins", _graph(seed), rivals)


def gibbs_truncated(seed: int) -> Iterator[Race]:
    coupling = 3 * _graph(seed) - np.eye(COLUMNS)
    rivals = [Rival("numba.truncated", 4)]
    yield _gibbs(seed, "Gibbs, truncated Gaussian", "truncated", coupling, rivals)


def joint(seed: int) -> Iterator[Race]:
    study = scenarios.chain(500, 10, seed=seed)

    def accuracy(field, coupling):
        return f"loss {np.exp(-study.x * (field + 2 * study.x @ coupling)).sum(axis=1).mean():.7f}"

    inputs, rivals = {"x": study.x, "basis": study.basis}, [Rival("cvxpy.joint", 100, "Clarabel")]
    yield Race("Eq. (9), n = 500, p = 30", inputs, "elsewise.joint", rivals, accuracy)


def _columns(frame: pd.DataFrame, names=("unit", "time", "y", "a")) -> dict:
    return {name: frame[name].to_numpy() for name in names}


def _million_rows(seed: int, options: str, adapter: str, target: float) -> Race:
    study = panel_scenarios.feedback(seed, units=50_000, periods=20)
    return Race(
        f"Panel, a million rows, {options}",
        _columns(study.frame) | {"start": study.start},
        adapter,
        [Rival("pyfixest.lagged_panel", target)],
        lambda effect, se: f"effect {effect:.3f} ± {se:.3f}, truth {study.truth:.3f}",
    )


def panel(seed: int) -> Iterator[Race]:
    yield _million_rows(seed, "`lags=1, factors=0`", "elsewise.lagged_panel", 3)


def default_panel(seed: int) -> Iterator[Race]:
    yield _million_rows(seed, "all defaults", "elsewise.default_panel", 1 / 5)


def event_study(seed: int) -> Iterator[Race]:
    rng = np.random.default_rng(seed)
    exposure = np.arange(20)[:, None] - rng.choice([6, 9, 12, 15, 99], 50_000)
    a, noise = 1 * (exposure >= 0), rng.normal(size=50_000) + rng.normal(size=exposure.shape)
    yield Race(
        "Event study, a million rows",
        _columns(panel_scenarios.long_table(y=a * (1 + 0.1 * exposure) + noise, a=a)),
        "elsewise.by_exposure",
        [Rival("diff_diff.by_exposure", 2, "Callaway and Sant'Anna")],
        lambda path: f"RMSE by exposure {rmse(path, 1 + 0.1 * np.arange(len(path))):.3f}",
    )


def _regression(title: str, frame: pd.DataFrame, rival: Rival) -> Race:
    def accuracy(coefficient, se):
        return f"coefficient {coefficient:.3f} ± {se:.3f}"

    title = f"{title}, a million rows"
    return Race(title, _columns(frame), "elsewise.effect_and_coefficient", [rival], accuracy)


def yes_or_no(seed: int) -> Iterator[Race]:
    frame = shop_scenarios.static(seed, [np.arange(20)] * 50_000, "yes", base=-0.5)
    yield _regression("Yes or no", frame, Rival("pyfixest.logit", 3, "`feglm`"))


def counts(seed: int) -> Iterator[Race]:
    frame = shop_scenarios.static(seed, [np.arange(20)] * 50_000, "count")
    yield _regression("Counts", frame, Rival("pyfixest.poisson", 3, "`fepois`"))


def churn(seed: int) -> Iterator[Race]:
    frame = shop_scenarios.churn(seed, units=131_000).frame
    yield _regression("Churn", frame, Rival("pyfixest.hazard", 2, "`feglm`"))


def cliffs(seed: int) -> Iterator[Race]:
    """Awkward panels of yes and no, each beside a balanced one of as many rows."""
    entries, year = np.random.default_rng(seed).integers(365, size=2000), [np.arange(12)]
    for title, times, options in [
        ("A yes or no at 0.3%", year * 3000, {"base": -6.2}),
        ("Six arms", year * 1500, {"arms": 6}),
        ("Five rows each, signing up over 365 days", [t + np.arange(5) for t in entries], {}),
        ("495 short units and five long ones", [np.arange(4)] * 495 + [np.arange(200)] * 5, {}),
    ]:
        awkward = shop_scenarios.static(seed, times, "yes", **options)
        even = [np.arange(len(awkward) // len(times))] * len(times)
        balanced = shop_scenarios.static(seed, even, "yes")
        inputs = {"awkward": awkward.to_numpy(), "balanced": balanced.to_numpy()}
        rivals = [Rival("elsewise.balanced_panel", 1 / 10, "a balanced panel")]
        yield Race(title, inputs, "elsewise.awkward_panel", rivals)


def real_cliffs(seed: int) -> Iterator[Race]:
    """The same with real outcomes, beside one outcome and one treatment in as many cells."""
    rng, frame = np.random.default_rng(seed), panel_scenarios.feedback(seed).frame
    eleven = frame.assign(**{f"y{k}": rng.normal(frame["y"]) for k in range(1, 11)})
    patients = tumour.draw_patients(rng, 10_000)
    treated = tumour.table(*tumour.grow(rng, patients, lambda t, d: tumour.by_size(rng, 2, d)))
    for title, awkward, outcomes in [
        ("Eleven outcomes", eleven, 11),
        ("10,000 tumour patients", treated, 1),
    ]:
        periods = awkward["time"].nunique()
        units = len(awkward) * outcomes // periods
        balanced = panel_scenarios.feedback(seed, units=units, periods=periods).frame
        inputs = _columns(awkward, awkward.columns)
        inputs["balanced"] = balanced[["unit", "time", "y", "a"]].to_numpy()
        rivals = [Rival("elsewise.balanced_real_panel", 1 / 10, "a balanced panel")]
        yield Race(title, inputs, "elsewise.real_panel", rivals)


def small(seed: int) -> Iterator[Race]:
    x = scenarios.hidden_graph(200, 10, seed=seed)[0]
    rivals = [Rival("sklearn.one_logistic", 1, "one `LogisticRegressionCV`")]
    yield Race("n = 200, p = 10, all defaults", {"x": x}, "elsewise.plain", rivals)


def robust(seed: int) -> Iterator[Race]:
    case = robust_scenarios.contaminated("five rows", 0.1, seed=seed)
    title = "`robust=True`, p = 40, n = 10,000, a tenth of the rows bad"
    # Bad rows slow a plain fit down, which would flatter the robust one.
    inputs = {"x": case.x, "clean": robust_scenarios.contaminated("none", 0, seed=seed).x}
    rivals = [Rival("elsewise.plain_on_clean", 1 / 10, "a plain fit with no bad rows")]
    yield Race(title, inputs, "elsewise.robust", rivals, _recovery(case.coupling))


def startup(seed: int) -> Iterator[Race]:
    rivals = [Rival("numpy.startup", 1 / 1.5, "with `scipy.linalg`")]
    yield Race("Python's start and the import", {}, "elsewise.startup", rivals)


def stroop(seed: int, data: Path) -> Iterator[Race]:
    trials, truth = (
        pd.read_csv(data / f"stroop_confounded{suffix}.csv").query(f"rep == {seed % 5}")
        for suffix in ("", "_truth")
    )
    true_effects = truth.sort_values("unit").eval("mu1 - mu0").to_numpy()
    yield Race(
        "Stroop, one repeat",
        _columns(trials),
        "elsewise.unit_effects",
        [Rival("statsmodels.unit_effects", 5, "mixed model")],
        lambda effects: f"RMSE of unit effects {rmse(effects, true_effects):.1f}",
    )


def prop99(seed: int, data: Path) -> Iterator[Race]:
    frame = pd.read_csv(data / "prop99.csv")
    yield Race(
        "Prop 99 with its interval",
        _columns(frame.assign(unit=frame["unit"].factorize()[0])),
        "elsewise.on_the_treated",
        [Rival("diff_diff.on_the_treated", 10, "synthetic DiD")],
        lambda effect, se: f"effect {effect:.1f} ± {se:.1f}",
    )


def _placebo(seed: int, name: str, frame: pd.DataFrame) -> Race:
    def wide(table):
        return table.pivot(index="unit", columns="time", values="y").to_numpy()

    repeats = range(10 * seed, 10 * seed + 10)
    panels = np.array([wide(hide_last_periods(frame, repeat)[0]) for repeat in repeats])
    truth, hidden = wide(frame), np.isnan(panels)

    def accuracy(filled):
        errors = [rmse(y[cells], truth[cells]) for y, cells in zip(filled, hidden, strict=True)]
        return f"RMSE {np.mean(errors):.4g}"

    inputs = {"panels": panels}
    rivals = [Rival("causaltensor.complete", 3, "tuned grid")]
    return Race(f"Placebo on {name}, ten repeats", inputs, "elsewise.complete", rivals, accuracy)


def placebo(seed: int, data: Path) -> Iterator[Race]:
    yield _placebo(seed, "prop99", pd.read_csv(data / "prop99.csv").query("unit != 'California'"))
    yield _placebo(seed, "cps", pd.read_csv(data / "cps.csv"))


def voc(seed: int, data: Path) -> Iterator[Race]:
    x, shifted = shift_cells(pd.read_csv(data / "voc.csv").to_numpy()[:, :16], seed)
    yield Race(
        "Wrong cells in voc, `clean=None`",
        {"x": x},
        "elsewise.wrong_cells",
        [Rival("robpy.wrong_cells", 2, "DDC")],
        lambda odd: f"average precision {average_precision_score(shifted.flat, odd.flat):.3f}",
    )


def senate(seed: int, data: Path) -> Iterator[Race]:
    votes = pd.read_csv(data / "senate109.csv").to_numpy(float)
    hidden = (np.random.default_rng(seed).random(votes.shape) < 0.1) & ~np.isnan(votes)
    yield Race(
        "Missing votes in senate109",
        {"x": np.where(hidden, np.nan, votes)},
        "elsewise.impute",
        [Rival("sklearn.impute", 10, "`IterativeImputer`")],
        lambda filled: f"Brier score {rmse(filled[hidden], votes[hidden]) ** 2:.4f}",
    )


def _by_name(*jobs) -> dict:
    return {job.__name__: job for job in jobs}


SIMULATED = _by_name(
    *(ising, sparse_screening, dense_screening, gibbs_spins, gibbs_truncated, joint),
    *(event_study, yes_or_no, counts, churn, cliffs, real_cliffs),
    *(panel, default_panel, small, robust, startup),
)
REAL = _by_name(stroop, prop99, placebo, voc, senate)
THREADED = [
    "ising",
    "sparse_screening",
    "dense_screening",
    "gibbs_spins",
    "gibbs_truncated",
    "panel",
    "default_panel",
]
