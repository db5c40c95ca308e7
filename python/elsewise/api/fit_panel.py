"""`fit_panel`."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from elsewise.answers.fitted_panel import FittedPanel
from elsewise.api.models import PanelModel
from elsewise.api.tables import as_long_table
from elsewise.base.arguments import count
from elsewise.base.progress import progress
from elsewise.base.threads import serial_blas
from elsewise.data.encoding import DeclaredSupport, Encoder
from elsewise.data.options import check_robust
from elsewise.data.roles import Roles, Selection
from elsewise.data.switches import require_design
from elsewise.data.tables import Table, suggestion
from elsewise.data.timeline import Timeline
from elsewise.directed.design import learn_design, refuse_copied_lags
from elsewise.directed.estimation import estimate
from elsewise.directed.gaussian.estimation import estimate_gaussian, suits
from elsewise.directed.outcome_types import choose_families, clip_piles, require_possible
from elsewise.directed.pilot import draw_pilot
from elsewise.robust.panel import screen_panel
from elsewise.spec.families import Family, NonNegative

MOST_DYNAMIC_COLUMNS = 12


@serial_blas
def fit_panel(
    data: Any,
    *,
    unit: Hashable | list[Any],
    time: Hashable,
    outcomes: Selection,
    interventions: Selection = None,
    covariates: Selection = None,
    cluster: Hashable | list[Any] = None,
    weights: Hashable = None,
    anticipation: int = 0,
    lags: int | Literal["auto"] = "auto",
    factors: int | Literal["auto"] = "auto",
    support: DeclaredSupport = None,
    robust: bool | float = False,
    seed: int = 0,
) -> PanelModel:
    """Fits a long table, with one row a unit and period, whose interventions may react to outcomes.

    Args:
        data: A pandas, Polars, PyArrow or Dask table. Columns that are not named are ignored.
        unit: The column or index level of unit ids, or a list of those that make one together.
        time: The column or index level of times: numbers, dates or periods, evenly spaced.
        outcomes: Real, binary, ordered or bounded columns, counts, amounts or events.
        interventions: Binary, continuous or categorical columns. With none, the model only
            forecasts and imputes.
        covariates: Columns to adjust for, which the interventions and outcomes do not affect.
        cluster: A column, or a list of them, that groups units whose errors may be dependent.
        weights: A column of sampling weights, constant within a unit.
        anticipation: How many periods before a unit adopts already count as treated.
        lags: How many earlier periods an outcome depends on.
        factors: How many patterns over time the hidden confounder drifts along.
        support: `{column: support}`, or one for all the outcomes. Inferred if left out.
        robust: Whether to set contaminated units aside, or an upper bound on their share.
        seed: Fixes the draws behind answers that have no closed form.
    """
    fixed = _order("lags", lags), _order("factors", factors)
    check_robust(robust)
    seed = count("seed", seed, least=0)
    table, kind = as_long_table(data)
    roles = Roles.parse_panel(
        table, unit, time, outcomes=outcomes, interventions=interventions, covariates=covariates
    )
    times = kind.times_of(table, time)
    timeline = Timeline.learn(time, times.distinct(), times.categories())
    declared = _declared(support, roles)
    roles = _with_exposures(table, roles, declared)
    anticipation = count("anticipation", anticipation, least=0)
    roles = replace(roles.sampled(cluster, weights), anticipation=anticipation)
    encoder = _learn_encoder(table, roles, declared)
    undeclared = [name for name in roles.outcomes.names if declared.get(name) is None]
    read, screen = partial(kind.read, table, times, roles, timeline), None
    if robust:
        panel, encoder, screen = screen_panel(read, encoder, roles, robust, undeclared)
        grids = panel.grids.map(screen.weighed)
    else:
        panel = read(encoder)
        grids = panel.grids
    with progress("Fitting"):
        require_design(grids, roles, encoder)
        require_possible(grids, encoder)
        encoder = choose_families(grids, encoder, undeclared)
        encoder = clip_piles(grids, encoder, len(roles.outcomes.names))
        design = learn_design(grids, roles, encoder)
        if design.covariates:
            refuse_copied_lags(design, draw_pilot(grids, design), encoder.columns)
        fitted = (
            estimate_gaussian(grids, design)
            if fixed == (None, None) and suits(design)
            else estimate(grids, design, *fixed, outcomes=roles.outcomes.names)
        )
    return PanelModel(FittedPanel(roles, timeline, encoder, fitted, seed, panel, screen))


def _order(name: str, value: object) -> int | None:
    if isinstance(value, str) and value != "auto":
        raise ValueError(f'`{name}` must be "auto" or a whole number, but got {value!r}.')
    return None if isinstance(value, str) else count(name, value, least=0)


def _declared(support: Any, roles: Roles) -> dict[Hashable, Any]:
    return dict(
        support if hasattr(support, "items") else dict.fromkeys(roles.outcomes.names, support)
    )


def _exposures(declared: dict[Hashable, Any]) -> list[Hashable]:
    named = (each.exposure for each in declared.values() if isinstance(each, Family))
    return [name for name in dict.fromkeys(named) if name is not None]


def _with_exposures(table: Table, roles: Roles, declared: dict[Hashable, Any]) -> Roles:
    """An exposure stays as observed under every plan, and so is a covariate."""
    for name in _exposures(declared):
        if name not in table.names:
            raise ValueError(
                f"The exposure {name!r} is not a column. {suggestion(name, table.names)}"
            )
        if name in (*roles.dynamic, *roles.unit, roles.time):
            raise ValueError(
                f"The exposure {name!r} has another role, but must be a column that a what-if "
                "can hold as observed. Use Count() without it."
            )
    covariates = tuple(dict.fromkeys((*roles.covariates.names, *_exposures(declared))))
    names = roles.outcomes.names, roles.interventions.names, covariates
    return Roles.of_panel(roles.unit, roles.time, *names)


def _learn_encoder(table: Table, roles: Roles, declared: dict[Hashable, Any]) -> Encoder:
    """Outcomes, interventions, then covariates, in an order that the caller's lists do not sway.

    Real outcomes come last in their chain: given discrete ones, they are then exactly Gaussian.
    """
    exposures = dict.fromkeys(_exposures(declared), NonNegative())
    directed = (*roles.outcomes.names, *exposures)
    learned = Encoder.learn(table.blocks(), roles.used, declared | exposures, directed=directed)
    for variable in map(learned.variable, roles.outcomes.names):
        if variable.one_hot:
            raise ValueError(
                f"The outcome {variable.name!r} has {len(variable.labels)} categories in no order. "
                "Make it an ordered categorical, or use one yes/no column for each category."
            )
        if not variable.deviations[0]:
            fault = (
                "never happens"
                if variable.support.terminal and not variable.means[0]
                else "never varies"
            )
            raise ValueError(
                f"The outcome {variable.name!r} {fault}: it is {variable.means[0]:g} in every row, "
                "so nothing can explain it."
            )
    outcomes = sorted(
        roles.outcomes.names, key=lambda n: (learned.variable(n).support.gaussian, str(n))
    )
    ordered = (*outcomes, *sorted(roles.interventions.names, key=str), *roles.covariates.names)
    encoder = Encoder(tuple(map(learned.variable, ordered)))
    dynamic = len(encoder.positions(roles.dynamic))
    if dynamic > MOST_DYNAMIC_COLUMNS:
        raise ValueError(
            f"A panel may have {MOST_DYNAMIC_COLUMNS} outcomes and interventions, counting each "
            f"category but the first, but got {dynamic}. Fit fewer at a time, or merge categories."
        )
    return encoder
