"""Paths and comparisons that many tests share."""

from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"
FLIGHTS = ROOT / "data" / "flights.parquet"
DELAYS = ["early", "on_time", "late", "very_late", "severe"]

needs_shared = pytest.mark.skipif(not SHARED.exists(), reason="needs data that is not distributed")


def column(result, name):
    """One field of every coefficient, with NaN for null."""
    return np.array([row[name] for row in result.to_dict()["coefficients"]], dtype=float)


def assert_same(result, truth, *, within=1e-4, errors=1e-4):
    """Estimates agree `within` so many standard errors, and standard errors to a relative `errors`."""
    ours, theirs = (fit.to_dict()["coefficients"] for fit in (result, truth))
    assert [(c["term"], c["status"]) for c in ours] == [(c["term"], c["status"]) for c in theirs]
    scale = column(truth, "std_error")
    np.testing.assert_allclose(
        column(result, "estimate") / scale, column(truth, "estimate") / scale, 0, within
    )
    np.testing.assert_allclose(column(result, "std_error"), scale, errors)
