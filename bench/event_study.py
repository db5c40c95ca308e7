"""How often an event study's band covers, and how often its test of the leads rejects.

python bench/event_study.py [--seeds 200] [--rival] [WORD ...]

`--rival` adds the rate for diff-diff's Callaway and Sant'Anna, which must be installed.
"""

import argparse
import warnings
from functools import partial

import numpy as np
from scipy.special import expit

import elsewise as ew
import panel_scenarios
from clusters import ROLES, by_state


def adoption(
    seed,
    *,
    units=300,
    periods=12,
    memory=0.0,
    feedback=0.0,
    dates=(6, 7, 8, 9),
    trend=0.0,
    onset=99,
):
    """Units adopt by their level and their last noise. The effect is 0.3 × (exposure + 1).

    Adopters diverge by `trend` in each period, from `onset` periods before they adopt.
    """
    rng = np.random.default_rng(seed)
    level, noise = rng.normal(size=units), rng.normal(size=(periods + 20, units))
    for t in range(1, len(noise)):
        noise[t] += memory * noise[t - 1]
    noise, first = noise[20:], np.full(units, 10 * periods)
    for t in dates:
        odds = np.log(0.6 / len(dates)) + 0.5 * level + feedback * noise[t - 1]
        first[(first > t) & (rng.random(units) < expit(odds))] = t
    times = np.arange(periods)[:, None]
    diverged = (times - np.maximum(first - onset, 0)).clip(0) * (first < periods)
    y = level + noise + 0.3 * (times - first + 1).clip(0) + trend * diverged
    return panel_scenarios.long_table(y=y, a=1 * (times >= first)), lambda e: 0.3 * (e + 1).clip(0)


def constant(simulate, seed, **options):
    """For a table whose effect is 1 from adoption on."""
    found = simulate(seed, **options)
    return found.frame if hasattr(found, "frame") else found[0], lambda e: e >= 0


def catalogue():
    yield "right: plain", adoption, {}
    yield "right: 40 units", partial(adoption, units=40), {}
    yield "right: one date, memory", partial(adoption, dates=[8], memory=0.6), {}
    yield "right: feedback", partial(adoption, feedback=-1.0), {}
    yield "right: feedback, memory", partial(adoption, feedback=1.0, memory=0.6), {}
    yield "right: the same, 3000 units", partial(adoption, feedback=1.0, memory=0.6, units=3000), {}
    yield "right: hidden slope, feedback", partial(constant, panel_scenarios.staggered), {}
    yield "right: one of 40", partial(constant, panel_scenarios.common_date), {}
    yield "right: 24 clusters", partial(constant, by_state), {"cluster": "state"}
    for name, options in {
        "": {},
        ", one date": {"dates": [8]},
        ", memory": {"memory": 0.6},
    }.items():
        yield f"trend from the start{name}", partial(adoption, trend=0.05, **options), {}
        yield f"trend from 4 before{name}", partial(adoption, trend=0.12, onset=5, **options), {}


def rival(frame):
    """The p-value of Wald's test of all the leads, against the units that never adopt."""
    import diff_diff

    first = frame["time"].where(frame["a"] == 1).groupby(frame["unit"]).transform("min")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        fit = diff_diff.CallawaySantAnna().fit(
            frame.assign(first=first.fillna(0)),
            "y",
            "unit",
            "time",
            "first",
            aggregate="event_study",
        )
        return diff_diff.DiagnosticReport(fit)._check_parallel_trends()["joint_p_value"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--rival", action="store_true")
    options = parser.parse_args()
    print(f"{'':36}{'covers':>8}{'rejects':>9}{'rival' * options.rival:>8}")
    for name, simulate, told in catalogue():
        if not any(word in name for word in options.words or [""]):
            continue
        found = []
        for seed in range(options.seeds):
            frame, truth = simulate(seed)
            study = ew.fit_panel(frame, **ROLES, **told).event_study()
            path = study.to_frame()
            inside = (1.0 * truth(path["exposure"])).between(path["band_lower"], path["band_upper"])
            p_values = [study.p_value, rival(frame)] if options.rival else [study.p_value]
            found.append([inside.all(), *np.less_equal(p_values, 0.05)])
        print(f"{name:36}" + " ".join(f"{x:>8.1%}" for x in np.mean(found, axis=0)), flush=True)


if __name__ == "__main__":
    main()
