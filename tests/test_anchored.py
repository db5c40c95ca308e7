"""Steps taken on the pilot end at the whole table's optimum, in few passes over it."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

import elsewise as ew
from elsewise.data.blocks import Blocks
from elsewise.graphical.marginal import anchored
from studies import WIDE, wide

UNITS = 12_000


def test_a_factor_is_fitted_to_the_same_optimum_in_fewer_passes(monkeypatch):
    monkeypatch.setattr("elsewise.data.design._LEAST_PILOT_ROWS", 3000)
    rng = np.random.default_rng(0)
    hidden = rng.normal(size=(UNITS, 1))
    a = hidden / 2 + rng.logistic(size=(UNITS, 5)) > 0
    y = a / 2 + hidden / 2 + rng.normal(size=(UNITS, 5))
    frame = pd.DataFrame(np.hstack([a, y]))
    roles = {"interventions": {"a": [*range(5)]}, "outcomes": {"y": [*range(5, 10)]}}
    passes, total = [], Blocks.sum

    def counted(blocks, *args):
        passes[-1] += sum(len(getattr(b, "x", ())) for b in blocks.collect()) == UNITS
        return total(blocks, *args)

    monkeypatch.setattr(Blocks, "sum", counted)
    effects = []
    for columns in anchored._MOST_COLUMNS, 0:
        monkeypatch.setattr(anchored, "_MOST_COLUMNS", columns)
        passes.append(0)
        model = ew.fit(frame, **roles, unit_fields=ew.LowRank(1))
        effects.append(model.effect({"a": 1}, {"a": 0}).estimate)
    assert_allclose(*effects, atol=1e-4)
    assert passes[0] < 100 < passes[1]


def test_a_fit_in_a_flat_valley_does_not_depend_on_the_order_of_the_rows():
    """The covariate acts alike on every site, so its factor trades against the groups' own."""
    frame = wide(UNITS // 2)
    models = [ew.fit(f, **WIDE) for f in (frame, frame[::-1])]
    effects = [model.effect({"a": 1}, {"a": 0}) for model in models]
    assert_allclose(*([e.estimate, e.se, *e.interval()] for e in effects), rtol=0, atol=1e-6)
