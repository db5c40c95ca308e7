"""Every function of the core, on odd sizes, layouts and values.

The other tests check the answers. These drive `tools/check-sanitizers`, which runs more examples.
"""

import contextlib
import copy
import inspect
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from binding_cases import CASES
from elsewise.base import _core

SETTINGS = {"available_isas", "select_isa", "selected_isa", "thread_count", "call_together"}
WILD = {"f": [np.nan, np.inf, -np.inf, 1e300, -1e300, 1e-320, 0, -1], "i": [-2, -1, 0, 1, 99]}

# Rows on each side of a vector's and a tile's length.
SIZES = {
    "n": st.sampled_from([5, 0, 1, 2, 7, 8, 9, 31, 33, 64, 65, 129, 257, 600]),
    "p": st.sampled_from([3, 0, 1, 2, 4, 5, 7, 8, 9, 11, 17]),
    "rng": st.integers(0, 2**32).map(np.random.default_rng),
    "isa_name": st.sampled_from(_core.available_isas()[::-1]),
}


def each_array(value, change):
    """A copy of a nest of arguments or results, with `change` applied to its arrays."""
    if isinstance(value, SimpleNamespace):
        return SimpleNamespace(**each_array(vars(value), change))
    if isinstance(value, dict):
        return {name: each_array(item, change) for name, item in value.items()}
    if isinstance(value, tuple | list):
        return [each_array(item, change) for item in value]
    return change(value) if isinstance(value, np.ndarray) else value


def arrays_in(value):
    found = []
    each_array(value, found.append)
    return found


def unaligned(array):
    moved = np.ndarray(array.shape, array.dtype, np.empty(array.nbytes + 1, np.uint8).data, 1)
    moved[...] = array
    return moved


LAYOUTS = [
    np.asfortranarray,
    lambda array: np.flip(np.flip(array).copy()),
    lambda array: np.repeat(array, 2, axis=-1)[..., ::2],
    lambda array: np.broadcast_to(array, array.shape),
    unaligned,
]


def call(name, arguments, isa):
    before = _core.selected_isa()
    _core.select_isa(isa)
    try:
        return getattr(_core, name)(*arguments)
    finally:
        _core.select_isa(before)


def test_every_binding_has_a_case():
    assert {name for name, _ in inspect.getmembers(_core, callable)} == CASES.keys() | SETTINGS


@pytest.mark.parametrize("name", CASES)
@given(**SIZES)
def test_layout_changes_no_result_and_no_argument_changes(name, n, p, rng, isa_name):
    arguments = CASES[name](rng, n, p)
    before = copy.deepcopy(arrays_in(arguments))
    expected = call(name, arguments, isa_name)
    moved = each_array(arguments, lambda array: LAYOUTS[rng.integers(len(LAYOUTS))](array))
    found = call(name, moved, isa_name)
    for first, second in zip(arrays_in(found), arrays_in(expected), strict=True):
        assert_allclose(first, second, rtol=1e-12, atol=1e-12)
    for arrays in zip(before, arrays_in(arguments), arrays_in(moved), strict=True):
        assert_array_equal(arrays[1:], [arrays[0]] * 2)


@pytest.mark.parametrize("name", CASES)
@given(**SIZES)
def test_wild_values_are_refused_or_answered(name, n, p, rng, isa_name):
    arguments = CASES[name](rng, min(n, 65), p)
    shapes = [array.shape for array in arrays_in(call(name, arguments, isa_name))]
    for array in arrays_in(arguments):
        if array.size and array.dtype.kind in WILD and rng.random() < 0.3:
            cells = rng.integers(array.size, size=rng.integers(1, 4))
            array.flat[cells] = rng.choice(WILD[array.dtype.kind], len(cells))
    with contextlib.suppress(ValueError, RuntimeError):
        found = arrays_in(call(name, arguments, isa_name))
        assert [array.ndim for array in found] == [len(shape) for shape in shapes]


@pytest.mark.parametrize("name", CASES)
@given(**SIZES)
def test_a_wrong_shape_is_refused_or_harmless(name, n, p, rng, isa_name):
    arguments = CASES[name](rng, min(n, 65), p)
    arrays = arrays_in(arguments)
    victim = arrays[rng.integers(len(arrays))]
    wrong = [victim[:-1], victim[..., :-1], victim[:0], victim[None], victim.ravel(), victim.T]
    misshapen = wrong[rng.integers(len(wrong))].copy()
    before = misshapen.copy()
    with contextlib.suppress(ValueError, IndexError):
        call(name, each_array(arguments, lambda a: misshapen if a is victim else a), isa_name)
    assert_array_equal(misshapen, before)
