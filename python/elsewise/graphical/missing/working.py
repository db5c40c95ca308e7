"""A Gaussian with every edge, whose draws complete the table before any structure is chosen.

Draws from a sparser model would hide the edges it lacks. These may lie off a column's support,
which does no harm: a missing cell enters the loss only through other columns' fields.
"""

from __future__ import annotations

import numpy as np

from elsewise.base import _core
from elsewise.base.arrays import Floats
from elsewise.base.progress import advance
from elsewise.data.blocks import Blocks
from elsewise.data.design import Design
from elsewise.graphical.missing.completion import Gaps
from elsewise.graphical.posterior import Posterior
from elsewise.spec.conditionals import Conditionals
from elsewise.spec.families import Real, SupportTable

_MOST_ROUNDS = 20  # It is only a draft.


def fit_working_model(
    design: Design, gaps: Blocks[Gaps], seed: int
) -> tuple[Posterior, Blocks[Gaps], Floats]:
    """Its posterior, the gaps with chains to suit it, and the completed table's cross-products."""
    p, units = len(design.correlation), design.units
    mean, products = np.zeros(p), design.correlation
    for done in range(_MOST_ROUNDS):
        posterior = _posterior(design, mean, products, seed)
        if done.bit_count() <= 1:  # The chains' lengths settle sooner than the moments do.
            gaps = gaps.map(Gaps.with_doubt, posterior)
        previous = products
        worth, totals, squares = gaps.sum(_moments, posterior)
        mean, products = totals / worth, squares / worth
        advance()
        if units * np.square(products - previous).mean(axis=0).max() < 0.05:
            break
    return posterior, gaps, products


def _posterior(design: Design, mean: Floats, products: Floats, seed: int) -> Posterior:
    p = len(mean)
    ridge = 0.25 * p / (p + design.units)
    precision = np.linalg.inv(products - np.outer(mean, mean) + ridge * np.eye(p))
    supports = SupportTable.of([None if fixed else Real() for fixed in design.encoder.constant])
    conditionals = Conditionals.of(supports, -precision / 2, field=precision @ mean)
    return Posterior.of(conditionals, np.arange(p), seed)


def _moments(gaps: Gaps, posterior: Posterior) -> tuple[float, Floats, Floats]:
    rows = gaps.completed(posterior, 1)
    worth = np.ones(len(rows)) if rows.weights is None else rows.weights.max(axis=1)
    return worth.sum(), worth @ rows.x, _core.gram(rows.x * np.sqrt(worth)[:, None])
