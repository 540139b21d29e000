"""What a fit tells its user beside the numbers."""

import warnings

import numpy as np
import pandas as pd
import pytest
from statsmodels.miscmodels.ordinal_model import OrderedModel

import subfit
from tests.support import assert_close
from tests.tables import clean, fit

DATA = pd.DataFrame(clean(2000))


def codes(result):
    return [notice.code for notice in result.document.warnings]


@pytest.mark.parametrize("direction", ["higher", "lower"])
def test_cut_points_are_those_of_other_tools(direction, tmp_path):
    result = fit(DATA, "y ~ a + b", direction=direction)
    theirs = OrderedModel(DATA.y, DATA[["a", "b"]], distr="logit").fit(method="newton", disp=False)
    cuts = result.tidy("cut_points")
    assert cuts.cut.tolist() == ["0|1", "1|2"]
    assert_close(cuts.estimate, theirs.model.transform_threshold_params(theirs.params)[1:-1], 1e-5)
    assert_close(cuts.iloc[0][["ci_low", "ci_high"]], theirs.conf_int().iloc[2], 1e-4)
    result.report(tmp_path / "page.html")
    assert "cut point" in result.summary()
    assert "1|2" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_an_odds_ratio_under_an_interaction_says_where_it_holds():
    table = fit(DATA, "y ~ a * g + b + I(b**2)", factors={"g": "v"}).tidy("odds_ratios").set_index("term")
    assert table["at"][["a", "g[T.u]", "b", "a:g[T.u]"]].tolist() == ["g = v", "a = 0", "", ""]
    assert table.step[["a", "b"]].tolist() == ["+1", "+1 in this column alone"]


@pytest.mark.parametrize(("gaps", "expected"), [(200, []), (201, ["missing_rows"])])
def test_dropping_over_a_tenth_of_the_rows_is_a_warning(gaps, expected):
    with warnings.catch_warnings(record=True) as issued:
        warnings.simplefilter("always")
        result = fit(DATA.assign(a=DATA.a.mask(DATA.index < gaps)))
    assert codes(result) == expected
    ours = [each for each in issued if each.category is subfit.SubfitWarning]
    assert ["'a' 201" in str(each.message) for each in ours] == [True] * len(expected)


@pytest.mark.parametrize(
    ("values", "warned"),
    [([0, 0.5, 1], True), ([0.1, 0.2, 0.7], True), ([0, 1, 1], False), ([0.5, 1, 1.5], False)],
)
def test_a_response_of_shares_is_a_warning(values, warned):
    assert codes(fit(DATA.assign(y=np.array(values)[DATA.y]))) == ["proportion_response"] * warned


def test_the_command_shows_each_warning_once(folder, command, recwarn):
    (folder / "job.yaml").write_text(
        "data: {path: d.parquet}\nmodel: {family: baseline, formula: y ~ x1 + I(2 * x1)}"
    )
    assert command("run", "job.yaml").stderr.count("repeat earlier terms") == 1
    assert not [each for each in recwarn if each.category is subfit.SubfitWarning]


def test_the_subsampling_error_is_not_called_a_bound():
    summary = fit(clean(), method="corrected").summary()
    assert "Subsampling error: standard deviation" in summary
    assert "at most" not in summary


@pytest.mark.parametrize("spread", [1, 3, 30])
def test_the_effect_of_a_logarithm_exists_for_any_positive_values(spread):
    data = DATA.assign(u=np.exp(spread * DATA.a), y=DATA.y > 0)
    result = fit(data, "y ~ np.log(u)", family="baseline", extras=["effects"])
    p = result.predict(data)["p_True"].to_numpy()
    truth = np.mean(result.tidy().estimate[1] * p * (1 - p) / data.u)
    assert_close(result.tidy("effects").estimate, [-truth, truth], 1e-9 * abs(truth))
