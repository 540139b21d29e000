"""`subfit.compare`: its numbers against R's, and each case in which it must hold back."""

import json
from functools import cache
from itertools import permutations

import numpy as np
import pandas as pd
import pytest

import subfit
from subfit.analysis.nesting import why_not_nested
from subfit.analysis.restore import restore
from subfit_io.formats import open_source
from tests.analysis.support import fit_flights, mixed, ordinal
from tests.support import ROOT

FRAME = ordinal(1200).assign(
    w=lambda frame: frame.z.round(), k=lambda frame: frame.index % 4, h=lambda frame: frame.index % 3
)
R = json.loads((ROOT / "tests" / "analysis" / "questions.json").read_text())


def fit(formula, data=FRAME, **keys):
    return subfit.fit(data, formula, **{"family": "cumulative", **keys})


@cache
def mixture(formula, components):
    return fit(formula, MIXED, family="mixture", components=components, starts=5)


MIXED = mixed(800)


def held_back(*results):
    row = subfit.compare(*results).iloc[1]
    assert row[["lr_statistic", "df", "p_value"]].isna().all() and np.isfinite(row.aic)
    return row.note


def test_against_r():
    steps = [
        fit_flights("cumulative", "delay ~ hour"),
        fit_flights("cumulative", "delay ~ hour + origin"),
        fit_flights("cumulative", "delay ~ hour + origin", shared="hour"),
    ]
    found, tests = subfit.compare(*steps), ["lr_statistic", "df", "p_value"]
    criteria = found[["log_likelihood", "parameters", "aic", "bic"]]
    np.testing.assert_allclose(criteria.T.to_numpy().ravel(), R["steps"], rtol=1e-9)
    np.testing.assert_allclose(found[tests][1:].T.to_numpy().ravel(), R["ratios"], rtol=1e-6)
    assert found[tests].iloc[0].isna().all() and list(found.note) == [""] * 3
    backwards = subfit.compare({"large": steps[1], "small": steps[0]})
    assert list(backwards.loc["small", tests]) == list(found.loc[1, tests])


SPLINE = "bs(z, knots={}, lower_bound=1, upper_bound=3)"
MODELS = [
    *((terms, {}) for terms in ["1", "x", "0 + x", "z", "k", "C(k)", "0 + C(k)", "x:z", "x * z", "x:C(k)"]),
    *((terms, {}) for terms in ["x * C(k)", "k * x", "C(k):C(h)", "C(k) + C(h)", "I(k ** 2)"]),
    *((SPLINE.format(knots), {}) for knots in ([2], [1.5, 2], [1.5, 2.5])),
    *((terms, {}) for terms in ["scale(z)", "poly(z, 2)", "poly(z, 3)", "z + I(z ** 2)", "factor(k > 1)"]),
    *((terms, {}) for terms in ["ns(z, df=2)", "ns(z, df=3)", "ns(z, df=4)", "x * poly(z, 2)"]),
    ("k", {"factors": {"k": 2}}),
    ("x", {"reference": 2}),
    ("x", {"shared": "all"}),
    ("x", {"shared": "all", "reference": 2}),
    ("x * C(k)", {"shared": ["x", "C(k)"]}),
    ("x * C(k)", {"shared": ["x", "C(k)"], "factors": {"k": 1}}),
    ("1", {"extra_terms": {1: "x"}}),
    ("1", {"extra_terms": {1: "x", 3: "x"}}),
    ("1", {"extra_terms": {1: "x"}, "reference": 2}),
]


def test_nesting_agrees_with_the_spans_of_the_classes_logits():
    rows, spans = FRAME[:300], []
    with open_source(rows) as source:
        (batch,) = source.blocks[0].batches(list(rows), len(rows))
    for terms, keys in MODELS:
        document = fit(f"y ~ {terms}", rows, family="baseline", **keys).document
        model = restore(document).model
        encoded = model.matrix.working(model.matrix.design.encode_new(batch, unseen="error")[0])
        logits = np.insert(model.eta_change(np.eye(model.size), encoded), model.family.reference, 0, axis=1)
        span = np.linalg.qr((logits - logits.mean(axis=1, keepdims=True)).reshape(model.size, -1).T)[0]
        spans.append(((terms, keys), (document, model), span))
    answers = [
        (small, large, why_not_nested(ours, theirs) is None, np.allclose(wider @ (wider.T @ span), span))
        for (small, ours, span), (large, theirs, wider) in permutations(spans, 2)
    ]
    assert [(small, large) for small, large, found, truth in answers if found and not truth] == []
    missed = {(small[0], large[0]) for small, large, found, truth in answers if truth and not found}
    assert missed == {("poly(z, 2)", "z + I(z ** 2)")}  # one term within a sum of several
    assert sum(answer[3] for answer in answers) > 50


@pytest.mark.parametrize(
    ("formula", "keys", "note"),
    [
        ("y ~ z + g", {}, "Not nested: the larger lacks x."),
        ("y ~ x + g", {}, "fewer separate slopes for x"),
        ("y ~ x + z", {"family": "adjacent", "shared": "none"}, "model.family (cumulative and adjacent)"),
        ("y ~ x + z", {"shared": "z", "levels": [1, 0, 2, 3]}, "levels differently"),
        ("y ~ x + I(2 * x)", {"shared": "none"}, "Nothing to test"),
    ],
)
def test_models_that_are_not_nested(formula, keys, note):
    assert note in held_back(fit("y ~ x", shared="none"), fit(formula, **keys))


def test_links_counts_and_amounts():
    def binomial(formula, **keys):
        return fit(formula, family="binomial", link="cloglog", **keys)

    assert subfit.compare(binomial("flag ~ x"), binomial("flag ~ x + z")).df[1] == 1
    assert "model.link" in held_back(binomial("flag ~ x"), fit("flag ~ x + z", family="binomial"))
    assert "references" in held_back(binomial("flag ~ x"), binomial("flag ~ x + z", reference=True))
    counts = fit("y ~ x", family="poisson")
    assert "model.family" in held_back(counts, fit("y ~ x"))
    assert "Not robust" in subfit.compare(counts, fit("y ~ x + z", family="poisson")).note[1]
    with pytest.raises(subfit.DataError, match="probabilities and densities"):
        subfit.compare(counts, fit("y ~ x", family="gaussian"))


def test_overdispersed_counts_have_a_statistic_but_no_p_value():
    random = np.random.default_rng(0)
    rows = FRAME.assign(even=random.poisson(5, len(FRAME)), over=random.negative_binomial(1, 0.1, len(FRAME)))

    def row(response, family="poisson"):
        return subfit.compare(fit(f"{response} ~ {x}", rows, family=family) for x in ("x", "x + z")).iloc[1]

    over = row("over")
    assert over.df == 1 and np.isnan(over.p_value) and over.note.startswith("Overdispersed")
    assert row("even").p_value > 0.01 and row("over", "negative_binomial").p_value > 0.01


def test_a_table_that_is_edited_between_the_fits_is_refused():
    rows = FRAME.copy()
    before = fit("z ~ x", rows, family="gaussian")
    assert "model.family" in held_back(before, fit("z ~ x + k", rows, family="gamma"))
    rows["z"] = np.log(rows.z)
    with pytest.raises(subfit.DataError, match="responses differ"):
        subfit.compare(before, fit("z ~ x + k", rows, family="gaussian"))


def test_mixtures():
    small, large = mixture("y ~ x * z", 2), mixture("y ~ x * z + flag", 2)
    assert "numbers of components" in held_back(mixture("y ~ x * z", 1), small)
    found = subfit.compare(small, large)
    assert (list(found.parameters), found.df[1]) == ([11, 13], 2)
    stuck = subfit.Result(large.document.model_copy(update={"log_likelihood": small.llf - 1}), MIXED)
    assert "Not at its maximum" in held_back(small, stuck)


@pytest.mark.parametrize("keys", [{"sampling_weights": "w"}, {"clusters": "g"}, {"strata": "k"}])
def test_a_design_gets_the_offer_of_a_wald_test(keys):
    assert "Wald" in held_back(fit("y ~ x", **keys), fit("y ~ x + z", **keys))


def test_frequency_weights_count_rows():
    repeated = FRAME.loc[FRAME.index.repeat(FRAME.w)]
    weighted = subfit.compare(fit(formula, frequency_weights="w") for formula in ("y ~ x", "y ~ x + k"))
    pd.testing.assert_frame_equal(
        weighted, subfit.compare(fit("y ~ x", repeated), fit("y ~ x + k", repeated))
    )


def test_subsampling_error():
    rows = ordinal(60_000).assign(noise=lambda frame: frame.index % 7)

    def pair(**keys):
        return [fit(formula, rows, **keys) for formula in ("y ~ x + z", "y ~ x + z + noise")]

    assert "Too much subsampling error" in held_back(*pair(method="two_step", sample_size=3000))
    clear = subfit.compare(fit(f, rows, method="two_step", sample_size=3000) for f in ("y ~ z", "y ~ z + x"))
    assert clear.p_value[1] < 1e-100 and clear.note[1].startswith("Subsampled")
    corrected = pair(sample_size=10_000)
    assert [each.document.method_used for each in corrected] == ["corrected"] * 2
    found, truth = (subfit.compare(each).lr_statistic[1] for each in (corrected, pair(method="exact")))
    assert found == pytest.approx(truth, abs=0.14)


GAPS = FRAME.assign(z=FRAME.z.where(FRAME.index > 9))


@pytest.mark.parametrize(
    ("formula", "keys", "message"),
    [
        ("y ~ x + z", {"data": GAPS}, "different rows: 1,200 and 1,190"),
        ("y ~ x + z", {"data": ordinal(1200, seed=1)}, "classes' counts differ"),
        ("k ~ x + z", {}, "response: y and k"),
        ("y ~ x + z", {"frequency_weights": "w"}, "frequency_weights: None and w"),
        ("y ~ x + z", {"family": "mixture", "components": 1}, "probabilities and densities"),
    ],
)
def test_different_observations_are_refused(formula, keys, message):
    with pytest.raises(subfit.DataError, match=message):
        subfit.compare(fit("y ~ x"), fit(formula, **keys))


def test_the_filter_that_is_advised_makes_the_rows_the_same():
    with pytest.raises(subfit.DataError) as caught:
        subfit.compare(fit("y ~ x", GAPS), fit("y ~ x + z", GAPS))
    advised = str(caught.value).partition("the filter: ")[2]
    found = subfit.compare(fit(formula, GAPS, filter=advised) for formula in ("y ~ x", "y ~ x + z"))
    assert (found.df[1], found.note[1]) == (1, "")


@pytest.mark.filterwarnings("error")
def test_equal_counts_are_not_taken_for_equal_rows(tmp_path):
    assert subfit.compare(fit("y ~ x", GAPS.dropna()), fit("y ~ x + z", GAPS)).note[1] == ""
    one = {"family": "mixture", "components": 1}
    with pytest.raises(subfit.DataError, match="responses differ"):
        subfit.compare(fit("w ~ x", FRAME[:600], **one), fit("w ~ x + k", FRAME[600:], **one))
    with pytest.warns(subfit.SubfitWarning, match="differ in a column that both use"):
        subfit.compare(fit("y ~ x"), fit("y ~ x + z", FRAME.assign(y=FRAME.y[::-1].to_numpy())))
    FRAME.to_parquet(path := tmp_path / "d.parquet")
    with pytest.warns(subfit.SubfitWarning, match="different filters"):
        subfit.compare(fit("w ~ 1", path, filter="k < 2", **one), fit("w ~ x", path, filter="k >= 2", **one))


def test_the_command(command, folder):
    for name, formula in (("a", "y ~ x1"), ("b", "y ~ x1 + x2"), ("c", "y ~ x2 + I(x1 ** 2)")):
        fit(formula, "d.parquet", output=f"{name}.json")
    outcome = command("compare", "a.json", "b.json", "c.json")
    statistic = 2 * (subfit.load("b.json").llf - subfit.load("a.json").llf)
    assert outcome.exit_code == 0 and f"{statistic:,.2f}" in outcome.stdout.splitlines()[3]
    assert "c.json: Not nested" in outcome.stdout and "may differ" not in outcome.stdout
    assert r"\begin{tabular}" in command("compare", "a.json", "--table", "latex").stdout
    assert command("compare", "a.json").exit_code == 2


def test_least_squares_on_few_rows_gets_the_f_test_in_its_note():
    small, large = (fit(formula, FRAME[:9], family="gaussian") for formula in ("w ~ 1", "w ~ x + z"))
    assert f"The F test gives {large.test('x, z').p_value:.3f}." in subfit.compare(small, large).note[1]
    assert subfit.compare(*(fit(f, family="gaussian") for f in ("w ~ 1", "w ~ x + z"))).note[1] == ""
