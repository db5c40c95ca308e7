"""Blocks cut finer, so that what is worked out for one piece is small beside the table."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from elsewise.data.blocks import Block, Blocks

_PIECE_CELLS = 2**17
_LEAST_PIECE_ROWS = 2**11  # Fewer would not repay the (p, p) sums that each piece returns.


class Pieces(Blocks[Block]):
    """The blocks within blocks, which stay wherever the outer ones are."""

    def __init__(self, outer: Blocks[Blocks[Block]]) -> None:
        self._outer = outer

    def sum(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return self._outer.sum(Blocks.sum, function, *args, **kwargs)

    def map(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Pieces[Any]:
        return Pieces(self._outer.map(Blocks.map, function, *args, **kwargs))

    def collect(self) -> list[Block]:
        return self._outer.sum(Blocks.collect)


def piece_rows(columns: int) -> int:
    return max(_PIECE_CELLS // columns, _LEAST_PIECE_ROWS)
