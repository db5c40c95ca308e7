"""What to do when Σ, which is fitted without constraint, comes out clearly below zero."""

from __future__ import annotations

import math

import numpy as np

from elsewise.base.arrays import Floats
from elsewise.data.design import Design
from elsewise.graphical.marginal.layout import Layout
from elsewise.graphical.marginal.objective import PooledLoss

_UNSEEN = 10  # A rise in the summed loss that the data cannot object to.


def positive_span(design: Design, layout: Layout, point: Floats) -> Floats | None:
    """The basis less each direction whose variance is well below zero, if there is one."""
    # In these coordinates the scores are white, so a variance has a standard error near √(2/n).
    spread, axes = np.linalg.eigh(layout.basis.T @ design.correlation @ layout.basis)
    root = axes * np.sqrt(np.maximum(spread, 1e-12))
    variances, directions = np.linalg.eigh(root.T @ layout.covariance(point) @ root)
    kept = variances > -8 * math.sqrt(2 / design.units) - 0.05
    return None if kept.all() else layout.basis @ np.linalg.inv(root).T @ directions[:, kept]


def lifted(design: Design, layout: Layout, point: Floats) -> Floats:
    """With the variances that the loss cannot see raised until Σ is positive semidefinite.

    Those are the variances of given columns, and of interventions whose effect is so large that
    the outcomes give them away. The prior leaves them too low, which is no fault of the basis.
    """
    unseen = ~design.supports.modelled
    unseen[design.encoder.positions(design.roles.interventions.names)] = True
    loose = ~layout.basis[~unseen | design.continuous].any(axis=0)
    if loose.all() or not loose.any() or positive_span(design, layout, point) is None:
        return point
    covariance = layout.covariance(point)
    own, across = np.ix_(loose, loose), covariance[np.ix_(loose, ~loose)]
    variances, axes = np.linalg.eigh(covariance[np.ix_(~loose, ~loose)])
    explained = across @ axes[:, variances > 0] / np.sqrt(variances[variances > 0])
    left, axes = np.linalg.eigh(covariance[own] - explained @ explained.T)
    covariance[own] -= (axes * left.clip(max=0)) @ axes.T
    raised = point.copy()
    raised[layout.spans["covariance"]] = covariance[np.tril_indices(len(covariance))]
    objective = PooledLoss(design, layout)
    before, after = (
        objective.evaluate(each, curvature=False).value - objective.ridge @ each**2 / 2
        for each in (point, raised)
    )
    return raised if design.units * (after - before) < _UNSEEN else point
