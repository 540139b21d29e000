"""Classes, factor levels and labels."""

import numpy as np
import pytest

from subfit.design.encoding.levels import LevelCounts
from subfit.design.labels import match_label
from subfit_io.errors import DataError, JobError
from tests.design.support import batches, design_of, encode, frame, names


@pytest.mark.parametrize(
    ("typed", "labels", "expected"),
    [
        ("01", [0, 1], 1),
        ("1.0", [0, 1], 1),
        ("-1", [-1, 0, 1], -1),
        (1, ["1", "01"], "1"),
        ("01", ["1", "01"], "01"),
        (1, ["01", "02"], "01"),
        (1, ["01", "001"], None),
        ("no", [False, True], False),
        ("True", [False, True], True),
        (1, [False, True], True),
        (True, [0, 1], 1),
        (False, ["no", "yes"], "no"),
        ("Yes", ["no", "yes"], None),
        ("0.1", [float(np.float32(0.1)), 0.5], float(np.float32(0.1))),
        (str(2**60 + 1), [2**60, 2**60 + 1], 2**60 + 1),
        ("late", [0, 1], None),
    ],
)
def test_typed_labels_match_by_value(typed, labels, expected):
    assert repr(match_label(typed, labels)) == repr(expected)


@pytest.mark.parametrize(
    ("values", "levels", "classes"),
    [
        ([1, -1, 0, 1], None, (-1, 0, 1)),
        ([10.0, 9.0, 2.5], None, (2.5, 9, 10)),
        ([True, False, None], None, (False, True)),
        ([True, False], ["yes", "no"], (True, False)),
        ([1, 2], ["02", "01"], (2, 1)),
        (["low", "high"], ["low", "high"], ("low", "high")),
    ],
)
def test_classes_keep_their_labels(values, levels, classes):
    design = design_of({"y": values}, "y ~ 1", levels=levels, ordinal=True)
    assert repr(design.classes) == repr(classes)
    rows, _ = encode(design, {"y": values})
    assert [classes[number] for number in rows.response] == [value for value in values if value is not None]


def test_integers_in_one_batch_and_floats_in_the_next():
    design = design_of({"y": [0, 1]}, "y ~ 1")
    first, second = (design.variables.count(*batches({"y": y}, ["y"]), False) for y in ([0, 1], [1.0, 2.0]))
    assert (first + second).columns == {"y": {0: 1, 1: 2, 2: 1}}
    assert list(encode(design, {"y": [1.0, 0.0]})[0].response) == [1, 0]


@pytest.mark.parametrize(
    ("values", "keys", "error", "message"),
    [
        (["low", "high"], {"ordinal": True}, JobError, "model.levels: 'high', 'low'"),
        (["a", "b", "c"], {"levels": ["a", "b"]}, DataError, "does not list: 'c'"),
        (["a", "b"], {"levels": ["a", "B"]}, DataError, "does not list: 'b'. No row has the listed 'B'"),
        (["a", "b"], {"levels": ["a", "b", "c"]}, DataError, "lists 'c', which no usable row"),
        ([1, 2], {"levels": ["1", "1.0", "2"]}, JobError, "names 1 more than once"),
        ([7, 7, None], {}, DataError, "is 7 on every usable row"),
        ([np.nan, np.nan], {}, DataError, "No rows are left"),
        ([0, 1, np.inf], {}, DataError, "'y' is inf at"),
        (np.linspace(0, 1, 101), {}, DataError, "'y' has more than 100 different values"),
        (["a", "b"], {"categorical": False}, DataError, "this family needs numbers"),
    ],
)
def test_bad_responses(values, keys, error, message):
    with pytest.raises(error, match=message):
        design_of({"y": values}, "y ~ 1", **keys)


@pytest.mark.parametrize(
    ("response", "classes", "numbers"),
    [
        ("I(k > 1)", (False, True), [0, 1, 1]),
        ("I(k // 2 - 0.5)", (-0.5, 0.5), [0, 1, 1]),
        ("I(g == 'a')", (False, True), [1, 0, 1]),
        ("ordered(g, levels=c('b', 'unused', 'a'))", ("b", "a"), [1, 0, 1]),
    ],
)
def test_a_categorical_response_may_be_an_expression(response, classes, numbers):
    data = {"k": [1, 2, None, 3], "g": ["a", "b", None, "a"]}
    design = design_of(data, f"{response} ~ 1", ordinal=True)
    rows, tally = encode(design, data)
    assert repr(design.classes) == repr(classes)
    assert (rows.response.tolist(), list(tally.missing_by_column.values())) == (numbers, [1])


@pytest.mark.parametrize(
    ("term", "levels"),
    [
        ("C(k, Treatment(10))", (10, 8, 9, 11)),
        ("C(k, Treatment(1))", (9, 8, 10, 11)),
        ("C(k, Treatment(-1))", (11, 8, 9, 10)),
        ("C(k, Treatment)", (8, 9, 10, 11)),
        ("C(k, Treatment(9), levels=[11, 10, 9, 8])", (9, 11, 10, 8)),
        ("relevel(factor(k), ref=2)", (9, 8, 10, 11)),
        ("relevel(factor(k), ref='10')", (10, 8, 9, 11)),
        ("C(k):x + C(k, Treatment(11))", (11, 8, 9, 10)),
    ],
)
def test_base_levels_in_the_formula(term, levels):
    assert design_of(frame(), f"y ~ {term}").factor_levels == {"k": levels}


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("C(a, Treatment('q'))", "base level 'q'"),
        ("relevel(factor(k), 10)", "by its place, but it has 4"),
        ("factor(a, levels=['p', 'r'])", "do not list: 'Q'"),
        ("factor(floor(sqrt(z)))", r"'floor\(sqrt\(z\)\)' is nan at row 0"),
    ],
)
def test_levels_that_the_data_lack(term, message):
    with pytest.raises(DataError, match=message):
        design_of(frame().assign(z=-1), f"y ~ {term}")


def test_an_identifier_is_refused_as_the_counts_merge():
    first, second = (LevelCounts(1500, {"id": dict.fromkeys(range(i, i + 1500), 1)}) for i in (0, 1500))
    with pytest.raises(DataError, match="'id' has more than 2,000 levels"):
        first + second


def test_too_many_columns():
    ids = np.arange(1_900)
    with pytest.raises(JobError, match=r"3,000 columns.*C\(a\):C\(b\):C\(c\) alone"):
        design_of({"y": ids % 2, "a": ids, "b": ids, "c": ids}, "y ~ C(a):C(b):C(c)")


def test_factors_and_base_levels():
    design = design_of(frame(), "y ~ k + a + flag", factors={"k": "10.0", "a": None, "flag": "yes"})
    assert design.factor_levels == {"k": (10, 8, 9, 11), "a": ("Q", "p", "r"), "flag": (True, False)}
    assert names(design)[1:] == ["k[T.8]", "k[T.9]", "k[T.11]", "a[T.p]", "a[T.r]", "flag[T.False]"]
    with pytest.raises(DataError, match=r"base level 'q'.*'Q', 'p', 'r'"):
        design_of(frame(), "y ~ a", factors={"a": "q"})


def test_a_factor_with_one_level_has_no_contrast():
    data = {"y": [0, 1], "g": ["a", "a"], "x": [2, 3]}
    design = design_of(data, "y ~ g*x")
    assert names(design) == ["Intercept", "x"]
    assert encode(design, data)[0].dense.tolist() == [[1, 1], [2, 3]]


def test_only_usable_rows_give_levels():
    data = {"y": [0, 1, 2, 3, 0], "g": [*"abcd", None], "x": [1, 1, None, 1, 1], "w": [1, 2, 1, 0, 1]}
    variables = design_of(data, "y ~ g + x", weights="w").variables
    scan = variables.count(*batches(data, variables.scan_columns), complete=False)
    assert (scan.rows, scan.columns) == (3, {"y": {0: 1, 1: 1, 2: 1}, "g": {"a": 1, "b": 1, "c": 1}})
    complete = variables.count(*batches(data, variables.columns), complete=True)
    assert (complete.rows, complete.columns) == (2, {"y": {0: 1, 1: 1}, "g": {"a": 1, "b": 1}})
