"""Names, order and values of the columns, against formulaic's model matrix."""

import pickle

import formulaic
import numpy as np
import pytest

from subfit_io.expressions.functions import FUNCTIONS
from tests.design.support import design_of, encode, frame, matrix, names

DATA = frame()
SPLINE = "bs(x, knots=[3, 5.5], lower_bound=0, upper_bound=10)"
FORMULAS = [
    *("1", ".", ". - x", ". - g - 1", "x + z + x", "x - 1", "0 + x", "-1 + a + b", "x + 0 + 1", "x - 0"),
    *("flag", "flag:a", "0 + flag", "C(flag)", "C(k)", "k + C(k)", "C(a):x", "g", "0 + g", "g:x"),
    *("a:b", "0 + a:b", "a + a:b", "b + a:b", "a:g", "g*a", "0 + g:a", "a:b:g", "x:a:b", "a + b:a:g"),
    *("x*z*a", "z:x + x", "a:b + b:a", "x:x", "a/x", "a/b", "b %in% a", "(a + b):x", "(x + z)*(a + b) - x:a"),
    *("(a + b + x)**2", "(a + b + x + flag)**3", "(x + z)^2", "(. - g - k)**2", "a*(. - g)", "(.):b"),
    *("`unit price`", "np.log(`unit price`):a", "`x` + x", "np.log( x )+log(x)", "{x**2} + {x + z}:b"),
    *("I(x**2)", "I((x-5)/2)", "I(-x // 2 % 3)", "I(x > 5)", "I((x > 5) & ~flag | (k == 9))", "I(x*1e-3)"),
    *("np.sin(2*np.pi*x/24)", "np.where(z > 0, np.log(x), 0)", "np.clip(z, -1, 1)", "np.maximum(x - 5, 0)"),
    *(SPLINE, f"0 + {SPLINE}", f"{SPLINE}*b", f"a:{SPLINE}"),
    "bs(np.log(x), degree=1, knots=(1,), lower_bound=-1, upper_bound=3)",
    "bs(k, degree=2, lower_bound=8, upper_bound=11)",
    "bs(k, degree=0, knots=[9], lower_bound=8, upper_bound=11)",
]


def assert_matches_formulaic(right):
    design = pickle.loads(pickle.dumps(design_of(DATA, f"y ~ {right}")))
    truth = formulaic.model_matrix(right, DATA.drop(columns="y"), context={})
    first = 0 if design.variables.formula.intercept else 1
    assert names(design)[first:] == list(truth.columns), right
    rows, _ = encode(design, DATA)
    np.testing.assert_allclose(matrix(design, rows)[:, first:], truth.to_numpy(float), 1e-13, 1e-14)
    assert design_of(DATA, design.variables.formula.text).columns == design.columns


@pytest.mark.parametrize("right", FORMULAS)
def test_matches_formulaic(right):
    assert_matches_formulaic(right)


def test_random_interactions_match_formulaic():
    rng = np.random.default_rng(1)
    for _ in range(60):
        terms = [
            rng.choice([":", ":", "*"]).join(rng.choice(["a", "b", "C(k)", "x", "flag"], size, replace=False))
            for size in rng.integers(1, 5, rng.integers(1, 4))
        ]
        assert_matches_formulaic(rng.choice(["", "0 + "]) + " + ".join(terms))


def test_every_function_matches_formulaic():
    arguments = ["x / 10", "z", "k"]
    assert_matches_formulaic(" + ".join(f"np.{f}({', '.join(arguments[:n])})" for f, n in FUNCTIONS.items()))


def test_wide_indicator_terms_are_coded():
    design = design_of(DATA, "y ~ x + g + a + a:g + g:z")
    assert [{column.term for column in design.columns[run]} for run in design.coded] == [{"g"}, {"a:g"}]
    assert list(design.dense) == [0, 1, 10, 11, *range(28, 37)]
