"""The seam between a model and its data.

Units are independent given the shared parameters, so solvers, starting values and tuning see the
data only as sums over blocks of whole units.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

Block = TypeVar("Block")
Result = TypeVar("Result")
Arguments = ParamSpec("Arguments")


class Blocks(Generic[Block]):
    """Blocks held in this process. Functions passed in must be picklable, to run elsewhere too."""

    def __init__(self, blocks: Iterable[Block]) -> None:
        self._blocks = blocks

    def sum(
        self,
        function: Callable[Concatenate[Block, Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        """The total of `function(block, ...)`. Tuples add entry by entry."""
        return functools.reduce(add, (function(block, *args, **kwargs) for block in self._blocks))

    def fixed_sum(self, function: Callable[[Block], Result]) -> Result:
        """A sum that depends on the blocks alone, and so is made only once."""
        if function not in self._fixed_sums:
            self._fixed_sums[function] = self.sum(function)
        return self._fixed_sums[function]

    @functools.cached_property
    def _fixed_sums(self) -> dict[object, Any]:
        return {}

    def map(
        self,
        function: Callable[Concatenate[Block, Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Blocks[Result]:
        """New blocks, computed once and kept where the old ones are."""
        return Blocks([function(block, *args, **kwargs) for block in self._blocks])

    def collect(self) -> list[Block]:
        return list(self._blocks)


def add(first: Any, second: Any) -> Any:
    if isinstance(first, tuple):
        return tuple(add(*pair) for pair in zip(first, second, strict=True))
    return first + second
