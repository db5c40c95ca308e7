"""Our side of every race, through public names only."""

import subprocess
import sys

import numpy as np
import pandas as pd
from scipy import sparse

import elsewise as ew

SPINS = ew.Levels([-1, 1])
PANEL = {"unit": "unit", "time": "time", "outcomes": ["y"]}


def ising(x):
    return lambda: ew.fit(x, unit_fields=ew.Shared()).coupling


def plain(x):
    return lambda: ew.fit(x).coupling


def plain_on_clean(x, clean):
    return plain(clean)


def robust(x, clean):
    return lambda: ew.fit(x, robust=True).coupling


def dense_screening(x, field, coupling):
    def call():
        loss = ew.screening_loss(x, field, coupling, SPINS)
        gradient = loss.coupling_gradient
        return loss.value, loss.field_gradient, gradient.data if is_sparse else gradient

    is_sparse = sparse.issparse(coupling)
    return call


def sparse_screening(x, field, coupling):
    return dense_screening(x, field, sparse.csr_array(coupling))


def spins(field, coupling, sweeps, support=SPINS):
    coupling = sparse.csr_array(coupling)
    return lambda: ew.sample(field, coupling, support, sweeps=sweeps)


def truncated(field, coupling, sweeps):
    return spins(field, coupling, sweeps, ew.Interval(-1, 1))


def joint(x, basis):
    def call():
        sets = {"unit_fields": ew.Subspace(basis, bound=1), "couplings": ew.RowBall(1)}
        model = ew.fit(x, **sets, method="joint", loss="screening", diagonal=False)
        return model.unit_field, model.coupling

    return call


def _panel_effect(frame, start, **options):
    model = ew.fit_panel(frame, **PANEL, interventions=["a"], **options)
    return model.effect({"a": 1}, {"a": 0}, start=start)


def default_panel(start, options=None, **columns):
    frame = pd.DataFrame(columns)

    def call():
        effect = _panel_effect(frame, start, **options or {})
        return effect.estimate, effect.se

    return call


def lagged_panel(**inputs):
    return default_panel(**inputs, options={"lags": 1, "factors": 0})


def effect_and_coefficient(**columns):
    """The effect is found for its cost, though the other tools give only a coefficient."""
    frame = pd.DataFrame(columns)

    def call():
        model = ew.fit_panel(frame, **PANEL, interventions=["a"])
        model.effect({"a": 1}, {"a": 0}).interval()
        found = model.coefficients.set_index("term").loc["a"]
        return found["estimate"], found["se"]

    return call


def _observed_effect(frame):
    return ew.fit_panel(frame, **PANEL, interventions=["a"]).effect("observed", {"a": 0})


def by_exposure(**columns):
    frame = pd.DataFrame(columns)
    return lambda: _observed_effect(frame).by_exposure["estimate"].to_numpy()


def on_the_treated(**columns):
    frame = pd.DataFrame(columns)
    return lambda: ((effect := _observed_effect(frame)).estimate, effect.se)


def awkward_panel(awkward, balanced):
    frame = pd.DataFrame(awkward, columns=["unit", "time", "y", "a"])
    frame["a"] = "arm " + frame["a"].astype(str)
    plans = {"a": "arm 1"}, {"a": "arm 0"}
    return lambda: ew.fit_panel(frame, **PANEL, interventions=["a"]).effect(*plans).se


def balanced_panel(awkward, balanced):
    return awkward_panel(balanced, balanced)


def real_panel(balanced, **columns):
    frame, outcomes = pd.DataFrame(columns), [name for name in columns if name.startswith("y")]
    given = [name for name in columns if name not in ("unit", "time", *outcomes)]
    plans = dict.fromkeys(given, 1), dict.fromkeys(given, 0)
    roles = PANEL | {"outcomes": outcomes, "interventions": given}
    return lambda: ew.fit_panel(frame, **roles).effect(*plans, outcome="y").se


def balanced_real_panel(balanced, **awkward):
    return real_panel(None, **dict(zip(("unit", "time", "y", "a"), balanced.T, strict=True)))


def unit_effects(**columns):
    frame = pd.DataFrame(columns)
    return lambda: _panel_effect(frame, None).by_unit.sort_values("unit")["estimate"].to_numpy()


def complete(panels):
    unit, time = np.indices(panels.shape[1:]).reshape(2, -1)
    frames = [pd.DataFrame({"unit": unit, "time": time, "y": y.ravel()}) for y in panels]
    return lambda: np.reshape(
        [ew.fit_panel(f, **PANEL).impute()["y"] for f in frames], panels.shape
    )


def wrong_cells(x):
    return lambda: ew.correct_errors(x, covariates=list(range(x.shape[1])), clean=None).probability


def impute(x):
    return lambda: ew.fit(x).impute()


def startup():
    return lambda: subprocess.check_call([sys.executable, "-c", "import elsewise"])
