"""Wald tests: of one estimate, and that several are all zero."""

import math
from typing import Any

import numpy as np

from subfit.arrays import Floats
from subfit.inference.reference import NORMAL, Reference

SINGULAR = 1e-12
"""An eigenvalue of the correlations under this share of the largest is rounding, and no degree of freedom."""


def z_test(estimate: float, variance: float, level: float, reference: Reference = NORMAL) -> dict[str, Any]:
    """An estimate's fields in the result: its standard error, its test of zero and its interval.

    An indefinite covariance can give a negative variance, and then there are none of these.
    """
    error = math.sqrt(variance) if variance >= 0 else math.nan
    z = estimate / error if error else math.nan
    reach = reference.reach(level) * error
    return {
        "estimate": estimate,
        "std_error": error,
        "z": z,
        "p_value": reference.p_value(z),
        "ci_low": estimate - reach,
        "ci_high": estimate + reach,
    }


def wald(
    contrasts: Floats, theta: Floats, covariance: Floats, reference: Reference = NORMAL
) -> dict[str, Any]:
    """The fields of a `WaldTest` that L theta = 0, for an L, (k, d), of full row rank.

    L V L' would square the ill conditioning of L, which is all that of the user's columns. So L is first
    made orthonormal, in units of theta's standard errors.

    A clustered V supports only so many hypotheses. Where it is singular or indefinite it says nothing of
    the true variance, so there is no statistic.
    """
    spread = np.sqrt(covariance.diagonal().clip(0))
    contrasts = contrasts[(contrasts * spread).any(axis=1)]
    if not len(contrasts):
        return {"statistic": None, "df": 0, "p_value": None}
    used = contrasts.any(axis=0) & (spread > 0)
    basis, factor = np.linalg.qr((contrasts * spread)[:, used].T)
    basis /= spread[used, None]
    values, vectors = np.linalg.eigh(basis.T @ covariance[np.ix_(used, used)] @ basis)
    firm = values > SINGULAR * values[-1]
    if reference.df is not None and reference.clustered and (len(contrasts) > reference.df or not firm.all()):
        return {"statistic": None, "df": len(contrasts), "p_value": None}
    along = _forward(factor.T, contrasts @ theta) @ vectors[:, firm]
    statistic, df = float(along**2 @ (1 / values[firm])), int(firm.sum())
    return {"statistic": statistic, "df": df, "p_value": reference.joint_p_value(statistic, df)}


def _forward(lower: Floats, right: Floats) -> Floats:
    """Forward substitution. A general solver would exchange rows whose scales are far apart."""
    solution = np.zeros(lower.shape[1])
    for k, row in enumerate(lower[: len(solution)]):
        solution[k] = (right[k] - row @ solution) / row[k]
    return solution
