"""Reading formulas and the job keys that name terms, and refusing bad ones."""

import subprocess
import sys

import pytest

from subfit.design.formula.parse import parse_formula
from subfit_io.errors import DataError, JobError

NUMBERS = [
    "y",
    "x",
    "z",
    "hour",
    "w",
    "unit price",
    "µg",
    "Sepal.Length",
    "class",
    "2020",
    "a:b",
    "o`k",
    "log",
]
SCHEMA = dict.fromkeys(NUMBERS, "number") | {"g": "text", "flag": "boolean"}
WIDE = dict.fromkeys(["y", *(f"x{i}" for i in range(3_001))], "number")


def term_names(terms):
    return sorted(term.name for term in terms)


def test_dot_is_written_out_without_response_and_weights():
    formula = parse_formula("y ~ .", SCHEMA, exclude=["w"])
    assert list(formula.columns) == [name for name in SCHEMA if name not in ("y", "w")]
    assert parse_formula(formula.text, SCHEMA) == formula


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("np.log(µg) + C(class)", ("µg", "class")),
        ("np.log(Sepal.Length)*`a:b`", ("Sepal.Length", "a:b")),
        ("(I(`2020` - 2020) + log(log))", ("2020", "log")),
        ("""Q("unit price") + I(g == 'x  ~ (\\'`z`\\\\')""", ("unit price", "g")),
        ("as.factor(class) + bs(x, Boundary.knots=c(0, 1)) + I(g %in% c('a'))", ("class", "x", "g")),
        ("I(g in ['a'] & x > 1)", ("g", "x")),
        ("x +\n  np.log(`log`)\n", ("x", "log")),
    ],
)
def test_awkward_names(text, columns):
    formula = parse_formula(f"y ~ {text}", SCHEMA)
    assert formula.columns == columns
    assert parse_formula(formula.text, SCHEMA) == formula


def test_response_may_be_an_expression():
    formula = parse_formula("np.log(y / z) ~ .", dict.fromkeys("xyz", "number"))
    assert (formula.response, formula.columns) == ("np.log(y / z)", ("x",))
    assert parse_formula("I(y - x) ~ x", SCHEMA).columns == ("x",)


@pytest.mark.parametrize("left", ["1/y", "y - z", "y/z", "y*1", "-y", "y^(1/3)", "log(y) - log(z)", "y > 2"])
def test_the_left_side_is_arithmetic(left):
    formula = parse_formula(f"{left} ~ x", SCHEMA)
    assert formula.outcome.expression == parse_formula(f"I({left}) ~ x", SCHEMA).outcome.expression
    assert parse_formula(formula.text, SCHEMA) == formula


def test_the_counts_of_cbind_may_be_named():
    named, plain = (parse_formula(f"cbind({both}) ~ x", SCHEMA) for both in ("yes=y, no=z - y", "y, z - y"))
    assert [part.expression for part in named.observed] == [part.expression for part in plain.observed]
    assert parse_formula(named.text, SCHEMA) == named


def test_simple_formulas_import_nothing_heavy():
    code = """
import sys
from subfit.design.encoding.design import Design
from subfit.design.formula.parse import parse_formula
for text in ["y ~ .", "y ~ . - x - 1", "y ~ np.log(x) + C(z) + x*z"]:
    parse_formula(text, dict.fromkeys("xyz", "number"), shared=["z"])
print({"formulaic", "pandas", "scipy"} & sys.modules.keys())
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x + z", "needs a response"),
        ("y ~", "needs a response"),
        ("y + z ~ x", "one response"),
        ("y ~ x ~ z", "Cannot read"),
        ("y ~ x | g", r"fixed effects.*factor\(g\)"),
        ("y ~ x + (1 + x | g)", "random effect.*inference.clusters"),
        ("y ~ s(x, k=5)", r"smooths.*ns\(x"),
        ("y ~ cut(x, 3)", r"Binning.*factor\(x // 10"),
        ("y ~ pd.cut(x, [0, 1])", "Binning"),
        ("y ~ z + x > 0", r"inside I\("),
        ("y + 1 ~ x", r"I\(y \+ 1\)"),
        ("offset(y) ~ x", "after the ~"),
        ("cbind(y, z, w) ~ x", "exactly 2"),
        ("cbind(y, **z) ~ x", "exactly 2"),
        ("cbind(1, z) ~ x", "no column"),
        ("y ~ I(flag ^ (x > 0))", "exclusive or"),
        ("y ~ I(z * x %in% c(1, 2))", "Add brackets"),
        ("y ~ I(flag == x %in% c(1, 2))", "Add brackets"),
        ("y ~ I(x %in% 1:999999999999)", "its ends"),
        ("y ~ I(x %in% -1:3)", "cannot hold"),
        ("y ~ I(x %in% 1:3 * 2)", "cannot hold"),
        ("C(y, Treatment(1)) ~ x", "model.reference"),
        ("y ~ C(g, Sum)", "only treatment contrasts"),
        ("y ~ ordered(g)", r"write factor\(g\)"),
        ("y ~ C(g, Treatment('a')) + relevel(g, 'b'):x", "different levels"),
        ("y ~ I(g > 'a')", "cannot rank"),
        ("y ~ I(g == 1)", "holds text"),
        ("y ~ I(x == 'a')", "holds numbers"),
        ("y ~ I(g.isin(['a']))", r"g in \["),
        ("y ~ I(2 * x %% 2)", "Add brackets"),
        ("y ~ year(x)", "dates or timestamps"),
        ("y ~ Q('unit prise')", "Did you mean 'unit price'"),
        ("y ~ x +", "Cannot read"),
        ("y ~ (x + z", "Cannot read"),
        ("y ~ x + 2", "Cannot read"),
        ("y ~ x + 0:z", ": is out of place"),
        ("y ~ x + z)", r"\) is out of place"),
        ("y ~ x * -z", "a term is missing before -"),
        ("y ~ {x + z]", "never closed"),
        ("y ~ `unit price`x", "no operator between `unit price` and x"),
        ("y ~ np.log(.)", "Cannot read"),
        ("y ~ (x + z)**x", "positive whole number"),
        ("y ~ x z", "backticks"),
        ("y ~ unit price", "backticks"),
        ("y ~ 0", "no terms"),
        ("y ~ huor", "Did you mean 'hour'"),
        ("Y ~ x", "Did you mean 'y'"),
        ("y ~ . - huor", "Did you mean 'hour'"),
        ("y ~ np.log(`unit prise`)", "Did you mean 'unit price'"),
        ("y ~ x + np.log(y)", "both the response and a predictor"),
        ("y ~ log(poly(x, 2))", "must stand alone"),
        ("y ~ I(x - x.mean())", r"other rows.*I\(x - 50\)"),
        ("y ~ I(x - np.mean(x))", "other rows"),
        ("y ~ poly(x, z)", "must be numbers"),
        ("y ~ poly(x, 11)", "from 1 to 10"),
        ("y ~ x + x**2", r"Write I\(x\*\*2\)"),
        ("y ~ 2:x", r"I\(2 \* x\)"),
        ("y ~ I(x & z > 2)", "x is not a condition"),
        ("y ~ np.log(g)", "holds text"),
        ("y ~ np.log(x, z)", "exactly 1"),
        ("y ~ np.log(x, out=z)", "exactly 1"),
        ("y ~ X + g:wage + X:g", r"no columns 'X' \(did you mean 'x'\?\), 'wage'\. The"),
        ("y ~ I(3)", "uses no column"),
        ("y ~ factor(g, labels=['a'])", "the arguments are"),
        ("y ~ bs(x, df=2)", "df must be a whole number from 3"),
        ("y ~ bs(x, knots=[12], lower_bound=0, upper_bound=9)", "lie between"),
        ("y ~ bs(x, lower_bound=0, upper_bound=z)", "must be numbers"),
        ("y ~ bs(x, lower_bound=0, upper_bound=9, degree=1e9)", "degree must be"),
        ("y ~ print(x)", "cannot call"),
        ("y ~ np.load(x)", "cannot call"),
        ("y ~ x - print(x)*z", "cannot call"),
        ("y ~ I(x.real)", "no column 'x.real'|cannot hold"),
        ("y ~ I(x[0])", "cannot hold"),
        ("y ~ {[x for x in z]}", "cannot hold"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(JobError, match=message) as caught:
        parse_formula(text, SCHEMA)
    assert "_hex_" not in str(caught.value)


@pytest.mark.parametrize(
    ("right", "message"),
    [
        (".", "3,000 terms"),
        ("(.)**2", "3,000 terms"),
        ("(.):(.):(.)", "3,000 terms"),
        ("(x1 + x2)**999999999", "limit is 8"),
        ("*".join(f"x{i}" for i in range(40)), "limit is 8"),
        ("(" * 500 + "x1" + ")" * 500, "nests"),
        ("I(" + "+".join(["x1"] * 300) + ")", "chains"),
        ("I(" + "-" * 20_000 + "x1)", "Cannot read"),
        ("x1 + " * 50_000 + "x2", "characters"),
    ],
    ids=range(9),
)
def test_explosive_formulas(right, message):
    with pytest.raises(JobError, match=message):
        parse_formula(f"y ~ {right}", WIDE)


@pytest.mark.parametrize("right", [".", "when", "C(when)", "np.log(when)"])
def test_timestamps_say_what_to_do(right):
    schema = {"y": "number", "x": "number", "when": "other"}
    with pytest.raises(DataError, match=r"'when' is neither numbers nor text.*- when"):
        parse_formula(f"y ~ {right}", schema)
    assert parse_formula("y ~ . - when", schema).columns == ("x",)


@pytest.mark.parametrize(
    ("shared", "expected"),
    [
        ("none", []),
        (["np.log( x )", "`z`"], ["np.log(x)", "z"]),
        (["hour"], ["C(hour)"]),
        (["C(g)"], ["g"]),
        (["unit price", "g : unit price"], ["unit price", "unit price:g"]),
        (["g*`unit price`"], ["g", "unit price", "unit price:g"]),
    ],
)
def test_shared_terms_as_typed(shared, expected):
    formula = parse_formula("y ~ np.log(x) + z + C(hour) + `unit price`*g", SCHEMA, shared=shared)
    assert term_names(formula.shared) == expected


def test_an_exact_name_beats_a_loose_one():
    for name in ("x", "C(x)"):
        assert term_names(parse_formula("y ~ x + C(x)", SCHEMA, shared=[name]).shared) == [name]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"shared": ["huor"]}, "Did you mean 'hour'"),
        ({"shared": ["x"]}, r"not a term.*np.log\(x\)"),
        ({"shared": ["Intercept"]}, "intercept cannot be shared"),
        ({"extra_terms": {1: ["C(g)"]}}, "already in the formula"),
        ({"extra_terms": {1: ["g:hour"]}}, "already in the formula"),
        ({"extra_terms": {1: ["flagg"]}}, "Did you mean 'flag'"),
        ({"extra_terms": {1: ["y"]}}, "both the response"),
        ({"extra_terms": {1: ["1"]}}, "no predictor"),
        ({"factors": {"huor": None}}, "Did you mean 'hour'"),
    ],
)
def test_bad_keys(keys, message):
    with pytest.raises(JobError, match=message):
        parse_formula("y ~ np.log(x) + hour*g", SCHEMA, **keys)
