"""The encoded table, and the few sums over it that every estimator starts from."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from elsewise.base import _core
from elsewise.base.arrays import Booleans, Floats, Integers
from elsewise.base.caching import cached_property
from elsewise.base.keys import mix
from elsewise.data.blocks import Blocks
from elsewise.data.encoding import Encoder
from elsewise.data.panel import Ids, read_weights
from elsewise.data.repeats import count_buckets
from elsewise.data.roles import Names, Roles
from elsewise.data.rows import Rows
from elsewise.data.sampling import draw_rows
from elsewise.data.tables import Table
from elsewise.solve.curvature import pivoted_root
from elsewise.spec.families import SupportTable

LEAST_UNITS = 10
MOST_COLUMNS = 20_000  # A (p, p) matrix of that size takes 3 GB.
_MATRICES = 8  # How many of those a fit holds at its peak.
_COLLINEAR = 1e-10  # The share of a column's variance that others must leave unexplained.
MOST_INVERTED = 1500
_VARIETY_BUCKETS = 4096
_LEAST_PILOT_ROWS = 2**15
_PILOT_ROWS_A_COLUMN = 100
_RAREST_SEEN = 200  # How often the rarest yes or no should occur in the pilot.


@dataclass(frozen=True)
class Design:
    encoder: Encoder
    roles: Roles
    rows: Blocks[Rows]
    units: int
    correlation: Floats
    variety: int
    """How many distinct rows there are in effect, up to a few thousand."""
    missing: int = 0
    """How many cells are NaN in `rows`. `correlation` takes them for zeros until a fit knows."""

    @classmethod
    def of(cls, tables: Blocks[Table], encoder: Encoder, roles: Roles) -> Design:
        if len(encoder.columns) > MOST_COLUMNS:
            raise ValueError(
                f"A model may have {MOST_COLUMNS} columns, but this has {len(encoder.columns)}."
            )
        return cls.of_rows(tables.map(read_rows, encoder, roles), encoder, roles)

    @classmethod
    def of_rows(cls, rows: Blocks[Rows], encoder: Encoder, roles: Roles) -> Design:
        """A unit whose cells all weigh less than one counts as that fraction of a unit."""
        _require_memory(len(encoder.columns))
        rows = weighed_rows(rows, roles)
        missing, counts, units, totals, products = rows.sum(_first_sums, encoder, roles)
        variety = max(round(round(units) ** 2 / float(counts @ counts)), 1)
        covariance = products / units
        if roles.weights is not None:  # The encoder centres the columns without them.
            covariance -= np.outer(totals, totals) / units**2
        design = cls(encoder, roles, rows, round(units), covariance, variety, missing)
        if roles.cluster and len(set(rows.sum(_some_clusters))) == 1:
            raise ValueError(
                f"{' with '.join(map(repr, roles.cluster))} has only one cluster, but errors are "
                "found by comparing clusters. Name a finer column, or leave `cluster` out."
            )
        if not design.supports.modelled.any():
            raise ValueError("Every column is constant or conditioned on: there is nothing to fit.")
        design._refuse_copies()
        return design

    def __getstate__(self) -> dict[str, Any]:
        """The pilot is left out: it holds rows, even of a table that stays on a cluster."""
        return {name: value for name, value in vars(self).items() if name != "pilot"}

    @cached_property
    def supports(self) -> SupportTable:
        return support_table(self.encoder, self.roles)

    @cached_property
    def loss_rows(self) -> Blocks[Rows]:
        """Rows on which the pseudo-likelihood is the same as on the data.

        Gaussian conditionals see only means and cross-products, which 2p rows can reproduce.
        """
        p = len(self.correlation)
        if not self._quadratic or self.units <= 4 * p:
            return self.rows
        root = pivoted_root(self.correlation).T * np.sqrt(p)
        x = np.asfortranarray(np.vstack([root, -root]))
        return Blocks([Rows.of(x, np.broadcast_to(self.units / len(x), x.shape))])

    @cached_property
    def pilot(self) -> Design | None:
        """The same on a sample, if the table is large and every row would cost its share."""
        share = _pilot_share(self.supports, self.units)
        if share == 1 or self._quadratic:
            return None
        rows = draw_rows(self.rows, Rows.itself, share, self.units)
        return replace(self, rows=Blocks([rows]), units=round(rows.sizes.sum()))

    @cached_property
    def weighted(self) -> bool:
        return bool(self.rows.sum(_is_weighted))

    @cached_property
    def _quadratic(self) -> bool:
        return bool((self.supports.gaussian == self.supports.modelled).all()) and not self.weighted

    @cached_property
    def steps(self) -> Floats:
        """The size of a typical change in each column when the others are held fixed."""
        steps = np.ones(len(self.correlation))
        if len(steps) <= min(MOST_INVERTED, self.units // 2):
            ridged = self.correlation + _COLLINEAR * np.eye(len(steps))
            steps = np.linalg.inv(ridged).diagonal() ** -0.5
        for t, support in enumerate(self.encoder.supports):
            if not self.supports.modelled[t]:
                steps[t] = 1
            elif support.levels:
                steps[t] = np.diff(support.levels).min() / 2
        return steps

    @cached_property
    def continuous(self) -> Booleans:
        """The columns with a density of their own, whose couplings cannot run off to infinity."""
        levels = np.array([support.discrete for support in self.encoder.supports])
        return self.supports.modelled & ~levels

    def varying(self, names: Names) -> Integers:
        """The model columns of these variables, but for the constant ones."""
        columns = self.encoder.positions(names)
        return columns[~self.encoder.constant[columns]]

    def can_couple(self, t: Integers, u: Integers) -> Booleans:
        """Constants, two given columns, and two labels of one category have no coupling."""
        varies, modelled = ~self.encoder.constant, self.supports.modelled
        owners = self.encoder.owners
        return varies[t] & varies[u] & (modelled[t] | modelled[u]) & (owners[t] != owners[u])

    def _refuse_copies(self) -> None:
        columns, continuous = self.encoder.columns, self.continuous
        group = np.arange(len(columns))
        for number, (_, names) in enumerate(self.roles.groups, start=1):
            group[self.encoder.positions(names)] = -number
        near = 1 - _COLLINEAR
        sizes = np.sqrt(self.correlation.diagonal())  # Above 1 on a scale that ignores wild values.
        for t, u in np.argwhere((self.correlation > near) | (self.correlation < -near)):
            if abs(self.correlation[t, u]) < near * sizes[t] * sizes[u]:
                continue
            # A yes or no may well stay the same at two sites, and two categories may nest.
            one_hot = all(self.encoder.variables[self.encoder.owners[v]].one_hot for v in (t, u))
            if t < u and not one_hot and (group[t] != group[u] or continuous[t]):
                raise ValueError(
                    f"Column {columns[u]!r} is a repeated copy of {columns[t]!r}, up to its units. "
                    "Leave one of them out."
                )
        if continuous.any() and len(columns) <= min(MOST_INVERTED, self.units // 2):
            determined = np.flatnonzero(continuous & (self.steps**2 < 30 * _COLLINEAR))
            if len(determined):
                raise ValueError(
                    f"Columns {[columns[t] for t in determined[:8]]} are exact linear functions of "
                    "other columns, so they have no density. Leave one of them out, or, if they "
                    "are covariates, pass them in `condition_on`."
                )


def _require_memory(columns: int) -> None:
    try:
        np.empty((_MATRICES, columns, columns))  # Only reserved, so it costs nothing.
    except MemoryError:
        raise ValueError(
            f"A fit of {columns} columns needs about {8e-9 * _MATRICES * columns**2:.0f} GB of "
            "memory, however few its rows, and that is not available. Fit fewer columns."
        ) from None


def support_table(encoder: Encoder, roles: Roles) -> SupportTable:
    given = encoder.constant.copy()
    given[encoder.positions(roles.conditioning)] = True
    return SupportTable.of([None if g else s for s, g in zip(encoder.supports, given, strict=True)])


def encode_rows(table: Table, encoder: Encoder) -> Rows:
    x = encoder.encode(table)
    return Rows.of(x, one_hot_weights(x, encoder), table.first_row)


def read_rows(table: Table, encoder: Encoder, roles: Roles) -> Rows:
    """With their sampling weights and clusters, which tell otherwise equal rows apart."""
    rows = encode_rows(table, encoder)
    if roles.weights is not None:
        sampling = read_weights(table, roles.weights)
        rows = replace(
            rows, sampling=sampling, keys=mix(rows.keys) + sampling.astype(float).view(np.uint64)
        )
    if roles.cluster:
        groups = Ids.of(table, roles.cluster)
        clusters = groups.keyed()[1][groups.codes]
        rows = replace(rows, clusters=clusters, keys=mix(rows.keys) + clusters)
    return rows


def scaled_rows(rows: Blocks[Rows], roles: Roles) -> tuple[Blocks[Rows], float]:
    """With sampling weights that add up to Kish's effective number of units; and their divisor."""
    if roles.weights is None:
        return rows, 1.0
    total, squares = rows.sum(_weight_sums)
    if not total:
        raise ValueError(f"Every weight in {roles.weights!r} is zero. Some must be positive.")
    return rows.map(_divided, squares / total), squares / total


def weighed_rows(rows: Blocks[Rows], roles: Roles) -> Blocks[Rows]:
    """With each cell's loss multiplied by its unit's sampling weight."""
    return rows if roles.weights is None else scaled_rows(rows, roles)[0].map(_weighed)


def _weight_sums(rows: Rows) -> tuple[float, float]:
    return rows.sampling_weights.sum(), np.square(rows.sampling_weights).sum()


def _divided(rows: Rows, divisor: float) -> Rows:
    return replace(rows, sampling=rows.sampling_weights / divisor)


def _weighed(rows: Rows) -> Rows:
    return rows.weighed(rows.sampling_weights)


def _some_clusters(rows: Rows) -> list[int]:
    assert rows.clusters is not None
    return np.unique(rows.clusters)[:2].tolist()


def count_missing(rows: Rows, encoder: Encoder, roles: Roles) -> int:
    """Refuses a missing cell in a column that has no conditional to fill it from."""
    if not np.isnan(rows.x.sum()):
        return 0
    missing = np.isnan(rows.x)
    for name in roles.conditioning:
        if (gaps := missing[:, encoder.positions([name])[0]]).any():
            raise ValueError(
                f"Column {name!r} is missing in row {rows.first_row + int(gaps.argmax())}, but it "
                "is in `condition_on` (the default for over 30 complete covariates), so the model "
                "cannot fill it. Fill it first, or fit again with the column modelled."
            )
    return int(missing.sum())


def one_hot_weights(x: Floats, encoder: Encoder) -> Floats | None:
    """Zero where another label of the same category is on, which leaves a cell no choice."""
    categories = [encoder.positions([v.name]) for v in encoder.variables if v.one_hot]
    if not categories:
        return None
    weights = np.ones_like(x)
    for columns in categories:
        on = encoder.decode(x[:, columns], columns) > 0.5
        weights[:, columns] = on | ~on.any(axis=1, keepdims=True)
    return weights


def _pilot_share(supports: SupportTable, units: int) -> float:
    """The share of units to sample, or 1 if sampling would save little."""
    low, high = supports.ends[supports.binary].T
    rarest = (np.minimum(-low, high) / (high - low)).min(initial=1)
    rows = max(
        _LEAST_PILOT_ROWS, _PILOT_ROWS_A_COLUMN * len(supports), _RAREST_SEEN / max(rarest, 1e-12)
    )
    return rows / units if 2 * rows < units else 1.0


def _first_sums(rows: Rows, encoder: Encoder, roles: Roles) -> tuple[Any, ...]:
    """Of missing cells, keys by bucket, units, columns and cross-products: all in one pass."""
    missing = count_missing(rows, encoder, roles)
    x = np.nan_to_num(rows.x) if missing else rows.x
    counts = count_buckets(rows.keys, buckets=_VARIETY_BUCKETS)
    if rows.weights is None:
        return missing, counts, len(rows), x.sum(axis=0), _core.gram(x)
    weights = rows.weights.max(axis=1, keepdims=True)
    return (
        missing,
        counts,
        float(weights.sum()),
        weights[:, 0] @ x,
        _core.gram(x * np.sqrt(weights)),
    )


def _is_weighted(rows: Rows) -> int:
    return int(rows.weights is not None)
