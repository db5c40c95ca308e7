"""The seam between a model and its data.

Units are independent given the shared parameters, so solvers, starting values and tuning see the
data only as sums over blocks of whole units.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from elsewise.base.caching import LocalCaches, cached_property
from elsewise.base.threads import map_on_threads

Block = TypeVar("Block")
Result = TypeVar("Result")
Arguments = ParamSpec("Arguments")


class Blocks(Generic[Block], LocalCaches):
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
        return functools.reduce(add, self._each(lambda block: function(block, *args, **kwargs)))

    def fixed_sum(self, function: Callable[[Block], Result]) -> Result:
        """A sum that depends on the blocks alone, and so is made only once."""
        if function not in self._fixed_sums:
            self._fixed_sums[function] = self.sum(function)
        return self._fixed_sums[function]

    @cached_property
    def _fixed_sums(self) -> dict[object, Any]:
        return {}

    def map(
        self,
        function: Callable[Concatenate[Block, Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Blocks[Result]:
        """New blocks, computed once and kept where the old ones are."""
        kind: type[Blocks[Any]] = type(self)
        return kind(list(self._each(lambda block: function(block, *args, **kwargs))))

    def kept_map(
        self, function: Callable[Concatenate[Block, ...], Result], *args: object
    ) -> Blocks[Result]:
        """`map`, which is not made again while the next call has these very arguments."""
        earlier, blocks = self._kept_maps.get(function, ((), None))
        if blocks is None or not all(map(operator.is_, earlier, args)):
            self._kept_maps[function] = args, (blocks := self.map(function, *args))
        return blocks

    @cached_property
    def _kept_maps(self) -> dict[object, tuple[tuple[object, ...], Any]]:
        return {}

    def regrouped(self, group: Callable[[list[Block]], list[Block]]) -> Blocks[Block]:
        """With the blocks that are in one place replaced by what `group` makes of them."""
        return type(self)(group(self.collect()))

    def collect(self) -> list[Block]:
        return list(self._blocks)

    def _each(self, function: Callable[[Block], Result]) -> Iterator[Result]:
        return map(function, self._blocks)


class ThreadedBlocks(Blocks[Block]):
    """Blocks small enough for a thread each. Results come in order, so the bits stay the same."""

    def _each(self, function: Callable[[Block], Result]) -> Iterator[Result]:
        return map_on_threads(function, self.collect())


def add(first: Any, second: Any) -> Any:
    if isinstance(first, tuple):
        return tuple(add(*pair) for pair in zip(first, second, strict=True))
    return first + second
