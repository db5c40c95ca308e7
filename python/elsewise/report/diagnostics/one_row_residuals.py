"""Columns of a one-row model, each given all the others. Arrays are on the encoder's scale."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from elsewise.answers.fitted_rows import FittedRows
from elsewise.base.arrays import Floats, Integers, Keys
from elsewise.base.caching import cached_property
from elsewise.base.progress import advance
from elsewise.data.rows import Rows
from elsewise.spec.conditionals import Conditionals, standard_normals
from elsewise.spec.families import SupportTable


@dataclass(frozen=True)
class CellLaws:
    """An independent distribution for each cell of some columns. Arrays are (units, columns)."""

    conditionals: Conditionals
    fields: Floats
    keys: Keys

    @cached_property
    def means(self) -> Floats:
        return self._run(averaged=1, seed=0)

    @cached_property
    def variances(self) -> Floats:
        cells, fields = self.draw(0), self.fields
        return self.conditionals.evaluate(
            cells, offset=fields, wanted=["cell_curvature"]
        ).cell_curvature

    def draw(self, seed: int) -> Floats:
        return self._run(averaged=0, seed=seed)

    def _run(self, *, averaged: int, seed: int) -> Floats:
        start = np.zeros(self.fields.shape)
        return self.conditionals.run_chains(
            start, self.keys, sweeps=1, averaged=averaged, seed=seed, offset=self.fields
        )


def given_the_rest(model: FittedRows, rows: Rows, columns: Integers) -> CellLaws:
    """With the unit's field inferred from its other cells alone."""
    if model.options.joint:
        fields = np.column_stack([_field_without(model, rows, t) for t in columns])
        return given_fields(model, rows, columns, fields)
    parameters, supports = model.estimates[0].parameters, model.design.supports
    loadings = parameters.loadings[columns]
    own = np.square(loadings).sum(axis=1)
    fields = parameters.field[columns] + rows.x @ parameters.loadings @ loadings.T
    # A cell's own part of the pooled coupling is a curvature, which on two levels is a field.
    binary = supports.binary[columns]
    fields += own * (binary * supports.midpoints[columns] - rows.x[:, columns])
    return given_fields(model, rows, columns, fields, own / 2 * ~binary)


def given_fields(
    model: FittedRows,
    rows: Rows,
    columns: Integers,
    fields: Floats,
    curvature: Floats | float = 0.0,
) -> CellLaws:
    parameters = model.estimates[0].parameters
    diagonal = parameters.coupling.diagonal()[columns]
    coupled = 2 * (rows.x @ parameters.coupling[:, columns] - rows.x[:, columns] * diagonal)
    conditionals = Conditionals.of(
        SupportTable.of([model.encoder.supports[t] for t in columns]),
        sparse.diags_array(diagonal + curvature),
        table_weights=parameters.table_weights[columns],
    )
    return CellLaws(conditionals, fields + coupled, rows.keys)


def drawn_fields(model: FittedRows, rows: Rows, columns: Integers) -> Floats:
    """A posterior draw of each unit's field. The joint method has only its one best value."""
    estimate = model.estimates[0]
    loadings = estimate.parameters.loadings[columns]
    noise = standard_normals(rows.keys, loadings.shape[1], seed=model.options.seed)
    return estimate.unit_fields(rows, columns) + noise @ loadings.T


def _field_without(model: FittedRows, rows: Rows, column: int) -> Floats:
    """The unit's own minimiser, over the conditionals in which the column plays no part."""
    estimate = model.estimates[0]
    uncoupled = estimate.parameters.coupling[[column]].toarray()[0] == 0
    uncoupled[column] = False
    weights = uncoupled * (np.ones(rows.x.shape) if rows.weights is None else rows.weights)
    advance()
    return estimate.unit_fields(replace(rows, weights=weights), np.array([column]))[:, 0]
