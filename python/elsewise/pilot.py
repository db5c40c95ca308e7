"""A bounded sample of a large table, for the work that needs no more: curvatures and searching."""

from __future__ import annotations

import numpy as np

from elsewise.arrays import Floats, Integers
from elsewise.blocks import Blocks
from elsewise.rows import Rows
from elsewise.supports import SupportTable

_LEAST_ROWS = 2**15
_ROWS_A_COLUMN = 100
_RAREST_SEEN = 200  # How often the rarest yes or no should occur in the sample.


def pilot_share(supports: SupportTable, units: int) -> float:
    """The share of units to sample, or 1 if sampling would save little."""
    low, high = supports.ends[supports.binary].T
    rarest = (np.minimum(-low, high) / (high - low)).min(initial=1)
    rows = max(_LEAST_ROWS, _ROWS_A_COLUMN * len(supports), _RAREST_SEEN / max(rarest, 1e-12))
    return rows / units if 2 * rows < units else 1.0


def draw_pilot(blocks: Blocks[Rows], share: float, buckets: Integers) -> Rows:
    """Rows chosen by their keys, and in their order, so that how the table is cut does not matter.

    `buckets` counts keys by their low bits. Counts more uneven than chance show that many rows are
    alike, and those must then be chosen one by one, or they would be all in or all out.
    """
    alike = bool(buckets.var() > 1.5 * buckets.mean())
    parts = blocks.map(_chosen, share, alike).collect()
    keys = np.concatenate([part.keys for part in parts])
    order = np.argsort(keys)

    def joined(matrices: list[Floats]) -> Floats:
        return np.hstack([matrix.T for matrix in matrices]).take(order, axis=1).T

    weights = [np.ones_like(part.x) if part.weights is None else part.weights for part in parts]
    weighted = any(part.weights is not None for part in parts)
    return Rows(
        joined([part.x for part in parts]), keys[order], joined(weights) if weighted else None
    )


def _chosen(rows: Rows, share: float, alike: bool) -> Rows:
    keys = rows.with_distinct_keys().keys if alike else rows.keys
    return rows.take(keys * np.uint64(0xD6E8FEB86659FD93) < np.uint64(share * 2**64))
