"""The description of a fitted panel."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from elsewise.answers.fitted_panel import FittedPanel
from elsewise.base.absent import Absent
from elsewise.data.panel import Labels, Panel
from elsewise.data.roles import Roles
from elsewise.data.tables import Table
from elsewise.data.timeline import Timeline
from elsewise.robust.panel import OutcomeScreen, PanelScreen
from elsewise.robust.unit_regression import UnitRegression
from elsewise.storage.gaussian_model import GAUSSIAN_MODEL
from elsewise.storage.mixed_model import MIXED_MODEL
from elsewise.storage.sections import Description, Each, Fields, OneOf
from elsewise.storage.shared import ENCODER, SCREEN, is_held

_OPTIONAL = "cluster", "weights", "strata", "anticipation", "states", "responding"


class _PanelRoles:
    """A panel has no groups, proxies or columns that are conditioned on."""

    def describe(self, value: Roles) -> Description:
        lists = "outcomes", "interventions", "covariates"
        unit = {"units": value.unit} if len(value.unit) > 1 else {"unit": value.unit[0]}
        optional = {k: v for k in _OPTIONAL if (v := getattr(value, k)) != getattr(Roles, k)}
        return unit | optional | {"time": value.time} | {k: getattr(value, k).names for k in lists}

    def restore(self, saved: Description, **_: Any) -> Roles:
        rest = dict(saved)
        optional = {key: rest.pop(key) for key in _OPTIONAL if key in rest}
        unit = rest.pop("units", None) or (rest.pop("unit"),)
        return replace(Roles.of_panel(unit, **rest, states=optional.get("states", ())), **optional)


_REGRESSION = Fields(
    UnitRegression, "periods slopes factors noise most_noise most_residual level responses reach"
)
_OUTCOME_SCREENS = Each(
    Fields(
        OutcomeScreen,
        "column dynamic",
        allowance="inflation",
        restless="always_varies",
        courses=("regressions", Each(_REGRESSION)),
    )
)
_PANEL = Fields(
    FittedPanel,
    "seed",
    encoder=ENCODER,
    roles=_PanelRoles(),
    timeline=Fields(Timeline, "name clock origin step labels categories"),
    estimate=OneOf({"mixed model": MIXED_MODEL, "gaussian": GAUSSIAN_MODEL}),
    screen=Fields(
        PanelScreen,
        "periods bounded limits absorbing logs pasted cutoff",
        outcomes=_OUTCOME_SCREENS,
        treated=_OUTCOME_SCREENS,
        patterns=SCREEN,
    ),
    given="panel",
    optional="unseen",
)


def describe_panel(
    fitted: FittedPanel, *, keep_data: bool
) -> tuple[Description, Description | None]:
    """The model, and its data if that is kept."""
    kept = keep_data and is_held(fitted.panel)
    return _PANEL.describe(fitted), {"table": fitted.panel.table.contents} if kept else None


def restore_panel(saved: Description, data: Description | None) -> Any:
    fitted = _PANEL.restore(saved, panel=Absent())
    if data is None:
        return fitted
    table, roles = Table(data["table"]), fitted.roles
    panel = Panel.read(table, Labels.of(table, roles.time), roles, fitted.timeline, fitted.encoder)
    if fitted.screen:
        panel = replace(panel, grids=panel.grids.map(fitted.screen.marked))
    return replace(fitted, panel=panel)
