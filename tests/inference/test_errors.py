"""Covariances, influence and Wald tests, against their definitions on explicit matrices."""

import numpy as np
import pytest
from scipy.stats import chi2, norm

from subfit.inference.errors import Errors, Robust, Survey, sandwich, sandwich_by_row
from subfit.inference.influence import Influence
from subfit.inference.wald import wald, z_test
from tests.numerics.test_model import differences, model_and_rows
from tests.support import assert_close


@pytest.fixture(scope="module")
def fitted():
    model, theta, rows = model_and_rows("adjacent")
    inverse = np.linalg.inv(model.totals(theta, Errors().sums, rows).information)
    return model, theta, rows, inverse, differences(lambda t: model.derivatives(t, rows).log_density, theta)


@pytest.mark.parametrize(("errors", "power"), [(Robust(), 1), (Survey(), 2)])
def test_both_forms_of_the_sandwich(fitted, errors, power):
    model, theta, rows, inverse, scores = fitted
    expected = inverse @ (scores * rows.weight**power) @ scores.T @ inverse
    assert_close(errors.covariance(inverse, model.totals(theta, errors.sums, rows).meat), expected, 1e-6)
    assert_close(sandwich_by_row(model, theta, inverse, errors.sums.meat(rows), rows), expected, 1e-6)


def test_a_sandwich_that_cancels_is_not_given():
    """A light base level beside a heavy one: the intercept's variance is all the light one's."""
    design = np.array([[1.0, 0], [1, 1]])
    for heavy, lost in (1e2, False), (1e8, True):
        weight = np.array([1, heavy])
        found = sandwich(np.linalg.inv(design.T * weight @ design), design.T * weight**2 @ design)
        assert found is None if lost else found[0, 0] == pytest.approx(1)


def test_influence_is_each_rows_largest_move(fitted):
    model, theta, rows, inverse, scores = fitted
    moves = -inverse @ scores * rows.weight
    found = Influence.of(model, theta, inverse, rows[:100]).merged(
        Influence.of(model, theta, inverse, rows[100:]), 5
    )
    worst = np.argsort(-np.abs(moves).max(axis=0))[:5]
    assert found.position.tolist() == worst.tolist()
    assert_close(found.move, moves[np.abs(moves[:, worst]).argmax(axis=0), worst], 1e-7)


def test_wald_tests():
    covariance, estimate = np.array([[4e-12, 1], [1, 1e12]]), np.array([3e-6, 1e6])
    statistic = estimate @ np.linalg.solve(covariance, estimate)
    assert wald(np.eye(2), estimate, covariance) == pytest.approx(
        {"statistic": statistic, "df": 2, "p_value": chi2.sf(statistic, 2)}
    )
    assert np.isnan([z_test(1, -1, 0.9)[field] for field in ("std_error", "p_value", "ci_low")]).all()
    one = z_test(-3, 4, 0.9)
    assert (one["p_value"], one["ci_low"]) == pytest.approx((2 * norm.sf(1.5), -3 - 2 * norm.isf(0.05)))


@pytest.mark.parametrize("df", [1, 2, 5, 40, 301])
@pytest.mark.parametrize("z", [0, 1e-4, 1, 2])
def test_the_p_value_is_that_of_chi_squared(df, z):
    found = wald(np.eye(df), np.full(df, float(z)), np.eye(df))
    assert found["p_value"] == pytest.approx(chi2.sf(df * z**2, df), rel=1e-10, abs=0)
