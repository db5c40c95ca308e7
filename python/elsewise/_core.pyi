import numpy as np
from numpy.typing import NDArray

_Floats = NDArray[np.float64]
_Integers = NDArray[np.int64]

def project_on_box(fields: _Floats, bound: float, /) -> _Floats: ...
def project_on_span(
    fields: _Floats, weights: _Floats, basis: _Floats, chosen: _Integers | None, bound: float, /
) -> _Floats: ...
def choose_vectors(
    fields: _Floats, weights: _Floats, basis: _Floats, count: int, bound: float, /
) -> _Integers: ...
def project_on_labels(
    coupling: _Floats, weights: _Floats, labels: _Integers, bound: float, /
) -> _Floats: ...
def project_on_row_ball(
    coupling: _Floats, weights: _Floats, radius: float, bound: float, /
) -> _Floats: ...
def project_on_max_degree(
    coupling: _Floats, weights: _Floats, degree: int, bound: float, /
) -> _Floats: ...
