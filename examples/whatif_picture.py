"""Draws docs/whatif.png: a store's sales had it never joined a programme, beside the truth.

Stores join when hidden local demand is strong and after a good week, so a comparison with those
that never join overstates the effect.
"""

import argparse

import numpy as np
import pandas as pd

import elsewise as ew

STORES, WEEKS, EFFECT = 400, 40, 4.0


def simulate(seed: int = 0) -> pd.DataFrame:
    rng, weeks = np.random.default_rng(seed), np.arange(WEEKS)
    size, growth, season = rng.normal(size=(3, STORES))
    demand = 30 + 3 * size + np.outer(weeks / 10, growth) + np.outer(2 * np.sin(weeks / 2), season)
    sales, member = demand + rng.normal(size=demand.shape), np.zeros(demand.shape)
    for t in range(12, WEEKS):
        odds = -3.5 + 0.7 * growth + 0.3 * (sales[t - 1] - 30 - 2 * size)
        member[t] = np.maximum(member[t - 1], rng.logistic(size=STORES) < odds)
        sales[t] += EFFECT * member[t]
    index = pd.MultiIndex.from_product([weeks + 1, range(STORES)], names=["week", "store"])
    columns = {"sales": sales, "member": member, "truth": demand}
    return pd.DataFrame({name: cells.ravel() for name, cells in columns.items()}, index)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", nargs="?", default="docs/whatif.png")
    path, frame = parser.parse_args().path, simulate()
    model = ew.fit_panel(
        frame, unit="store", time="week", outcomes=["sales"], interventions=["member"]
    )
    weeks_as_member = frame.groupby("store")["member"].sum()
    store = weeks_as_member.index[weeks_as_member == 18][0]
    what_if = model.counterfactual({"member": 0}, start=WEEKS - 17)

    ax = what_if.plot(unit=store)
    truth = frame["truth"].xs(store, level="store")[-18:]
    ax.plot(truth, "--", color="#009e73", linewidth=2, label="true mean")
    ax.legend(loc="upper left", frameon=False, fontsize="small")
    ax.set_title(f"Store {store}, had it never joined", loc="left")
    ax.figure.set_size_inches(7, 3.2)
    ax.figure.savefig(path, dpi=110)


if __name__ == "__main__":
    main()
