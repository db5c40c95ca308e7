"""With few sites, two sparse graphs can give one and the same fit."""

import pytest

import elsewise as ew
import scenarios


def effect_and_truth(units, sites):
    study = scenarios.chain(units, sites, seed=0)
    effect = ew.fit(study.x, **study.groups).effect({"a": 1}, {"a": -1})
    return effect, (study.true_means(1) - study.true_means(-1)).mean()


def test_three_sites_find_the_sparser_of_two_mirror_images():
    effect, truth = effect_and_truth(6000, 3)
    lower, upper = effect.interval()
    assert effect.estimate == pytest.approx(truth, abs=0.1)
    assert lower < truth < upper


def test_an_image_with_more_edges_does_not_widen_the_interval():
    effect, truth = effect_and_truth(6000, 4)
    assert effect.estimate == pytest.approx(truth, abs=0.07)
    assert effect.se < 0.05
