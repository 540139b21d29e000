"""Margins, effects, evaluation and separation, with terms that are not plain numbers or columns."""

import numpy as np
import pandas as pd
import pytest

import subfit
from tests.design.forms.cases import FITTED
from tests.support import assert_close


@pytest.fixture(scope="module")
def result():
    formula = "I(score > 2) ~ I(g == 'b') * ns(x, 3) + C(weekday(day)) + C(z > 0)"
    return subfit.fit(FITTED, formula, family="binomial")


def mean_at(result, **values):
    return np.mean(result.predict(FITTED.assign(**values))["p_True"].to_numpy())


def test_effects(result):
    effects = result.effects().query("category == True").set_index("column")
    slope = (mean_at(result, x=FITTED.x + 1e-6) - mean_at(result, x=FITTED.x - 1e-6)) / 2e-6
    assert_close(effects.estimate[["g", "x"]], [mean_at(result, g="b") - mean_at(result, g="a"), slope], 1e-8)
    assert effects.status[["day", "z"]].tolist() == ["undefined"] * 2


@pytest.mark.parametrize(
    "at", [{"g": "a"}, {"g": "b"}, {"z": 1}, {"day": "2020-01-05"}, {"day": pd.Timestamp(0)}]
)
def test_margins(result, at):
    assert_close(result.margins(at=at).query("category == True").estimate, [mean_at(result, **at)], 1e-10)


def test_evaluation_of_a_response_that_is_an_expression():
    data = FITTED.assign(score=FITTED.score.mask(FITTED.index == 0))
    result = subfit.fit(data, "I(score // 2) ~ x", family="baseline", filter="score < 4")
    evaluation = result.evaluate(data, unseen="null")
    assert_close(evaluation.log_loss, -result.llf / result.nobs, 1e-10)
    with pytest.raises(subfit.DataError, match="is 2 at row"):
        result.evaluate(data)


def test_separation_names_the_level_of_an_expression():
    data = FITTED.assign(y=FITTED.y * (FITTED.k != 6))
    with pytest.warns(subfit.SubfitWarning, match="k // 2 is 3"):
        subfit.fit(data, "y ~ factor(k // 2) + scale(x)", family="baseline")
