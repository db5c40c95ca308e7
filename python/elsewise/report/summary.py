"""A fitted model in words."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from elsewise.answers.effect import Effect
from elsewise.answers.event_study import untreated_value
from elsewise.answers.fitted_panel import FittedPanel
from elsewise.answers.fitted_rows import FittedRows
from elsewise.base.absent import Absent
from elsewise.base.arrays import Integers
from elsewise.base.digits import significant
from elsewise.base.errors import ConvergenceError
from elsewise.base.threads import serial_blas
from elsewise.data.contrasts import Averages
from elsewise.data.engines import PanelEngine
from elsewise.data.grid import Grid
from elsewise.data.roles import Roles
from elsewise.data.successions import describe_succession
from elsewise.data.variables import Variable
from elsewise.report.notebook import Text, listed
from elsewise.report.outliers import (
    describe_panel_outliers,
    describe_row_outliers,
    refit_unscreened,
)
from elsewise.robust.width import describe_width, width

_MOST_LISTED = 8
_FATES = (
    "of units that were set aside",
    "used",
    "with no outcome",
    "in a unit's first periods, which serve as its history",
    "with a missing intervention or covariate",
    "after a gap, which no lag reaches across",
)


@serial_blas
def summarise(fitted: FittedRows | FittedPanel) -> Text:
    return Text("\n".join(_one_row(fitted) if isinstance(fitted, FittedRows) else _panel(fitted)))


def _panel(fitted: FittedPanel) -> Iterator[str]:
    engine, timeline, panel, names = (
        fitted.engine,
        fitted.timeline,
        fitted.panel,
        fitted.encoder.columns,
    )
    counts = _fates(fitted)
    span = f"{timeline.label(0)} to {timeline.labels[-1]}"
    yield f"Panel of {panel.size} units and {len(timeline)} periods, {span}"
    yield f"Rows: {counts.sum()}, of which {counts[1]} used"
    yield from (
        f"  {n} {fate}" for n, fate in zip(counts, _FATES, strict=True) if n and fate != "used"
    )
    yield from _codings(fitted)
    yield from _sampling(roles := fitted.roles)
    if roles.anticipation:
        yield f"Periods before adoption that count as treated: {roles.anticipation}"
    for name in roles.states:
        why = ". It was given as a covariate, but responds to earlier interventions or outcomes"
        yield f"State {name} is rolled forward under a plan" + why * (name in roles.responding)
    if not fitted.absorbing:  # Of which the engine says that it never switches back.
        for succession in fitted.unseen[:_MOST_LISTED]:
            sequence = describe_succession(succession, fitted.encoder)
            yield f"A sequence that the table never shows is refused in a plan: {sequence}"
    yield from engine.describe()
    if fitted.screen:
        yield from describe_panel_outliers(fitted, fitted.screen.cutoff)
    unscreened = refit_unscreened(fitted) if fitted.screen and fitted.roles.causal else None
    for (outcome, column), step in fitted.steps.items() if fitted.roles.causal else ():
        limit, remark = None, "not seen: it is never kept up"
        if not fitted.capped(column):
            limit, remark = engine.long_run(panel.grids, outcome, column)
        yield ""
        yield f"Effect on {names[outcome]} of one unit of {names[column]}, where it varies:"
        when = ", in the period of adoption" * bool(fitted.absorbing)
        yield f"  same-period  {_figures(step)}{when}"
        if unscreened:
            yield f"  unscreened   {_attempted(unscreened, outcome, column)}"
        yield "  long-run     " + ", ".join(
            filter(None, [_figures(limit) if limit else "", remark])
        )
        if fitted.absorbing:
            step = _on_the_treated(fitted, names[outcome])
            yield f"  on treated   {_figures(step)}, over all treated rows (ATT)"
        if step.left_out:
            yield f"  {step.describe_left_out()}"


def _on_the_treated(fitted: FittedPanel, outcome: Hashable) -> Averages:
    name, _, off = untreated_value(fitted, None)
    return Effect(*fitted.contrast("observed", {name: off}, outcome=outcome)).overall


def _codings(fitted: FittedRows | FittedPanel) -> Iterator[str]:
    """Which label counts, for the outcomes and interventions whose labels do not say."""
    for name in (*fitted.roles.outcomes.names, *fitted.roles.interventions.names):
        if (variable := fitted.encoder.variable(name)).arbitrary:
            yield f"{name} counts {variable.labels[1]!r} as 1 and {variable.labels[0]!r} as 0"


def count_used(fitted: FittedRows | FittedPanel) -> int | None:
    """The rows that the fit explains, unless a panel was saved without them."""
    if isinstance(fitted, FittedRows):
        return fitted.design.units
    return None if isinstance(fitted.panel, Absent) else int(_fates(fitted)[1])


def _fates(fitted: FittedPanel) -> Integers:
    needed = [*fitted.encoder.positions(fitted.roles.dynamic), *fitted.engine.covariates]
    return fitted.panel.grids.sum(_count_rows, fitted.engine, needed)


def _sampling(roles: Roles) -> Iterator[str]:
    if roles.cluster:
        yield f"Errors are clustered by {listed(roles.cluster)}"
    if roles.strata:
        yield f"Period effects differ by {listed(roles.strata)}"
    if roles.weights is not None:
        yield f"Units are weighted by {roles.weights}"


def _count_rows(grid: Grid, engine: PanelEngine, needed: list[int]) -> Integers:
    """How many rows meet each fate, the first that applies."""
    conditions = [
        np.broadcast_to(~grid.included, grid.rows.shape),
        engine.used(grid),
        ~grid.seen[: grid.outcomes].any(axis=0),
        grid.age < engine.lags,
        ~grid.seen[needed].all(axis=0),
    ]
    fates = np.select(conditions, range(len(conditions)), len(conditions))
    return np.bincount(fates[grid.rows >= 0], minlength=len(_FATES))


def _one_row(model: FittedRows) -> Iterator[str]:
    options, encoder, names = model.options, model.encoder, model.encoder.columns
    parameters = model.estimates[0].parameters
    edges = sparse.triu(parameters.coupling, 1)
    count, factors = edges.count_nonzero(), parameters.loadings.shape[1]
    method = f", fitted by the {'joint' if options.joint else 'marginal'} method with the "
    chosen = options.joint or options.loss == "screening"
    yield f"{model.size} units and {len(names)} columns" + f"{method}{options.loss} loss" * chosen
    found = "" if options.joint else f", with {factors} hidden factors found"
    yield f"Hidden confounder (unit_fields): {type(options.unit_fields).__name__}{found}"
    yield f"Dependence (couplings): {type(options.couplings).__name__}, with {count} edges"
    yield from _codings(model)
    yield from _sampling(model.roles)
    yield from model.estimates[0].describe()
    if logged := list(options.logged):
        yield f"Log-linear, though real in the couplings: {listed(logged, _MOST_LISTED)}"
    if varying := [names[t] for fit in model.interactions for t in fit.regression.outcomes]:
        yield f"Effects may vary with the covariates, on {listed(varying, _MOST_LISTED)}"
    yield from describe_width(width(parameters.coupling, encoder), encoder)
    if model.contamination:
        yield from describe_row_outliers(model, model.contamination)
    if constant := [names[t] for t in np.flatnonzero(encoder.constant)]:
        yield f"Constant, so given no couplings: {listed(constant, _MOST_LISTED)}"
    if count:
        yield "\nStrongest couplings, with each column in standard deviations:"
        for i in np.argsort(-np.abs(edges.data), kind="stable")[: min(_MOST_LISTED, count)]:
            yield f"  {names[edges.row[i]]} ~ {names[edges.col[i]]}: {edges.data[i]:.3g}"
    if options.identifies(model.roles):
        yield from ("", *_effects(model))
    elif model.roles.causal:
        yield "\nNo effect is identified: `effect` says what would identify one."


def _effects(model: FittedRows) -> Iterator[str]:
    roles = model.roles
    pairs = [
        (*a, y) for a in roles.interventions.variables.items() for y in roles.outcomes.variables
    ]
    fits = {"this model": lambda: model, "plain adjustment": lambda: model.adjusted}
    if model.contamination:
        fits["unscreened"] = lambda: model.unscreened
    for name, columns, outcome in pairs[:_MOST_LISTED]:
        varying = [c for c in columns if any(model.encoder.variable(c).deviations)]
        if not varying:
            yield f"{name} never varies, so its effect on {outcome} cannot be estimated"
            continue
        where = f", set only at the {len(varying)} sites where it varies" * (
            len(varying) < len(columns)
        )
        for high, low in _comparisons([model.encoder.variable(column) for column in varying]):
            yield f"Effect on {outcome} of {name} = {high} against {low}{where}:"
            plans = dict.fromkeys(varying, high), dict.fromkeys(varying, low)
            for title, fit in fits.items():
                yield f"  {title:<17} {_attempted(_overall, fit, plans, outcome)}"
    if len(pairs) > _MOST_LISTED:
        yield f"{len(pairs) - _MOST_LISTED} more pairs are not shown: ask `effect` for them"
    if (fits_met := len(model.log_linear[0].fits if model.log_linear else model.estimates)) > 1:
        yield f"Intervals span {fits_met} fits that the data cannot tell apart"


def _overall(fit: Callable[[], FittedRows], plans: Sequence[Any], outcome: Hashable) -> Averages:
    return Effect(*fit().contrast(*plans, outcome=outcome)).overall


def _attempted(estimate: Callable[..., Averages], *args: Any) -> str:
    """The figures, or why there are none: wild values may well break a fit that keeps them."""
    try:
        return _figures(estimate(*args))
    except (ValueError, ConvergenceError) as refusal:
        return str(refusal)


def _comparisons(variables: Sequence[Variable]) -> list[tuple[Any, Any]]:
    """Each label against the first, the two ends of a bounded support, or a step of one."""
    variable = variables[0]
    if variable.one_hot:
        return [(label, variable.labels[0]) for label in variable.labels[1 : _MOST_LISTED + 1]]
    if variable.labels:
        return [
            (variable.labels[np.argmax(variable.codes)], variable.labels[np.argmin(variable.codes)])
        ]
    if variable.support.bounded:
        return [(_short(variable.support.high), _short(variable.support.low))]
    low = _short(float(f"{variable.means[0]:.3g}"))
    return [(low + 1, low)]


def _short(value: float) -> float:
    return int(value) if value == int(value) else value


def _figures(found: Averages) -> str:
    """Of the last group."""
    estimate, lower, upper = (significant(x[-1], 4) for x in (found.estimates, *found.interval()))
    return f"{estimate} (se {significant(found.errors[-1], 2)}; 95% interval {lower} to {upper})"
