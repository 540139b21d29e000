"""Fits of real data against R's (VGAM, ordinal, mixtools); see data/README.md."""

import json

import numpy as np
import pytest

import subfit
from tests.support import ROOT, SHARED

FOLDERS = {
    ROOT / "tests" / "reference": ROOT / "data",
    SHARED / "reference" / "cases": SHARED / "reference" / "data",
}
CASES = {}
for cases, data in FOLDERS.items():
    for path in sorted(cases.glob("*.json")):
        case = json.loads(path.read_text())
        CASES.setdefault(path.stem, {**case, "data": str(data / case["data"])})
CATEGORICAL = [name for name in CASES if "mixture" not in name]
FLIGHTS = [name for name in CATEGORICAL if name.startswith("flights")]


def compare(name, errors="model", **estimator):
    """The result; its largest distance from R's, in standard errors; and their largest relative gap."""
    case = CASES[name]
    job = {"data": {"path": case["data"]}, "model": case["model"], "estimator": estimator}
    result = subfit.run({**job, "inference": {"errors": errors}}).to_dict()
    ours, theirs = (
        {(c["term"], c.get("category"), c.get("component")): c for c in fit["coefficients"]}
        for fit in (result, case)
    )
    assert ours.keys() == theirs.keys()
    assert result["rows"]["used"] == case["rows_used"]
    field = "std_error" if errors == "model" else "std_error_robust"
    distance = np.max([abs(ours[k]["estimate"] - c["estimate"]) / c["std_error"] for k, c in theirs.items()])
    gap = np.max([abs(ours[k]["std_error"] / c[field] - 1) for k, c in theirs.items()])
    return result, distance, gap


@pytest.mark.parametrize("name", CATEGORICAL)
def test_exact_matches_r(name):
    result, distance, gap = compare(name, method="exact")
    assert result["method_used"] == "exact"
    assert distance < 1e-4
    assert gap < 1e-4
    assert result["log_likelihood"] == pytest.approx(CASES[name]["log_likelihood"], rel=1e-9)


@pytest.mark.parametrize("name", FLIGHTS)
def test_corrected_matches_r_by_subsampling(name):
    for seed in range(10):
        result, distance, gap = compare(name, sample_size=50_000, seed=seed)
        assert result["method_used"] == "corrected"
        assert 30_000 < result["sample"]["size"] < 70_000
        assert distance < 0.2
        assert gap < 0.03
        error = result["log_likelihood_error"]
        assert result["log_likelihood"] == pytest.approx(CASES[name]["log_likelihood"], abs=4 * error + 1e-4)


@pytest.mark.parametrize("name", [n for n in CASES if CASES[n]["coefficients"][0]["std_error_robust"]])
def test_robust_errors_match_r(name):
    assert compare(name, "robust", method="exact")[2] < 1e-4
    if name.startswith("flights"):
        result, _, gap = compare(name, "robust", sample_size=50_000)
        assert result["method_used"] == "corrected"
        assert gap < 0.05
