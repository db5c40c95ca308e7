from collections.abc import Sequence, Sized
from typing import Any, Protocol, type_check_only

import numpy as np
from numpy.typing import NDArray

from elsewise.base.arrays import Booleans, Floats, Integers, Keys

# What the core reads of the objects that it is given. Their classes document the layouts.
@type_check_only
class _Supports(Protocol):
    @property
    def names(self) -> Sequence[str | None]: ...
    @property
    def layout(self) -> Integers: ...
    @property
    def values(self) -> Floats: ...

@type_check_only
class _Conditionals(Protocol):
    @property
    def supports(self) -> _Supports: ...
    @property
    def starts(self) -> Integers: ...
    @property
    def sources(self) -> Integers: ...
    @property
    def coefficients(self) -> Floats: ...
    @property
    def basis(self) -> Floats: ...

@type_check_only
class _System(Protocol):
    @property
    def supports(self) -> _Supports: ...
    @property
    def random_effects(self) -> Sized: ...
    @property
    def averaged(self) -> Sequence[bool]: ...
    @property
    def equation_table(self) -> Integers: ...
    @property
    def term_table(self) -> Integers: ...

@type_check_only
class _Spans(Protocol):
    @property
    def ends(self) -> NDArray[np.int32]: ...
    @property
    def order(self) -> Integers | None: ...

class _Inputs(Protocol):
    @property
    def modes(self) -> Floats | None: ...
    @property
    def columns(self) -> Sequence[Floats]: ...
    @property
    def active(self) -> Booleans: ...
    @property
    def regressors(self) -> Floats: ...
    @property
    def weights(self) -> Floats | None: ...
    @property
    def precision(self) -> Floats | None: ...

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
def fill_gaps(values: Floats, backward: bool) -> Floats: ...
def hash_rows(x: Floats, /) -> Keys: ...
def column_major(x: Floats, /) -> Floats: ...
def gram(a: Floats, b: Floats | None = None) -> Floats: ...
def solve_submatrices(
    matrix: Floats, chosen: Booleans, weights: Floats, values: Floats, order: Integers, /
) -> tuple[Floats, Floats]: ...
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
    conditionals: _Conditionals,
    x: Floats,
    offset: Floats | None,
    weights: Floats | None,
    screening: bool,
    learned: int,
    wanted: Sequence[str],
) -> dict[str, Any]: ...
def gibbs(
    conditionals: _Conditionals,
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
    conditionals: _Conditionals,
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
    system: _System,
    parameters: Floats,
    inputs: _Inputs,
    spans: _Spans,
    known: Floats | None,
    wanted: Sequence[str],
    rule: Floats | None = None,
) -> dict[str, Any]: ...
def roll_panel(
    system: _System,
    parameters: Floats,
    inputs: _Inputs,
    spans: _Spans,
    random_effects: Floats,
    keys: Keys | None,
    seed: int,
    densities: bool,
) -> dict[str, Any]: ...
def sparse_errors(
    terms: Floats, slopes: Floats, coupling: Floats, bounds: Floats, most: int, /
) -> Floats: ...
