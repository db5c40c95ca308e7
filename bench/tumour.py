"""Forecasts of a tumour's volume under chemotherapy and radiotherapy that were given by its size.

python bench/tumour.py [--patients 10000] [--seed 0] [--lags N] [GAMMA ...]

The equations are Geng et al.'s, as Lim, Bica and Melnychuk et al. use them. A figure is the RMSE
in per cent of 1150 cm³, over eight random days of each of 2,000 test patients.
"""

import argparse

import numpy as np
from scipy import stats
from scipy.special import expit

import elsewise as ew
from panel_scenarios import long_table

DAYS, AHEAD, LARGEST = 60, (1, 2, 6), 1150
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


def grow(rng, patients, assign):
    """(days, patients) volumes, NaN once rows have ended, and the treatments that led to each."""
    first, alpha, rho, beta = patients
    volume, (chemo, radio) = np.tile(first, (DAYS, 1)), np.zeros((2, DAYS, len(first)))
    drug, ended = np.zeros(len(first)), np.zeros(volume.shape, bool)
    for t in range(1, DAYS):
        last = volume[t - 1]
        chemo[t], radio[t] = assign(t, np.cbrt(volume[max(t - 15, 0) : t] * 6 / np.pi).mean(axis=0))
        drug = drug / 2 + 5 * chemo[t]
        change = rho * np.log(sphere(30) / last) - beta * drug - 2.4 * alpha * radio[t]
        grown = last * (1 + change + rng.normal(0, 0.01, len(last)))
        volume[t] = grown.clip(1e-12, sphere(13))
        recovered = rng.random(len(last)) < np.exp(-5.8e8 * volume[t])
        ended[t] = ended[t - 1] | recovered | (last >= sphere(13))
    return volume, ended, chemo, radio


def table(volume, ended, chemo, radio):
    frame = long_table(y=np.log(volume), chemo=chemo, radio=radio)
    return frame[~ended.T.ravel()]


def measure(gamma, count, seed, options):
    rng = np.random.default_rng(seed)

    def by_size(diameters):
        return rng.random((2, len(diameters))) < expit(gamma * (diameters - 6.5) / 13)

    log = table(*grow(rng, draw_patients(rng, count), lambda t, d: by_size(d) & (t > 1)))
    roles = {"unit": "unit", "time": "time", "outcomes": "y", "interventions": ["chemo", "radio"]}
    model = ew.fit_panel(log, **roles, **options)
    patients = np.tile(draw_patients(rng, 2000), 8)
    days, errors = np.arange(DAYS)[:, None], []
    for kept, horizons in ((0, AHEAD[:1]), (1, AHEAD[1:])):  # Days of the actual treatment.
        origin = rng.integers(1, DAYS - max(horizons), patients.shape[1])

        def assign(t, diameters, last=origin + kept):
            return np.where(t <= last, by_size(np.roll(diameters, 1)), by_size(0 * diameters + 6.5))

        volume, ended, chemo, radio = grow(rng, patients, assign)
        units = np.flatnonzero(~ended[origin, range(len(origin))])
        shown = np.where(days <= origin, volume, np.nan)[:, units]
        beyond = (days > origin + max(horizons))[:, units]
        rows = model.impute(data=table(shown, beyond, chemo[:, units], radio[:, units]))
        for ahead in horizons:
            logs = rows["y"][rows["time"].to_numpy() == (origin[units] + ahead)[rows["unit"]]]
            error = np.exp(logs).clip(0, LARGEST) - volume[origin[units] + ahead, units]
            errors.append(100 * np.sqrt(np.mean(error**2)) / LARGEST)
    print(f"γ = {gamma}: " + " / ".join(f"{error:.3f}" for error in errors), model, flush=True)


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
