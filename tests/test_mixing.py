import itertools
import math

import numpy as np
import pytest
from scipy.special import comb, softmax

import elsewise as ew
from elsewise.solve import mixing
from elsewise.solve.samplers import Density, Enumeration, Gibbs, Tempering

SPINS = ew.Levels([-1, 1])


def density(coupling, support=SPINS):
    return Density((support,) * len(coupling), coupling, np.zeros((len(coupling), 0)))


def clique(p, strength):
    return strength * (1 - np.eye(p)) / (2 * p)


def chosen(coupling, support=SPINS):
    return mixing.choose_sampler(density(coupling, support), np.zeros(len(coupling)))


def enumerated(coupling, field, levels=(-1, 1)):
    states = np.array(list(itertools.product(levels, repeat=len(field))))
    return softmax(states @ field + (states @ coupling * states).sum(axis=1)) @ states


def answers(sampler, field, start, rows=400):
    """The mean over rows of `means` and of `draw`, all begun at one corner."""
    start, fields = np.full((rows, len(field)), float(start)), np.tile(field, (rows, 1))
    keys = np.arange(rows, dtype=np.uint64)
    means = sampler.means(start, keys, fields, samples=16, seed=0)
    return means.mean(axis=0), sampler.draw(start, keys, fields, seed=1).mean(axis=0)


@pytest.mark.parametrize(
    ("p", "strength", "kind"),
    [(8, 0.3, Gibbs), (15, 1.3, Gibbs), (8, 4.0, Enumeration), (15, 3.0, Tempering)],
)
def test_answers_match_enumeration_from_the_wrong_mode(p, strength, kind):
    coupling, field = clique(p, strength), np.full(p, 0.5 / p)
    sampler, truth = chosen(coupling), enumerated(coupling, field)
    means, draws = answers(sampler, field, start=-1, rows=1500)
    assert type(sampler) is kind
    np.testing.assert_allclose(means, truth, atol=0.04)
    np.testing.assert_allclose(draws, truth, atol=0.1)


def test_a_plain_chain_of_capped_length_would_be_stuck_there():
    coupling, field = clique(15, 3.0), np.full(15, 0.5 / 15)
    means, _ = answers(Gibbs(density(coupling), 50), field, start=-1)
    assert means.max() < -0.9 < 0.4 < enumerated(coupling, field).min()


def test_tempering_weighs_the_modes_of_many_outcomes():
    p, field = 40, 0.012
    totals = np.arange(-p, p + 1, 2)
    weights = np.log(comb(p, np.arange(p + 1))) + field * totals + totals**2 / p
    means, _ = answers(chosen(clique(p, 2.0)), np.full(p, field), start=-1, rows=200)
    assert means.mean() == pytest.approx(softmax(weights) @ totals / p, abs=0.06)


def test_modes_of_mixed_sign_in_separate_blocks_are_found():
    signs = np.random.default_rng(0).choice([-1, 1], 14)
    coupling = np.kron(np.eye(2), clique(7, 5.0)) * np.outer(signs, signs)
    field = signs * np.repeat([0.08, -0.04], 7)
    means, _ = answers(chosen(coupling), field, start=1)
    np.testing.assert_allclose(means, enumerated(coupling, field), atol=0.06)


def test_couplings_that_cancel_need_no_long_chain():
    coupling = -clique(20, 2.0)
    assert density(coupling).feedback > 1
    assert chosen(coupling).relaxation < 2


def test_a_nearly_singular_real_pair_gets_its_true_relaxation_time():
    coupling = np.array([[-0.5, 0.495, 0], [0.495, -0.5, 0.01], [0, 0.01, 0]]) * 50
    coupling[1, 2] = coupling[2, 1] = 0.01
    mixed = Density((ew.Real(), ew.Real(), SPINS), coupling, np.zeros((3, 0)))
    sampler = mixing.choose_sampler(mixed, np.zeros(3))
    field = np.array([0.5, 0.5, 0])
    means, _ = answers(sampler, field, start=-1)
    assert means[:2] == pytest.approx(np.linalg.solve(-2 * coupling[:2, :2], field[:2]), abs=0.06)


def test_every_sampler_reads_base_weights_and_constants_alike():
    levels = ew.Levels([-1, -0.2, 0.3, 1, 1.5])
    weights = np.random.default_rng(0).normal(0, 0.5, (4, 2))
    coupling = np.pad(clique(3, 0.8) - 0.2 * np.eye(3), (0, 1))
    model, field = Density((levels,) * 3 + (None,), coupling, weights), np.array([0.3, -0.2, 0, 0])
    start, keys = np.tile([1.0, 1, 1, 0], (2000, 1)), np.arange(2000, dtype=np.uint64)
    exact, gibbs, tempered = (
        sampler.means(start, keys, np.tile(field, (2000, 1)), samples=20, seed=0).mean(axis=0)
        for sampler in (Enumeration(model), Gibbs(model, 2), Tempering(model, 2, (1, 0.5, 0.2)))
    )
    np.testing.assert_allclose([gibbs, tempered], [exact, exact], atol=0.02)


def test_a_tempered_answer_depends_on_its_own_row_alone():
    sampler = Tempering(density(clique(15, 3.0)), 5, (1, 0.6, 0.3))
    fields = np.random.default_rng(0).normal(0, 0.1, (50, 15))
    start, keys = np.sign(fields), np.arange(50, dtype=np.uint64)
    every = sampler.means(start, keys, fields, samples=8, seed=0)
    few = sampler.means(start[:6:-3], keys[:6:-3], fields[:6:-3], samples=8, seed=0)
    np.testing.assert_array_equal(few, every[:6:-3])


def test_a_model_that_nothing_mixes_is_refused(monkeypatch):
    monkeypatch.setattr(mixing, "_relaxation", lambda *_: math.inf)
    with pytest.raises(ew.ConvergenceError, match="strongly coupled"):
        chosen(clique(15, 3.0))


def test_a_counterfactual_crosses_to_the_mode_that_the_plan_favours():
    """Ten outcomes move as one, and a chain begun at the observed ones would stay there."""
    p, rng = 10, np.random.default_rng(0)
    states = np.array(list(itertools.product([-1, 1], repeat=p)))
    heights = (states @ clique(p, 2.6) * states).sum(axis=1)
    dose = rng.choice([-1, 1], 3000)
    chances = softmax(0.06 * dose[:, None] * states.sum(axis=1) + heights, axis=1)
    drawn = states[(chances.cumsum(axis=1) < rng.random((3000, 1))).sum(axis=1)]
    labels = np.pad(1 - np.eye(p, dtype=int), (1, 0), constant_values=2)
    labels[0, 0] = 0
    model = ew.fit(
        np.column_stack([dose, drawn]),
        interventions=[0],
        outcomes=list(range(1, p + 1)),
        unit_fields=ew.Shared(),
        couplings=ew.Tied(labels),
    )
    coupling = model.coupling
    truth = enumerated(coupling[1:, 1:], model.unit_field[0, 1:] + 2 * coupling[0, 1:])
    assert np.abs(model.counterfactual({0: 1}).mean - truth).max() < 1e-8
