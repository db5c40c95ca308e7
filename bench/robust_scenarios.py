"""Contaminated tables with a known truth."""

from dataclasses import dataclass

import numpy as np

import elsewise as ew
from scenarios import SPINS

FIXABLE = ("all ones", "five rows", "clique of 10", "reversed", "uniform")
OTHERS = (
    "forced pair",
    "clique of 4",
    "clique of 6",
    "stuck sensors",
    "noisy copies",
    "another graph",
)


@dataclass(frozen=True)
class Contaminated:
    x: np.ndarray
    bad: np.ndarray
    coupling: np.ndarray


def regular_graph(p: int, rng: np.random.Generator, strength: float = 0.1) -> np.ndarray:
    """A coupling of ±strength on two random cycles through all columns that share no edge."""
    while True:
        upper = np.zeros((p, p))
        for order in (rng.permutation(p), rng.permutation(p)):
            upper[order, np.roll(order, 1)] = rng.choice([-strength, strength], p)
        if np.count_nonzero(np.abs(upper) + np.abs(upper.T)) == 4 * p:
            return upper + upper.T


def contaminated(kind, epsilon, *, n=10_000, p=40, strength=0.1, support=SPINS, seed=0):
    """Rows of a model with no field, of which a share are replaced by bad ones."""
    rng = np.random.default_rng(seed)
    coupling, m = regular_graph(p, rng, strength), round(epsilon * n)

    def draw(rows, matrix, salt=1):
        return ew.sample(np.zeros((rows, p)), matrix, support, sweeps=40, seed=2 * seed + salt)

    x, bad = np.array(draw(n, coupling, 0)), rng.permutation(n) < m
    if not m:
        return Contaminated(x, bad, coupling)
    if kind == "all ones":
        x[bad] = 1
    elif kind in ("five rows", "noisy copies"):
        x[bad] = draw(5, 0 * coupling)[rng.integers(5, size=m)]
        x[bad] *= np.where(rng.random((m, p)) < 0.05 * (kind == "noisy copies"), -1, 1)
    elif kind.startswith("clique"):
        inside = 1.0 * (rng.permutation(p) < int(kind.split()[-1]))
        x[bad] = draw(m, coupling + 2.5 * strength * (np.outer(inside, inside) - np.diag(inside)))
        x[bad] *= rng.choice([-1, 1], (m, 1))  # Gibbs chains never cross between the two modes.
    elif kind == "stuck sensors":
        x[np.ix_(bad, rng.permutation(p)[:8])] = 1
    elif kind == "forced pair":
        t, u = np.argwhere(coupling)[0]
        x[bad, u] = -np.sign(coupling[t, u]) * x[bad, t]
    else:
        rivals = {"reversed": -coupling, "uniform": 0 * coupling}
        x[bad] = draw(m, (rivals | {"another graph": regular_graph(p, rng, strength)})[kind])
    return Contaminated(x, bad, coupling)


WILD = {
    "plus 5": lambda y, rng: y + 5,
    "plus 10": lambda y, rng: y + 10,
    "minus 50": lambda y, rng: y - 50,
    "scattered": lambda y, rng: y + 10 * rng.normal(size=len(y)),
    "times 10": lambda y, rng: 10 * y,
    "stuck at 1e12": lambda y, rng: np.full(len(y), 1e12),
}


def wild_while_treated(frame, kind, share=0.05, seed=0):
    """A copy of a panel with some units' treated outcomes made wild, and a mask of those units."""
    rng, frame = np.random.default_rng(seed), frame.copy()
    units = frame["unit"].nunique()
    rows = (rng.permutation(units) < share * units)[frame["unit"]] & (frame["a"] == 1)
    frame.loc[rows, "y"] = WILD[kind](frame.loc[rows, "y"], rng)
    return frame, np.isin(np.arange(units), frame["unit"][rows])
