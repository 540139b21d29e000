"""A result's labelled attributes, beside those of statsmodels."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from statsmodels.miscmodels.ordinal_model import OrderedModel

import subfit
from tests.analysis.support import mixed, ordinal
from tests.support import ROOT

FRAME = ordinal(1500).assign(high=lambda frame: (frame.y > 1) * 1)
SCALARS = ["nobs", "llf", "aic", "bic"]


@pytest.mark.parametrize("family", ["binomial", "baseline", "cumulative"])
def test_a_binary_model_is_labelled_as_logit_is(family):
    ours = subfit.fit(FRAME, "high ~ g + x * z", family=family)
    theirs = smf.logit("high ~ g + x * z", FRAME).fit(disp=0)
    for name in ("params", "bse", "tvalues", "pvalues"):
        pd.testing.assert_series_equal(getattr(ours, name), getattr(theirs, name), rtol=1e-5)
    pd.testing.assert_frame_equal(ours.conf_int(), theirs.conf_int(), rtol=1e-5)
    pd.testing.assert_frame_equal(ours.conf_int(alpha=0.2), theirs.conf_int(alpha=0.2), rtol=1e-5)
    pd.testing.assert_frame_equal(ours.cov_params(), theirs.cov_params(), rtol=1e-5)
    assert [getattr(ours, name) for name in SCALARS] == pytest.approx([getattr(theirs, n) for n in SCALARS])


def test_a_multinomial_model_is_laid_out_as_mnlogit_is():
    ours, theirs = (
        subfit.fit(FRAME, "y ~ x + z", family="baseline"),
        smf.mnlogit("y ~ x + z", FRAME).fit(disp=0),
    )
    assert (list(ours.params.index), list(ours.params)) == (list(theirs.params.index), [1, 2, 3])
    for name in ("params", "bse", "pvalues"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-5)
    for found, expected in ((ours.conf_int(), theirs.conf_int()), (ours.cov_params(), theirs.cov_params())):
        np.testing.assert_allclose(found, expected, rtol=1e-5)
        assert [(str(category), term) for category, term in found.index] == list(expected.index)
    assert list(ours.conf_int()) == list(theirs.conf_int())


def test_shared_slopes_go_by_their_terms_alone():
    ours = subfit.fit(FRAME, "y ~ x + z", family="cumulative")
    theirs = OrderedModel(FRAME.y, FRAME[["x", "z"]], distr="logit").fit(method="newton", disp=0)
    assert list(ours.params.index) == ["Intercept[0]", "Intercept[1]", "Intercept[2]", "x", "z"]
    pd.testing.assert_series_equal(ours.params[["x", "z"]], theirs.params[["x", "z"]], rtol=1e-4)
    pd.testing.assert_series_equal(ours.bse[["x", "z"]], theirs.bse[["x", "z"]], rtol=1e-4)
    partly = subfit.fit(FRAME, "y ~ x + z", family="baseline", shared="z")
    assert list(partly.params.index[3:]) == ["x[1]", "x[2]", "x[3]", "z"]


def test_a_mixture_has_a_column_for_each_component():
    frame = mixed(1000).rename(columns={"z": "sigma"})
    result = subfit.fit(frame, "y ~ x * sigma", family="mixture", components=2, starts=5)
    assert list(result.params.index) == ["Intercept", "x", 'Q("sigma")', "x:sigma", "sigma", "proportion"]
    np.testing.assert_array_equal(result.params[2], result.tidy().set_index("component").estimate[2])
    assert result.test('Q("sigma")[2]').tidy().estimate[0] == pytest.approx(result.params[2].iloc[2])


def test_aliased_and_separated_coefficients_are_nan():
    frame = FRAME.assign(twin=2 * FRAME.x, high=FRAME.high * (FRAME.g != "h"))
    result = subfit.fit(frame, "high ~ x + twin + g", family="baseline")
    for values in (
        result.params,
        result.bse,
        result.pvalues,
        result.conf_int(0.1)[0],
        result.cov_params()["x"],
    ):
        assert list(values.index[values.isna()]) == ["twin", "g[T.h]"]


@pytest.mark.parametrize(
    "path", sorted((ROOT / "tests" / "released").glob("*.json")), ids=lambda path: path.stem
)
def test_results_of_format_1(path):
    result = subfit.load(path)
    np.testing.assert_allclose(np.ravel(result.bse.T) ** 2, np.diag(result.cov_params()))
    np.testing.assert_array_equal(np.sort(result.params, axis=None), np.sort(result.tidy().estimate))
    assert result.cov_params().index.is_unique and f"{result.llf:,.1f}" in subfit.table([result])


def test_other_libraries_names_get_advice():
    result = subfit.fit(FRAME, "high ~ x", family="baseline", level=0.8)
    pd.testing.assert_frame_equal(result.conf_int(), result.conf_int(0.2))
    assert pickle.loads(pickle.dumps(result)) == result
    with pytest.raises(AttributeError, match="Use params"):
        _ = result.coef_
    with pytest.raises(subfit.JobError, match="between 0 and 1"):
        result.conf_int(95)
