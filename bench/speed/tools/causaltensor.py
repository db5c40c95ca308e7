"""Nuclear-norm matrix completion beside unit and period effects, with a cross-validated penalty."""

import numpy as np
from causaltensor.cauest.MCNNM import MCNNMPanelSolver


def _completed(y):
    # Its own grid is set before the effects are taken out, and is slower and less accurate.
    rest = y - np.nanmean(y, axis=1, keepdims=True)
    largest = np.linalg.norm(np.nan_to_num(rest - np.nanmean(rest, axis=0)), 2)
    grid = list(largest / 3.0 ** np.arange(1, 5))
    solver = MCNNMPanelSolver(Z=np.isnan(y).astype(int))
    return solver.solve_with_cross_validation(np.nan_to_num(y), K=2, list_l=grid).baseline


def complete(panels):
    return lambda: np.array([_completed(y) for y in panels])
