"""The terms of random formulas and their order, against formulaic's parser."""

import random

import formulaic
import pytest

from subfit.design.formula.syntax import Parser
from subfit_io.expressions.translate import Translator

PARSER = Parser(
    Translator(dict.fromkeys(["a", "b", "c", "d", "unit price"], "number"), {}), factors=(), dot=["c", "a"]
)
OPERANDS = ["a", "b", "c", "d", "`unit price`", "np.log(a)", "np.log( a )", "I((a + b) / 2)"]
OPERATORS = ["+", "+", "-", "*", ":", "/", "%in%", "+ -", "- -"]


def random_terms(rng, depth):
    if depth == 0:
        return rng.choice(OPERANDS)
    left, right = (random_terms(rng, rng.randrange(depth)) for _ in range(2))
    joined = rng.choice(["", " "]).join([left, rng.choice(OPERATORS), right])
    return rng.choice([joined, joined, f"({joined})", f"(0 + {joined})", f"({joined} + c + d)**2"])


def names(text):
    return [term.name for term in PARSER.terms(text)]


@pytest.mark.parametrize("seed", range(4))
def test_random_formulas_match_formulaic(seed):
    rng, compared = random.Random(seed), 0
    for _ in range(250):
        text = rng.choice(["", "0 + ", "-"]) + random_terms(rng, 4) + rng.choice(["", "- 1", "+ 1", "- 0"])
        try:
            truth = formulaic.Formula(text)
        except TypeError:  # it cannot nest within no terms, as in (a - a)/b
            continue
        expected = [":".join(factor.expr for factor in term.factors) for term in truth]
        assert names(text) == ["Intercept" if name == "1" else name for name in expected], text
        compared += 1
    assert compared > 200


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (".:b", ["c:b", "a:b"]),
        ("(1 + a)*b", ["a", "b", "a:b"]),
        ("(a - 1) + b", ["a", "b"]),
        ("[a + b]^(2)", ["a", "b", "a:b"]),
        ("b:a + a:b + {a + b}", ["a + b", "b:a"]),
    ],
)
def test_rarer_forms(text, expected):
    assert names(text) == ["Intercept", *expected]
