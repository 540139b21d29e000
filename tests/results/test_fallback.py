"""The result says why `corrected` finished as `exact`."""

from typing import get_args

import pytest

from subfit.estimators import Fallback
from tests.support import ROOT
from tests.tables import clean, fit

ONE_LINE_AS_TWO = {"formula": "a ~ b", "family": "mixture", "components": 2, "starts": 4, "sample_size": 2000}


@pytest.mark.parametrize(
    ("rows", "keys", "method_used", "fallback"),
    [
        pytest.param(2000, {"sample_size": None}, "exact", "small_data", id="cheap to fit exactly"),
        pytest.param(2000, {}, "exact", "small_data", id="fewer rows than the sample"),
        pytest.param(60_000, {}, "corrected", None, id="certified"),
        pytest.param(20_000, ONE_LINE_AS_TWO, "exact", "weak_maximum", id="a component too many"),
        pytest.param(2000, {"method": "exact", "sample_size": None}, "exact", None, id="exact by choice"),
    ],
)
def test_fallback(rows, keys, method_used, fallback):
    result = fit(clean(rows), **{"method": "corrected", "sample_size": 10_000} | keys).to_dict()
    assert (result["method_used"], result["fallback"]) == (method_used, fallback)


def test_every_code_is_documented():
    manual = (ROOT / "docs" / "results.md").read_text(encoding="utf-8")
    assert [code for code in get_args(Fallback) if f"`{code}`" not in manual] == []
