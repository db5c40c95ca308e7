"""`fit(robust=...)`: screen the rows, then hand the usual estimators a weighted design."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from elsewise.base.arrays import Booleans, Floats
from elsewise.base.progress import progress
from elsewise.data.blocks import Blocks
from elsewise.data.design import Design, count_missing, read_rows
from elsewise.data.encoding import Encoder
from elsewise.data.options import Options
from elsewise.data.roles import Roles
from elsewise.data.rows import Rows
from elsewise.data.tables import Table
from elsewise.robust.bound import held_to_bound
from elsewise.robust.fence import medians
from elsewise.robust.sample import Sample
from elsewise.robust.scaling import rescaled, unscaled
from elsewise.robust.screen import Screen
from elsewise.spec.unit_fields import Subspace, UnitFields

MOST_COLUMNS = 2000


@dataclass(frozen=True)
class Contamination:
    """A robust fit's screen, and the weight that it left out of `units` units."""

    screen: Screen
    units: int
    set_aside: float

    def outliers(self, table: Table, encoder: Encoder, shifts: Floats) -> Booleans:
        """Which rows are more likely contaminated than not. See `field_moves` for `shifts`."""
        return self.screen.log_odds(_numbers(table, encoder), shifts) > 0


def screened_design(
    tables: Blocks[Table], units: int, encoder: Encoder, roles: Roles, options: Options
) -> tuple[Design, Contamination]:
    """The design of the rows that pass the screen, scaled by those rows alone."""
    if (columns := len(encoder.columns)) > MOST_COLUMNS:
        raise ValueError(f"A robust fit may have {MOST_COLUMNS} columns, but this has {columns}.")
    sample = Sample.draw(tables, partial(_numbers, encoder=encoder), units, columns)
    arms = [t for t in encoder.positions(roles.interventions.names) if encoder.supports[t].discrete]
    with progress("Screening"):
        screen = Screen.learn(sample, _slack(encoder, roles), encoder.owners, arms)
    cutoff = held_to_bound(screen.log_odds(sample.values), sample.counts, options.robust, units)
    screen = replace(screen, cutoff=cutoff)

    origin = medians(sample.values)
    total, *sums = tables.sum(_weighted_moments, encoder, screen, origin)
    shifts, deviations = _mean_and_deviation(*sums)
    encoder = rescaled(encoder, origin + shifts, deviations)
    kept = tables.map(kept_rows, encoder, roles, screen)
    try:
        design = Design.of_rows(kept, encoder, roles)
    except ValueError as refusal:
        if (aside := round(units - total)) == 0:
            raise
        raise ValueError(f"With {aside} rows set aside by the screen: {refusal}") from refusal
    return design, Contamination(screen, units, units - total)


def field_moves(design: Design, unit_fields: UnitFields, loadings: Floats) -> Floats:
    """(p, k): the directions in which a unit's own field moves its row, in the user's units."""
    scale = design.encoder.scale[:, None]
    if isinstance(unit_fields, Subspace):
        loadings = unit_fields.basis * scale
    return scale * (design.correlation @ loadings)


def _numbers(table: Table, encoder: Encoder) -> Floats:
    return np.ascontiguousarray(unscaled(encoder).encode(table))


def _slack(encoder: Encoder, roles: Roles) -> Floats:
    """Twice the reach for a column that the model does not take to be Gaussian."""
    slack = np.array([1.0 if s.gaussian else 2.0 for s in encoder.supports])
    slack[encoder.positions(roles.conditioning)] = 2
    return slack * ~encoder.constant * [not s.discrete for s in encoder.supports]


def _weighted_moments(
    table: Table, encoder: Encoder, screen: Screen, origin: Floats
) -> tuple[float, Floats, Floats, Floats]:
    """The total weight; and by column, that of its observed cells and their first two moments."""
    values = _numbers(table, encoder)
    weights, seen = screen.weights(values), ~np.isnan(values)
    gaps = np.where(seen, values - origin, 0)
    return float(weights.sum()), weights @ seen, weights @ gaps, weights @ gaps**2


def _mean_and_deviation(totals: Floats, first: Floats, second: Floats) -> tuple[Floats, Floats]:
    means = first / totals.clip(1e-300)
    variances = second / totals.clip(1e-300) - means**2
    return means, np.sqrt(np.where(variances > 1e-12 * means**2, variances, 0))


def kept_rows(table: Table, encoder: Encoder, roles: Roles, screen: Screen) -> Rows:
    rows = read_rows(table, encoder, roles)
    count_missing(rows, encoder, roles)  # Refuses a bad row while its position is still known.
    return rows.weighed(screen.weights(_numbers(table, encoder)))
