"""Detecting deviating cells (DDC)."""

import numpy as np
import pandas as pd
from robpy.outliers import DDC


def wrong_cells(x):
    frame = pd.DataFrame(x)
    return lambda: np.abs(np.nan_to_num(DDC().fit(frame).standardized_residuals_))
