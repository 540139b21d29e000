"""Real data, against the answers of R's glm, MASS::glm.nb and ordinal::clm that answers.R stored."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import subfit
from subfit.analysis.restore import restore
from tests.support import FLIGHTS, assert_close, column

STORED = Path(__file__).with_name("answers.json")
SAME_INFORMATION = [("poisson", "log"), ("binomial", "logit"), ("gaussian", "identity")]
"""glm uses the expected information, which is the observed one only under these links. clm uses ours."""


@cache
def flights():
    frame = pd.read_parquet(FLIGHTS).dropna().iloc[::25]
    return frame.assign(
        minutes=frame.dep_delay.clip(lower=0),
        late=np.where(frame.arr_delay > 15, "yes", "no"),
        grade=np.digitize(frame.arr_delay, [-10, 5, 40]),
    )


@pytest.mark.parametrize("case", json.loads(STORED.read_text()), ids=lambda c: f"{c['family']}-{c['link']}")
def test_exact_gives_rs_answer(case):
    frame, formula = flights(), f"{case['response']} ~ hour + I(distance / 1000) + origin"
    result = subfit.fit(frame, formula, family=case["family"], link=case["link"], method="exact")
    scale, size = np.array(case["std_error"]), len(case["estimate"])
    assert_close(column(result, "estimate")[:size], case["estimate"], 1e-4 * scale)
    assert result.document.log_likelihood == pytest.approx(case["log_likelihood"], abs=1e-6)
    if (case["family"], case["link"]) in SAME_INFORMATION or case["family"] == "cumulative":
        assert_close(column(result, "std_error")[:size], scale, 1e-4 * scale)
    if "constant" in case:
        assert_close(
            column(result, "estimate")[size:], [case["constant"]], 1e-4 * column(result, "std_error")[size:]
        )
    assert result.document.dispersion == pytest.approx(case.get("dispersion"))

    restored = restore(result.document)
    if not (family := restored.model.family).categorical:
        mean = np.asarray(result.predict(frame)["mean"])
        constants = np.repeat(restored.theta[size:, None], len(frame), axis=1)
        eta = np.vstack([np.log(mean) if case["link"] == "log" else mean, constants])
        assert family.deviance(eta, frame[case["response"]].to_numpy(float)).sum() == pytest.approx(
            case["deviance"]
        )
