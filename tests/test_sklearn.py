import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import subfit
from subfit.sklearn import Classifier, Regressor
from tests.analysis.support import ordinal

FRAME = ordinal(600)
NUMBERS, Y = FRAME[["x", "z"]], FRAME.y
UNPENALIZED = {"solver": "newton-cholesky", "tol": 1e-12}
EXACT_FITS = (
    "sample_weights_not_overwritten",
    "sample_weight_equivalence_on_dense_data",
    "regressors_no_decision_function",
)


def unsuited(estimator):
    reasons = {"check_dtype_object": "A column of objects may be text, so its error is subfit's own."}
    if isinstance(estimator, Regressor):
        reasons |= {
            f"check_{name}": "Its data are fitted exactly, so sigma would be 0." for name in EXACT_FITS
        }
    return reasons


@parametrize_with_checks([Classifier(), Regressor()], expected_failed_checks=unsuited)
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("output", ["default", "pandas", "polars"])
def test_a_pipeline_scores_as_logistic_regression_does(output):
    ours, theirs = (
        make_pipeline(StandardScaler().set_output(transform=output), last)
        for last in (Classifier(), LogisticRegression(C=np.inf, **UNPENALIZED))
    )
    scores = [cross_val_score(each, NUMBERS, Y, cv=3, scoring="neg_log_loss") for each in (ours, theirs)]
    np.testing.assert_allclose(*scores, 1e-6)


def test_weighted_counts_are_fitted_as_poisson_regression_does():
    ours, theirs = (
        each.fit(NUMBERS.to_numpy(), Y, sample_weight=FRAME.z).predict(NUMBERS.to_numpy())
        for each in (Regressor("x0 + x1", family="poisson"), PoissonRegressor(alpha=0, **UNPENALIZED))
    )
    np.testing.assert_allclose(ours, theirs, 1e-6)


@pytest.mark.parametrize(
    ("formula", "data"),
    [
        ("x + g", (FRAME.drop(columns="y"), Y)),
        ("~ x + g", (FRAME.assign(y=0), Y)),
        ("y ~ .", (FRAME[["x", "g", "y"]], Y)),
        ("`the rating` ~ x + g", (pl.from_pandas(FRAME), Y.tolist())),
        ("y ~ x + g", (pa.table(FRAME),)),
    ],
)
def test_the_formula_may_name_the_response_or_not(formula, data):
    fitted = Classifier(formula, family="cumulative").fit(*data)
    expected = subfit.fit(FRAME, "y ~ x + g", family="cumulative").predict(FRAME).to_pandas()
    np.testing.assert_allclose(fitted.predict_proba(FRAME[["g", "x"]]), expected.filter(like="p_"))
    assert fitted.predict(FRAME).tolist() == expected.predicted.tolist()


def test_classes_are_sorted_whatever_their_order_in_the_model():
    levels = ["poor", "fair", "good", "best"]
    labels = pd.Series(pd.Categorical.from_codes(Y, levels, ordered=True))
    fitted, numbered = (Classifier(family="cumulative").fit(NUMBERS, y) for y in (labels, Y))
    assert fitted.result_.document.design.classes == levels
    assert fitted.classes_.tolist() == sorted(levels)
    np.testing.assert_allclose(
        fitted.predict_proba(NUMBERS), numbered.predict_proba(NUMBERS)[:, [3, 1, 2, 0]]
    )


def test_a_search_may_set_the_formula_and_any_key():
    estimator = Classifier("z", seed=3)
    grid = {"formula": ["z", "x + z"], "family": ["baseline", "cumulative"]}
    search = GridSearchCV(estimator, grid, scoring="neg_log_loss", cv=2, error_score="raise").fit(NUMBERS, Y)
    assert search.best_estimator_.get_params() == {"formula": "x + z", "family": "cumulative", "seed": 3}
    assert clone(estimator).get_params() == {"formula": "z", "seed": 3}
    with pytest.raises(ValueError, match="Invalid parameter 'famly'"):
        estimator.set_params(famly="baseline")


def test_a_pickle_predicts_and_holds_no_rows():
    frame = ordinal(5000)
    fitted = Classifier("x").fit(frame, frame.y)
    assert len(pickle.dumps(fitted)) < frame.x.nbytes
    assert (pickle.loads(pickle.dumps(fitted)).predict_proba(frame) == fitted.predict_proba(frame)).all()


def test_separated_classes_still_give_every_row_a_class():
    assert cross_val_score(Classifier(), *load_iris(return_X_y=True), error_score="raise").mean() > 0.95
    assert Classifier().fit([[0], [1], [3], [4]], list("aabb")).predict([[-1], [2.1], [5]]).tolist()[::2] == [
        "a",
        "b",
    ]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Classifier(famly="baseline").fit(NUMBERS, Y), "Did you mean 'family'"),
        (lambda: Classifier(family="poisson").fit(NUMBERS, Y), "needs subfit.sklearn.Regressor"),
        (lambda: Regressor(family="binomial", trials="z").fit(NUMBERS, Y), "y would count successes"),
        (lambda: Regressor("np.log(z) ~ x").fit(NUMBERS, FRAME.z), "cannot make it np.log"),
        (lambda: Classifier(sampling_weights="z").fit(NUMBERS, Y, FRAME.z), "not both"),
        (lambda: Classifier().fit(NUMBERS, Y).predict(NUMBERS.shift(1)), "no prediction .* row 0"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises(subfit.SubfitError, match=message):
        call()
