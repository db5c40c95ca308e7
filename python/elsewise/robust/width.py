"""A model's width, and Dobrushin's condition on it."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from elsewise.data.encoding import Encoder


def width(coupling: sparse.csr_array, encoder: Encoder) -> float:
    """max_t Σ_{u≠t} |2Θ_tu| with supports mapped to [−1, 1], for an encoded coupling."""
    radii = np.array([(s.high - s.low) / 2 for s in encoder.supports])
    entries = coupling.tocoo()
    edge = (entries.row != entries.col) & (entries.data != 0)
    t, u = entries.row[edge], entries.col[edge]
    return float(np.bincount(t, 2 * np.abs(entries.data[edge]) * radii[t] * radii[u], 1).max())


def describe_width(value: float, encoder: Encoder) -> list[str]:
    """A line for the summary, if every column that varies is bounded."""
    if not all(encoder.supports[t].bounded for t in np.flatnonzero(~encoder.constant)):
        return []
    verdict = "meets" if value < 1 else "does not meet"
    return [f"Width: {value:.3g}, so the coupling {verdict} Dobrushin's condition, a width below 1"]
