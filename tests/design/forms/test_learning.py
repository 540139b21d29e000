"""Which rows the terms learn from, and that neither batches nor size change what they learn."""

import json
from functools import reduce
from operator import add

import numpy as np
import pytest

import subfit
from subfit.design.bases import summaries
from subfit.design.bases.polynomials import Orthogonal
from subfit.design.bases.summaries import Spread
from subfit_io.errors import DataError, JobError
from tests.design.support import design_of, encode, frame
from tests.support import assert_close

RANDOM = np.random.default_rng(0)


def summed(summarize, values, pieces):
    places = np.array_split(np.arange(len(values)), pieces)
    return reduce(add, (summarize(values[at], at) for at in places))


def test_a_term_learns_from_its_own_values_after_the_filter():
    data = frame().assign(w=lambda f: f.k % 2, y=lambda f: f.y.mask(f.x > 8), x=lambda f: f.x.mask(f.z > 1))
    formula = "y ~ scale(x) + ns(log(x), df=3) + z"
    result = subfit.fit(data, formula, family="baseline", frequency_weights="w", filter="x > 2")
    x, constants = data.x[data.x > 2], result.to_dict()["design"]["constants"]
    assert_close(
        [*constants["scale(x)"]["centers"], *constants["scale(x)"]["scales"]], [x.mean(), x.std()], 1e-13
    )
    spline = constants["ns(log(x), df=3)"]
    assert_close([*spline["knots"], *spline["bounds"]], np.quantile(np.log(x), [1 / 3, 2 / 3, 0, 1]), 1e-14)


@pytest.mark.parametrize("pieces", [1, 7, 600])
@pytest.mark.parametrize(
    "values",
    [np.sort(RANDOM.lognormal(size=3000)), np.arange(3000) // 400 + 2000.0, 1e6 + RANDOM.normal(size=3000)],
)
def test_polynomials_are_orthonormal_however_they_were_batched(values, pieces):
    basis, columns = Orthogonal(6), np.empty((6, len(values)))
    basis.fill(columns, values, basis.learn(summed(basis.summarize, values, pieces)))
    assert_close(columns @ columns.T, np.eye(6), 1e-8)
    assert_close(columns.mean(axis=1), np.zeros(6), 1e-10)


def test_knots_are_exact_up_to_a_million_rows():
    values = RANDOM.normal(size=1_000_000)
    assert_close(summed(Spread.of, values, 9).quantiles(3), np.quantile(values, [0.25, 0.5, 0.75]), 1e-15)


def test_beyond_that_a_bounded_sample_depends_only_on_the_rows(monkeypatch):
    monkeypatch.setattr(summaries, "QUANTILE_ROWS", 10_000)
    values = np.linspace(0, 1, 150_000)
    first, *others = (summed(Spread.of, values, pieces) for pieces in (1, 13, 700))
    assert 5_000 < sum(len(kept) for kept, _ in first.pieces) <= 10_000
    assert_close(first.quantiles(3), [0.25, 0.5, 0.75], 4 * 0.5 / np.sqrt(5_000))
    for other in others:
        assert (other.low, other.high, other.quantiles(3).tolist()) == (0, 1, first.quantiles(3).tolist())


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("scale(0 * x + 0.1)", "has no scale"),
        ("bs(0 * x, df=4)", "has no range"),
        ("poly(k / 10, 4)", "at least 5 different values"),
        ("poly(log(-x), 2)", "no finite value"),
        ("bs(x, knots=[10])", "inside the data's range"),
        ("ns(minimum(x, 2), df=3)", "knot at its upper bound"),
    ],
)
def test_what_cannot_be_learnt(term, message):
    with pytest.raises(DataError, match=message):
        design_of(frame(), f"y ~ {term}")


def test_a_function_between_tied_knots_is_zero():
    data = frame()
    rows, _ = encode(design_of(data, "y ~ bs(minimum(x, 2), df=1, degree=0)"), data)
    assert not rows.dense[1].any()


def test_a_result_without_its_constants_is_refused(tmp_path):
    document = subfit.fit(frame(), "y ~ bs(x, df=4)", family="baseline").to_dict()
    document["design"]["constants"]["bs(x, df=4)"]["knots"] = []
    (tmp_path / "result.json").write_text(json.dumps(document))
    with pytest.raises(DataError, match="damaged"):
        subfit.load(tmp_path / "result.json").predict(frame())


def test_the_limit_on_parameters_names_the_largest_term():
    data = frame(1600).assign(shop=[f"s{number}" for number in range(1600)])
    with pytest.raises(JobError, match="largest term is shop, with 3,198 for the 3 classes of 'y'"):
        subfit.fit(data, "y ~ x + shop", family="baseline")
