"""A one-row model in words."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from elsewise.answers.results import Effect, Text
from elsewise.data.variables import Variable
from elsewise.robust.width import describe_width

if TYPE_CHECKING:
    from elsewise.api.model import Model

_MOST_LISTED = 8


def summarise(model: Model) -> Text:
    options, encoder, roles = model.options, model.encoder, model.roles
    parameters = model.estimates[0].parameters
    edges = sparse.triu(parameters.coupling, 1)
    units = model.contamination.units if model.contamination else model.design.units
    lines = [
        f"{units} units and {len(model.columns)} columns, fitted by the "
        f"{'joint' if options.joint else 'marginal'} method with the {options.loss} loss",
        f"Unit fields: {type(options.unit_fields).__name__}"
        + ("" if options.joint else f", with {parameters.loadings.shape[1]} hidden factors found"),
        f"Couplings: {type(options.couplings).__name__}, with {edges.count_nonzero()} edges",
        *model.estimates[0].describe(),
        *describe_width(model.width, encoder),
    ]
    if model.contamination:
        lines += model.contamination.describe(int(model.outliers.sum()))
    if constant := [
        name for name, fixed in zip(model.columns, encoder.constant, strict=True) if fixed
    ]:
        lines.append(f"Constant, so given no couplings: {_listed(constant)}")
    if edges.count_nonzero():
        lines += ["", "Strongest couplings, by their size in standard deviations:"]
        for i in np.argsort(-np.abs(edges.data), kind="stable")[
            : min(_MOST_LISTED, edges.count_nonzero())
        ]:
            t, u = edges.row[i], edges.col[i]
            value = edges.data[i] / (encoder.scale[t] * encoder.scale[u])
            lines.append(f"  {model.columns[t]} ~ {model.columns[u]}: {value:.3g}")
    if options.identifies(roles):
        lines += ["", *_effects(model)]
    elif roles.causal:
        lines += ["", "No effect is identified: `effect` says what would identify one."]
    return Text("\n".join(lines))


def _effects(model: Model) -> Iterator[str]:
    roles = model.roles
    interventions = roles.interventions.groups or [(n, (n,)) for n in roles.interventions.names]
    outcomes = [name for name, _ in roles.outcomes.groups] or roles.outcomes.names
    pairs = [(*group, outcome) for group in interventions for outcome in outcomes]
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
            for title, each in (("this model", model), ("plain adjustment", model.adjusted)):
                try:
                    yield f"  {title:<17} {_figures(each.effect(*plans, outcome=outcome))}"
                except ValueError as refusal:
                    yield f"  {title:<17} {refusal}"
    if len(pairs) > _MOST_LISTED:
        yield f"{len(pairs) - _MOST_LISTED} more pairs are not shown: ask `effect` for them"
    if len(model.estimates) > 1:
        yield f"Intervals span {len(model.estimates)} fits that the data cannot tell apart"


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


def _figures(effect: Effect) -> str:
    lower, upper = effect.interval()
    return f"{effect.estimate:.4g} (se {effect.se:.2g}; 95% interval {lower:.4g} to {upper:.4g})"


def _listed(names: Sequence[Hashable]) -> str:
    more = f" and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(map(str, names[:_MOST_LISTED])) + more
