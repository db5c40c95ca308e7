"""A Gaussian with every edge, whose draws complete the table before any structure is chosen.

Draws from a sparser model would hide the edges it lacks. These may lie off a column's support,
which does no harm: a missing cell enters the loss only through other columns' fields.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from elsewise.base import _core
from elsewise.base.arrays import Floats
from elsewise.base.progress import advance
from elsewise.data.blocks import Blocks
from elsewise.data.design import Design
from elsewise.graphical.missing.completion import Gaps
from elsewise.graphical.posterior import Posterior
from elsewise.solve.em import Round, run_em
from elsewise.spec.conditionals import Conditionals
from elsewise.spec.families import Real, SupportTable

_MOST_ROUNDS = 20  # It is only a draft.
_TOLERANCE = 0.05  # In squared standard errors.


def fit_working_model(
    design: Design, gaps: Blocks[Gaps], seed: int
) -> tuple[Posterior, Blocks[Gaps], Floats]:
    """Its posterior, the gaps with chains to suit it, and the completed table's cross-products."""
    return run_em(_rounds(design, gaps, seed), _MOST_ROUNDS, failure=None)


def _rounds(
    design: Design, gaps: Blocks[Gaps], seed: int
) -> Iterator[Round[tuple[Posterior, Blocks[Gaps], Floats]]]:
    mean, products = np.zeros(len(design.correlation)), design.correlation
    for done in itertools.count():
        posterior = _posterior(design, mean, products, seed)
        if done.bit_count() <= 1:  # The chains' lengths converge sooner than the moments do.
            gaps = gaps.map(Gaps.with_doubt, posterior)
        worth, totals, squares = gaps.sum(_moments, posterior)
        previous, mean, products = products, totals / worth, squares / worth
        advance()
        change = design.units * np.square(products - previous).mean(axis=0).max()
        yield Round((posterior, gaps, products), change, _TOLERANCE)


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
