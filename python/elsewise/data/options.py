"""The choices made in a call to `fit`, checked against one another before any work starts."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Literal, TypeAlias, get_args

import numpy as np

from elsewise.base.arguments import count
from elsewise.data.encoding import Encoder
from elsewise.data.roles import Roles
from elsewise.spec.conditionals import Loss
from elsewise.spec.couplings import Couplings, Graph, Tied
from elsewise.spec.families import Logged
from elsewise.spec.unit_fields import Box, LowRank, Shared, SparseCombination, UnitFields

Method: TypeAlias = Literal["marginal", "joint"]


@dataclass(frozen=True, kw_only=True)
class Options:
    unit_fields: UnitFields
    couplings: Couplings
    diagonal: bool
    loss: Loss
    method: Method | None
    seed: int
    robust: bool | float = False
    logged: Mapping[Hashable, Logged] = field(default_factory=dict)
    """The outcomes that are counts or amounts. The row's density takes them for real."""

    def __post_init__(self) -> None:
        for name, kinds in (("unit_fields", UnitFields), ("couplings", Couplings)):
            if not isinstance(value := getattr(self, name), kinds):
                choices = ", ".join(f"{kind.__name__}(...)" for kind in get_args(kinds))
                raise TypeError(f"`{name}` must be one of {choices}, but got {value!r}.")
        for name, values in (
            ("loss", get_args(Loss)),
            ("method", (*get_args(Method), None)),
            ("diagonal", (True, False)),
        ):
            if (value := getattr(self, name)) not in values:
                raise ValueError(f"`{name}` must be one of {values}, but got {value!r}.")
        count("seed", self.seed, least=0)
        check_robust(self.robust)
        if self.method == "marginal" and isinstance(self.unit_fields, Box | SparseCombination):
            raise ValueError(
                f'method="marginal" cannot work with {type(self.unit_fields).__name__}, which has '
                'no marginal form. Use method="joint", or a Subspace.'
            )
        if self.joint and isinstance(self.unit_fields, LowRank):
            raise ValueError(
                'method="joint" cannot work with LowRank, whose basis only the marginal method '
                "learns. Give a Subspace, SparseCombination or Box, or leave `method` out."
            )
        if self.joint and self.unit_fields.bound is None:
            raise ValueError(
                f"The joint method needs a finite bound on {type(self.unit_fields).__name__}, or a "
                "unit's best field may be infinite. Pass `bound=`, the largest |θ_it| you expect."
            )

    @property
    def joint(self) -> bool:
        if isinstance(self.unit_fields, Shared):  # One field for all: the two methods coincide.
            return False
        return self.method == "joint" or isinstance(self.unit_fields, Box | SparseCombination)

    def identifies(self, roles: Roles) -> bool:
        """Whether the caller has said anything that could tell an effect from confounding."""
        learned = isinstance(self.unit_fields, LowRank) and self.unit_fields.rank != 0
        known_graph = isinstance(self.couplings, Graph | Tied)
        return roles.causal and (roles.grouped or bool(roles.proxies) or known_graph or not learned)

    def check(self, encoder: Encoder, roles: Roles) -> None:
        self.unit_fields.check_columns(len(encoder.columns))
        for variable in encoder.variables:
            if variable.one_hot and variable.name in roles.outcomes.names:
                raise ValueError(
                    f"Outcome {variable.name!r} is an unordered category, which has no mean. Make "
                    "it an ordered categorical, or make one of its labels a yes-or-no outcome."
                )
            given = variable.name in roles.conditioning or not any(variable.deviations)
            if variable.support.bounded or given:
                continue
            if self.loss == "screening":
                raise ValueError(
                    f'loss="screening" needs bounded supports, but column {variable.name!r} is '
                    "Real(). Declare an Interval for it, or use the default loss."
                )
            if not self.diagonal:
                raise ValueError(
                    f"diagonal=False leaves column {variable.name!r}, which is Real(), with no "
                    "density that can be normalised. Declare an Interval, or allow a diagonal."
                )


def check_robust(robust: object) -> None:
    """`robust` is True, False, or an upper bound on the share of contaminated units."""
    if isinstance(robust, bool | np.bool_):
        return
    if not isinstance(robust, Real):
        raise TypeError(f"`robust` must be True, False or a share below 0.5, but got {robust!r}.")
    if not 0 <= float(robust) < 0.5:
        raise ValueError(
            "`robust` bounds the share ε of contaminated units, which must be at least 0 and less "
            f"than one half, but got {robust!r}. With half or more, nothing says which part of the "
            "data is the genuine one."
        )
