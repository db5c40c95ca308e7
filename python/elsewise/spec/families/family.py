"""All that the rest of the package may ask of a column's family."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from elsewise.base.arrays import Booleans, Floats

ROUNDING = 1e-7  # Of the range. A level of 0.1 must still match after a trip through float32.
FAMILIES: dict[str, type[Family]] = {}


class Family(ABC):
    """A support, from `low` to `high`, with the form of a conditional distribution on it.

    A subclass is a frozen dataclass, whose fields are what the caller declares.
    """

    gaussian: ClassVar[bool] = False
    """Whether the conditional mean is linear in the other columns, with Gaussian noise."""
    discrete: ClassVar[bool] = False
    """Whether values have probabilities, and not a density."""
    undirected: ClassVar[bool] = True
    """Whether such conditionals fit together into a joint density, as a graphical model needs."""
    concave: ClassVar[bool] = True
    """Whether the log density is concave in the linear predictor."""
    terminal: ClassVar[bool] = False
    """Whether a unit's outcomes end once it has had the upper value."""
    exposure: Hashable | None = None
    """A column that the mean is proportional to."""

    def __init_subclass__(cls) -> None:
        FAMILIES[cls.__name__] = cls

    if TYPE_CHECKING:  # At run time a property would hide a subclass's field of the same name.

        @property
        def low(self) -> float: ...
        @property
        def high(self) -> float: ...

    @property
    def conditional(self) -> str:
        """The name of its class in the core."""
        return type(self).__name__

    @property
    def bounded(self) -> bool:
        return math.isfinite(self.high - self.low)

    @property
    def levels(self) -> tuple[float, ...]:
        """Every value in rising order, or none if there are infinitely many."""
        return ()

    @property
    def binary(self) -> bool:
        return len(self.levels) == 2

    @property
    def shape_parameters(self) -> int:
        """How many parameters a directed equation has besides those of its linear predictor."""
        return 1

    @property
    def knots(self) -> tuple[float, ...]:
        """The numbers that define the support for the core: its levels, or else its two ends."""
        return self.levels or ((self.low, self.high) if self.bounded else ())

    def tables(self) -> Floats:
        """Sufficient statistics besides x and x², by their values at the knots: (tables, knots)."""
        return np.empty((0, len(self.knots)))

    def clip(self, x: Floats) -> Floats:
        """Moves means into the range, where they may still lie between two levels."""
        return np.clip(x, self.low, self.high)

    def nearest(self, x: Floats) -> Floats:
        """The point of the support that is closest to each value."""
        return self.clip(x)

    @abstractmethod
    def contains(self, x: Floats) -> Booleans:
        """Whether each value is on the support, up to rounding."""

    @abstractmethod
    def rescaled(self, centre: float, scale: float) -> Family:
        """The family of (x − centre) / scale."""
