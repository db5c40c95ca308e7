"""The paper's three estimators, each against a slow and obvious twin."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import elsewise as ew
from elsewise.paper.interval_mean import first_half
from elsewise.robust import interval_mean, net, yatracos


def plain_interval_mean(one, other, epsilon, delta):
    one, m, log = np.sort(one), len(one), math.log(4 / delta)
    share = 1 - 2 * epsilon - math.sqrt(2 * epsilon * (1 - 2 * epsilon) * log / m) - 2 * log / 3 / m
    held = math.ceil(m * share)
    start = np.round(one[held - 1 :] - one[: m - held + 1], 11).argmin()
    return other[(other >= one[start]) & (other <= one[start + held - 1])].mean()


def edges(p, *entries):
    coupling = np.zeros((p, p))
    for t, u, value in entries:
        coupling[t, u] = coupling[u, t] = value
    return coupling


def spins(coupling, n, ones=0.0, seed=0):
    x = np.array(ew.sample(np.zeros((n, len(coupling))), coupling, ew.Levels([-1, 1]), seed=seed))
    x[: round(ones * n)] = 1
    return x


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(60, 300), st.floats(0, 0.25), st.integers(0, 3), st.integers(0, 99))
def test_interval_mean_follows_its_definition_in_any_order(n, epsilon, decimals, seed):
    values = np.random.default_rng(seed).standard_t(3, n).round(decimals)
    ranked, first = np.sort(values), first_half(n, 0)
    expected = plain_interval_mean(ranked[first], ranked[~first], epsilon, 0.1)
    assert interval_mean(values, epsilon, 0.1) == pytest.approx(expected, abs=1e-12)


def test_interval_mean_ignores_wild_values():
    values = np.r_[np.full(2000, 1e9), np.random.default_rng(0).normal(3, 1, 18_000)]
    assert interval_mean(values, 0.1, 0.05) == pytest.approx(3, abs=0.1)


def test_net_is_the_minimax_over_its_nets():
    x, epsilon, width = spins(edges(3, (0, 1, 0.2)), 600, 0.1), 0.15, 0.6
    ranked, first = x[np.lexsort(x.T)], first_half(len(x), 0)
    points = sorted(
        (w for axis in np.eye(2) for w in np.outer(0.1 * np.arange(-12, 13), axis)),
        key=lambda w: abs(w).sum(),
    )
    directions = [(math.cos(a), math.sin(a)) for a in np.arange(8) * math.pi / 4]
    rows = np.zeros((3, 3))
    for t in range(3):
        y, others = ranked[:, t], np.delete(ranked, t, axis=1)

        def worst(w, y=y, others=others):
            gradients = -(y / (1 + np.exp(y * (others @ w))))[:, None] * others
            scores = np.round(np.array(directions) @ gradients.T, 12)
            sizes = (abs(plain_interval_mean(s[first], s[~first], epsilon, 0.05)) for s in scores)
            return round(max(sizes), 10)

        rows[t, np.arange(3) != t] = min(points, key=worst) / 4
    assert rows.any()
    np.testing.assert_allclose(net(x, 1, epsilon, width=width), (rows + rows.T) / 2, atol=1e-12)


def test_net_recovers_a_matching_on_our_scale():
    truth = edges(6, (0, 1, 0.2), (2, 3, -0.2))
    assert np.abs(net(spins(truth, 20_000, 0.02), 1, 0.02) - truth).max() < 0.04


def test_yatracos_follows_its_definition_and_finds_the_truth():
    pairs, states = itertools.combinations(range(4), 2), list(itertools.product([-1, 1], repeat=4))
    candidates = [edges(4, (*pair, value)) for pair in pairs for value in (-0.3, 0.15, 0.3)]
    laws = np.exp([[s @ each @ s for s in np.array(states)] for each in candidates])
    laws /= laws.sum(axis=1, keepdims=True)
    sets = np.array([one > other + 1e-12 for one in laws for other in laws])
    for seed in range(6):
        x = spins(candidates[seed], 12, 0.2, seed)
        seen = np.array([(x == state).all(axis=1).mean() for state in states])
        gaps = np.abs(sets @ (laws - seen).T).max(axis=0).round(11)
        np.testing.assert_array_equal(yatracos(x, candidates), candidates[gaps.argmin()])
    found = yatracos(spins(candidates[3], 5000, 0.05), iter(candidates))
    np.testing.assert_array_equal(found, candidates[3])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: net(np.ones((999, 10)), 2, 0.1), "robust=True"),
        (lambda: net(np.ones((99, 3000)), 900, 0.1), "robust=True"),
        (lambda: yatracos(np.ones((9, 40)), [np.zeros((40, 40))]), "robust=True"),
        (lambda: yatracos(np.ones((9, 4)), itertools.repeat(np.zeros((4, 4)))), "robust=True"),
        (lambda: net(np.zeros((99, 3)), 1, 0.1), "row 0, column 0"),
        (lambda: net(np.ones((99, 3)), 1, 0.5), "one half"),
        (lambda: yatracos(np.ones((9, 3)), []), "empty"),
        (lambda: yatracos(np.ones((9, 3)), [np.zeros((2, 2))]), "shape"),
        (lambda: yatracos(np.ones((9, 3)), [np.triu(np.ones((3, 3)))]), "symmetric"),
        (lambda: interval_mean([1, 2, 3], 0.1, 0.05), "Too few"),
        (lambda: interval_mean([], 0, 0.05), "Too few"),
        (lambda: interval_mean(np.ones(99), 0.1, 1), "delta"),
        (lambda: interval_mean([np.nan] * 99, 0.1, 0.05), "finite"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()
