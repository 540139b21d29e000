"""`subfit.fit`, called as the users of other libraries call it."""

import inspect
import re

import pytest

import subfit
from subfit.job.schema import SECTION_OF, SECTIONS
from tests.analysis.support import ordinal

FRAME = ordinal(300)


class Binomial:
    """As statsmodels names its family."""


def test_the_keywords_are_the_keys_of_a_job_with_their_defaults():
    parameters = inspect.signature(subfit.fit).parameters
    assert parameters.keys() - {"data", "progress"} == SECTION_OF.keys() - {"path"} | {"output"}
    described = re.findall(r"\w+", " ".join(re.findall(r"^ *([\w, ]+) : ", subfit.fit.__doc__, re.MULTILINE)))
    assert sorted(described) == sorted(parameters)
    for key in SECTION_OF.keys() & parameters.keys():
        field = SECTIONS[SECTION_OF[key]].model_fields[key]
        assert parameters[key].default in (
            [inspect.Parameter.empty] if field.is_required() else [None, field.default]
        )


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"family": "logit"}, "two outcomes use family binomial"),
        ({"family": "MNLogit"}, "is family baseline"),
        ({"family": "multinomial"}, "is family baseline"),
        ({"family": "ordinal"}, "is family cumulative"),
        ({"family": "ordered probit"}, "cumulative, with link probit"),
        ({"family": "Gaussian mixture"}, "family mixture, and give the number of components"),
        ({"family": "cumulative(link='probit')"}, "'cumulative'.*link has its own key"),
        ({"family": "basline"}, "Did you mean 'baseline'"),
        ({"family": Binomial()}, "a Python Binomial. Did you mean 'binomial'"),
        ({"family": None}, "family is required. The choices are .*cumulative"),
        ({"weights": "z"}, "frequency_weights.*sampling_weights"),
        ({"sample_weight": FRAME.z}, "frequency_weights.*sampling_weights"),
        ({"sampling_weights": FRAME.z}, "not the columns' values; got a list of 300"),
        ({"clusters": FRAME.z}, "not the columns' values"),
        ({"cov_type": "HC1"}, "errors to robust.*clusters"),
        ({"method": "bfgs"}, "use exact"),
        ({"random_state": 0}, "Use seed"),
        ({"C": 1.0}, "no penalty"),
        ({"subset": FRAME.flag}, "with filter"),
        ({"decimal": ","}, "inside csv"),
        ({"path": "d.parquet"}, "first argument"),
    ],
)
def test_words_of_other_libraries_get_advice(keys, message):
    with pytest.raises(subfit.JobError, match=message):
        subfit.fit(FRAME, "y ~ x", **{"family": "baseline", **keys})


@pytest.mark.parametrize(
    ("arguments", "keys", "message"),
    [
        (["y ~ x", FRAME], {"family": "baseline"}, "data first"),
        (["y ~ x", "~/d.parquet"], {"family": "baseline"}, "data first"),
        (["y ~ x"], {"data": FRAME, "family": "baseline"}, "data first"),
        ([], {"data": "y ~ x", "formula": FRAME, "family": "baseline"}, "data first"),
        ([FRAME[["x"]], FRAME.y], {}, "one table with all the columns"),
        ([FRAME], {"family": "baseline"}, "then a formula"),
        ([FRAME, "y ~ x", "baseline"], {}, "by name"),
        ([FRAME, "y ~ x"], {}, "family is required. The choices are .*cumulative"),
    ],
)
def test_calls_of_other_libraries_get_advice(arguments, keys, message):
    with pytest.raises(subfit.JobError, match=message):
        subfit.fit(*arguments, **keys)


@pytest.mark.parametrize("layout", ["list", "records"])
def test_columns_or_rows_in_plain_python_are_a_table(layout):
    found = subfit.fit(formula="y ~ x + g", data=FRAME.to_dict(layout), family="cumulative")
    assert (
        found.document.coefficients
        == subfit.fit(FRAME, "y ~ x + g", family="cumulative").document.coefficients
    )


def test_a_warning_points_at_the_users_line():
    with pytest.warns(subfit.SubfitWarning) as caught:
        subfit.fit(FRAME, "y ~ x + I(2 * x)", family="cumulative")
    assert caught[0].filename == __file__


def test_the_estimators_load_when_they_are_first_named(monkeypatch):
    monkeypatch.delitem(vars(subfit), "sklearn", raising=False)
    assert subfit.sklearn.Classifier.__module__ == "subfit.sklearn"
