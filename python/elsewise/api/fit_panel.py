"""`fit_panel`."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from elsewise.answers.fitted_panel import FittedPanel
from elsewise.api.models import PanelModel
from elsewise.api.tables import as_long_table
from elsewise.base.arguments import count
from elsewise.base.progress import progress
from elsewise.base.threads import serial_blas
from elsewise.data.blocks import Blocks
from elsewise.data.encoding import DeclaredSupport, Encoder
from elsewise.data.grid import Grid
from elsewise.data.options import check_robust
from elsewise.data.panel import Panel
from elsewise.data.roles import Names, Roles, Selection, require_exposure
from elsewise.data.successions import unseen_successions
from elsewise.data.switches import require_design
from elsewise.data.tables import Table
from elsewise.data.timeline import Timeline
from elsewise.directed.design import PanelDesign, learn_design
from elsewise.directed.estimation import estimate
from elsewise.directed.exogeneity import refuse_derived, responding_covariates
from elsewise.directed.gaussian.estimation import estimate_gaussian, require_stratifiable, suits
from elsewise.directed.limits import require_noise
from elsewise.directed.outcome_types import (
    choose_families,
    clip_piles,
    count_states,
    require_possible,
)
from elsewise.directed.pilot import draw_pilot
from elsewise.robust.panel import PanelScreen, screen_panel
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
    states: Selection = None,
    cluster: Hashable | list[Any] = None,
    weights: Hashable = None,
    strata: Hashable | list[Any] = None,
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
        covariates: Columns to adjust for, and that the response may vary with. One that responds to
            earlier interventions or outcomes is treated as a state.
        states: Columns that are measured before the period's interventions, and that earlier ones
            may change. What-ifs roll them forward.
        cluster: A column, or a list of them, that groups units whose errors may be dependent.
        weights: A column of sampling weights, constant within a unit.
        strata: A column whose labels each get period effects of their own, or a list of such.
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
    given = {"outcomes": outcomes, "interventions": interventions, "covariates": covariates}
    roles = Roles.parse_panel(table, unit, time, **given, states=states)
    if roles.states and fixed[0] == 0:
        raise ValueError("A state responds only through lags, but `lags` is 0. Leave `lags` out.")
    times = kind.times_of(table, time)
    timeline = Timeline.learn(time, times.distinct(), times.categories())
    declared = _declared(support, roles)
    roles = _with_exposures(table, roles, declared)
    anticipation = count("anticipation", anticipation, least=0)
    roles = replace(roles.sampled(cluster, weights, strata), anticipation=anticipation)

    def gaussian(design: PanelDesign) -> bool:
        return bool(roles.strata) or (fixed == (None, None) and suits(design))

    read = partial(kind.read, table, times)
    prepare = partial(_prepare, table, read, timeline, declared, robust, gaussian)
    with progress("Fitting"):
        panel, grids, encoder, screen, design = prepare(roles)
        pilot = draw_pilot(grids, design)
        require_noise(pilot, design, encoder.columns)
        # With no lags, all that was asked for is the effect in the same period.
        if (responding := _responding(pilot, design, encoder)) and fixed[0] != 0:
            roles = roles.with_responding(responding)
            panel, grids, encoder, screen, design = prepare(roles)
            pilot = draw_pilot(grids, design)
        if roles.strata:
            require_stratifiable(design, fixed != (None, None))
        fitted = (
            estimate_gaussian(grids, pilot, design)
            if gaussian(design)
            else estimate(grids, design, *fixed)
        )
        unseen = unseen_successions(grids, encoder, roles.interventions.names)
    return PanelModel(FittedPanel(roles, timeline, encoder, fitted, seed, panel, screen, unseen))


class _Prepared(NamedTuple):
    panel: Panel
    grids: Blocks[Grid]
    """As the fit weighs them."""
    encoder: Encoder
    screen: PanelScreen | None
    design: PanelDesign


def _prepare(
    table: Table,
    read: Callable[[Roles, Timeline, Encoder], Panel],
    timeline: Timeline,
    declared: dict[Hashable, Any],
    robust: bool | float,
    gaussian: Callable[[PanelDesign], bool],
    roles: Roles,
) -> _Prepared:
    encoder = _learn_encoder(table, roles, declared)
    # A yes-or-no state that stays a yes ends nothing, so it must not be taken for an event.
    open_ended = [name for name in roles.states if not encoder.variable(name).support.binary]
    undeclared = [n for n in (*open_ended, *roles.outcomes.names) if declared.get(n) is None]
    arrange, screen = partial(read, roles, timeline), None
    if robust:
        panel, encoder, screen = screen_panel(arrange, encoder, roles, robust, undeclared)
        grids = panel.grids.map(screen.weighed)
    else:
        panel = arrange(encoder)
        grids = panel.grids
    require_design(grids, roles, encoder)
    require_possible(grids, encoder)
    encoder = choose_families(
        grids, encoder, undeclared, lambda trial: not gaussian(learn_design(grids, roles, trial))
    )
    encoder = count_states(grids, encoder, [name for name in undeclared if name in roles.states])
    encoder = clip_piles(grids, encoder, len(roles.modelled))
    return _Prepared(panel, grids, encoder, screen, learn_design(grids, roles, encoder))


def _responding(pilot: Grid, design: PanelDesign, encoder: Encoder) -> Names:
    """The covariates that must be states."""
    if not design.covariates:
        return ()
    refuse_derived(design, pilot, encoder.columns)
    columns = responding_covariates(design, design.read(pilot)) if design.assignments else []
    return tuple(encoder.variables[owner].name for owner in np.unique(encoder.owners[columns]))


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
        require_exposure(name, table, (*roles.dynamic, *roles.unit, roles.time))
    covariates = tuple(dict.fromkeys((*roles.covariates.names, *_exposures(declared))))
    names = roles.outcomes.names, roles.interventions.names, covariates, roles.states
    return Roles.of_panel(roles.unit, roles.time, *names)


def _learn_encoder(table: Table, roles: Roles, declared: dict[Hashable, Any]) -> Encoder:
    """States, outcomes, interventions, then covariates, however the caller's lists are ordered.

    Real outcomes come last in their chain: given discrete ones, they are then exactly Gaussian.
    """
    exposures = dict.fromkeys(_exposures(declared), NonNegative())
    directed = (*roles.modelled, *exposures)
    learned = Encoder.learn(table.blocks(), roles.used, declared | exposures, directed=directed)
    for name in exposures:
        if not isinstance(learned.variable(name).support, NonNegative):
            raise TypeError(f"The exposure {name!r} must be numbers, but it holds labels.")
    for variable in map(learned.variable, roles.modelled):
        role = "state" if variable.name in roles.states else "outcome"
        if variable.name in roles.responding:
            role = "responding covariate"
        if variable.support.terminal and role == "state":
            raise ValueError(f"The state {variable.name!r} cannot be an Event. Make it an outcome.")
        if variable.one_hot:
            raise ValueError(
                f"The {role} {variable.name!r} has {len(variable.labels)} categories in no order. "
                "Make it an ordered categorical, or use one yes/no column for each category."
            )
        if not variable.deviations[0]:
            fault = (
                "never happens"
                if variable.support.terminal and not variable.means[0]
                else "never varies"
            )
            raise ValueError(
                f"The {role} {variable.name!r} {fault}: it is {variable.means[0]:g} in every row, "
                "so nothing can explain it."
            )
    outcomes = sorted(
        roles.modelled,
        key=lambda n: (n not in roles.states, learned.variable(n).support.gaussian, str(n)),
    )
    ordered = (*outcomes, *sorted(roles.interventions.names, key=str), *roles.covariates.names)
    encoder = Encoder(tuple(map(learned.variable, ordered)))
    dynamic = len(encoder.positions(roles.dynamic))
    if dynamic > MOST_DYNAMIC_COLUMNS:
        raise ValueError(
            f"A panel may have {MOST_DYNAMIC_COLUMNS} states, outcomes and interventions, "
            f"counting each category but the first, but got {dynamic}. Fit fewer at a time, or "
            "merge categories."
        )
    return encoder
