"""The solver, on objectives whose maxima are known."""

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import expit, log_expit

from subfit.numerics.geometry import FLAT_ROWS, Geometry
from subfit.numerics.solver import Stop, climb, maximize
from subfit.numerics.totals import Totals


def geometry(size, largest=1.0, free=True):
    ones = np.ones(size)
    return Geometry(ones.astype(bool) & free, ones, largest * ones, 1.0, 1.0, 100.0, FLAT_ROWS, 2.0)


def quadratic(information, peak):
    def objective(theta, wanted):
        gradient = information @ (peak - theta)
        return Totals(-(peak - theta) @ gradient / 2, gradient, information if wanted else None)

    return objective


def logistic(margins):
    """One slope, on rows that are all successes."""

    def objective(theta, wanted):
        eta = theta[0] * margins
        information = np.array([[expit(eta) * expit(-eta) @ margins**2]]) if wanted else None
        return Totals(log_expit(eta).sum(), np.array([expit(-eta) @ margins]), information)

    return objective


def test_a_far_peak_is_reached_and_a_held_parameter_stays():
    information, peak = np.array([[2.0, 1, 0], [1, 3, 0], [0, 0, 1]]), np.array([500.0, -40, 7])
    found = maximize(quadratic(information, peak), np.zeros(3), geometry(3, free=np.array([1, 1, 0], bool)))
    assert found.stop is Stop.CONVERGED
    assert found.theta == pytest.approx([500, -40, 0])
    assert found.curvature.inverse[:2, :2] == pytest.approx(np.linalg.inv(information[:2, :2]))


def test_it_pauses_for_each_evaluation():
    objective, climbing = quadratic(np.eye(1), np.ones(1)), climb(np.zeros(1), geometry(1))
    assert next(climbing) == (0, True)
    theta, _ = climbing.send(objective(np.zeros(1), True))
    assert theta == pytest.approx([1])


@pytest.mark.parametrize("far", [1e6, 1e12])
def test_a_far_out_row_does_not_stop_the_climb(far):
    margins = np.array([1.0, 1, 1, -1, far])
    found = maximize(logistic(margins), np.zeros(1), geometry(1, far))
    assert found.converged
    assert found.theta[0] == pytest.approx(brentq(lambda b: expit(-b * margins[:4]) @ margins[:4], 0, 5))


def test_it_says_why_it_stopped():
    separated, start = logistic(np.ones(5)), np.zeros(1)
    assert maximize(separated, start, geometry(1), patient=False).stop is Stop.DRIFTING
    assert maximize(separated, start, geometry(1), steps=3).stop is Stop.EXHAUSTED
    assert (
        maximize(quadratic(np.diag([1.0, -1]), np.zeros(2)), np.array([1.0, 0]), geometry(2)).stop
        is Stop.SADDLE
    )
    nowhere = Totals(0.0, start, np.eye(1), impossible=1)
    assert maximize(lambda *_: nowhere, start, geometry(1)).stop is Stop.IMPOSSIBLE


def test_an_impossible_start_is_drawn_towards_a_feasible_one():
    def objective(theta, wanted):
        if theta[0] <= 0:
            return Totals(0.0, np.zeros(1), np.eye(1), impossible=1)
        return Totals(np.log(theta[0]) - theta[0] / 3, 1 / theta - 1 / 3, np.diag(theta**-2.0))

    found = maximize(objective, np.array([-5.0]), geometry(1), feasible=np.ones(1))
    assert found.theta[0] == pytest.approx(3)
