"""The Wald test that several estimates are all zero."""

from typing import Any

import numpy as np
from scipy.special import chdtrc

from subfit.arrays import Floats

SINGULAR = 1e-12
"""An eigenvalue of the correlations under this share of the largest is rounding, and no degree of freedom."""


def wald(estimate: Floats, covariance: Floats) -> dict[str, Any]:
    """The fields of a `WaldTest`."""
    varies = covariance.diagonal() > 0
    if not varies.any():
        return {"statistic": None, "df": 0, "p_value": None}
    spread = np.sqrt(covariance.diagonal()[varies])
    values, vectors = np.linalg.eigh(covariance[np.ix_(varies, varies)] / spread / spread[:, None])
    firm = values > SINGULAR * values[-1]
    along = estimate[varies] / spread @ vectors[:, firm]
    statistic, df = float(along**2 @ (1 / values[firm])), int(firm.sum())
    return {"statistic": statistic, "df": df, "p_value": float(chdtrc(df, statistic))}
