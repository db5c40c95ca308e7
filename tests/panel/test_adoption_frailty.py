import pytest

import elsewise as ew
import panel_scenarios


@pytest.mark.parametrize("seed", [1, 7])
def test_a_response_that_no_unit_differs_in_does_not_become_a_frailty(seed):
    study = panel_scenarios.staggered(seed, units=10000, periods=20)
    roles = {"unit": "unit", "time": "time", "outcomes": "y", "interventions": "a"}
    effect = ew.fit_panel(study.frame, **roles).effect({"a": 1}, {"a": 0}, start=study.start)
    assert abs(effect.estimate - study.truth) < 3 * effect.se < 0.08
