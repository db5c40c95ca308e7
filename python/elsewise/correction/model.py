"""A model that answers for units whose covariates may be wrong."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace

from elsewise.answers.fitted_rows import FittedRows
from elsewise.base.arrays import Booleans
from elsewise.base.caching import cached_property
from elsewise.base.threads import serial_blas
from elsewise.correction.findings import Findings, PosteriorEstimator
from elsewise.correction.records import Clean, Reader
from elsewise.correction.sparse import SparseEstimator
from elsewise.data.blocks import Blocks
from elsewise.data.design import count_missing
from elsewise.data.roles import Roles
from elsewise.data.rows import Rows
from elsewise.data.tables import Table
from elsewise.spec.unit_fields import Shared


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CorrectedRows(FittedRows):
    """`design` holds what was fitted: the clean units, or else draws of every unit's true row.

    A unit passed as `data` may have errors too, unless it has the `clean_column` and that says not.
    """

    fallible: tuple[Hashable, ...]
    estimator: PosteriorEstimator | SparseEstimator
    clean_column: Hashable | None
    clean_mask: Booleans | None

    @cached_property
    @serial_blas
    def findings(self) -> Blocks[Findings]:
        return self._find(self.table, Clean(self.clean_mask, self.clean_column))

    @cached_property
    def rows(self) -> Blocks[Rows]:
        """The model's own units at their expected true values."""
        return self.findings.map(_rows)

    @cached_property
    def adjusted(self) -> FittedRows:
        if isinstance(self.options.unit_fields, Shared):
            return self
        plain = FittedRows(self.design, self.options, self.estimates, self.table).adjusted
        return replace(
            self, options=plain.options, estimates=plain.estimates, interactions=plain.interactions
        )

    def __repr__(self) -> str:
        return f"CorrectedModel({len(self.encoder.columns)} columns, {len(self.fallible)} in doubt)"

    def _read(self, table: Table) -> Blocks[Rows]:
        return self._find(table, Clean(column=self.clean_column)).map(_rows)

    def _find(self, table: Table, clean: Clean) -> Blocks[Findings]:
        reader = Reader(self.encoder, self.fallible, clean)
        return table.blocks().map(_find, reader, self.estimator, self.roles)


def _find(
    table: Table, reader: Reader, estimator: PosteriorEstimator | SparseEstimator, roles: Roles
) -> Findings:
    records = reader.read(table)
    count_missing(records.rows, reader.encoder, roles)
    return estimator.find(records, reader)


def _rows(findings: Findings) -> Rows:
    return findings.rows
