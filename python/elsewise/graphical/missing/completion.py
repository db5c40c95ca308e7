"""Tables completed by draws, on which the ordinary loss is an average over the true rows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from elsewise.base.arrays import Booleans, Floats, Integers
from elsewise.data.blocks import Blocks
from elsewise.data.design import one_hot_weights
from elsewise.data.encoding import Encoder
from elsewise.data.repeats import bucket, count_buckets
from elsewise.data.rows import Rows
from elsewise.graphical.missing.pieces import Pieces, piece_rows
from elsewise.solve.posterior import MeasurementModel, RowPosterior

_MOST_REPLICAS = 2**14


@dataclass(frozen=True)
class Gaps:
    """A block's whole rows, and stand-ins for the rest, each worth `shares` of a unit.

    Equal rows have equal keys, so their draws would all err alike. They are pooled, and then given
    about as many stand-ins as the whole table has of them, whichever blocks they lie in.
    If every row may hold errors, none is whole, and `all_suspect` holds their encoder.
    """

    whole: Rows
    partial: Rows
    shares: Floats
    all_suspect: Encoder | None

    @classmethod
    def of(cls, rows: Rows, replicas: Integers, all_suspect: Encoder | None) -> Gaps:
        lacking = _lacking(rows, all_suspect)
        keys, first, counts = np.unique(rows.keys[lacking], return_index=True, return_counts=True)
        many = replicas[bucket(keys)]
        source = np.repeat(np.flatnonzero(lacking)[first], many)
        number = np.arange(len(source)) - np.repeat(np.cumsum(many) - many, many)
        copies = rows.take(source)
        partial = replace(copies, keys=copies.keys + number.astype(np.uint64))
        return cls(rows.take(~lacking), partial, np.repeat(counts / many, many), all_suspect)

    def pieces(self) -> Blocks[Gaps]:
        """Views, each with an even share of the whole rows and of the stand-ins."""
        rows = len(self.whole) + len(self.partial)
        count = max(-(-rows // piece_rows(self.whole.x.shape[1])), 1)
        return Blocks([self._piece(number, count) for number in range(count)])

    def _piece(self, number: int, count: int) -> Gaps:
        whole, partial = (
            slice(len(rows) * number // count, len(rows) * (number + 1) // count)
            for rows in (self.whole, self.partial)
        )
        return Gaps(
            self.whole[whole], self.partial[partial], self.shares[partial], self.all_suspect
        )

    def with_posterior(self, model: MeasurementModel) -> Gaps:
        suspect = np.full(len(self.partial), self.all_suspect is not None)
        posterior = model.posterior(self.partial.x, self.partial.keys, suspect)
        return replace(self, partial=replace(self.partial, posterior=posterior))

    def posterior(self, model: MeasurementModel) -> RowPosterior:
        """Under a model near the one that set the lengths of the chains."""
        assert self.partial.posterior is not None
        return replace(self.partial.posterior, model=model)

    def completed(self, model: MeasurementModel, copies: int, worth: float = 1.0) -> Rows:
        return self.holding(self.posterior(model).draws(copies), copies, worth)

    def drawn(self, model: MeasurementModel, copies: int) -> Blocks[Rows]:
        """The rows of `completed`, of which only the drawn cells are kept between passes."""
        cells = np.flatnonzero(np.isnan(self.partial.x.T) | (self.all_suspect is not None))
        values = [draw.T.take(cells) for draw in self.posterior(model).draws(copies)]
        return Blocks(_Copies(self, cells, values))

    def holding(self, draws: Iterable[Floats], copies: int = 1, worth: float = 1.0) -> Rows:
        """The whole rows and these draws of the others. Each unit has the weight `worth` in all."""
        whole, partial = self.whole, self.partial
        keys = np.concatenate([whole.keys, *[partial.keys] * copies])
        x, weights = (np.empty((len(keys), whole.x.shape[1]), order="F") for _ in range(2))
        x[: len(whole)] = whole.x
        weights[: len(whole)] = worth * whole.cell_weights
        for copy, draw in enumerate(draws):
            span = slice(len(whole) + copy * len(partial), len(whole) + (copy + 1) * len(partial))
            x[span], weights[span] = draw, self.weights(partial, draw)
            weights[span] *= self.shares[:, None] * worth / copies
        sampling, clusters = (
            None if own is None else np.concatenate([own, *[other] * copies])
            for own, other in (
                (whole.sampling, partial.sampling),
                (whole.clusters, partial.clusters),
            )
        )
        return Rows(x, keys, None if (weights == 1).all() else weights, 0, None, sampling, clusters)

    def weights(self, stand_ins: Rows, draw: Floats) -> Floats:
        """Those of a draw's cells. A missing cell's own conditional would only echo the model."""
        encoder = self.all_suspect
        weights = stand_ins.weights if encoder is None else one_hot_weights(draw, encoder)
        return ~np.isnan(stand_ins.x) * (1.0 if weights is None else weights)


@dataclass(frozen=True)
class _Copies:
    """The whole rows, then the stand-ins with each of `values` in their column-major `cells`."""

    gaps: Gaps
    cells: Integers
    values: list[Floats]

    def __iter__(self) -> Iterator[Rows]:
        gaps, partial, weights = self.gaps, self.gaps.partial, None
        if len(gaps.whole) or not len(partial):
            yield gaps.whole
        for values in self.values if len(partial) else ():
            x = partial.x.copy(order="F")
            x.T.put(self.cells, values)
            if weights is None or gaps.all_suspect is not None:
                weights = gaps.weights(partial, x) * (gaps.shares[:, None] / len(self.values))
            yield Rows(x, partial.keys, weights)


def in_pieces(gaps: Blocks[Gaps]) -> Blocks[Gaps]:
    """Before `with_posterior`."""
    return Pieces(gaps.map(Gaps.pieces))


def find_gaps(rows: Blocks[Rows], *, all_suspect: Encoder | None = None) -> Blocks[Gaps]:
    counts = rows.sum(_count_by_bucket, all_suspect)
    # A bucket also holds unrelated rows, about as many as the typical one does. Where most are
    # empty the median is zero, and the share that are not says how many.
    crowd = max(np.median(counts), np.mean(counts > 0))
    replicas = np.rint(counts - crowd - 5 * np.sqrt(crowd)).clip(1, _MOST_REPLICAS).astype(np.int64)
    return rows.map(Gaps.of, replicas, all_suspect)


def _lacking(rows: Rows, all_suspect: Encoder | None) -> Booleans:
    return np.isnan(rows.x.sum(axis=1)) | (all_suspect is not None)


def _count_by_bucket(rows: Rows, all_suspect: Encoder | None) -> Floats:
    return count_buckets(rows.keys[_lacking(rows, all_suspect)])
