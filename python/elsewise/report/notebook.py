"""HTML for notebooks. Every piece of text passes through `escape`, so users' names stay text."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from html import escape as escape_markup
from typing import TYPE_CHECKING, Any

import narwhals as nw

if TYPE_CHECKING:
    from elsewise.answers.results import Counterfactual, Effect
    from elsewise.report.diagnostics.check import Check

_MOST_ROWS = 10
_MOST_COLUMNS = 12
_COLOURS = {"ok": "#2e8540", "warning": "#d9480f", "note": "#1c7ed6", "skipped": "#868e96"}
# Notebooks typeset whatever stands between dollar signs, except inside these classes.
_NO_MATHS = "tex2jax_ignore mathjax_ignore"


def escape(value: object) -> str:
    """Each `$` gets an element of its own, for the typesetters that heed no class."""
    text = f"{value:.4g}" if isinstance(value, float) else str(value)
    return escape_markup(text).replace("$", "<span>$</span>").replace("\\", "<span>\\</span>")


def text_html(text: str) -> str:
    return _view(f"<pre>{escape(text)}</pre>")


def model_html(title: str, facts: Iterable[tuple[str, Sequence[object]]]) -> str:
    """`facts` are a heading and the names or figures under it. Nothing is computed for them."""
    rows = ((heading, _listed(values)) for heading, values in facts if len(values))
    hint = "<p><small>See summary(), effect(), counterfactual() and diagnose().</small></p>"
    return _view(_heading(title), _table((), rows), hint)


def effect_figures(effect: Effect) -> tuple[str, ...]:
    """The estimate, standard error and 95% ends: four digits, or more to show two of the width."""
    lower, upper = effect.interval()
    size, width, digits = max(abs(lower), abs(upper)), upper - lower, 4
    if 1e-12 * size < width < math.inf:
        digits = max(digits, math.floor(math.log10(size)) - math.floor(math.log10(width)) + 2)
    estimate, *ends = (f"{value:.{digits}g}" for value in (effect.estimate, lower, upper))
    return estimate, f"{effect.se:.3g}", *ends


def effect_html(effect: Effect) -> str:
    header = "estimate", "standard error", "lower (95%)", "upper (95%)"
    return _view(_heading("Effect"), _table(header, [effect_figures(effect)]))


def counterfactual_html(what_if: Counterfactual) -> str:
    frame = nw.from_native(what_if.to_frame(level=None), eager_only=True)
    rows, columns = frame.shape
    shown = frame.head(_MOST_ROWS)[:, :_MOST_COLUMNS]
    title = f"Counterfactual means: {rows} rows, {len(what_if.outcomes)} outcome columns"
    cut = rows > _MOST_ROWS or columns > _MOST_COLUMNS
    hint = "<p><small>to_frame() has them all, with intervals.</small></p>" * cut
    return _view(_heading(title), _table(shown.columns, shown.rows()), hint)


def check_html(checks: Sequence[Check], heading: Iterable[str] = ()) -> str:
    rows = (
        f'<tr><th style="text-align:left">{escape(check.title)}</th>'
        f'<td style="text-align:left;color:{_COLOURS[check.status]}"><b>{check.status}</b></td>'
        f'<td style="text-align:left">{escape(check.verdict)}</td></tr>'
        for check in checks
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


def _listed(values: Sequence[object]) -> str:
    more = f" and {len(values) - _MOST_COLUMNS} more" if len(values) > _MOST_COLUMNS else ""
    return ", ".join(map(str, values[:_MOST_COLUMNS])) + more
