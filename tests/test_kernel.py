from contextlib import nullcontext

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

import elsewise as ew
import twins
from elsewise.base import _core
from elsewise.spec.conditionals import Conditionals
from elsewise.spec.families import SupportTable


@pytest.mark.parametrize(("name", "ulps"), [("exp", 2), ("expm1", 4), ("log", 4), ("log1p", 4)])
def test_elementary_functions_keep_their_stated_error(isa, name, ulps):
    x = np.random.default_rng(0).uniform(-1, 1, 20_000) * np.logspace(-12, np.log10(708), 20_000)
    x = {"log": np.exp(x), "log1p": np.expm1(np.maximum(x, -30))}.get(name, x)
    exact = getattr(np, name)(x.astype(np.longdouble))
    error = np.abs(getattr(_core, name)(x) - exact) / np.spacing(np.abs(exact.astype(float)))
    assert error.max() <= ulps


@pytest.mark.parametrize("shape", [(1, 1, 1), (131, 7, 30), (1030, 50, 3), (40, 400, 101)])
def test_gram(isa, shape):
    n, p, q = shape
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(n, p)), rng.normal(size=(n, q))
    assert_allclose(_core.gram(a, b), a.T @ b, atol=1e-11)
    assert_allclose(_core.gram(a), a.T @ a, atol=1e-11)


@pytest.mark.parametrize(("copies", "density"), [(1, 1.0), (5, 0.1), (5, 1.0)])
@pytest.mark.parametrize("order", "CF")
def test_screening_loss_matches_its_twin_and_differences(isa, copies, density, order):
    rng = np.random.default_rng(1)
    supports = twins.MIXED * copies
    x = np.asarray(twins.uniform_rows(supports, 301, rng), order=order)
    field = rng.normal(0, 0.3, x.shape)
    coupling = twins.random_coupling(len(supports), rng, 0.03, density)
    given = coupling if density == 1 else sparse.csr_array(coupling)
    loss = ew.screening_loss(x, field, given, supports)

    field_step = rng.normal(size=x.shape)
    coupling_step = twins.random_coupling(len(supports), rng, 1) * (coupling != 0)

    def twin(sizes):
        moved = field + sizes[0] * field_step, coupling + sizes[1] * coupling_step
        return twins.screening_cells(x, *moved, supports).sum() / len(x)

    slopes = [
        (loss.field_gradient * field_step).sum(),
        (loss.coupling_gradient * coupling_step).sum(),
    ]
    assert_allclose(loss.value, twin(np.zeros(2)), rtol=1e-12)
    assert_allclose(slopes, twins.differences(twin, np.zeros(2), 1e-6), rtol=1e-6)
    assert abs(loss.coupling_gradient - loss.coupling_gradient.T).max() == 0
    if density < 1:
        assert np.array_equal(loss.coupling_gradient.indices, given.indices)


def test_pseudolikelihood_matches_its_twin(isa):
    rng = np.random.default_rng(2)
    supports = [*twins.MIXED, ew.Real()]
    x, coupling = twins.uniform_rows(supports, 150, rng), twins.random_coupling(6, rng)
    coupling[5, 5] = -0.7
    field, weights = rng.normal(size=x.shape), rng.random(x.shape)
    result = Conditionals.of(SupportTable.of(supports), coupling).evaluate(
        x, offset=field, weights=weights, wanted=["row_value", "cell_gradient", "cell_curvature"]
    )
    below, here, above = (
        weights * twins.pseudolikelihood_cells(x, field + step, coupling, supports)
        for step in (-1e-4, 0, 1e-4)
    )
    assert_allclose(result.row_value, here.sum(axis=1), atol=1e-10)
    assert_allclose(result.cell_gradient, (above - below) / 2e-4, atol=1e-7)
    assert_allclose(result.cell_curvature, (above - 2 * here + below) / 1e-8, atol=1e-5)


@pytest.mark.parametrize("p", [64, 95, 130])
@pytest.mark.parametrize("order", "CF")
def test_many_two_level_columns_match_plain_products(isa, p, order):
    """They go through tables of subset sums, but for the tile with a cell between its levels."""
    rng = np.random.default_rng(p)
    low, high = rng.normal(size=p) - 3, rng.normal(size=p) + 3
    x = np.where(rng.random((300, p)) < 0.4, low, high)
    x[140, 7] = (low[7] + high[7]) / 2
    coupling, shared = twins.random_coupling(p, rng, 0.003), rng.normal(0, 0.1, p)
    np.fill_diagonal(coupling, 0)
    offset = np.asarray(rng.normal(0, 0.1, x.shape), order=order)
    supports = SupportTable.of([ew.Levels(pair) for pair in zip(low, high, strict=True)])
    model = Conditionals.of(supports, coupling, field=shared)
    result = model.evaluate(np.asarray(x, order=order), offset=offset, wanted=["cell_gradient"])

    fields = offset + shared + 2 * x @ coupling
    slopes = low + (high - low) / (1 + np.exp(-fields * (high - low))) - x
    gradient = slopes.T @ np.column_stack([x, np.ones(len(x))])
    assert_allclose(result.value, np.sum(np.logaddexp(fields * low, fields * high) - fields * x))
    assert_allclose(result.cell_gradient, slopes, atol=1e-12)
    assert_allclose(result.gradient, gradient[model.targets, model.sources], atol=1e-9)


@pytest.mark.parametrize("field", [0, 1e-9, 3, -4, 11, -16, 16.1, -60, 1e4])
@pytest.mark.parametrize("curvature", [0, -1e-12, -2, 4, 4.9, -4.9, -16, -17, 40, -300, -1e6])
def test_interval_moments_hold_in_the_tails(isa, field, curvature):
    model = Conditionals.of(
        SupportTable.of([ew.Interval(-1, 1)]), np.array([[curvature]]), field=np.array([field])
    )
    result = model.evaluate(np.zeros((1, 1)), wanted=["cell_gradient", "cell_curvature"])
    with mpmath.workdps(120):
        h, k = (
            mpmath.mpf(field) + mpmath.mpf("1e-20"),
            mpmath.mpf(curvature) or mpmath.mpf("-1e-25"),
        )

        def log_mass(h):
            root, side = mpmath.sqrt(-k), mpmath.sign(h) * mpmath.sign(-k)
            ends = [mpmath.erfc(root * (side * h / (-2 * k) + end)) for end in (-1, 1)]
            mass = mpmath.sqrt(mpmath.pi) / (2 * root) * (ends[0] - ends[1])
            return mpmath.log(mpmath.re(mass)) - h * h / (4 * k)

        step = mpmath.mpf("1e-22")
        below, here, above = (log_mass(h + i * step) for i in (-1, 0, 1))
        exact = [here, (above - below) / (2 * step), (above - 2 * here + below) / step**2]
    assert_allclose(result.value, float(exact[0]), rtol=1e-11, atol=1e-9)
    assert_allclose(result.cell_gradient[0, 0], float(exact[1]), atol=1e-9)
    assert_allclose(result.cell_curvature[0, 0], float(exact[2]), rtol=1e-7)


@given(st.integers(1, 300), st.integers(1, 20), st.integers(0, 99))
def test_loss_is_a_mean_over_rows_whatever_their_layout(n, p, seed):
    rng = np.random.default_rng(seed)
    supports = [twins.MIXED[i] for i in rng.integers(0, 5, p)]
    x = twins.uniform_rows(supports, 2 * n, rng)[::-2]
    field, coupling = rng.normal(size=p), twins.random_coupling(p, rng, 0.05)
    expected = twins.screening_cells(x, field, coupling, supports).sum() / n
    assert_allclose(ew.screening_loss(x, field, coupling, supports).value, expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": [[1, 0.5]]}, "Column 1 of x has the value 0.5 in row 0"),
        ({"x": [[np.nan, 1]]}, "Column 0 of x has the value nan"),
        ({"x": [[1, -50]], "support": ew.Interval(0, 1e9)}, "has the value -50"),
        ({"unit_field": [[0, np.inf]]}, "holds inf in row 0, column 1"),
        ({"unit_field": [0, 0, 0]}, r"got \(1, 2\) and \(3,\)"),
        ({"coupling": [[0, 1], [2, 0]]}, r"symmetric, but entry \(0, 1\) is 1"),
        ({"support": ew.Real()}, "needs bounded supports"),
    ],
)
def test_screening_loss_names_bad_input(change, message):
    good = {
        "x": [[1, -1]],
        "unit_field": [0, 0],
        "coupling": np.zeros((2, 2)),
        "support": ew.Levels([-1, 1]),
    }
    with pytest.raises(ValueError, match=message):
        ew.screening_loss(**good | change)


@given(st.sampled_from([(0, 1e9), (-1e9, 3), (5, 6), (0, 1e-3)]), st.integers(-11, 4))
def test_screening_loss_takes_just_what_an_interval_contains(ends, power):
    support = ew.Interval(*ends)
    for x in np.add(ends, [-3 * 10.0**power, 3 * 10.0**power]):
        refusal = pytest.raises(ValueError, match="outside its support")
        with nullcontext() if support.contains(x) else refusal:
            assert ew.screening_loss([[x]], [0], [[0]], support).value == 1


def test_screening_loss_is_right_or_refuses_where_it_overflows():
    x, rest = np.ones((200, 1)), ([[0]], ew.Levels([-1, 1]))
    assert_allclose(ew.screening_loss(x[:1], [-700], *rest).value, np.exp(700))
    with pytest.raises(OverflowError):
        ew.screening_loss(x, -800 * np.eye(200, 1), *rest)


@pytest.mark.parametrize("p", [20, 64])
def test_unit_fields_may_cancel_a_large_pull(isa, p):
    """The spare rows of the last tile must not feel the pull alone."""
    x = np.random.default_rng(0).choice([1000.0, 1010.0], (5, p))
    coupling = 0.01 * (1 - np.eye(p))
    loss = ew.screening_loss(x, -2 * x @ coupling, coupling, ew.Levels([1000, 1010]))
    half = (1005 - x).T @ x / len(x)
    assert_allclose(loss.value, p)
    assert_allclose(loss.coupling_gradient * coupling, (half + half.T) * coupling, atol=1e-6)


@given(st.integers(1, 70), st.sampled_from([0, 1e9]), st.integers(2, 4), st.integers(0, 99))
def test_a_column_is_profiled_as_numpy_would(n, shift, levels, seed):
    rng = np.random.default_rng(seed)
    column = np.where(rng.random(n) < 0.2, np.nan, shift + rng.integers(levels, size=n) / 2)
    column[0], seen = shift, np.append(0, column[1:][~np.isnan(column[1:])] - shift)
    (found,) = _core.profile_columns([column], n)
    ends, squares = shift + np.array([seen.min(), seen.max()]), len(seen) * seen.var()
    expected = len(seen), shift + seen.mean(), squares, *ends, len(set(seen)) > 2
    assert_allclose(found, expected, rtol=1e-14)


@pytest.mark.parametrize("count", [1, 2, 13])
def test_curves_are_numpys_interpolation(isa, count):
    rng = np.random.default_rng(count)
    knots, heights = np.sort(rng.normal(size=count)), rng.normal(size=(3, count))
    x = np.r_[2 * rng.normal(size=50), knots, np.nan]
    expected = np.where(np.isnan(x), 0, [np.interp(x, knots, each) for each in heights])
    assert_allclose(_core.interpolate(knots, heights, x), expected, atol=1e-12)
