"""Separated data, against a plain linear programme over all the rows."""

from itertools import product

import formulaic
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import subfit
from subfit.document import Document
from tests import oracle
from tests.support import ROOT, assert_close, column, named
from tests.tables import LINKS, METHODS, clean, fit

FORMULAS = ["g + h", "g + h + x", "g + flag + x", "g * flag", "g + g:x", "h + x + flag:x"]


def sparse_table(seed):
    """Every cell of a small table, the counts of its classes, and a model that identifies each column."""
    random = np.random.default_rng([seed, 11])
    family, classes = list(LINKS)[seed % 4], int(random.integers(2, 5))
    right = FORMULAS[random.integers(len(FORMULAS))]
    values = {
        "g": list("abcdefgh")[: random.choice([3, 4, 8])],
        "h": list("uvw"),
        "flag": [0, 1],
        "x": [-1, 0, 2],
    }
    values = {name: values[name] for name in sorted(formulaic.Formula(right).required_variables)}
    cells = pd.DataFrame(product(*values.values()), columns=list(values))
    terms = [str(term) for term in formulaic.Formula(right)][1:]
    shared = [term for term in terms if random.random() < (0.7 if family == "cumulative" else 0.3)]
    while True:
        present = random.random((len(cells), classes)) < random.uniform(0.25, 0.7)
        for name in random.choice(list(values), random.integers(3)):  # a level that lacks some classes
            present[np.ix_(cells[name] == random.choice(values[name]), random.random(classes) < 0.5)] = False
        x = formulaic.model_matrix(right, cells)[present.any(axis=1)]
        if present.any(axis=0).all() and np.linalg.matrix_rank(x) == x.shape[1]:
            return cells, present * random.integers(1, 6, present.shape), right, family, shared


def check_table(seed, method):
    """Returns what kinds of outcome were compared."""
    cells, counts, right, family, shared = sparse_table(seed)
    random, classes = np.random.default_rng([seed, 12]), counts.shape[1]
    if method == "corrected":  # some cells stay rare
        counts = counts * np.where(random.random(counts.shape) < 0.2, 1, 40_000 // counts.sum())
    cell, y = np.nonzero(counts)
    order = random.permutation(counts.sum())
    data = cells.iloc[cell].assign(y=y).iloc[np.repeat(np.arange(len(y)), counts[cell, y])[order]]
    keys = {"family": family, "shared": shared or "none", "method": method, "seed": seed}
    keys |= {} if family == "baseline" else {"direction": "lower"}
    keys |= {"sample_size": 6000} if method == "corrected" else {}
    within, errors = (0.2, 0.03) if method == "corrected" else (1e-4, 1e-4)

    seen = set()
    for _ in range(2):
        levels = {name: list(random.permutation(cells[name].unique())) for name in cells if name in "gh"}
        levels = {name: [labels[0], *sorted(labels[1:])] for name, labels in levels.items()}
        coded = cells.astype({name: pd.CategoricalDtype(labels) for name, labels in levels.items()})
        x = formulaic.model_matrix(right, coded)
        owners = [str(term) for term, names in x.model_spec.term_indices.items() for _ in names]
        z = oracle.predictors(x.to_numpy(float), [term in shared for term in owners], classes)
        start = oracle.even_start(family, classes, z.shape[2])
        truth = oracle.Limit.of(family, z[cell], y, counts[cell, y] * 1.0, start)
        expected = truth.predict(z)
        bases = {name: str(labels[0]) for name, labels in levels.items()}
        try:
            result = subfit.fit(data, f"y ~ {right}", factors=bases, **keys)
        except subfit.FitError as error:
            assert "cross ever more widely" in str(error)
            assert not np.isfinite(expected[cell]).all()
            return {"crossing"}
        document = result.document
        assert [c.status == "separated" for c in document.coefficients] == truth.separated.tolist()
        assert ("separated" in [w.code for w in document.warnings]) == truth.separated.any()
        if (ok := ~truth.separated).any():
            spread = np.sqrt(truth.fit.covariance.diagonal())[ok]
            assert_close(column(result, "estimate")[ok], truth.fit.theta[ok], within * spread)
            assert_close(column(result, "std_error")[ok], spread, errors * spread)
        noise = 4 * (document.log_likelihood_error or 0)
        assert_close(document.log_likelihood, truth.fit.log_likelihood, 1e-4 + noise)

        saved = subfit.Result(Document.model_validate_json(result.to_json()))
        predicted = saved.predict(cells).to_pandas().filter(like="p_").to_numpy(float)
        known, decided = np.isfinite(expected), ~np.isinf(expected)
        # Beside open classes, one that each direction rules out in its own way may be null.
        decided &= ~(np.isnan(expected).any(axis=1, keepdims=True) & np.isnan(predicted) & (expected < 1e-9))
        if method == "exact" or family != "cumulative":  # subsampling can tip curves that nearly cross
            assert np.isfinite(predicted[decided]).tolist() == known[decided].tolist()
        known &= ~np.isnan(predicted)
        # A probability's standard error is under 1 / 2, and on the logit scale it is under 2 of these.
        assert_close(predicted[known], expected[known], 1e-5 if method == "exact" else 0.05)
        if truth.separated.any():
            assert ((predicted[known] == 0) >= (np.abs(expected[known]) < 1e-100)).all()
        seen |= {document.method_used, *(c.status for c in document.coefficients)}
        seen |= set() if known.all() else {"open"}
    return seen


@pytest.mark.parametrize("method", ["exact", "corrected"])
@pytest.mark.parametrize("link", range(4))
def test_sparse_random_tables(link, method):
    seen = set().union(*(check_table(4 * number + link, method) for number in range(10)))
    assert seen >= {method, "ok", "separated"}


def rare_base(rows=4000):
    """The level a has five rows, all of the first class."""
    data = pd.DataFrame(clean(rows, "baseline"))
    data.loc[:4, ["g", "y"]] = ["a", 0]
    return data


@pytest.mark.parametrize("errors", ["model", "robust"])
@pytest.mark.parametrize("family", LINKS)
def test_contrasts_and_effects_are_the_limiting_models_under_any_coding(family, errors, tmp_path):
    data, keys = rare_base(), {"family": family, "errors": errors, "extras": ["effects"]}
    rest = fit(data[5:], factors={"g": "u"}, **keys)
    for base in "au":
        fit(data, factors={"g": base}, output=tmp_path / "fit.json", **keys)
        result = subfit.load(tmp_path / "fit.json")
        ours, theirs = result.tidy("term_tests"), rest.tidy("term_tests")
        assert ours.df.tolist() == theirs.df.tolist()
        assert_close(ours.statistic, theirs.statistic, 1e-5 * theirs.statistic)

        effects, others = result.tidy("effects"), rest.tidy("effects")
        assert set(effects.status) == {"ok"}
        # The five rows' probabilities do not move with a, so they only dilute its effect.
        for field in ("estimate", "std_error"):
            diluted = others[others.column == "a"][field] * 3995 / 4000
            assert_close(effects[effects.column == "a"][field], diluted, 1e-5 * diluted.abs())
        level = {"a": "u", "u": "a"}[base]
        at_u = rest.predict(data.assign(g="u")).to_pandas().filter(like="p_").mean().to_numpy()
        change = (at_u - [1, 0, 0]) * (1 if base == "a" else -1)
        assert_close(effects[effects.level == level].estimate, change, 1e-6)


def logit(data, event):
    """The oracle's slope on a, and probabilities, for the event on a and b."""
    x = np.c_[np.ones(len(data)), data.a, data.b]
    a, live = oracle.requirements("baseline", oracle.predictors(x, [False] * 3, 2), event.to_numpy(int))
    theta = oracle.maximum("baseline", a, live, np.ones(len(data)), np.zeros(3)).theta
    return theta[1], expit(x @ theta)


def test_a_cut_that_could_go_either_way_does_not_cross_another():
    """As in iris: the first class lies apart, and only the second class's rows bound its cut."""
    random = np.random.default_rng(0)
    a, b = random.normal(size=(2, 300))
    top = a + random.logistic(size=300) / 4 > 0
    b += 30 * (a > 2) * (-1) ** np.arange(300)
    data = pd.DataFrame({"a": np.r_[a, -20, -21], "b": np.r_[b, 0, 1], "y": np.r_[1 + top, 0, 0]})
    result = fit(data, "y ~ a + b", shared="none", extras=["effects", "calibration"])
    slope, share = logit(data[:300], data.y[:300] == 2)
    predicted = result.predict(data[:300]).to_pandas().filter(like="p_")
    assert_close(predicted, np.c_[0 * share, 1 - share, share], 1e-6)
    effect = slope * np.sum(share * (1 - share)) / 302
    assert_close(result.tidy("effects").estimate[:3], [0, -effect, effect], 1e-6)
    assert result.tidy("calibration").predicted.notna().all()


def test_a_class_has_its_limit_where_later_ones_are_open(tmp_path):
    """A gap parts the last two classes, and rows of the first lie in it."""
    data = pd.DataFrame(clean(400, "continuation"))
    data["y"] = np.where((data.y == 0) | (data.a.abs() < 0.2), 0, 1 + (data.a > 0))
    result = fit(data, "y ~ a + b", family="continuation", shared="none", extras=["effects", "calibration"])
    (slope, share), predicted = logit(data, data.y == 0), result.predict(data).to_pandas()
    assert_close(predicted.p_0, share, 1e-6)
    gap = predicted.p_1.isna()
    assert gap[data.a.abs() < 0.1].all() and not gap[data.y > 0].any()
    assert (predicted.predicted[gap].notna() == (share[gap] > 0.5)).all()

    effects = result.tidy("effects")
    assert effects.status.tolist() == ["ok", "separated", "separated"] * 2
    assert effects.estimate[0] == pytest.approx(slope * np.mean(share * (1 - share)), 1e-5)
    bins = result.tidy("calibration")
    assert bins.groupby("category").weight.sum().tolist() == [400] * 3
    assert bins[bins.predicted.isna()].weight.tolist() == [gap.sum()] * 2
    result.report(tmp_path / "report.html")


def test_shared_cumulative_slopes_need_the_intercept():
    with pytest.raises(subfit.JobError, match="gives the cut points"):
        fit(clean(300), "y ~ 0 + a + g")


def test_an_effect_across_the_boundary_is_separated():
    data = pd.DataFrame({"x": [0, 1, 2, 2, 2, 3, 4], "y": [0, 0, 0, 1, 1, 1, 1]})
    result = fit(data, "y ~ x", family="baseline", extras=["effects"])
    assert set(result.tidy("effects").status) == {"separated"}
    predicted = result.predict(pd.DataFrame({"x": [1.9, 2, 2.1]}))["p_1"].to_pylist()
    assert predicted == pytest.approx([0, 2 / 3, 1])


@pytest.mark.parametrize(
    ("formula", "rule", "cause"),
    [
        ("y ~ a + g", lambda d: (d.g == "u") & (d.y == 2), "y is never 2 where g is u."),
        ("y ~ a + I(b > -2)", lambda d: (d.b <= -2) & (d.y == 2), "y is never 2 where I(b > -2) is 0."),
        ("y ~ g * I(b > 0)", lambda d: (d.g == "u") & (d.b < 0) & (d.y == 0), "never 0 where g is u and I(b"),
        ("y ~ a + b", lambda d: (d.a + d.b > 1) != (d.y == 2), "they tell without error whether y is 2."),
        ("y ~ a + b", lambda d: np.digitize(d.a, [-1, 1]) != d.y, "they tell every row's y without error."),
    ],
)
def test_the_warning_names_the_cause(formula, rule, cause):
    data = pd.DataFrame(clean(3000, "baseline"))
    with pytest.warns(subfit.SubfitWarning) as issued:
        result = fit(data[~rule(data)], formula, family="baseline")
    assert [str(each.message) for each in issued] == [w.message for w in result.document.warnings]
    assert issued[0].filename.endswith("tables.py")
    assert cause in result.document.warnings[0].message


@pytest.mark.parametrize("method", METHODS)
def test_the_warning_is_true_of_rows_outside_the_sample(method):
    """Class 2 needs a > 0, which in each level but the last is so of just one row."""
    data, random = pd.DataFrame(clean(40_000, "baseline")), np.random.default_rng(1)
    data["g"] = random.choice(list("pqrstuvw"), 40_000)
    data["a"] = (data.g == "w") & (data.a > 0)
    data.loc[data.groupby("g").head(1).index, "a"] = True
    data["y"] = np.where(data.a, 2, data.y > 0)
    data["a"] = np.where(data.a, 1, -1) * random.uniform(1, 2, 40_000)
    sized = {} if method == "exact" else {"sample_size": 2000, "pilot_size": 1000}
    message = fit(data, "y ~ b + g + a", method, family="baseline", **sized).document.warnings[0].message
    assert "classes: they tell without error whether y is 2." in message


@pytest.mark.parametrize("method", METHODS)
def test_a_class_that_a_plane_cuts_off_leaves_the_others_their_fit(method):
    data = pd.DataFrame(clean(family="baseline")).assign(t=lambda d: 1.7e9 + 1e6 * d.b)
    data["y"] = np.where(data.a + data.b > 2, 2, data.y > 0)
    result = fit(data, "y ~ a + t + g", method, family="baseline")
    truth = fit(data[data.y < 2], "y ~ a + t + g", family="baseline")
    assert {key[1] for key, status in named(result, "status").items() if status == "separated"} == {2}
    reach = {"exact": 1e-4, "corrected": 0.2, "two_step": 15}[method]
    assert_close(
        column(result, "estimate")[::2], column(truth, "estimate"), reach * column(truth, "std_error")
    )
    assert (result.predict(data)["p_2"].to_numpy() == (data.y == 2)).all()


@pytest.mark.parametrize("method", ["exact", "corrected"])
def test_one_row_outside_the_sample_can_undo_a_separation(method):
    data = pd.DataFrame(clean(family="baseline")).assign(y=lambda d: d.a > 0)
    data.loc[(data.a - 0.002).abs().idxmin(), "y"] = False
    result = fit(data, "y ~ a", method, family="baseline")
    z = oracle.predictors(np.c_[np.ones(len(data)), data.a], [False] * 2, 2)
    a, live = oracle.requirements("baseline", z, data.y.to_numpy(int))
    truth = oracle.maximum("baseline", a, live, np.ones(len(data)), np.zeros(2))
    spread = np.sqrt(truth.covariance.diagonal())
    assert_close(column(result, "estimate"), truth.theta, 0.2 * spread)
    assert_close(column(result, "std_error"), spread, 0.03 * spread)


def test_a_finite_estimate_with_next_to_no_information_is_ok():
    """Each of the level's two rows is predicted almost for certain, but they pull in opposite ways."""
    data = pd.DataFrame(clean(3000, "baseline")).assign(y=lambda d: d.y > 0)
    data.loc[:1, ["g", "a", "b", "y"]] = [["z", -120.0, 0.0, True], ["z", 120.0, 0.0, False]]
    result = fit(data, family="baseline")
    x = formulaic.model_matrix("a + b + g", data).to_numpy(float)
    a, live = oracle.requirements("baseline", oracle.predictors(x, [False] * 6, 2), data.y.to_numpy(int))
    spread = np.sqrt(oracle.maximum("baseline", a, live, np.ones(3000), np.zeros(6)).covariance.diagonal())
    assert spread[-1] > 1e3
    assert_close(column(result, "std_error"), spread, 0.01 * spread)


def test_information_too_small_to_measure_earns_a_warning():
    data = pd.DataFrame(clean(3000, "baseline")).assign(y=lambda d: d.y > 0)
    data.loc[:1, ["g", "a", "b", "y"]] = [["z", -500.0, 0.0, True], ["z", 500.0, 0.0, False]]
    (warning,) = fit(data, family="baseline").document.warnings
    assert (warning.code, warning.terms) == ("nearly_separated", ["g[T.z]"])


@pytest.mark.parametrize("method", ["exact", "corrected"])
def test_a_leak_among_many_predictors(method):
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.normal(size=(40_000, 12)), columns=[f"x{k}" for k in range(12)])
    data = data.assign(y=random.integers(3, size=40_000)).assign(leak=lambda d: d.y.astype(str))
    result = fit(
        data, "y ~ .", method, family="baseline", **{"sample_size": 5000} if method != "exact" else {}
    )
    assert set(named(result, "status").values()) == {"separated"}
    assert (result.predict(data)["predicted"].to_numpy() == data.y).all()


@pytest.mark.parametrize("knots", [[1], [1, 2]])
def test_a_spline_that_nearly_decides_the_class_under_any_reference(knots):
    data = pd.read_parquet(ROOT / "data" / "diamonds.parquet")[::18]
    data["y"] = pd.qcut(data.price, 6, labels=False)
    right = f"bs(carat, knots={knots}, lower_bound=0.2, upper_bound=5.01)"
    counts = pd.crosstab(data.carat, data.y)
    x = formulaic.model_matrix(right, counts.index.to_frame()).to_numpy(float)
    truth, dimensions = oracle.supremum(x, counts.to_numpy()), set()
    models = [{"family": "baseline", "reference": y} for y in range(6)]
    for keys in (*models, {"family": "adjacent", "shared": "none"}):
        result = fit(data, f"y ~ {right}", **keys)
        own = result.predict(data).to_pandas().filter(like="p_").to_numpy()[np.arange(len(data)), data.y]
        assert_close([result.document.log_likelihood, np.log(own).sum()], [truth, truth], 1e-4)
        dimensions.add(len(result.document.limit.null_space))
    assert len(dimensions) == 1


def test_a_damaged_limit_is_refused():
    document = fit(rare_base(300), family="baseline").to_dict()
    document["limit"]["directions"][0]["index"][0] = 99
    with pytest.raises(subfit.DataError, match="damaged"):
        subfit.Result(Document.model_validate(document)).predict(rare_base(300))
