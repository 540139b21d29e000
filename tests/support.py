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


def named(result, field="estimate"):
    return {(c["term"], c["category"]): c[field] for c in result.to_dict()["coefficients"]}


def assert_close(found, truth, bound):
    """Each gap is within its bound. NaN or null anywhere fails, and so does having nothing to compare."""
    found, truth, bound = (np.asarray(each, float) for each in (found, truth, bound))
    assert found.shape == truth.shape
    assert found.size, "nothing was compared"
    assert all(np.isfinite(each).all() for each in (found, truth, bound)), f"not finite: {found}, {truth}"
    gap = np.abs(found - truth)
    assert (gap <= bound).all(), f"{np.max(gap / (bound + 1e-300)):.3g} times the bound: {found}, {truth}"


def paired(result, truth):
    """A function from a field to its values in each fit, for the coefficients that both have as ok."""
    ours, theirs = (
        [(c["term"], c["category"], c["component"], c["status"]) for c in fit.to_dict()["coefficients"]]
        for fit in (result, truth)
    )
    assert ours == theirs
    ok = np.array([status == "ok" for *_, status in theirs])
    return lambda field: (column(result, field)[ok], column(truth, field)[ok])


def assert_same(result, truth, *, within=1e-4, errors=1e-4):
    """Estimates agree `within` so many of the truth's standard errors, and those to a relative `errors`."""
    both = paired(result, truth)
    scale = both("std_error")[1]
    assert_close(*both("estimate"), within * scale)
    assert_close(*both("std_error"), errors * scale)
