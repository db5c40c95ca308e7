"""HTML for notebooks. Every piece of text passes through `escape`, so users' names stay text."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from html import escape as escape_markup
from typing import Any

import narwhals.stable.v2 as nw

from elsewise.answers.counterfactual import Counterfactual
from elsewise.answers.fitted_panel import FittedPanel
from elsewise.answers.fitted_rows import FittedRows
from elsewise.base.digits import significant

_MOST_ROWS = 10
_MOST_COLUMNS = 12
_COLOURS = {"ok": "#2e8540", "warning": "#d9480f", "note": "#1c7ed6", "skipped": "#868e96"}
# Notebooks typeset whatever stands between dollar signs, except inside these classes.
_NO_MATHS = "tex2jax_ignore mathjax_ignore"


def escape(value: object) -> str:
    """Each `$` gets an element of its own, for the typesetters that heed no class."""
    text = significant(value, 4) if isinstance(value, float) else str(value)
    return escape_markup(text).replace("$", "<span>$</span>").replace("\\", "<span>\\</span>")


class Text(str):
    """A report that shows as itself, not as a quoted string, at a prompt or in a notebook."""

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return _view(f"<pre>{escape(self)}</pre>")


def listed(values: Sequence[object], most: int = _MOST_COLUMNS) -> str:
    more = f" and {len(values) - most} more" if len(values) > most else ""
    return ", ".join(map(str, values[:most])) + more


def model_html(fitted: FittedRows | FittedPanel) -> str:
    """Nothing is computed for it."""
    roles = fitted.roles
    facts: dict[str, Sequence[object]] = {
        "Interventions": list(roles.interventions.variables),
        "Outcomes": list(roles.outcomes.variables),
        "Covariates": list(roles.covariates.variables),
    }
    if isinstance(fitted, FittedRows):
        facts |= {"Proxies": roles.proxies, "Fit": fitted.estimates[0].describe()}
    else:
        span = f"from {fitted.timeline.labels[0]} to {fitted.timeline.labels[-1]}"
        facts = {"Unit": roles.unit, "Time": [roles.time, span], **facts}
    rows = ((heading, listed(values)) for heading, values in facts.items() if len(values))
    hint = "<p><small>See summary(), effect(), counterfactual() and diagnose().</small></p>"
    return _view(_heading(repr(fitted)), _table((), rows), hint)


def effect_html(figures: Sequence[str], note: str) -> str:
    header = "estimate", "standard error", "lower (95%)", "upper (95%)"
    return _view(_heading("Effect"), _table(header, [figures]), note and f"<p>{escape(note)}</p>")


def event_study_html(columns: Mapping[Any, Any], findings: Iterable[str]) -> str:
    table = _table(list(columns), zip(*columns.values(), strict=True))
    return _view(_heading("Event study"), f"<p>{escape(' '.join(findings))}</p>", table)


def counterfactual_html(what_if: Counterfactual) -> str:
    frame = nw.from_native(what_if.to_frame(level=None), eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame):  # A lazy frame is not computed just to be shown.
        return Text(repr(what_if))._repr_html_()
    rows, columns = frame.shape
    shown = frame.head(_MOST_ROWS)[:, :_MOST_COLUMNS]
    title = f"Counterfactual means: {rows} rows, {len(what_if.outcomes)} outcome columns"
    cut = rows > _MOST_ROWS or columns > _MOST_COLUMNS
    hint = "<p><small>to_frame() has them all, with intervals.</small></p>" * cut
    return _view(_heading(title), _table(shown.columns, shown.rows()), hint)


def check_html(checks: Iterable[tuple[str, str, str]], heading: Iterable[str] = ()) -> str:
    """Each check is a title, a status and a verdict."""
    rows = (
        f'<tr><th style="text-align:left">{escape(title)}</th>'
        f'<td style="text-align:left;color:{_COLOURS[status]}"><b>{status}</b></td>'
        f'<td style="text-align:left">{escape(verdict)}</td></tr>'
        for title, status, verdict in checks
    )
    return _view(*map(_heading, heading), f"<table>{''.join(rows)}</table>")


def _view(*parts: str) -> str:
    return f'<div class="{_NO_MATHS}">{"".join(parts)}</div>'


def _heading(text: str) -> str:
    return f"<p><b>{escape(text)}</b></p>"


def _table(header: Sequence[Any], rows: Iterable[Sequence[Any]]) -> str:
    def line(tag: str, cells: Sequence[Any]) -> str:
        inner = "".join(f'<{tag} style="text-align:left">{escape(cell)}</{tag}>' for cell in cells)
        return f"<tr>{inner}</tr>" if cells else ""

    return f"<table>{line('th', header)}{''.join(line('td', row) for row in rows)}</table>"
