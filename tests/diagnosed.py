"""What holds of any diagnosis."""

import re

from matplotlib.figure import Figure


def assert_sound(diagnosis):
    checks = list(diagnosis)
    assert len(checks) == 8
    assert not re.search(r"\b(nan|inf)\b", repr(diagnosis))
    for check in checks:
        assert check.verdict.endswith(".")
        ax = Figure().subplots()
        assert check.plot(ax) is ax
        assert ax.has_data() or ax.texts or check.title == "Sensitivity"


def figures(found, scale=1):
    """A figure from each check, with the outcome divided by `scale`."""
    return [
        found.placebo.p_value,
        found.placebo.effects[0].estimate / scale,
        found.prediction.rmse / scale,
        *(error / scale for error in found.prediction.baselines.values()),
        found.dependence.correlations[0].estimate,
        found.confounding.other.estimate / scale,
        found.confounding.other.reach / scale,
        found.confounding.share,
        found.sensitivity.to_erase,
        found.overlap.rare[0],
    ]
