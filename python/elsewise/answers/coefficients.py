"""An engine's coefficients, by name and in the user's units."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np

from elsewise.data.contrasts import Averages
from elsewise.data.encoding import Encoder
from elsewise.data.engines import Coefficient
from elsewise.data.tables import new_frame


class Terms(NamedTuple):
    outcomes: list[Hashable]
    names: list[str]
    figures: Averages
    """A group for each term."""

    @classmethod
    def of(cls, coefficients: Iterable[Coefficient], encoder: Encoder) -> Terms:
        found = sorted(coefficients, key=lambda c: (c.outcome, c.gate, c.lag > 0, c.source, c.lag))
        names, scale, terms = encoder.columns, np.ones(len(found)), []
        for k, each in enumerate(found):
            family, name = encoder.supports[each.outcome], str(names[each.source])
            if family.gaussian or each.linear:
                scale[k] = encoder.scale[each.outcome]
            elif family.bounded:  # Log odds of a yes, or of one unit more.
                scale[k] = (
                    family.high - family.low if family.binary else 1 / encoder.scale[each.outcome]
                )
            scale[k] /= 1 if each.form else encoder.scale[each.source]
            name = f"{each.form}({name})" if each.form else name
            terms.append(f"{name}, lag {each.lag}" if each.lag else name)
        estimates, variances, freedom = np.reshape([each[3:6] for each in found], (-1, 3)).T
        groups, ones = np.arange(len(found)), np.ones(len(found))
        figures = Averages(groups, ones, estimates * scale, variances * scale**2, freedom)
        outcomes = [f"{names[c.outcome]} > 0" if c.gate else names[c.outcome] for c in found]
        return cls(outcomes, terms, figures)

    def frame(self, library: str) -> Any:
        figures = self.figures
        outcomes = self.outcomes if library == "pandas" else list(map(str, self.outcomes))
        columns: dict[str, Any] = {"outcome": outcomes, "term": self.names}
        columns |= {"estimate": figures.estimates, "se": figures.errors}
        return new_frame(
            columns | dict(zip(("lower", "upper"), figures.interval(), strict=True)), library
        )
