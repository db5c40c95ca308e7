"""Simulated tables with wrongly recorded covariates."""

from dataclasses import dataclass

import numpy as np

import elsewise as ew
from scenarios import ring

BOX = ew.Interval(-1, 1)


@dataclass(frozen=True)
class Noisy:
    """The first columns are covariates, and `errors` has been added to them."""

    true: np.ndarray
    errors: np.ndarray
    clean: np.ndarray
    coupling: np.ndarray

    @property
    def covariates(self) -> list[int]:
        return list(range(self.errors.shape[1]))

    @property
    def recorded(self) -> np.ndarray:
        return self.true + np.pad(
            self.errors, [(0, 0), (0, self.true.shape[1] - len(self.covariates))]
        )

    def error_ratio(self, estimate: np.ndarray) -> float:
        """The squared error of the estimated errors, over that of estimating none."""
        return float(np.square(estimate - self.errors).sum() / np.square(self.errors).sum())


def _with_errors(true, coupling, covariates, sizes, rng) -> Noisy:
    """Shifts two covariates of each unit in the first half."""
    n, half = len(true), len(true) // 2
    errors = np.zeros((n, covariates))
    chosen = rng.random((half, covariates)).argsort(axis=1)[:, :2]
    shifts = rng.uniform(*sizes, (half, 2)) * rng.choice([-1, 1], (half, 2))
    np.put_along_axis(errors[:half], chosen, shifts, axis=1)
    return Noisy(true, errors, np.arange(n) >= half, coupling)


def noisy_covariates(edge: float, diagonal: float, *, n=8000, p=60, seed=0) -> Noisy:
    """A ring on [−1, 1], a third of whose columns are covariates."""
    rng = np.random.default_rng(seed)
    coupling = ring(p, rng, [edge]) + diagonal * np.eye(p)
    true = ew.sample(np.zeros((n, p)), coupling, BOX, sweeps=150, seed=seed)
    return _with_errors(true, coupling, p // 3, (0.5, 1), rng)


def driven_outcome(*, n=4000, covariates=8, sizes=(1.5, 3), seed=0) -> tuple[Noisy, np.ndarray]:
    """Correlated covariates, a treatment and an outcome; and each unit's mean if treated."""
    rng = np.random.default_rng(seed)
    v = 0.8 * rng.normal(size=(n, 1)) + 0.6 * rng.normal(size=(n, covariates))
    drive = v @ np.linspace(0.2, 0.8, covariates)
    a = (rng.random(n) < 1 / (1 + np.exp(-0.4 * drive))) * 1.0
    y = a + drive + rng.normal(size=n)
    return _with_errors(np.column_stack([v, a, y]), None, covariates, sizes, rng), 1 + drive


def shift_cells(x: np.ndarray, seed: int, share=0.05) -> tuple[np.ndarray, np.ndarray]:
    """The table with some cells moved by two standard deviations, and which those are."""
    rng = np.random.default_rng(seed)
    moved = rng.random(x.shape) < share
    return x + moved * rng.choice([-2, 2], x.shape) * x.std(axis=0), moved


def hide_cells(x: np.ndarray, seed: int, share=0.1) -> tuple[np.ndarray, np.ndarray]:
    """The table with some more cells missing, and which those are."""
    hidden = (np.random.default_rng(seed).random(x.shape) < share) & ~np.isnan(x)
    return np.where(hidden, np.nan, x), hidden


def calibration_gap(probability: np.ndarray, wrong: np.ndarray, least=300) -> float:
    """The largest gap between chance and frequency over the deciles with enough cells."""
    decile = np.minimum(probability.ravel() * 10, 9).astype(int)
    counts = np.bincount(decile)
    gaps = np.bincount(decile, (probability - wrong).ravel()) / counts.clip(1)
    return float(np.abs(gaps[counts >= least]).max())
