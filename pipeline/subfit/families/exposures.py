"""Offsets under the log link."""

import numpy as np

from subfit.arrays import Floats


def log_mean_exposure(offset: Floats, weight: Floats) -> float:
    largest = offset.max()
    return float(largest + np.log(np.average(np.exp(offset - largest), weights=weight)))
