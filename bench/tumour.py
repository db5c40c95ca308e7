"""Forecasts of a tumour's volume under chemotherapy and radiotherapy that were given by its size.

python bench/tumour.py [--patients 10000] [--seed 0] [--lags N] [GAMMA ...]

The equations are Geng et al.'s, as Lim, Bica and Melnychuk et al. use them. A figure is the RMSE
in per cent of 1150 cm³, from a random day of each test patient, the first day included. Early
days and large tumours make nearly all the error, so they are drawn more often, and weigh less.
The fit is to log volumes. A forecast is the exponential of an imputed one.
The oracle knows the equations and the prior, so no forecast can expect to beat it.
"""

import argparse
from functools import partial

import numpy as np
from scipy import stats
from scipy.special import expit, softmax

import elsewise as ew
from panel_scenarios import long_table

DAYS, AHEAD, LARGEST, NOISE, TESTED = 60, (1, 2, 6), 1150, 0.01, 60_000
# Each stage's weight, the mean and deviation of its log diameter, and its greatest diameter.
STAGES = np.array(
    [
        (1432, 1.72, 4.7, 5),
        (128, 1.96, 1.63, 13),
        (1306, 1.91, 9.4, 13),
        (7248, 2.76, 6.87, 13),
        (12840, 3.86, 8.82, 13),
    ]
)


def sphere(diameter):
    return np.pi / 6 * diameter**3


def draw_patients(rng, count):
    """Each one's first volume, α, ρ and β."""
    _, mean, spread, most = STAGES[rng.choice(5, count, p=STAGES[:, 0] / STAGES[:, 0].sum())].T
    ends = (np.log([np.full(count, 0.3), most]) - mean) / spread
    volume = sphere(np.exp(stats.truncnorm.rvs(*ends, mean, spread, random_state=rng)))
    normals = rng.multivariate_normal([0, 0], [[1, 0.87], [0.87, 1]], 10 * count)
    pairs = normals * [0.168, 0.00723] + [0.0398, 7e-5]
    (alpha, rho), kind = pairs[(pairs > 0).all(axis=1)][:count].T, rng.integers(3, size=count)
    beta = rng.normal(0.028, 0.0007, count) + 0.0028 * (kind == 2)
    return np.array([volume, alpha + 0.00398 * (kind == 1), rho, beta])


def growth(volume, alpha, rho, beta, drug, radio):
    return rho * np.log(sphere(30) / volume) - beta * drug - 2.4 * alpha * radio


def grow(rng, patients, assign):
    """(days, patients) volumes, NaN once rows have ended, and the treatments that led to each."""
    first, alpha, rho, beta = patients
    volume, (chemo, radio) = np.tile(first, (DAYS, 1)), np.zeros((2, DAYS, len(first)))
    drug, ended = np.zeros(len(first)), np.zeros(volume.shape, bool)
    for t in range(1, DAYS):
        last = volume[t - 1]
        chemo[t], radio[t] = assign(t, np.cbrt(volume[max(t - 15, 0) : t] * 6 / np.pi).mean(axis=0))
        drug = drug / 2 + 5 * chemo[t]
        change = growth(last, alpha, rho, beta, drug, radio[t])
        grown = last * (1 + change + rng.normal(0, NOISE, len(last)))
        volume[t] = grown.clip(1e-12, sphere(13))
        recovered = rng.random(len(last)) < np.exp(-5.8e8 * volume[t])
        ended[t] = ended[t - 1] | recovered | (last >= sphere(13))
    return volume, ended, chemo, radio


def by_size(rng, gamma, diameters):
    return rng.random((2, len(diameters))) < expit(gamma * (diameters - 6.5) / 13)


def table(volume, ended, chemo, radio):
    frame = long_table(y=np.log(volume), chemo=chemo, radio=radio)
    return frame[~ended.T.ravel()]


def oracle(rng, shown, chemo, radio):
    """(days, patients) mean volumes, over a sample of the prior that is weighed by those shown."""
    _, alpha, rho, beta = draw_patients(rng, 1000)
    means, drug, evidence = shown.copy(), 0, np.zeros((shown.shape[1], len(alpha)))
    volume = shown[0, :, None] + evidence
    for t in range(1, DAYS):
        drug, known = drug / 2 + 5 * chemo[t, :, None], shown[t, :, None]
        last, volume = (
            volume,
            volume * (1 + growth(volume, alpha, rho, beta, drug, radio[t, :, None])),
        )
        volume = volume.clip(1e-12, sphere(13))
        evidence -= np.nan_to_num(((volume - known) / last / NOISE) ** 2 / 2)
        means[t] = np.sum(softmax(evidence, axis=1) * volume, axis=1)
        volume = np.where(np.isnan(known), volume, known)
    return means


def measure(gamma, count, seed, options):
    rng = np.random.default_rng(seed)
    pick = partial(by_size, rng, gamma)
    log = table(*grow(rng, draw_patients(rng, count), lambda t, d: pick(d) & (t > 1)))
    roles = {"unit": "unit", "time": "time", "outcomes": "y", "interventions": ["chemo", "radio"]}
    model = ew.fit_panel(log, **roles, **options)
    patients, days, errors = draw_patients(rng, TESTED), np.arange(DAYS)[:, None], []
    for kept, horizons in ((0, AHEAD[:1]), (1, AHEAD[1:])):  # Days of the actual treatment.
        often = 1 / np.arange(1, 1 + DAYS - max(horizons))
        origin = rng.choice(len(often), TESTED, p=often / often.sum())

        def assign(t, diameters, last=origin + kept):
            return np.where(t <= last, pick(np.roll(diameters, 1)), pick(0 * diameters + 6.5))

        volume, ended, chemo, radio = grow(rng, patients, assign)
        chances, alive = (each[origin, range(TESTED)] for each in (volume / LARGEST, ~ended))
        units = np.flatnonzero(alive & (rng.random(TESTED) < chances))
        weights = 1 / often[origin]
        weights, origin = (weights / chances.clip(max=1))[units] / (weights @ alive), origin[units]
        volume, chemo, radio = (each[:, units] for each in (volume, chemo, radio))
        shown = np.where(days <= origin, volume, np.nan)
        rows = model.impute(data=table(shown, days > origin + max(horizons), chemo, radio))
        found, best = (
            np.exp(rows["y"].to_numpy()).clip(max=LARGEST),
            oracle(rng, shown, chemo, radio),
        )
        for ahead in horizons:
            asked = rows["time"].to_numpy() == (origin + ahead)[rows["unit"]]
            cells = origin + ahead, range(len(units))
            error = np.vstack([found[asked], best[cells]]) - volume[cells]
            errors.append(100 * np.sqrt(error**2 @ weights) / LARGEST)
    for name, row in zip(("elsewise", "oracle"), np.transpose(errors), strict=True):
        print(f"γ = {gamma}, {name}: " + " / ".join(f"{error:.3f}" for error in row), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gammas", nargs="*", type=float, default=[0, 2, 4])
    parser.add_argument("--patients", type=int, default=10000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--lags", type=int)
    asked = parser.parse_args()
    options = {} if asked.lags is None else {"lags": asked.lags, "factors": 0}
    for gamma in asked.gammas:
        measure(gamma, asked.patients, asked.seed, options)
