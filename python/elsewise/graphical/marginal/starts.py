"""A start for a model with both unknown edges and unknown factors."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from elsewise.graphical.marginal.edges import Edges
from elsewise.graphical.marginal.hypotheses import Hypothesis
from elsewise.graphical.marginal.trials import Trial

_MOST_COLUMNS = 60  # With more, no factor can pass for a few edges, and this would be slow.
_STEPS = 30


def can_split(trial: Trial, hypothesis: Hypothesis) -> bool:
    """Whether the model is a plain graph whose correlations can be inverted."""
    p = len(hypothesis.allowed)
    plain = not (hypothesis.basis.size or len(hypothesis.required))
    return (
        plain and bool(hypothesis.allowed.any()) and p <= min(_MOST_COLUMNS, trial.design.units / 4)
    )


def split_partial_correlations(bare: Trial, rank: int, penalty: float) -> Trial:
    """Fits from a split of the partial correlations into a low-rank part and a few large entries.

    Principal components are drawn towards the graph's own clusters, and the search then stays in a
    local optimum where edges and factors have swapped parts. Huber's loss ignores those entries.
    """
    design, modelled = bare.design, bare.layout.modelled
    ridged = design.correlation + 1e-8 * np.eye(len(design.correlation))
    precision = np.linalg.inv(ridged)[np.ix_(modelled, modelled)]
    sizes = np.sqrt(precision.diagonal())
    partial = -precision / np.outer(sizes, sizes)
    counted = design.can_couple(modelled[:, None], modelled)
    noise = 1 / math.sqrt(design.units)
    reach = max(noise, float(np.median(np.abs(partial[counted]))) / 4)

    low_rank = np.zeros_like(partial)
    for _ in range(_STEPS):
        winsorised = low_rank + np.clip(partial - low_rank, -reach, reach) * counted
        # Clipping makes eigenvalues tie, and LAPACK may then return none of a chosen few.
        values, vectors = np.linalg.eigh(winsorised)
        loadings = vectors[:, -rank:] * np.sqrt(values[-rank:].clip(1e-6))
        low_rank = loadings @ loadings.T

    t, u = np.nonzero(np.abs(partial - low_rank) > reach * math.sqrt(penalty))
    layout = replace(bare.layout, rank=rank, edges=Edges.singles(design, modelled[t], modelled[u]))
    start = layout.carry(bare.point, bare.layout)
    start[layout.spans["loadings"]] = (loadings * sizes[:, None]).T.ravel()
    return Trial.fit(design, layout, start)
