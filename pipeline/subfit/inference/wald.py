"""Wald tests: of one estimate, and that several are all zero."""

import math
from statistics import NormalDist
from typing import Any

import numpy as np

from subfit.arrays import Floats

SINGULAR = 1e-12
"""An eigenvalue of the correlations under this share of the largest is rounding, and no degree of freedom."""


def z_test(estimate: float, variance: float, level: float) -> dict[str, Any]:
    """An estimate's fields in the result: its standard error, its test of zero and its interval."""
    error = math.sqrt(max(variance, 0))
    z = estimate / error if error else math.nan
    reach = -NormalDist().inv_cdf((1 - level) / 2) * error
    return {
        "estimate": estimate,
        "std_error": error,
        "z": z,
        "p_value": math.erfc(abs(z) / math.sqrt(2)),
        "ci_low": estimate - reach,
        "ci_high": estimate + reach,
    }


def wald(estimate: Floats, covariance: Floats) -> dict[str, Any]:
    """The fields of a `WaldTest`."""
    from scipy.special import chdtrc  # slow to import, and a plain fit has no joint test

    varies = covariance.diagonal() > 0
    if not varies.any():
        return {"statistic": None, "df": 0, "p_value": None}
    spread = np.sqrt(covariance.diagonal()[varies])
    values, vectors = np.linalg.eigh(covariance[np.ix_(varies, varies)] / spread / spread[:, None])
    firm = values > SINGULAR * values[-1]
    along = estimate[varies] / spread @ vectors[:, firm]
    statistic, df = float(along**2 @ (1 / values[firm])), int(firm.sum())
    return {"statistic": statistic, "df": df, "p_value": float(chdtrc(df, statistic))}
