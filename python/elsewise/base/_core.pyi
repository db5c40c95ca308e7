from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from elsewise.base.arrays import Booleans, Floats, Integers, Keys
from elsewise.directed.kernel import Inputs
from elsewise.directed.system import System
from elsewise.spec.conditionals import Conditionals

def project_on_box(fields: Floats, bound: float, /) -> Floats: ...
def project_on_span(
    fields: Floats, weights: Floats, basis: Floats, chosen: Integers | None, bound: float, /
) -> Floats: ...
def choose_vectors(
    fields: Floats, weights: Floats, basis: Floats, count: int, bound: float, /
) -> Integers: ...
def project_on_labels(
    coupling: Floats, weights: Floats, labels: Integers, bound: float, /
) -> Floats: ...
def project_on_row_ball(
    coupling: Floats, weights: Floats, radius: float, bound: float, /
) -> Floats: ...
def project_on_max_degree(
    coupling: Floats, weights: Floats, degree: int, bound: float, /
) -> Floats: ...
def available_isas() -> list[str]: ...
def select_isa(name: str) -> None: ...
def selected_isa() -> str: ...
def thread_count() -> int: ...
def exp(x: Floats, /) -> Floats: ...
def expm1(x: Floats, /) -> Floats: ...
def log(x: Floats, /) -> Floats: ...
def log1p(x: Floats, /) -> Floats: ...
def profile_columns(
    columns: Sequence[Floats], rows: int, /
) -> list[tuple[int, float, float, float, float, bool]]: ...
def standardise_columns(
    columns: Sequence[Floats], rows: int, scales: Floats, /
) -> tuple[Floats, Booleans]: ...
def rank_integers(values: Integers, low: int, span: int, /) -> tuple[Integers, Integers]: ...
def arrange_rows(
    units: Integers, times: Integers, periods: Integers, length: int, width: int, /
) -> tuple[Integers, int]: ...
def gather_cells(columns: Floats, rows: Integers, /) -> Floats: ...
def hash_rows(x: Floats, /) -> Keys: ...
def column_major(x: Floats, /) -> Floats: ...
def gram(a: Floats, b: Floats | None = None) -> Floats: ...
def place_cells(
    levels: NDArray[np.uint8],
    scores: Floats,
    fitted: Floats,
    shares: Floats,
    precisions: Floats,
    bins_per_unit: Floats,
    level_count: int,
    bins: int,
    /,
) -> NDArray[np.uint16]: ...
def tally_places(places: NDArray[np.unsignedinteger], weights: Floats, size: int, /) -> Floats: ...
def total_places(places: NDArray[np.uint16], tables: Floats, /) -> Floats: ...
def loss(
    conditionals: Conditionals,
    x: Floats,
    offset: Floats | None,
    weights: Floats | None,
    screening: bool,
    learned: int,
    wanted: Sequence[str],
) -> dict[str, Any]: ...
def gibbs(
    conditionals: Conditionals,
    start: Floats,
    offset: Floats | None,
    free: Floats | None,
    keys: Keys,
    seed: int,
    sweeps: int,
    averaged: int,
) -> Floats: ...

ERROR_BINS: int
BINS_PER_FOLD: float
STRETCHES: list[float]

def posterior(
    conditionals: Conditionals,
    recorded: Floats,
    start: Floats,
    suspect: Floats,
    keys: Keys,
    seed: int,
    sweeps: int,
    averaged: int,
    edges: Integers,
    rates: Floats,
    sizes: Floats,
    tails: Floats,
    /,
) -> dict[str, Floats]: ...
def integrate_panel(
    system: System, parameters: Floats, inputs: Inputs, known: Floats | None, wanted: Sequence[str]
) -> dict[str, Any]: ...
def roll_panel(
    system: System,
    parameters: Floats,
    inputs: Inputs,
    traits: Floats,
    keys: Keys | None,
    seed: int,
    densities: bool,
) -> dict[str, Any]: ...
def sparse_errors(
    terms: Floats, slopes: Floats, pull: Floats, bounds: Floats, most: int, /
) -> Floats: ...
