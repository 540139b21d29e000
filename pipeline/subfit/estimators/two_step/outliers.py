"""Single rows that move the estimate: those that `max_influence` leaves out, and those far out.

With w_i row i's weight, u_i its score, (d,), and M, (d, d), the information of all rows, leaving the row out
moves the estimate by about -M^-1 w_i u_i (Ye, Yu and Ai, Lemma 1). With J, (k, d), the Jacobian of the
reported coefficients, and se_j their model-based standard errors,

    influence_i = max_j |J M^-1 w_i u_i|_j / se_j.

A row is far out, whatever its score, when max_j |x_ij| / typical_j > FAR_OUT over the numeric columns j.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from subfit.arrays import Floats
from subfit.design.encoding.rows import Rows
from subfit.estimators.pilot import fit_pilot
from subfit.estimators.problem import Problem
from subfit.estimators.two_step.criteria import InverseInformation
from subfit.execution.driver import Steps
from subfit.inference.influence import Influence
from subfit.numerics.geometry import typical_size
from subfit.numerics.model import Model
from subfit.numerics.objectives import with_quadratic
from subfit.numerics.sampling import Candidates, Reservoir, Sample
from subfit.numerics.solver import Solution, maximize
from subfit.numerics.totals import Totals
from subfit_io.source import Source

LISTED = 1000
"""The result lists this many of the rows left out, the most influential first, and so stays small."""
FAR_OUT = 10.0
"""A value is far out at this many times its column's typical size: it has the leverage of 100 usual rows."""
PINNED_SHARE = 0.5
"""Far-out rows pin a slope when they hold more than this share of its information: more than all the rest."""
TILT = 4.0
"""Standard deviations over which a pinned slope's error is measured: as far as chance is likely to go."""
REFIT_TOLERANCE, REFIT_STEPS = 0.1, 30
"""A tilted fit only measures a move of several standard errors, so a rough maximum is enough."""


@dataclass(frozen=True)
class LeftOut:
    count: int
    worst: Influence

    def __add__(self, other: "LeftOut") -> "LeftOut":
        return LeftOut(self.count + other.count, self.worst.merged(other.worst, LISTED))

    def listing(self, source: Source) -> dict[str, Any]:
        return {"count": self.count, "rows": self.worst.listing(source)}


@dataclass(frozen=True)
class InfluenceScreen:
    """Passes the rows whose influence at the anchor is within the limit."""

    model: Model
    anchor: Floats
    moves: Floats
    """Turns a row's score into the move of each coefficient, in standard errors."""
    limit: float

    @classmethod
    def of(cls, information: InverseInformation, limit: float) -> Steps["InfluenceScreen"]:
        """The standard errors are the model's, since an outlier inflates robust ones enough to hide."""
        model, weight = information.problem.model, information.problem.pilot.rows.weight
        jacobian = model.natural(information.anchor)[1]
        bread = jacobian @ (yield from information.streamed())
        variance = np.einsum("kd,kd->k", bread, jacobian)
        variance /= information.problem.errors.rows_per_weight(weight.sum(), float(weight @ weight))
        varies = variance > 0
        return cls(model, information.anchor, bread[varies] / np.sqrt(variance[varies, None]), limit)

    def kept(self, rows: Rows) -> Rows:
        return self(rows)[0]

    def __call__(self, rows: Rows) -> tuple[Rows, LeftOut]:
        influence = Influence.of(self.model, self.anchor, self.moves, rows)
        out = np.abs(influence.move) > self.limit
        return rows[~out] if out.any() else rows, LeftOut(int(out.sum()), influence[out].largest(LISTED))


@dataclass(frozen=True)
class FarOut:
    """Finds rows with an extreme predictor, whose scores can be nil at one estimate, huge at the next."""

    typical: Floats
    limit: int

    @classmethod
    def of(cls, problem: Problem) -> "FarOut":
        model = problem.model
        typical = typical_size(model.matrix, problem.pilot.rows)
        return cls(typical[model.matrix.design.dense, None], problem.settings.sample_size)

    def size(self, rows: Rows) -> Floats:
        scaled = rows.dense / self.typical
        largest: Floats = np.abs(scaled, out=scaled).max(axis=0)
        return largest

    def collect(self, rows: Rows) -> Reservoir:
        """The farthest `limit` of them."""
        size = self.size(rows)
        return Reservoir.of(Candidates(rows, -size, size), self.limit, -FAR_OUT)


def resistant_anchor(problem: Problem, anchor: Floats) -> Floats:
    """The pilot estimate without far-out rows, which could bend it and so hide, if they are a minority."""
    ordinary = FarOut.of(problem).size(problem.pilot.rows) <= FAR_OUT
    if problem.feasible_start is None or ordinary.all() or ordinary.mean() < 0.5:
        return anchor
    return fit_pilot(replace(problem, pilot=problem.pilot[ordinary])).theta


def widened_for_pinned_slopes(
    problem: Problem, sample: Sample, far: Rows, solution: Solution, noise: Floats
) -> Floats:
    """The covariance `noise` of a subsample's estimate, widened for the slopes that far-out rows pin.

    Such rows hold a slope near zero only while the others push it one way, so its error is far from linear
    in the gradient's. The gradient is therefore moved each way by TILT standard deviations, and the
    subsample is fitted again.
    """
    model, theta, information = problem.model, solution.theta, solution.totals.information
    assert information is not None
    held = model.information(theta, far.weight, far).diagonal()
    spread, widening = np.sqrt(np.abs(noise.diagonal())), np.ones(model.size)
    # A likelihood is close to quadratic while no row's linear predictor moves by more than 1.
    nonlinear = TILT * spread * problem.geometry.largest > 1
    for k in np.flatnonzero(nonlinear & (held > PINNED_SHARE * information.diagonal())):
        for sign in (-TILT, TILT):
            tilt = Totals(0.0, sign * information @ noise[k] / spread[k])
            objective = with_quadratic(problem.likelihood([sample]), theta, tilt)
            refit = maximize(objective, theta, problem.geometry, tolerance=REFIT_TOLERANCE, steps=REFIT_STEPS)
            moved = refit.theta[k] - theta[k]
            widening[k] = max(widening[k], abs(moved) / TILT / spread[k])
    return noise + np.diag(noise.diagonal() * (widening**2 - 1))
