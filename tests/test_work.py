"""How much work and memory the costly calls take, in counts and bytes rather than seconds."""

import tracemalloc
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

import elsewise as ew
import scenarios
from elsewise.graphical.missing import fitting, pieces
from elsewise.solve.samplers import Density, Gibbs
from elsewise.spec.conditionals import Conditionals


@pytest.fixture
def work(monkeypatch):
    """The rows that go through the loss, and those whose conditional means a chain averages."""
    counts, evaluate, run_chains = Counter(), Conditionals.evaluate, Conditionals.run_chains

    def counted_loss(self, x, **options):
        counts["evaluated"] += len(x)
        return evaluate(self, x, **options)

    def counted_chains(self, start, keys, **options):
        counts["averaged"] += len(start) * options.get("averaged", 0)
        return run_chains(self, start, keys, **options)

    monkeypatch.setattr(Conditionals, "evaluate", counted_loss)
    monkeypatch.setattr(Conditionals, "run_chains", counted_chains)
    return counts


def with_gaps(x, share):
    return np.where(np.random.default_rng(0).random(x.shape) < share, np.nan, x)


def test_a_fit_with_missing_cells_peaks_at_a_few_tables():
    study = scenarios.chain(40_000, 7)
    x = with_gaps(study.x, 0.1)
    ew.fit(x[:300], **study.known)  # Imports are not the fit's.
    tracemalloc.start()
    try:
        ew.fit(x, **study.known)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 10 * x.nbytes


@pytest.mark.parametrize("share", [0.001, 0.15])
def test_pieces_and_copies_made_on_each_pass_change_no_answer(monkeypatch, share):
    study = scenarios.chain(900, 3)
    x = with_gaps(study.x, share)
    monkeypatch.setattr(fitting, "_MOST_COPIES", 4)
    held = ew.fit(x, **study.known)
    monkeypatch.setattr(fitting, "_LEAST_COPIES", 4)
    monkeypatch.setattr(pieces, "_PIECE_CELLS", 0)
    monkeypatch.setattr(pieces, "_LEAST_PIECE_ROWS", 64)
    remade = ew.fit(x, **study.known)
    assert_allclose(remade.coupling, held.coupling, atol=1e-8)
    assert remade.effect({"a": 1}).se == pytest.approx(held.effect({"a": 1}).se, rel=1e-6)


@pytest.mark.parametrize("units", [300, 3000])
def test_the_passes_of_a_joint_fit_do_not_grow_with_the_units(work, units):
    study = scenarios.chain(units, 10)
    ew.fit(study.x, unit_fields=ew.Box(1), couplings=ew.Graph(study.labels > 0))
    assert work["evaluated"] / units <= 30


def test_a_sparse_combination_seldom_solves_every_choice(work):
    study = scenarios.chain(1500, 7)
    ew.fit(study.x, **study.groups, unit_fields=ew.SparseCombination(study.basis, 2, bound=2))
    assert work["evaluated"] / len(study.x) < 450


@pytest.mark.parametrize(("tied", "passes"), [(True, 1100), (False, 4000)])
def test_the_refits_of_a_joint_effect_take_few_passes(work, tied, passes):
    study = scenarios.chain(400, 7)
    sets = {"couplings": ew.Tied(study.labels)} if tied else {}
    fields = ew.Subspace(study.basis, bound=2)
    model = ew.fit(study.x, **study.groups, **sets, unit_fields=fields, method="joint")
    work.clear()
    assert model.effect({"a": 1}).se > 0
    assert work["evaluated"] / len(study.x) < passes


@pytest.mark.parametrize(
    ("low", "high", "curvature", "link"),
    [(-1.7, 1.7, 0, 0.1), (-3, 3, -0.5, -0.12), (-1.2, 1.2, 1, 0.1), (-1, 6, 0, 0.025)],
    ids=["flat", "bell", "two humps", "skewed"],
)
def test_means_on_an_interval_are_as_accurate_from_fewer_quadratures(
    work, low, high, curvature, link
):
    coupling, rows, samples = np.array([[curvature, link], [link, curvature]]), 300, 128
    density = Density((ew.Interval(low, high),) * 2, coupling, np.zeros((2, 0)))
    fields = np.random.default_rng(0).normal(-0.5, 0.5, (rows, 2))
    nodes, weights = np.polynomial.legendre.leggauss(40)
    grid = low + (high - low) * (np.dstack(np.meshgrid(nodes, nodes)).reshape(-1, 2) + 1) / 2
    base = (grid @ coupling * grid).sum(axis=1) + np.log(np.outer(weights, weights)).ravel()
    truth = softmax(fields @ grid.T + base, axis=1) @ grid

    sampler, start, keys = Gibbs(density, 1.5), np.zeros((rows, 2)), np.arange(rows, dtype="u8")
    found = sampler.means(start, keys, fields, samples=samples, seed=0)
    assert work.total() / rows < samples / 8
    plain = density.conditionals.run_chains(
        start, keys, sweeps=sampler.burn_in + samples, averaged=samples, seed=0, offset=fields
    )
    assert scenarios.rmse(found, truth) < scenarios.rmse(plain, truth)
    few = sampler.means(start[:5], keys[:5], fields[:5], samples=samples, seed=0)
    assert_allclose(few, found[:5], atol=1e-12)
