"""maketables' plug-in interface, which writes LaTeX, Word and HTML tables.

It is not told the format, so names cannot be escaped here: HTML and Word would show the escapes.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from elsewise.answers.coefficients import Terms
from elsewise.data.roles import Roles
from elsewise.data.tables import new_frame


class Tabulated:
    """Can be a column of a `maketables.ETable`."""

    def _terms(self) -> Terms:
        raise NotImplementedError

    def _statistics(self) -> dict[str, Any]:
        """The "outcome", the rows "N", and in a panel the columns of "fixef" and "cluster"."""
        raise NotImplementedError

    @property
    def __maketables_coef_table__(self) -> Any:
        from scipy.special import stdtr

        outcomes, names, figures = self._terms()
        if len(set(outcomes)) > 1:
            # maketables would read a colon as an interaction.
            names = [
                f"{name} (on {outcome})" for outcome, name in zip(outcomes, names, strict=True)
            ]
        errors, (lower, upper) = figures.errors, figures.interval()
        ratios = figures.estimates / errors
        columns = {"Coefficient": names, "b": figures.estimates, "se": errors, "t": ratios}
        columns |= {
            "p": 2 * stdtr(figures.freedom, -np.abs(ratios)),
            "ci95l": lower,
            "ci95u": upper,
        }
        return new_frame(columns, "pandas").set_index("Coefficient")

    @property
    def __maketables_depvar__(self) -> str:
        return self._statistics()["outcome"]

    @property
    def __maketables_fixef_string__(self) -> str | None:
        return "+".join(map(str, self._statistics().get("fixef", ()))) or None

    @property
    def __maketables_vcov_info__(self) -> dict[str, Any]:
        return {"vcov_type": "hetero", "clustervar": self._statistics().get("cluster")}

    def __maketables_stat__(self, key: str) -> Any:
        return self._statistics().get(key)


def describe_fit(roles: Roles, rows: int | None) -> dict[str, Any]:
    found: dict[str, Any] = {"outcome": ", ".join(map(str, roles.outcomes.variables)), "N": rows}
    if roles.unit:
        # maketables writes × in each format's own way, and ^ as it is, which LaTeX refuses.
        periods = [f"{name} × {roles.time}" for name in roles.strata]
        found["fixef"] = (*roles.unit, *(periods or (roles.time,)))
    return found | ({"cluster": names} if (names := roles.cluster or roles.unit) else {})
