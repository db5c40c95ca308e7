"""A caller's function that sets an intervention from each unit's past."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from elsewise.base.arguments import count
from elsewise.base.arrays import Floats, Integers, Keys
from elsewise.base.caching import cached_property
from elsewise.base.keys import mix, uniform
from elsewise.data.cells import Cells, array_cells
from elsewise.data.encoding import Encoder
from elsewise.data.reach import require_within_reach
from elsewise.data.roles import Roles
from elsewise.data.tables import suggestion
from elsewise.data.variables import Variable

Reader: TypeAlias = Callable[[int, int], Floats]
"""From a model column and a period to its encoded value on each path."""


class Past:
    """What a rule is given. Each array has an entry for every simulated path, in no set order."""

    def __init__(self, rule: Rule, read: Reader, period: int) -> None:
        self._rule, self._read, self._period = rule, read, period

    @property
    def time(self) -> Any:
        """The time of the period that is being decided, as the table writes it."""
        return self._rule.times[self._period]

    def __getitem__(self, name: Hashable) -> NDArray[Any]:
        """This period's value of a state or covariate, and the last one's of any other column."""
        return self.lag(name, self._soonest(name))

    def lag(self, name: Hashable, periods: int) -> NDArray[Any]:
        """The value so many periods before this one, or the unit's first if it has none so old."""
        if count("periods", periods, least=0) < self._soonest(name):
            raise ValueError(f"{name!r} is not yet known when the rule decides. Use lag 1 or more.")
        encoder, period = self._rule.encoder, max(self._period - periods, 0)
        columns = encoder.positions([name])
        cells = np.column_stack([self._read(column, period) for column in columns.tolist()])
        return _as_given(encoder.variable(name), encoder.decode(cells, columns))

    def _soonest(self, name: Hashable) -> int:
        roles = self._rule.roles
        if name not in roles.used:
            raise ValueError(f"{name!r} is not in the model. {suggestion(name, roles.used)}")
        return int(name in roles.outcomes.names + roles.interventions.names)


@dataclass(frozen=True)
class Rule:
    name: Hashable
    function: Callable[[Past], Any]
    encoder: Encoder
    roles: Roles
    times: list[Any]
    """Of each period."""

    @cached_property
    def columns(self) -> Integers:
        return self.encoder.positions([self.name])

    def decide(self, read: Reader, period: int, keys: Keys) -> Floats:
        """Encoded values: (columns, paths). `keys` fix the draws of a random rule."""
        where = f"The rule for {self.name!r}, at {self.roles.time} {self.times[period]},"
        try:
            given = np.asarray(self.function(Past(self, read, period)))
        except Exception as error:
            raise ValueError(f"{where} raised {type(error).__name__}: {error}") from error
        if given.shape not in ((), keys.shape):
            raise ValueError(
                f"{where} returned the shape {given.shape}. Return one value, or one for each of "
                f"the {len(keys)} entries in an array of `past`."
            )
        try:
            variable = self.encoder.variable(self.name)
            named = variable.one_hot or variable.arbitrary
            if given.dtype == bool and variable.support.binary and not named:
                # Yes and no, even where the levels are 1 and 2. Nothing is left to check.
                two = self.encoder.supports[self.columns[0]]
                return np.where(np.broadcast_to(given, keys.shape), two.high, two.low)[None]
            cells = array_cells(np.broadcast_to(given, keys.shape), self.name)
            if np.isnan(cells.values).any():
                raise ValueError("Some are missing.")
            cells = self._drawn(cells, period, keys)
            encoded = self.encoder.encode_cells(self.name, cells, first_row=None)
            if not variable.support.binary:
                require_within_reach(variable, self.encoder.decode(encoded, self.columns))
            return encoded.T
        except (TypeError, ValueError) as error:
            raise ValueError(f"{where} returned values that cannot be given. {error}") from None

    def _drawn(self, cells: Cells, period: int, keys: Keys) -> Cells:
        """For a yes or no, a number from 0 to 1 that is not a level is the chance of a yes."""
        variable, values = self.encoder.variable(self.name), cells.values
        if cells.labels is not None or variable.one_hot or not (two := variable.support).binary:
            return cells
        stream = mix(np.array([period << 16 | self.columns[0]], np.uint64))
        # A key and its complement draw antithetic numbers.
        numbers = uniform(np.minimum(keys, ~keys) ^ stream)
        drawn = np.where(np.where(keys < ~keys, numbers, 1 - numbers) < values, two.high, two.low)
        chances = (values >= 0) & (values <= 1) & ~two.contains(values)
        return Cells(np.where(chances, drawn, values))


def _as_given(variable: Variable, numbers: Floats) -> NDArray[Any]:
    """Labels for a category, and else numbers on the support."""
    if variable.one_hot:
        places = np.rint(numbers).astype(int) @ np.arange(1, len(variable.labels))
        return np.array(variable.labels, object)[places]
    support, values = variable.support, numbers[:, 0]
    if support.binary:  # Far cheaper than a search among levels.
        values = np.where(values > (support.low + support.high) / 2, support.high, support.low)
    else:
        values = support.nearest(variable.rounded(values))
    if not variable.labels or variable.numeric:
        return values
    return np.array(variable.labels, object)[np.abs(values[:, None] - variable.codes).argmin(1)]
