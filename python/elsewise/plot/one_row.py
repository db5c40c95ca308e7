"""What the plots show of a one-row model."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from elsewise.answers.counterfactual import Counterfactual
from elsewise.answers.fitted_rows import FittedRows
from elsewise.answers.units import RowUnits
from elsewise.data.blocks import Blocks
from elsewise.data.roles import Names, Role
from elsewise.data.tables import Table
from elsewise.plot.sources import Couplings, Path, Schedule, choose, codes, levels


def path(what_if: Counterfactual, unit: Any, outcome: Hashable | None, level: float) -> Path:
    units, plan = what_if.units, what_if.plan
    assert isinstance(units, RowUnits)
    encoder, roles = units.encoder, units.roles
    ids, blocks = _ids(units.table), units.blocks.collect()
    if unit is None:
        unit = ids[np.concatenate([(plan.apply(b) != b.x).any(axis=1) for b in blocks]).argmax()]
    _, position = choose(
        "unit", unit, {name: place for place, name in reversed(list(enumerate(ids)))}
    )
    block = next(b for b in reversed(blocks) if b.first_row <= position)
    row = replace(
        block.take(np.arange(len(block)) == position - block.first_row), first_row=position
    )
    alone = Counterfactual(replace(units, blocks=Blocks([row])), plan, what_if.predictor)
    outcome, names = choose("outcome", outcome, _variables(roles.outcomes, "outcome"))
    sites = [units.roles.outcomes.names.index(name) for name in names]
    observed = [encoder.variable(n).numbers(units.table.cells(n))[position, 0] for n in names]
    moved = plan.apply(row)[0] != row.x[0]
    changed = np.zeros(len(names), bool)
    for _, group in roles.interventions.repeated:
        if len(group) == len(names):
            changed |= moved[encoder.positions(group)].reshape(len(names), -1).any(axis=1)
    mean, lower, upper = (cells[0, sites] for cells in (alone.mean, *alone.interval(level)))
    return Path(unit, outcome, "site", names, np.array(observed), mean, lower, upper, changed)


def schedule(model: FittedRows, intervention: Hashable | None) -> Schedule:
    encoder, known = model.encoder, _variables(model.roles.interventions, "the interventions")
    intervention, names = choose("intervention", intervention, known)
    encoded = (encoder.encode_cells(name, model.table.cells(name)) for name in names)
    values = np.array([codes(encoder, *pair) for pair in zip(names, encoded, strict=True)])
    return Schedule(intervention, "site", names, _ids(model.table), values, levels(encoder, names))


def couplings(model: FittedRows) -> Couplings:
    values = model.estimates[0].parameters.coupling.toarray()
    np.fill_diagonal(values, 0)
    return Couplings(list(model.encoder.columns), list(model.encoder.columns), values)


def _variables(role: Role, together: str) -> dict[Hashable, Names]:
    """The groups, or else all the columns as if they were one; and then each column alone."""
    several = {together: role.names} if len(role.names) > 1 else {}
    return (dict(role.groups) or several) | {name: (name,) for name in role.names}


def _ids(table: Table) -> list[Any]:
    parts = [ids.tolist() for ids in table.row_labels().values()]
    return parts[0] if len(parts) == 1 else list(zip(*parts, strict=True))
