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
from elsewise.solve.em import Round, run_em
from elsewise.solve.posterior import MeasurementModel
from elsewise.spec.conditionals import Conditionals
from elsewise.spec.families import Real, SupportTable

_MOST_ROUNDS = 20  # It is only a draft.
_TOLERANCE = 0.05  # In squared standard errors.


def fit_working_model(
    design: Design, gaps: Blocks[Gaps], seed: int
) -> tuple[MeasurementModel, Blocks[Gaps], Floats]:
    """The model, the gaps with chains to suit it, and the completed table's cross-products."""
    return run_em(_rounds(design, gaps, seed), _MOST_ROUNDS, failure=None)


def _rounds(
    design: Design, gaps: Blocks[Gaps], seed: int
) -> Iterator[Round[tuple[MeasurementModel, Blocks[Gaps], Floats]]]:
    mean, products = np.zeros(len(design.correlation)), design.correlation
    for done in itertools.count():
        model = _measurement_model(design, mean, products, seed)
        if done.bit_count() <= 1:  # The chains' lengths converge sooner than the moments do.
            gaps = gaps.map(Gaps.with_posterior, model)
        worth, totals, squares = gaps.sum(_moments, model)
        previous, mean, products = products, totals / worth, squares / worth
        advance()
        change = design.units * np.square(products - previous).mean(axis=0).max()
        yield Round((model, gaps, products), change, _TOLERANCE)


def _measurement_model(
    design: Design, mean: Floats, products: Floats, seed: int
) -> MeasurementModel:
    p = len(mean)
    ridge = 0.25 * p / (p + design.units)
    precision = np.linalg.inv(products - np.outer(mean, mean) + ridge * np.eye(p))
    supports = SupportTable.of([None if fixed else Real() for fixed in design.encoder.constant])
    conditionals = Conditionals.of(supports, -precision / 2, field=precision @ mean)
    return MeasurementModel.of(conditionals, np.arange(p), seed)


def _moments(gaps: Gaps, model: MeasurementModel) -> tuple[float, Floats, Floats]:
    rows = gaps.completed(model, 1)
    worth = rows.sizes
    return worth.sum(), worth @ rows.x, _core.gram(rows.x * np.sqrt(worth)[:, None])
