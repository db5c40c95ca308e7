"""A panel's mixed model. Its equations are read from the file, and never built again."""

from __future__ import annotations

from typing import Any

import numpy as np

from elsewise.directed.columns import Regressor
from elsewise.directed.design import Assignment, PanelDesign
from elsewise.directed.estimation import MixedEstimate
from elsewise.directed.fit import Fit, NoiseSpread
from elsewise.directed.links import Link
from elsewise.directed.risk import AtRisk, Condition
from elsewise.directed.system import Equation, Order, RandomEffect, Summand, System
from elsewise.directed.uncertainty import EffectCovariance
from elsewise.storage.sections import Description, Each, Fields
from elsewise.storage.shared import FAMILY

DESIGN = Fields(
    PanelDesign,
    "outcomes covariates absorbed period_means observed complete late_entry units "
    "across within zeros",
    optional="states tenure_curves",
    supports=Each(FAMILY),
    links=Each(
        Fields(Link, "column shift centre scale level exposure gated", optional="rare_zeros")
    ),
    assignments=Each(
        Fields(Assignment, "column switchers modelled absorbing periods lead exclusive")
    ),
)
_ORDER = Fields(
    Order, "outcome_lags intervention_lags factors window slopes restarts", optional="interactions"
)
_CONDITIONS = Each(Fields(Condition, "state columns lags"))
_AT_RISK = Fields(AtRisk, "periods age", when=_CONDITIONS, unless=_CONDITIONS)
_EQUATIONS = Each(Fields(Equation, "kind column", at_risk=_AT_RISK))
_REGRESSORS = Each(Fields(Regressor, "kind column age span scale centre"))
_TERMS = Each(Fields(Summand, "equation coefficients source lag random_effect sign"))
_NOISE = Each(Fields(NoiseSpread, "outcome freedom inflation"))


class _Fits:
    """Names are nested lists, in which an equation is [kind, column]."""

    def describe(self, value: Fit) -> Description:
        system = value.system
        return {
            "design": DESIGN.describe(system.design),
            "order": _ORDER.describe(system.order),
            "equations": _EQUATIONS.describe(system.equations),
            "sources": system.sources,
            "random_effects": _spelled(system.random_effects),
            "regressors": _REGRESSORS.describe(system.regressors),
            "terms": _TERMS.describe(
                term._replace(coefficients=_spelled(term.coefficients)) for term in system.formula
            ),
            "coefficients": [
                {"name": _spelled(name), "values": value.parameters[place].tolist()}
                for name, place in system.places.items()
            ],
            "noise_spreads": _NOISE.describe(value.spreads),
            "offset": value.offset,
            "weight": value.weight,
        }

    def restore(self, saved: Description, **context: Any) -> Fit:
        equations = _EQUATIONS.restore(saved["equations"])
        known = dict(zip(_spelled(equations), equations, strict=True))
        effects = tuple(RandomEffect(kind, known[e], k) for kind, e, k in saved["random_effects"])
        known |= zip(_spelled(effects), effects, strict=True)
        values = {each["name"]: each["values"] for each in saved["coefficients"]}
        names = {name: tuple(known.get(part, part) for part in name) for name in values}
        system = System(
            DESIGN.restore(saved["design"]),
            _ORDER.restore(saved["order"]),
            equations,
            saved["sources"],
            effects,
            _REGRESSORS.restore(saved["regressors"]),
            tuple(
                term._replace(coefficients=tuple(names[name] for name in term.coefficients))
                for term in _TERMS.restore(saved["terms"])
            ),
            {names[name]: len(numbers) for name, numbers in values.items()},
        )
        parameters = np.concatenate(list(values.values()), dtype=float)
        spreads = _NOISE.restore(saved["noise_spreads"])
        return Fit(system, parameters, spreads, saved["offset"], saved["weight"])


def _spelled(name: Any) -> Any:
    if isinstance(name, Equation):
        return name.kind, name.column
    return tuple(map(_spelled, name)) if isinstance(name, tuple) else name


MIXED_MODEL = Fields(
    MixedEstimate,
    "average switcher_averages informed_averages model_based",
    optional="searched",
    fit=_Fits(),
    covariance=(
        "uncertainty",
        Fields(
            EffectCovariance,
            "targets modelled concentration noisiness units",
            optional="freedoms",
            sandwich="products",
        ),
    ),
    forecasters=Each(_Fits()),
)
