"""The directed fit of real outcomes: spreading effects, noise, blanks, subgroups and refusals."""

import numpy as np
import pytest
from scipy.special import expit

import elsewise as ew
import scenarios
import sites

SITES = 8
GROUPS = {"interventions": {"a": range(SITES)}, "outcomes": {"y": range(SITES, 2 * SITES)}}
PLANS = {"a": 1}, {"a": 0}


def coupled(size, seed, *, pull=0.4, units=3000):
    """Rows and the true effect, where each outcome follows its own cause and its neighbours."""
    rng = np.random.default_rng(seed)
    spread = np.linalg.inv(np.eye(SITES) - pull * (np.eye(SITES, k=1) + np.eye(SITES, k=-1)))
    hidden = 0.4 * rng.normal(size=(units, 1))
    a = hidden + rng.normal(size=(units, SITES))
    y = (size * a - hidden) @ spread + rng.normal(size=a.shape) @ np.linalg.cholesky(spread).T
    return np.hstack([a, y]), size * spread.sum() / SITES


@pytest.mark.parametrize("size", [3, 10, 1000])
@pytest.mark.parametrize("seed", range(2))
def test_a_strong_effect_that_spreads_is_as_well_known_as_the_noise_allows(size, seed):
    x, truth = coupled(size, seed)
    effect = ew.fit(x, **GROUPS).effect(*PLANS)
    assert abs(effect.estimate - truth) < 3 * effect.se < 0.3


@pytest.mark.parametrize("seed", range(6))
def test_a_weak_effect_that_spreads(seed):
    x, truth = coupled(0.3, seed)
    assert ew.fit(x, **GROUPS).effect(*PLANS).estimate == pytest.approx(truth, rel=0.15)


def test_uneven_noise_is_not_taken_for_spreading():
    rng = np.random.default_rng(0)
    hidden = rng.normal(size=(2000, 1))
    a = hidden + rng.normal(size=(2000, SITES))
    y = 3 * a + hidden + rng.normal(size=a.shape) * np.linspace(0.6, 1.6, SITES)
    effect = ew.fit(np.hstack([a, y]), **GROUPS).effect(*PLANS)
    assert abs(effect.estimate - 3) < 3 * effect.se < 0.055


def test_a_spreading_effect_survives_saving(tmp_path):
    model = ew.fit(coupled(10, 0, units=1000)[0], **GROUPS)
    model.save(tmp_path / "model")
    assert ew.load(tmp_path / "model").effect(*PLANS).se == model.effect(*PLANS).se


def test_a_narrow_interval_far_from_zero_prints_with_its_width():
    effect = ew.fit(coupled(1000, 0, pull=0)[0], **GROUPS).effect(*PLANS)
    shown = repr(effect).rpartition("(")[2].rstrip(")").split(", ")
    assert [float(end) for end in shown] == pytest.approx(effect.interval(), abs=effect.se / 4)
    assert all(end in effect._repr_html_() for end in shown)


def effects(case, seeds):
    for seed in seeds:
        x, roles, truth = sites.CASES[case](np.random.default_rng(seed))
        yield ew.fit(x, **roles).effect(*PLANS), truth


@pytest.mark.parametrize("case", ["correlated noise", "correlated noise, shuffled"])
def test_correlated_noise_is_not_taken_for_spreading(case):
    errors = [effect.estimate - truth for effect, truth in effects(case, range(10))]
    assert scenarios.rmse(np.array(errors), 0) < 0.07


@pytest.mark.parametrize("count", [3, 4])
@pytest.mark.parametrize(
    "links",
    [
        "spillover on a line",
        "spillover on a line, shuffled",
        "spillover onward",
        "coupled",
        "coupled, shuffled",
    ],
)
def test_few_sites_span_every_account_of_their_links(count, links):
    for effect, truth in effects(f"{count} sites, {links}", range(3)):
        lower, upper = effect.interval(0.99)
        assert lower < truth < upper


def test_spreading_that_barely_dies_away_is_not_the_best_account():
    ((effect, truth),) = effects("4 sites, coupled", [5027])
    assert effect.estimate == pytest.approx(truth, abs=0.5)


def test_four_yes_or_no_outcomes_span_either_set_of_links():
    for effect, truth in effects("4 sites, binary spillover on a ring, shuffled", range(3)):
        lower, upper = effect.interval(0.99)
        assert lower < truth < upper


def test_weak_links_in_no_order_are_found_together():
    errors = [e.estimate - t for e, t in effects("6 sites, binary spillover, shuffled", range(6))]
    assert abs(np.mean(errors)) < 0.035


@pytest.mark.parametrize("spill", [0.1, -0.1])
def test_the_interval_spans_spillovers_too_weak_to_place(spill):
    covered = 0
    for seed in range(4):
        x, roles, truth = sites.sites(np.random.default_rng(seed), 20, spill=spill, shuffled=True)
        lower, upper = ew.fit(x, **roles).effect(*PLANS).interval()
        covered += lower < truth < upper < lower + 0.6
    assert covered >= 3


def test_a_spillover_to_every_site_is_refused():
    x, roles, _ = sites.sites(np.random.default_rng(0), 5)
    x[:, 5:] += 0.5 * x[:, :5].sum(axis=1, keepdims=True)
    with pytest.raises(ValueError, match="reaches every site"):
        ew.fit(x, **roles).effect(*PLANS)


def test_an_unordered_network_carries_spillovers_and_spreading_at_once():
    x, roles, truth = sites.sites(np.random.default_rng(0), 20, spill=0.3, pull=0.2, shuffled=True)
    effect = ew.fit(x, **roles).effect(*PLANS)
    assert abs(effect.estimate - truth) < 3 * effect.se < 0.3


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("2 sites, spillover onward", "with two sites"),
        ("2 sites, binary spillover", "with two sites"),
        ("3 sites, binary spillover onward", "with three sites"),
        ("3 sites, spillover on a ring", "reaches every site"),
        ("3 sites, coupled on a ring", "reaches every site"),
        *((case, "fit_panel") for case in sites.CASES if "feedback" in case),
        ("proxies 0", "share too little"),
        ("proxies 0.1", "share too little"),
        ("proxies of something else", "do not predict the interventions"),
    ],
)
def test_what_the_table_cannot_identify_is_refused_even_after_saving(case, message, tmp_path):
    x, roles, _ = sites.CASES[case](np.random.default_rng(0))
    ew.fit(x, **roles).save(tmp_path / "model", keep_data=False)
    with pytest.raises(ValueError, match=message):
        ew.load(tmp_path / "model").effect(*PLANS, data=x)


def test_two_sites_are_answered_once_their_links_are_stated():
    x, roles, _ = sites.sites(np.random.default_rng(0), 2)
    effect = ew.fit(x, **roles, couplings=ew.Graph([(0, 2), (1, 3)])).effect(*PLANS)
    assert abs(effect.estimate - 1) < 3 * effect.se < 0.2


@pytest.mark.parametrize("support", [scenarios.SPINS, ew.Interval(-1, 1)])
def test_a_chain_is_not_taken_for_feedback(support):
    study = scenarios.chain(20_000, 5, support=support)
    assert (
        ew.fit(study.x, **study.groups).effect({"a": 1}, {"a": -1}, data=study.x[:100]).estimate > 0
    )


@pytest.mark.parametrize("cause", ["chance", "intervention", "outcome"])
def test_a_skewed_confounder_with_blanks(cause):
    found = [effect.estimate for effect, _ in effects(f"log-normal, blank by {cause}", range(12))]
    assert np.mean(found) == pytest.approx(1, abs=0.035)


def test_the_error_with_proxies_is_that_of_the_jackknife():
    x, told = scenarios.proxies(1, 400)
    x = np.column_stack([x, x[:, 0] + np.random.default_rng(1).normal(size=len(x))])
    x[:, 1] += x[:, 0] ** 2 * np.random.default_rng(2).normal(size=len(x)) / 3

    def effect(rows):
        return ew.fit(rows, **told).effect({0: 1}, {0: 0}).overall

    some = [effect(np.delete(x, np.s_[k::100], axis=0)).estimates for k in range(100)]
    assert effect(x).variances == pytest.approx(99 * np.var(some), rel=0.3)


def segments(kind, seed, n=4000):
    """Rows, roles, and a segment in which the effect is 0.5, where elsewhere it is −0.2."""
    rng = np.random.default_rng(seed)
    segment, u = rng.random((n, 1)) < 0.3, rng.normal(size=(n, 1))
    a = rng.random((n, 6 if "sites" in kind else 1)) < expit(u + segment)
    field = np.where(segment, 0.5, -0.2) * a + u + segment
    y = field + rng.normal(size=a.shape)
    truths = 0.5, -0.2
    if "binary" in kind:
        y, gains = (
            rng.random(a.shape) < expit(field),
            expit(field + (1 - a) * np.where(segment, 0.5, -0.2)),
        )
        gains = gains - expit(u + segment)
        truths = gains[segment[:, 0]].mean(), gains[~segment[:, 0]].mean()
    x, roles, _ = sites.grouped(a, y, None)
    if "adjusted" in kind:
        x, roles = np.hstack([x, u]), roles | {"unit_fields": ew.Shared()}
    if kind == "proxies":
        x, roles = np.hstack([x, u + rng.normal(size=(n, 3))]), roles | {"proxies": [2, 3, 4]}
    return np.hstack([x, segment]), roles, segment[:, 0], truths


@pytest.mark.parametrize(
    "kind", ["adjusted", "sites", "proxies", "binary adjusted", "binary sites"]
)
@pytest.mark.parametrize("blank", [0, 0.05])
def test_a_segment_gets_an_effect_of_its_own(kind, blank):
    x, roles, segment, truths = segments(kind, 0)
    x[:, :-1][np.random.default_rng(1).random(x[:, :-1].shape) < blank] = np.nan
    model = ew.fit(x, **roles)
    for units, truth in zip((segment, ~segment), truths, strict=True):
        effect = model.effect(*PLANS, units=units)
        assert abs(effect.estimate - truth) < 3 * effect.se < np.ptp(truths) / 1.5
    whole, chosen = model.effect(*PLANS), model.effect(*PLANS, units=segment | True)
    assert (chosen.estimate, chosen.se) == pytest.approx((whole.estimate, whole.se))


def test_a_segment_s_error_matches_its_spread():
    found = []
    for seed in range(60):
        x, roles, segment, _ = segments("adjusted", seed, n=1000)
        effect = ew.fit(x, **roles).effect(*PLANS, units=segment)
        found.append((effect.estimate, effect.se))
    assert np.mean(found, axis=0)[1] == pytest.approx(np.std(found, axis=0)[0], rel=0.2)
