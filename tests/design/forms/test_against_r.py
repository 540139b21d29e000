"""Each form of term gives R's log-likelihood, coefficients and predictions, beyond its bounds too."""

import json
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest

import subfit
from tests.design.forms.cases import CASES, FITTED, HERE, NEW
from tests.support import assert_close, column

ANSWERS = json.loads((HERE / "answers.json").read_text())
WHOLE = pa.table(FITTED)
CUTS = [0, 1, 3, 130, 131, 500, 900]
CHUNKED = pa.concat_tables(WHOLE[start:stop] for start, stop in pairwise(CUTS))
TIED = {"y ~ bs(zeros, df=6)", "y ~ ns(zeros, df=4)"}
"""A knot on the lower bound makes a column redundant, and either of several may be left out."""


@pytest.mark.parametrize("formula", CASES)
def test_matches_r(formula, tmp_path):
    truth = ANSWERS[formula]
    whole = subfit.fit(WHOLE, formula, family="baseline", reference=0)
    subfit.fit(CHUNKED, formula, family="baseline", reference=0, seed=7, output=tmp_path / "result.json")
    for result in (whole, subfit.load(tmp_path / "result.json")):
        assert_close(result.document.log_likelihood, truth["log_likelihood"], 1e-6)
        assert_close(result.predict(NEW).column(1), truth["predictions"], 1e-6)
        if formula not in TIED:
            ours, theirs = column(result, "estimate"), np.array(truth["coefficients"], float)
            ours, theirs = (
                np.sort(each[~np.isnan(each)]) for each in (ours, theirs)
            )  # R orders terms otherwise
            assert_close(ours, theirs, 1e-5 * (1 + np.abs(theirs)))
