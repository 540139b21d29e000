"""The comparisons that other tests rest on can fail."""

import numpy as np
import pytest

import subfit
from tests.support import assert_close, assert_same
from tests.tables import assert_matches, clean, fit


@pytest.mark.parametrize(
    "arguments",
    [([np.nan], [np.nan], 1), ([None], [1], 1), ([1], [1], np.nan), ([], [], 1), ([1], [9], np.inf)],
)
def test_nothing_passes_by_being_absent(arguments):
    with pytest.raises(AssertionError):
        assert_close(*arguments)


def altered(result, **fields):
    coefficients = [c.model_copy(update=fields) for c in result.document.coefficients]
    return subfit.Result(result.document.model_copy(update={"coefficients": coefficients}))


def test_a_fit_cannot_pass_by_claiming_a_large_error_or_no_estimate():
    data = clean(40_000)
    result, truth = fit(data, method="two_step"), fit(data)
    assert_matches(result, truth, "two_step")
    for fields in (
        {"estimate": 50.0, "subsampling_error": 1e3},
        {"estimate": None},
        {"subsampling_error": None},
    ):
        with pytest.raises(AssertionError):
            assert_matches(altered(result, **fields), truth, "two_step")
    with pytest.raises(AssertionError, match="nothing was compared"):
        assert_same(*[altered(truth, status="separated")] * 2)
