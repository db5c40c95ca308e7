"""Samples and counts that must not depend on the rows' order, or on how they are cut."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import elsewise as ew
from elsewise.base.keys import mix, uniform
from elsewise.data import repeats
from elsewise.data.blocks import Blocks
from elsewise.data.grid import Grid
from elsewise.data.rows import Rows
from elsewise.data.sampling import draw_rows, draw_units
from studies import WIDE, wide


def binary(rows, columns, chance=0.5):
    return (np.random.default_rng(0).random((rows, columns)) < chance).astype(float)


def cut(x, parts, seed=0):
    pieces = np.array_split(np.random.default_rng(seed).permutation(x), parts)
    return Blocks([Rows.of(np.asfortranarray(piece)) for piece in pieces])


def draw_pilot(blocks, share, units):
    return draw_rows(blocks, lambda rows: rows, share, units)


def grids(ids, parts):
    """Units with one cell each, of which every tenth is not included."""
    return Blocks(
        [
            Grid(
                part[None, None] * 1.0,
                part[None],
                part,
                mix(part.astype("u8")),
                np.ones(len(part)),
                part % 10 > 0,
                1,
            )
            for part in np.array_split(ids, parts)
        ]
    )


def test_a_sample_of_units_ignores_their_order_and_weighs_down_those_it_favours():
    ids = np.arange(40_000)
    first, second = (
        draw_units(each, 0.1, lambda grid: 1.0 * (grid.ids < 400))
        for each in (grids(ids, 1), grids(ids[::-1], 7))
    )
    assert np.array_equal(first.ids, second.ids)
    assert (first.ids < 400).sum() == 360
    assert (first.ids % 10).all()
    assert first.weights[first.ids < 400].sum() == pytest.approx(36)
    assert first.weights.sum() == pytest.approx(3600, rel=0.05)


def test_one_pasted_row_gets_its_share_of_copies():
    x = np.random.default_rng(0).normal(size=(60_000, 3))
    x[:100] = x[0]
    assert (draw_pilot(cut(x, 7), 0.2, len(x)).x == x[0]).all(axis=1).sum() == 20


@pytest.mark.parametrize(("columns", "chance"), [(6, 0.5), (30, 0.5), (30, 0.1)])
def test_the_pilot_is_the_same_however_the_rows_are_ordered_and_cut(columns, chance):
    x = binary(60_000, columns, chance)
    whole, parts = (draw_pilot(cut(x, parts, parts), 0.01, len(x)) for parts in (1, 7))
    assert np.array_equal(whole.x, parts.x)
    assert 520 < len(whole) < 680
    assert_allclose(whole.x.mean(), chance, atol=0.02)


def test_every_row_gets_its_copies_though_the_summary_has_no_room_for_most():
    x, share = binary(60_000, 30, 0.1), 0.01
    keys, counts = np.unique(Rows.of(x).keys, return_counts=True)
    copies = np.ceil(counts * share - uniform(keys)).astype(int)
    assert len(keys) > 3 * 2 * len(x) * share * (1 - np.log(share))
    assert np.array_equal(
        np.sort(draw_pilot(cut(x, 7), share, len(x)).keys), np.repeat(keys, copies)
    )


def test_rows_that_differ_by_less_than_their_keys_do_are_sampled_alike():
    x = binary(9000, 4) + 1e-6 * np.random.default_rng(1).random((9000, 4))
    assert np.array_equal(*(draw_pilot(cut(x, n, n), 0.1, len(x)).x for n in (1, 7)))


def test_copies_are_counted_exactly_in_batches(monkeypatch):
    monkeypatch.setattr(repeats, "MOST_DISTINCT_ROWS", 500)
    x = binary(9000, 20, 0.1)
    keys, counts = np.unique(Rows.of(x).keys, return_counts=True)
    batches = list(repeats.find_repeats(cut(x, 7)))
    assert len(batches) > 4
    assert np.array_equal(sum(batch.count(keys) for batch in batches), counts * (counts > 1))


@pytest.mark.parametrize("kind", ["missing", "robust"])
def test_weighted_rows_give_the_same_pilot_and_fit(kind, monkeypatch):
    monkeypatch.setattr("elsewise.data.design._LEAST_PILOT_ROWS", 1000)
    frame = (wide(6000) > 0.5).astype(float)
    if kind == "missing":
        frame = frame.mask(np.random.default_rng(0).random(frame.shape) < 0.05)
    options = WIDE | {"unit_fields": ew.Shared(), "robust": kind == "robust"}
    pilots, draw = [], draw_rows

    def recorded(*args):
        pilots.append(draw(*args))
        return pilots[-1]

    monkeypatch.setattr("elsewise.data.design.draw_rows", recorded)
    expected, first = ew.fit(frame, **options), pilots[0]
    pilots.clear()
    monkeypatch.setattr("elsewise.data.tables._BLOCK_CELLS", 1)
    monkeypatch.setattr("elsewise.data.tables._LEAST_BLOCK_ROWS", 1100)
    found = ew.fit(frame.sample(frac=1, random_state=0), **options)
    assert_allclose(pilots[0].x, first.x, atol=1e-9)
    assert_allclose(found.coupling, expected.coupling, atol=1e-6)
