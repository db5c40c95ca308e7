"""The sampler of true rows, against enumeration and quadrature."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats

import elsewise as ew
from elsewise.base import _core
from elsewise.data.rows import Rows
from elsewise.graphical.estimate import Parameters, pooled_conditionals
from elsewise.graphical.missing.inference import density_gradient
from elsewise.solve.posterior import MeasurementModel
from elsewise.spec.families import SupportTable

CHAINS = 600
ENDS = np.sinh(np.arange(-64, 65) / _core.BINS_PER_FOLD)


def model(supports, rng, owners=None):
    """A measured under one hidden factor, and the pooled field and coupling."""
    p = len(supports)
    owners = np.arange(p) if owners is None else np.array(owners)
    coupling = rng.uniform(-0.15, 0.15, (p, p)) * (owners[:, None] != owners)
    coupling += coupling.T - 0.8 * np.diag([not isinstance(s, ew.Levels) for s in supports])
    field, loadings = rng.normal(0, 0.3, p), rng.normal(0, 0.3, (p, 1))
    parameters = Parameters(field, sparse.csr_array(coupling), np.zeros((p, 0)), loadings)
    conditionals = pooled_conditionals(parameters, SupportTable.of(supports))
    return MeasurementModel.of(conditionals, owners, 0), field, coupling + loadings @ loadings.T / 2


def summarise(measured, record, *, suspect):
    rows = Rows(np.tile(np.array(record, float), (CHAINS, 1)), np.arange(CHAINS, dtype=np.uint64))
    posterior = measured.posterior(rows.x, rows.keys, np.full(CHAINS, suspect))
    summary = posterior.expectations()
    draws = np.vstack(list(posterior.draws(20)))
    return summary.mean.mean(axis=0), summary.chance.mean(axis=0), draws.mean(axis=0)


def weigh(states, field, coupling, likelihood):
    weights = np.exp(states @ field + (states @ coupling * states).sum(axis=1)) * likelihood
    return weights / weights.sum()


@pytest.mark.parametrize("record", [[1, 0, 1, -1, 1], [np.nan, 2, np.nan, np.nan, -1]])
def test_levels_and_categories_match_enumeration(isa, record):
    spin, three = ew.Levels([-1, 1]), ew.Levels([-1, 0, 2])
    measured, field, coupling = model(
        [spin, three, spin, spin, spin], np.random.default_rng(0), [0, 1, 2, 2, 3]
    )
    rates = np.array([0.2, 0.3, 0.25, 0])
    labels = [(-1, -1), (1, -1), (-1, 1)]
    choices = itertools.product(spin.values, three.values, labels, record[-1:])
    states = np.array([(a, b, *label, c) for a, b, label, c in choices])
    wrong = np.logical_or.reduceat(np.abs(states - record) > 0, [0, 1, 2, 4], axis=1)
    likelihood = np.where(wrong, rates / [1, 2, 2, 1], 1 - rates).prod(axis=1)
    weights = weigh(states, field, coupling, likelihood)

    mean, chance, drawn = summarise(replace(measured, rates=rates), record, suspect=True)
    np.testing.assert_allclose(mean, weights @ states, atol=0.01)
    np.testing.assert_allclose(chance, weights @ wrong, atol=0.005)
    np.testing.assert_allclose(drawn, weights @ states, atol=0.04)


@pytest.mark.parametrize("support", [ew.Interval(-1.5, 1.5), ew.Real()])
@pytest.mark.parametrize("record", [[1.2, -0.4, 0.5], [2.1, 1.0, -1.0]])
def test_wrong_numbers_match_quadrature(isa, support, record):
    measured, field, coupling = model([support] * 3, np.random.default_rng(1))
    sizes = np.diff(stats.norm(0.8, 0.6).cdf(ENDS)) / np.diff(ENDS) + 1e-12
    rate, reach = 0.3, 6 if support == ew.Real() else 1.5
    step = 2 * reach / 800
    grid = np.arange(-reach + step / 2, reach, step)
    values, masses = [], []
    for value in record[:2]:
        slab = rate * step * sizes[np.searchsorted(ENDS, value - grid) - 1]
        values.append(np.r_[value, grid])
        masses.append(np.r_[(1 - rate) * (abs(value) <= reach), slab])
    states = np.stack(np.meshgrid(*values, record[2], indexing="ij"), axis=-1).reshape(-1, 3)
    weights = weigh(states, field, coupling, np.outer(*masses).ravel())

    measured = replace(measured, rates=np.array([rate, rate, 0]), sizes=np.tile(sizes, (3, 1)))
    mean, chance, drawn = summarise(measured, record, suspect=True)
    np.testing.assert_allclose(mean, weights @ states, atol=0.015)
    np.testing.assert_allclose(chance, weights @ (states != record), atol=0.01)
    np.testing.assert_allclose(drawn, weights @ states, atol=0.04)


def test_chains_run_longer_where_missing_cells_pin_each_other():
    precision = np.linalg.inv([[1, 0.99, 0.7], [0.99, 1, 0.7], [0.7, 0.7, 1]])
    plain = Parameters(np.zeros(3), sparse.csr_array(-precision / 2), *np.zeros((2, 3, 0)))
    conditionals = pooled_conditionals(plain, SupportTable.of([ew.Real()] * 3))
    measured = MeasurementModel.of(conditionals, np.arange(3), 0)
    mean, _, drawn = summarise(measured, [np.nan, np.nan, 3], suspect=False)
    np.testing.assert_allclose([mean, drawn], [[2.1, 2.1, 3]] * 2, atol=0.05)


@given(st.integers(0, 1000), st.integers(1, 300))
def test_a_row_does_not_depend_on_its_neighbours(seed, count):
    rng = np.random.default_rng(seed)
    measured, *_ = model([ew.Levels([-1, 1]), ew.Interval(-2, 2), ew.Real(), ew.Real()], rng)
    measured = replace(measured, rates=np.array([0.1, 0.1, 0.1, 0]))
    x = np.column_stack([rng.choice([-1, 1], count), rng.normal(size=(count, 3))])
    suspect = rng.random(count) < 0.5
    x[rng.random(x.shape) < 0.2] = np.nan
    rows, kept = Rows.of(x), rng.random(count) < 0.3
    together = rows.expected(measured, suspect).x[kept]
    np.testing.assert_allclose(
        rows.take(kept).expected(measured, suspect[kept]).x, together, atol=1e-8
    )


def test_density_gradient_matches_differences():
    rng = np.random.default_rng(2)
    x = np.column_stack([rng.normal(size=(300, 3)), rng.integers(0, 5, 300), rng.random(300) < 0.5])
    x[:, :3] += rng.normal(size=(300, 1))
    fitted = ew.fit(
        x,
        support={3: ew.Levels(range(5))},
        unit_fields=ew.LowRank(rank=1),
        couplings=ew.Graph([(0, 2), (3, 4)]),
        condition_on=[2],
    )
    layout, point = fitted.fitted.estimates[0].layout, fitted.fitted.estimates[0].point
    rows, levels = fitted.fitted.rows.collect()[0].x[:6], fitted.fitted.encoder.supports[3]

    def log_density(at):
        q = layout.parameters(at)
        tabled = q.table_weights[3] @ levels.tables()[:, x[:6, 3].astype(int)]
        hidden = np.square(rows @ q.loadings).sum(axis=1) / 2
        return rows @ q.field + (rows @ q.coupling * rows).sum(axis=1) + hidden + tabled

    steps = 1e-5 * np.eye(len(point))
    expected = np.array([log_density(point + s) - log_density(point - s) for s in steps]).T / 2e-5
    found = [
        layout.chain(point, row) for row in density_gradient(layout.conditionals(point), rows, 1)
    ]
    np.testing.assert_allclose(np.diff(found, axis=0), np.diff(expected, axis=0), atol=1e-6)
