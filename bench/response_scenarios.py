"""Simulated logs whose responses vary, or pass through a marker that also drives the next dose."""

from dataclasses import dataclass

import numpy as np
from scipy import stats
from scipy.special import expit

from panel_scenarios import long_table

BURN_IN, PERIODS, START = 6, 12, 4

# What an intervention adds, given its last value, the last outcome, the segment and the period.
RESPONSES = {
    "constant": lambda a, last, y, s, t: a,
    "segment": lambda a, last, y, s, t: a * (0.2 + 1.5 * s),
    "state": lambda a, last, y, s, t: a * 2 * (y < 0),
    "fatigue": lambda a, last, y, s, t: a * (1 - 0.8 * last),
    "capped": lambda a, last, y, s, t: a * (1 - 0.8 * last),
    "novelty": lambda a, last, y, s, t: a * 2 * np.exp(-max(t, 0) / 4),
    "dose": lambda a, last, y, s, t: 2 * (1 - np.exp(-0.8 * a)),
}
# A marker from its index and a uniform number, and the form in which it acts.
MARKERS = {
    "marker": (lambda index, u: index + stats.norm.ppf(u), lambda x: x),
    "binary marker": (lambda index, u: 1.0 * (u < expit(index)), lambda x: 2 * x - 1),
    "count marker": (lambda index, u: stats.poisson.ppf(u, np.exp(0.5 + index / 2)), np.log1p),
}


@dataclass
class Log:
    """Reruns reuse its random numbers. Cells are (periods, units), with the burn-in first."""

    case: str
    seed: int
    units: int = 1500
    binary: bool = False
    """Whether the outcome is a yes or no, with the real one's mean for its log odds."""
    periods: int = PERIODS
    lasting: bool = False
    """Whether the intervention starts late and seldom, and is then kept up."""

    def __post_init__(self):
        rng, shape = np.random.default_rng(self.seed), (BURN_IN + PERIODS + 8, self.units)
        self.u, self.segment = rng.normal(size=self.units), 1 * (rng.random(self.units) < 0.3)
        self.uniforms = rng.random((3, *shape))
        self.y, self.a, self.marker = self.run()

    @property
    def frame(self):
        columns = {"segment": np.tile(self.segment, (self.periods, 1)), "y": self.y, "a": self.a}
        return long_table(**columns, **({"marker": self.marker} if self.case in MARKERS else {}))

    def run(self, plan=None, start=START, periods=None):
        """Outcomes, interventions and markers under a value, or `plan(t, last y, marker)`."""
        y, a, marker = cells = np.zeros((3, BURN_IN + (periods or self.periods), self.units))
        draw, form = MARKERS.get(self.case, (lambda *_: 0, lambda x: x))
        respond, u = RESPONSES.get(self.case, RESPONSES["constant"]), self.u
        for t in range(len(y)):
            noise, chance, level = self.uniforms[:, t]
            marker[t] = draw(0.5 * form(marker[t - 1]) + 0.5 * u - a[t - 1], level)
            index = u - 0.5 * y[t - 1]
            if self.case in MARKERS:
                index = -0.3 + 0.5 * u + form(marker[t])
            if plan is not None and t >= BURN_IN + start:
                a[t] = plan(t - BURN_IN, y[t - 1], marker[t]) if callable(plan) else plan
            elif self.lasting:
                a[t] = (t >= BURN_IN + START) & (chance < expit(index - 2.5)) | (a[t - 1] > 0)
            elif self.case == "dose":
                a[t] = 5 * expit(0.6 * index + 1.2 * stats.norm.ppf(chance))
            else:
                a[t] = (chance < expit(index)) & ~((self.case == "capped") & (a[t - 1] > 0))
            mean = 0.4 * y[t - 1] + 0.6 * u - 0.6 * form(marker[t])
            mean += respond(a[t], a[t - 1], y[t - 1], self.segment, t - BURN_IN)
            y[t] = noise < expit(mean - 0.7) if self.binary else mean + stats.norm.ppf(noise)
        return cells[:, BURN_IN:]

    def effect(self, first, second, start=START):
        """(periods from the start, units)."""
        return (self.run(first, start)[0] - self.run(second, start)[0])[start:]
