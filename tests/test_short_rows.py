"""With few sites, two sparse graphs can give one and the same fit."""

import pytest

import elsewise as ew
import scenarios


@pytest.mark.parametrize("sites", [4, 5])
def test_a_short_chain_finds_the_sparser_of_two_graphs(sites):
    study = scenarios.chain(6000, sites, seed=0)
    effect = ew.fit(study.x, **study.groups).effect({"a": 1}, {"a": -1})
    truth = (study.true_means(1) - study.true_means(-1)).mean()
    assert effect.estimate == pytest.approx(truth, abs=0.07)
    assert (effect.se < 0.05) == (sites > 4)  # Among four, either set of pairs may be unlinked.
