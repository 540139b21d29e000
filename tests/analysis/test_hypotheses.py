"""`Result.test`, against statsmodels, R and refits in which the contrast is a coefficient."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import statsmodels.formula.api as smf

import subfit
from subfit.analysis.equations import read_equations
from subfit.analysis.labels import Name
from tests.analysis.support import fit_flights, flights, mixed, ordinal
from tests.support import ROOT

FRAME = ordinal(1500).assign(high=lambda frame: (frame.y > 1) * 1)
R = json.loads(Path(__file__).with_name("questions.json").read_text())
ODD = [
    "x",
    "z",
    "x:z",
    "a b",
    "I(x ** 2)",
    "g[T.1, 2]",
    "g[T.=]",
    "2020",
    "3d",
    "p",
    "q",
    "p-q",
    "log(`a b`)",
]
NAMES = [Name(term, None) for term in ODD] + [
    Name(t, owner) for t in ("w", "w:h[T.b]") for owner in (1, "n/a")
]


@cache
def binary():
    return subfit.fit(FRAME, "high ~ x * z + g", family="baseline")


def numbers(test):
    return [*test.tidy().estimate, *test.tidy().std_error, test.statistic]


@pytest.mark.parametrize(
    "text", ["x + x:z = 0", "g[T.b] = g[T.c]", "2*x - z = 1, g[T.d] = 0", "x, z = x:z / 2 = 1"]
)
def test_against_statsmodels(text):
    theirs, ours = smf.logit("high ~ x * z + g", FRAME).fit(disp=0, tol=1e-12), binary().test(text)
    each, joint, table = theirs.t_test(text), theirs.wald_test(text, scalar=True), ours.tidy()
    expected = np.column_stack([each.effect, np.ravel(each.sd), np.ravel(each.tvalue), each.conf_int()])
    np.testing.assert_allclose(
        table[["estimate", "std_error", "z", "ci_low", "ci_high"]], expected, rtol=1e-5
    )
    np.testing.assert_allclose([ours.statistic, ours.p_value], [joint.statistic, joint.pvalue], rtol=1e-4)
    assert ours.df == len(table) and all(name in repr(ours) for name in table.hypothesis)


def test_against_r():
    nominal = fit_flights("baseline", "delay ~ hour + origin")
    found = nominal.test(["hour[late] = hour[very_late]", "2 * origin[T.JFK][severe] = 0.1"])
    np.testing.assert_allclose(numbers(found), R["nominal"], rtol=1e-5)
    ordered = fit_flights("cumulative", "delay ~ hour * origin")
    found = ordered.test("hour + origin[T.JFK]:hour = 0; origin[T.JFK] == origin[T.LGA]")
    np.testing.assert_allclose(numbers(found), R["ordinal"], rtol=1e-5)
    frame = flights().assign(late=flights().delay.isin(["late", "very_late", "severe"]))
    survey = subfit.fit(frame, "late ~ hour + origin", family="baseline", sampling_weights="weight")
    factor = len(frame) / (len(frame) - 1)  # survey's, in the variance
    found = np.multiply(numbers(survey.test("origin[T.JFK] = origin[T.LGA]")), [1, factor**0.5, 1 / factor])
    np.testing.assert_allclose(found, R["survey"], rtol=1e-5)


def test_clustered_errors_are_used_as_far_as_the_clusters_go():
    frame = FRAME.assign(site=FRAME.index % 3)
    result = subfit.fit(frame, "high ~ x * z", family="baseline", clusters="site")
    covariance = {"cov_type": "cluster", "cov_kwds": {"groups": frame.site, "use_correction": False}}
    theirs = smf.logit("high ~ x * z", frame).fit(disp=0, **covariance).wald_test("x = 1, z = 0", scalar=True)
    assert result.test("x = 1, z = 0").statistic == pytest.approx(theirs.statistic * 2 / 3, rel=1e-5)
    found = result.test("x, z, x:z")
    assert np.isnan(found.p_value) and (found.df, found.untested) == (0, 3) and found.tidy().z.notna().all()


def test_a_bare_term_is_tested_in_every_category():
    result = subfit.fit(FRAME, "y ~ x + z", family="baseline")
    found, whole = result.test("z = 0"), result.tidy("term_tests").iloc[1]
    assert list(found.tidy().hypothesis) == ["z[1] = 0", "z[2] = 0", "z[3] = 0"]
    assert (found.df, found.statistic) == (3, pytest.approx(whole.statistic))
    assert result.test("z = z[1]").statistic == pytest.approx(result.test("z[1] = z[2] = z[3]").statistic)


def test_redundant_and_contradictory_hypotheses():
    found = binary().test("x = 1, z = 0.3, x + 10*z = 4, 3*x = 3")
    assert (found.df, found.redundant, len(found.tidy())) == (2, 2, 4)
    assert found.statistic == pytest.approx(binary().test("x = 1, z = 0.3").statistic)
    assert binary().test("1e-12 * x + z = 0, z = 0").df == 2
    with pytest.raises(subfit.JobError, match=r"contradict each other: x = 1; z = 0; x \+ z = 2\."):
        binary().test("x = 1, g[T.b] = 0, z = 0, x + z = 2")


def test_a_mixtures_components_and_constants():
    result = subfit.fit(mixed(1500), "y ~ x * z + flag", family="mixture", components=2, starts=5)
    covariance, rows = result.cov_params(), [(1, "sigma"), (2, "sigma"), (2, "x")]
    weights = np.array([1, -1, 0.5])
    expected = [
        weights @ result.params.T.stack()[rows],
        (weights @ covariance.loc[rows, rows] @ weights) ** 0.5,
    ]
    np.testing.assert_allclose(numbers(result.test("sigma[1] - sigma[2] + x[2]/2"))[:2], expected)
    found = result.test("proportion[1] = 0.7, proportion[2] = 0.3")
    assert (found.df, found.redundant, found.statistic) == (1, 1, pytest.approx(found.tidy().z[0] ** 2))
    with pytest.raises(subfit.JobError, match="contradict"):
        result.test("proportion = 0.7")
    with pytest.raises(subfit.JobError, match="model itself settles"):
        result.test("proportion[1] + proportion[2] = 1")


def test_an_aliased_coefficient_is_left_untested():
    result = subfit.fit(FRAME.assign(twin=2 * FRAME.x), "high ~ x + z + twin", family="baseline")
    found = result.test("twin = 0, z = 0")
    assert (list(found.tidy().status), found.df, found.untested) == (["aliased", "ok"], 1, 1)
    assert found.p_value == pytest.approx(result.pvalues["z"])
    alone = result.test("twin + z = 0")
    assert np.isnan(numbers(alone)).all() and alone.df == 0 and "aliased" in repr(alone)


def test_a_contrast_of_separated_coefficients_can_be_finite(tmp_path):
    frame = FRAME.assign(high=FRAME.high * (FRAME.g != "a"))
    subfit.fit(frame, "high ~ x + g", family="baseline").save(tmp_path / "r.json")
    result = subfit.load(tmp_path / "r.json")
    truth = smf.logit("high ~ x + g", frame[frame.g != "a"]).fit(disp=0)
    z = truth.tvalues["g[T.c]"]
    expected = [truth.params["g[T.c]"], truth.bse["g[T.c]"], z**2]
    assert np.isnan(result.params["g[T.c]"])
    np.testing.assert_allclose(numbers(result.test("g[T.c] - g[T.b]")), expected, rtol=1e-5)
    both = result.test("g[T.c] = 0, g[T.b] = 0")
    assert (list(both.tidy().status), both.df, both.untested) == (["separated"] * 2, 1, 1)
    assert both.statistic == pytest.approx(z**2, rel=1e-5)


def test_a_contrast_keeps_its_digits_where_the_coefficients_cancel():
    far = subfit.fit(FRAME.assign(t=FRAME.x + 1e8), "high ~ t", family="baseline")
    near = subfit.fit(FRAME, "high ~ x", family="baseline")
    expected = numbers(near.test("Intercept = 0, x = 1"))
    np.testing.assert_allclose(numbers(far.test("Intercept + 1e8*t = 0, t = 1")), expected, rtol=1e-5)


def test_a_result_of_format_1():
    result = subfit.load(ROOT / "tests" / "released" / "cumulative.json")
    expected = [result.params["C(month)[T.2]"], result.bse["C(month)[T.2]"]]
    np.testing.assert_allclose(numbers(result.test("C(month)[T.2]"))[:2], expected)


@pytest.mark.parametrize(
    ("text", "read"),
    [
        ("-(x - 2*(z + 1))/4 = z*3 - 1e-1", ["- 0.25*x - 2.5*z = -0.6"]),
        ("z:x + a b = `a b` + I(x**2)", ["x:z - I(x ** 2) = 0"]),
        ("g[T.1, 2] = g[T.=], x,", ["g[T.1, 2] - g[T.=] = 0", "x = 0"]),
        ("`2020` + 3d = 2020", ["2020 + 3d = 2020"]),
        ("`p-q` = `p` - `q`", ["p-q - p + q = 0"]),
        ("log(`a b`) = (x)", ["log(`a b`) - x = 0"]),
        ("w[n/a] = h[T.b]:w[1]", ["w[n/a] - w:h[T.b][1] = 0"]),
        ("w + w:h[T.b] = x", ["w[1] + w:h[T.b][1] - x = 0", "w[n/a] + w:h[T.b][n/a] - x = 0"]),
    ],
)
def test_spellings(text, read):
    assert [each.text for each in read_equations(text, NAMES)] == read


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("xz = 0", r"'xz' is not a coefficient. Did you mean 'x:z'\?"),
        ("g[T.a] = 0", "base level"),
        ("g", "term_tests"),
        ("w[2]", r"'w\[2\]' is not a coefficient"),
        ("(C(h)[T.a]) = 0", r"'C\(h\)\[T.a\]' is not a coefficient"),
        ("p-q = 0", "two ways"),
        ("x * z = 0", "linearly"),
        ("x / z = 1", "linearly"),
        ("x / 0", "division by zero"),
        ("x >= 0", "only equality"),
        ("2 x = 1", "out of place"),
        ("x - x = 1", "no coefficient is left"),
        ("1e999 * x", "too large"),
        ("(x + z", "not closed"),
        ("x =", "missing"),
        ("", "missing"),
        ("__import__('os').getcwd()", "not a coefficient"),
        pytest.param("(" * 999 + "x", "32 deep", id="deep"),
        pytest.param("x," * 3001, "3,000 hypotheses", id="many"),
        pytest.param("x+" * 100_001, "200,000 characters", id="long"),
        ([], "is text"),
        (np.eye(2), "is text"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(subfit.JobError, match=message):
        read_equations(text, NAMES)
