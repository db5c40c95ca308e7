"""The mean products of (x, 1), which are all that a linear model reads, blanks or not.

Blanks are integrated out under a Gaussian. If they fall by pure chance, that finds the true
products whatever the columns' distributions are. If they follow other columns, it does so as far
as the blank cells' means are linear in the Gaussian's features.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from operator import attrgetter

import numpy as np

from elsewise.base import _core
from elsewise.base.arrays import Floats, Integers, sum_by
from elsewise.base.progress import advance
from elsewise.data.blocks import Blocks
from elsewise.data.design import Design
from elsewise.data.rows import Rows
from elsewise.data.sampling import draw_rows
from elsewise.graphical.missing.completion import Gaps, find_gaps, in_pieces
from elsewise.solve.em import Round, run_em
from elsewise.spec.conditionals import standard_normals

_MOST_ROUNDS = 2000
_TOLERANCE = 1e-5  # In squared standard errors.
_ROUNDING = 1e-13
_EVIDENT = 9  # In squared standard errors.
_DRAWS, _STEPS_A_ROUND = 100, 6
_CHAIN_ROWS = 4096


@dataclass(frozen=True)
class Moments:
    products: Floats
    """(p + 1, p + 1), with the constant last."""
    units: float
    """How many complete units would tell as much of a pair of columns."""
    completed: Design
    """With a draw in each blank."""
    errors: tuple[Floats, ...] = ()
    """Draws of what the blanks add to the sampling error of `products`."""
    draw: Callable[[int], Blocks[Rows]] | None = None
    """The rows with other draws, by their number."""

    @classmethod
    def of(cls, design: Design, seed: int) -> Moments:
        if not design.missing:
            return cls(
                design.rows.sum(_products, with_constant) / design.units, design.units, design
            )
        gaps = in_pieces(find_gaps(design.rows))
        products, model, rounds = run_em(
            _rounds(design, gaps),
            _MOST_ROUNDS,
            failure="Look for columns that are seldom observed together.",
        )
        p, rows = len(design.correlation), gaps.map(model.completed, seed)
        covariance = products[:p, :p] - np.outer(products[p, :p], products[p, :p])
        return cls(
            products[: p + 1, : p + 1],
            design.units * (1 - design.missing / design.units / p) ** 2,
            replace(design, rows=rows, correlation=covariance, missing=0),
            tuple(_errors(design, model, rounds, seed)[:, : p + 1, : p + 1]),
            lambda number: gaps.map(model.completed, seed + (number << 32)),
        )

    def completions(self, count: int) -> list[Design]:
        """Just one if nothing is blank."""
        others = map(self.draw, range(1, count)) if self.draw else ()
        return [self.completed, *(replace(self.completed, rows=rows) for rows in others)]


def with_constant(x: Floats) -> Floats:
    return np.hstack([x, np.ones((len(x), 1))])


def partialled(products: Floats, columns: Integers, given: Integers) -> Floats:
    """A row times this is what a regression on the `given` columns leaves of the others."""
    residuals = np.eye(len(products))[:, columns]
    among, across = products[np.ix_(given, given)], products[np.ix_(given, columns)]
    residuals[given] = -np.linalg.lstsq(among, across, rcond=1e-12)[0]
    return residuals


def _products(rows: Rows, features: Callable[[Floats], Floats]) -> Floats:
    return _core.gram(features(rows.x) * np.sqrt(rows.sizes)[:, None])


@dataclass(frozen=True)
class _Gaussian:
    """Of a row's `features`, with a `ridge` added to their products."""

    precision: Floats
    outcomes: Integers
    ridge: Floats

    def features(self, x: Floats) -> Floats:
        """(x, 1), and a convex function of each outcome: a skewed cause's mean bends with it."""
        return np.hstack([with_constant(x), np.sqrt(1 + x[:, self.outcomes] ** 2)])

    def updated(self, products: Floats, units: float) -> _Gaussian:
        """The prior adds to each column a share of its own noise, which hides no strong effect."""
        ridge = _prior(len(products), units) / self.precision.diagonal() + self.ridge + _ROUNDING
        precision = np.linalg.inv(products + np.diag(ridge))
        return replace(self, precision=(precision + precision.T) / 2)

    def filled(self, x: Floats, sizes: Floats, normals: Floats | None) -> tuple[Floats, Floats]:
        """Features with their blanks' means, or draws; and the sum of their expected products."""
        x, width = self.features(x), len(self.precision)
        x[blank := np.isnan(x)] = 0
        counts, fields, total = blank.sum(axis=1), -x @ self.precision, np.zeros(width**2)
        for count in np.unique(counts[counts > 0]):
            rows = np.flatnonzero(counts == count)
            cells = rows[:, None], np.nonzero(blank[rows])[1].reshape(-1, count)
            places = cells[1][:, :, None] * width + cells[1][:, None]
            covariances = np.linalg.inv(self.precision.take(places)).astype(float, copy=False)
            x[cells] = np.einsum("itu,iu->it", covariances, fields[cells])
            if normals is None:
                covariances *= sizes[rows, None, None]
                total += sum_by(places.ravel(), covariances.ravel(), width**2)
            else:
                x[cells] += np.einsum("itu,iu->it", np.linalg.cholesky(covariances), normals[cells])
        return x, (x.T * sizes) @ x + total.reshape(width, width)

    def expected_products(self, gaps: Gaps) -> Floats:
        return self.filled(gaps.partial.x, gaps.shares * gaps.partial.sizes, None)[1]

    def completed(self, gaps: Gaps, seed: int) -> Rows:
        x, normals = (
            gaps.partial.x,
            standard_normals(gaps.partial.keys, len(self.precision), seed=seed),
        )
        return gaps.holding([self.filled(x, gaps.shares, normals)[0][:, : x.shape[1]]])


def _prior(width: int, units: float) -> float:
    """A weight that keeps the noise from vanishing where columns outnumber units."""
    return width**2 / (width**2 + units**2)


def _start(design: Design, gaps: Blocks[Gaps]) -> tuple[_Gaussian, Floats]:
    """Also the complete rows' products.

    A convex feature is shrunk away unless it predicts, in those rows, a column that is often blank.
    """
    p, y = len(design.correlation), design.varying(design.roles.outcomes.names)
    ridge = np.pad(1.0 * design.encoder.constant, (0, 1 + len(y)))
    model = _Gaussian(np.eye(len(ridge)), y, ridge)
    whole = gaps.map(attrgetter("whole")).sum(_products, model.features)
    precision = np.linalg.inv(whole / (whole[p, p] + 1) + np.diag(ridge + 1e-10))
    sizes = precision.diagonal()
    blanks = gaps.sum(_count_blanks) * ~np.isin(np.arange(p), y)
    squares = (precision**2 / sizes / sizes[:, None])[p + 1 :, :p] * blanks / max(blanks.max(), 1)
    evidence = max(whole[p, p] - len(ridge), 0) * squares.max(axis=1)
    ridge[p + 1 :] = ((_EVIDENT + 2 * np.log(p)) / (evidence + 0.1)) ** 2 / sizes[p + 1 :]
    return replace(model, ridge=ridge), whole


def _count_blanks(gaps: Gaps) -> Floats:
    return gaps.shares @ np.isnan(gaps.partial.x)


def _rounds(design: Design, gaps: Blocks[Gaps]) -> Iterator[Round[tuple[Floats, _Gaussian, int]]]:
    (model, whole), units, one = _start(design, gaps), design.units, len(design.correlation)
    products = np.zeros_like(whole)
    # Where two columns never meet only the prior moves their product, by about this much.
    tolerance = _TOLERANCE + units * _prior(len(whole), units) ** 2
    for done in itertools.count(1):
        totals = whole + gaps.sum(model.expected_products)
        previous, products = products, totals / totals[one, one]
        model = model.updated(products, units)
        root = np.linalg.cholesky(model.precision)
        change = units * np.square(root.T @ (products - previous) @ root).max()
        advance()
        yield Round((products, model, done), change, tolerance)


def _errors(design: Design, fitted: _Gaussian, rounds: int, seed: int) -> Floats:
    """By data augmentation (Tanner and Wong): blanks and precisions drawn in turn, on a sample.

    The chain forgets as slowly as EM converged, so its length follows those `rounds`.
    """
    generator, width = np.random.default_rng(seed), len(fitted.precision)
    share = min(max(_CHAIN_ROWS, 10 * width) / design.units, 1)
    rows = draw_rows(design.rows, Rows.itself, share, design.units)
    lacking, units = np.isnan(rows.x.sum(axis=1)), rows.sizes.sum()
    whole, partial = _products(rows.take(~lacking), fitted.features), rows.take(lacking)
    model, draws = fitted, np.empty((_DRAWS, width, width))
    for step in range(steps := max(_DRAWS, _STEPS_A_ROUND * rounds)):
        draw = draws[step * _DRAWS // steps]
        normals = generator.standard_normal((len(partial), width))
        draw[:] = (whole + model.filled(partial.x, partial.sizes, normals)[1]) / units
        # A Wishart draw, by Bartlett's decomposition.
        root = np.tril(generator.standard_normal((width, width)), -1)
        root += np.diag(np.sqrt(generator.chisquare(units + width - np.arange(width))))
        root = np.linalg.cholesky(fitted.updated(draw, units).precision) @ root
        model = replace(fitted, precision=root @ root.T / (units + width))
    return (draws - draws.mean(axis=0)) * np.sqrt(units / design.units)
