"""The seam between a model and its data.

Units are independent given the shared parameters, so solvers, starting values and tuning see the
data only as sums over blocks of whole units.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from elsewise.data.tables import Table, on_dask

Block = TypeVar("Block")
Result = TypeVar("Result")
Arguments = ParamSpec("Arguments")

_BLOCK_CELLS = 2**22
_LEAST_BLOCK_ROWS = 2**14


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


class _Slices:
    """Cut afresh on each pass, so that no copy of the whole table is ever held."""

    def __init__(self, table: Table) -> None:
        self._table = table

    def __iter__(self) -> Iterator[Table]:
        rows = max(_LEAST_BLOCK_ROWS, _BLOCK_CELLS // max(len(self._table.names), 1))
        # An odd number of the core's tiles, or all the columns would compete for a few cache sets.
        return self._table.slices(rows // 256 * 256 + 128)


def split_table(table: Table) -> Blocks[Table]:
    """A table of one row a unit, in blocks whose size depends on its shape alone."""
    return table.blocks if on_dask(table) else Blocks(_Slices(table))


def add(first: Any, second: Any) -> Any:
    if isinstance(first, tuple):
        return tuple(add(*pair) for pair in zip(first, second, strict=True))
    return first + second
