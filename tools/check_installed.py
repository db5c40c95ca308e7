"""Runs an example on an installed elsewise, between two of scikit-learn's threaded fits.

Each package brings its own copy of OpenMP, and the two must live in one process.
"""

import runpy
from importlib import metadata, resources
from pathlib import Path

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor

import elsewise as ew

CHECKOUT = Path(__file__).resolve().parents[1]


def boost() -> np.ndarray:
    x = np.random.default_rng(0).normal(size=(2000, 5))
    return HistGradientBoostingRegressor(max_iter=5).fit(x, x.sum(axis=1)).predict(x)


assert not Path(ew.__file__).is_relative_to(CHECKOUT / "python"), "this is the checkout's copy"
assert ew.__version__ == metadata.version("elsewise")
assert all(
    (resources.files(ew) / name).is_file()
    for name in ("py.typed", "__init__.pyi", "base/_core.pyi")
)
assert {"LICENSE", "NOTICE"} <= {path.name for path in metadata.files("elsewise")}

before = boost()
ours, ignoring = runpy.run_path(str(CHECKOUT / "examples" / "network.py"))["errors"]
assert ours < 0.6 * ignoring, (ours, ignoring)
assert np.array_equal(boost(), before)
