"""Results that version 0.1.0 wrote still open, print, report and predict."""

import json

import pandas as pd
import pytest

import subfit
from tests.support import ROOT

RELEASED = ROOT / "tests" / "released"

pytestmark = pytest.mark.parametrize(
    "family", ["adjacent", "baseline", "continuation", "cumulative", "mixture"]
)


def test_it_opens_prints_and_reports(family, tmp_path):
    path = RELEASED / f"{family}.json"
    stored, result = json.loads(path.read_text())["coefficients"], subfit.load(path)
    assert [(c.term, c.estimate, c.std_error) for c in result.document.coefficients] == [
        (c["term"], c["estimate"], c["std_error"]) for c in stored
    ]
    result.report(tmp_path / "report.html")
    for text in (result.summary(), (tmp_path / "report.html").read_text(encoding="utf-8")):
        assert [c["term"] for c in stored if c["term"].isidentifier() and c["term"] not in text] == []
    result.save(tmp_path / "again.json")
    assert subfit.load(tmp_path / "again.json").document.coefficients == result.document.coefficients


def test_it_gives_its_stored_predictions(family):
    rows = RELEASED / f"{'diamonds' if family == 'mixture' else 'flights'}.rows.parquet"
    stored = pd.read_parquet(RELEASED / f"{family}.predictions.parquet")
    predicted = subfit.load(RELEASED / f"{family}.json").predict(rows).to_pandas()
    pd.testing.assert_frame_equal(predicted[stored.columns], stored, rtol=1e-12, atol=1e-15)
