"""How uncertainty about units' true rows reaches their outcomes under a plan."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from elsewise.base.arrays import Booleans, Floats, Integers
from elsewise.data.rows import Rows
from elsewise.solve.posterior import RowPosterior

DRAWS = 32
_MOST_DRAWS = 128
_COUNTING_DRAWS = 256


@dataclass(frozen=True)
class RowUncertainty:
    """For the uncertain `rows` of a block. A row moves the outcomes' fields by `incoming` where the
    plan has `kept` it, and everywhere by `inferred`, through what it says of the unit's field.
    """

    rows: Integers
    posterior: RowPosterior
    expected: Floats
    kept: Booleans
    incoming: Floats
    inferred: Floats

    @classmethod
    def of(
        cls, rows: Rows, planned: Floats, incoming: Floats, inferred: Floats
    ) -> RowUncertainty | None:
        if rows.posterior is None or not len(some := np.flatnonzero(rows.posterior.uncertain)):
            return None
        expected = rows.x[some]
        return cls(
            some, rows.posterior[some], expected, planned[some] == expected, incoming, inferred
        )

    def sample(self, draws: int, seed: int = 0) -> Floats:
        """Departures of the fields from their expectation: (draws, rows, outcomes)."""
        departures = (
            x - self.expected for x in self.posterior.draws(min(draws, _MOST_DRAWS), seed=seed)
        )
        shifts = np.array([(x * self.kept) @ self.incoming + x @ self.inferred for x in departures])
        return shifts[np.arange(draws) % len(shifts)]

    def nodes(self, count: int = DRAWS) -> Floats:
        """A sample whose mean is exactly zero, as it should be."""
        shifts = self.sample(count)
        return shifts - shifts.mean(axis=0)


def count_differing(rows: Rows, first: Floats, second: Floats) -> float:
    """How many of these units the plans differ for. One may set what a missing cell already was."""
    weights = rows.sampling_weights
    if rows.posterior is None:
        return weights.sum()
    missing = np.isnan(rows.posterior.recorded)
    unsure = ~((first != second) & ~(missing & ((first == rows.x) | (second == rows.x)))).any(
        axis=1
    )
    first, second, expected = first[unsure], second[unsure], rows.x[unsure]
    same = 0.0
    for x in rows.posterior[unsure].draws(_COUNTING_DRAWS if unsure.any() else 0):
        gaps = np.where(first == expected, x, first) - np.where(second == expected, x, second)
        same += weights[unsure] @ (np.abs(gaps).max(axis=1) <= 1e-12)
    return weights.sum() - same / _COUNTING_DRAWS
