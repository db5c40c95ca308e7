"""Simulated one-row studies with a known truth."""

import itertools
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

import elsewise as ew

SPINS = ew.Levels([-1, 1])


@dataclass(frozen=True)
class Study:
    """Columns run (v, a, y) site by site. `labels` ties each pair of roles at each distance."""

    x: np.ndarray
    field: np.ndarray
    coupling: np.ndarray
    support: ew.Levels | ew.Interval
    labels: np.ndarray

    def role(self, name: str) -> list[int]:
        return list(range("vay".index(name), self.x.shape[1], 3))

    @property
    def basis(self) -> np.ndarray:
        return np.tile(np.eye(3), (self.x.shape[1] // 3, 1))

    @property
    def groups(self) -> dict:
        roles = {"covariates": "v", "interventions": "a", "outcomes": "y"}
        return {role: {name: self.role(name)} for role, name in roles.items()}

    @property
    def known(self) -> dict:
        """The arguments of a fit that is told the basis and the ties."""
        sets = {"unit_fields": ew.Subspace(self.basis), "couplings": ew.Tied(self.labels)}
        return self.groups | sets | {"support": self.support}

    def true_means(self, dose: float, chains: int = 400) -> np.ndarray:
        """Each unit's mean outcomes with every intervention at `dose`: eq. (11) at the truth."""
        y, planned = self.role("y"), self.x.copy()
        planned[:, self.role("a")], planned[:, y] = dose, 0
        field = self.field[:, y] + 2 * planned @ self.coupling[:, y]
        block = self.coupling[np.ix_(y, y)]
        if self.support == SPINS and len(y) <= 10:
            states = np.array(list(itertools.product([-1, 1], repeat=len(y))))
            energy = field @ states.T + (states @ block * states).sum(axis=1)
            return softmax(energy, axis=1) @ states
        total = np.zeros_like(field)
        for seed in range(chains):
            h = field + 2 * ew.sample(field, block, self.support, sweeps=15, seed=seed) @ block
            total += np.tanh(h) if self.support == SPINS else 1 / np.tanh(h) - 1 / h
        return total / chains


def _study(n, sites, links, strengths, support, strength, seed) -> Study:
    rng, scale = np.random.default_rng(seed), 1 if support == SPINS else 3
    labels, coupling = np.zeros((2, 3 * sites, 3 * sites))
    for label, (link, pairs) in enumerate(links.items(), start=1):
        for t, u in pairs:
            entry = 3 * t + "vay".index(link[0]), 3 * u + "vay".index(link[1])
            labels[entry] = labels[entry[::-1]] = label
            coupling[entry] = coupling[entry[::-1]] = scale * strengths.get(link, 0)
    hidden = rng.normal(size=(n, 1)) * [0.2, 0.3, -0.35] + 0.1 * rng.normal(size=(n, 3))
    field = np.tile(strength * np.sqrt(scale) * hidden, sites)
    x = ew.sample(field, coupling, support, sweeps=60, seed=seed)
    return Study(x, field, coupling, support, labels.astype(int))


def _same_site(sites: int) -> dict:
    return {(*pair, 0): [(t, t) for t in range(sites)] for pair in itertools.combinations("vay", 2)}


def chain(n=6000, periods=8, *, support=SPINS, strength=1.0, effect=1.0, seed=0) -> Study:
    """A recommender's log, whose interventions do not react to outcomes."""
    steps = [(t, t + 1) for t in range(periods - 1)]
    links = _same_site(periods) | {(*pair, 1): steps for pair in itertools.product("vay", repeat=2)}
    strengths = {("v", "a", 0): 0.08, ("v", "y", 0): 0.08, ("a", "y", 0): 0.12 * effect}
    strengths |= {("a", "a", 1): 0.08, ("y", "y", 1): 0.10, ("a", "y", 1): 0.04 * effect}
    return _study(n, periods, links, strengths, support, strength, seed)


def network(n=2000, users=20, *, seed=0) -> Study:
    """Users on a ring, each linked to two on either side."""
    linked = [(t, (t + step) % users) for t in range(users) for step in (-2, -1, 1, 2)]
    links = _same_site(users) | {("a", "y", 1): linked, ("y", "y", 1): linked}
    strengths = {("v", "a", 0): 0.08, ("v", "y", 0): 0.08, ("a", "y", 0): 0.12}
    strengths |= {("a", "y", 1): 0.03, ("y", "y", 1): 0.04}
    return _study(n, users, links, strengths, SPINS, 1.0, seed)


def proxies(case: int, n=5000, *, effect=0.5, seed=0) -> tuple[np.ndarray, dict]:
    """Columns a, y and the covariates, with the arguments of the fit. Cases run from 1 to 4."""
    rng, m = np.random.default_rng(seed), 5 if case == 2 else 3
    z = rng.normal(size=n)
    v = z[:, None] + rng.normal(size=(n, m))
    standard = v / np.sqrt(2)
    u = z if case == 1 else standard.mean(axis=1) if case == 4 else z + 0.5 * standard[:, 0]
    a = u + rng.normal(size=n)
    y = effect * a + u + rng.normal(size=n)
    told = {"unit_fields": ew.Shared()} if case == 4 else {"proxies": list(range(2, 2 + m))}
    return np.column_stack([a, y, v]), {"interventions": [0], "outcomes": [1], **told}


def covariates(
    n: int, drivers: np.ndarray, direct: np.ndarray, *, seed=0
) -> tuple[np.ndarray, np.ndarray]:
    """Columns a, y and covariates with these slopes in each, and a fresh y under a = 1."""
    rng = np.random.default_rng(seed)
    v = rng.normal(size=(n, len(drivers)))
    a = v @ drivers + rng.normal(size=n)
    y, fresh = 0.5 * np.stack([a, np.ones(n)]) + v @ direct + rng.normal(size=(2, n))
    return np.column_stack([a, y, v]), fresh


def ring(p: int, rng: np.random.Generator, values=(-0.1, 0.1)) -> np.ndarray:
    """A coupling on a shuffled ring, each column joined to two on either side."""
    order, coupling = rng.permutation(p), np.zeros((p, p))
    for step in (1, 2):
        coupling[order, np.roll(order, step)] = rng.choice(values, p)
    return coupling + coupling.T


def hidden_graph(n=4000, p=30, *, spread=0.3, seed=0) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rows, unit fields and coupling, for a ring under two hidden factors."""
    rng = np.random.default_rng(seed)
    coupling = ring(p, rng)
    field = rng.normal(0, spread, (n, 2)) @ rng.choice([-1, 1], (2, p))
    return ew.sample(field, coupling, SPINS, sweeps=60, seed=seed), field, coupling


def largest_row_error(estimate: np.ndarray, truth: np.ndarray) -> float:
    return float(np.linalg.norm(estimate - truth, axis=1).max())


def rmse(estimate: np.ndarray, truth: np.ndarray) -> float:
    return float(np.sqrt(np.mean((estimate - truth) ** 2)))
