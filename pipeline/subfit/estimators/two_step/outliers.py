"""Single rows that move the estimate: those that `max_influence` leaves out, and those far out.

By Lemma 1 of Ye, Yu and Ai, leaving out row i moves the estimate by about -(N M_N)^-1 w_i u_i. A
row's influence is the largest such move in any coefficient, in full-data standard errors.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from subfit.arrays import Floats, Ints
from subfit.design.encoding.rows import Rows
from subfit.estimators.pilot import fit_pilot
from subfit.estimators.problem import Problem, with_quadratic
from subfit.estimators.two_step.criteria import Information, along
from subfit.numerics.geometry import typical_size
from subfit.numerics.model import Model, Totals
from subfit.numerics.sampling import Piece, Reservoir, Sample
from subfit.numerics.solver import Solution, maximize
from subfit_io.source import Source

LISTED = 1000
"""The result lists this many of the rows left out, the most influential first."""
WILD = 10.0
"""A value is far out at this many times its column's typical size."""
PINNED = 0.5
"""Far-out rows pin a slope when they hold more than this share of its information."""
REACH = 4.0
"""Standard deviations over which a pinned slope's error is measured."""


@dataclass(frozen=True)
class LeftOut:
    count: int
    position: Ints
    influence: Floats

    @classmethod
    def of(cls, count: int, position: Ints, influence: Floats) -> "LeftOut":
        worst = np.lexsort((position, -influence))[:LISTED]
        return cls(count, position[worst], influence[worst])

    def __add__(self, other: "LeftOut") -> "LeftOut":
        position, influence = (
            np.append(self.position, other.position),
            np.append(self.influence, other.influence),
        )
        return LeftOut.of(self.count + other.count, position, influence)

    def listing(self, source: Source) -> dict[str, Any]:
        rows = []
        for position, influence in zip(self.position.tolist(), self.influence.tolist(), strict=True):
            file, row = source.locate(position)
            rows.append({"position": position, "file": file, "row": row, "influence": influence})
        return {"count": self.count, "rows": rows}


@dataclass(frozen=True)
class Screen:
    """Passes the rows whose influence at the anchor is within the limit."""

    model: Model
    anchor: Floats
    moves: Floats
    """Turns a row's score into the move of each coefficient, in standard errors."""
    limit: float

    @classmethod
    def of(cls, information: Information, limit: float) -> "Screen":
        """The standard errors are the model's, since an outlier inflates robust ones enough to hide."""
        model, weight = information.problem.model, information.problem.pilot.rows.weight
        jacobian = model.natural(information.anchor)[1]
        bread = jacobian @ information.streamed
        variance = np.einsum("kd,kd->k", bread, jacobian)
        if model.errors == "survey":
            variance *= weight @ weight / weight.sum()
        varies = variance > 0
        return cls(model, information.anchor, bread[varies] / np.sqrt(variance[varies, None]), limit)

    def kept(self, rows: Rows) -> Rows:
        return self(rows)[0]

    def __call__(self, rows: Rows) -> tuple[Rows, LeftOut]:
        influence = np.zeros(len(rows))
        for part in along(self.model, self.moves, self.model.derivatives(self.anchor, rows).score, rows):
            influence = np.maximum(influence, np.abs(part).max(axis=0) * rows.weight)
        out = influence > self.limit
        return rows[~out] if out.any() else rows, LeftOut.of(
            int(out.sum()), rows.position[out], influence[out]
        )


@dataclass(frozen=True)
class FarOut:
    """Finds the rows with a wild predictor. Their scores can be nil at one estimate and huge at the next."""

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
        return Reservoir.of(Piece(rows, -size, size), self.limit, -WILD)


def resistant_anchor(problem: Problem, anchor: Floats) -> Floats:
    """A categorical model's pilot estimate without far-out rows, which could bend it and so hide."""
    tame = FarOut.of(problem).size(problem.pilot.rows) <= WILD
    if not problem.model.family.concave or tame.all() or tame.mean() < 0.5:
        return anchor
    return fit_pilot(replace(problem, pilot=problem.pilot[tame])).theta


def unpinned_noise(problem: Problem, sample: Sample, far: Rows, solution: Solution, noise: Floats) -> Floats:
    """The covariance `noise` of a subsample's estimate, widened for the slopes that far-out rows pin.

    Such rows hold a slope near zero only while the others push it one way, so its error is far from linear
    in the gradient's. The gradient is therefore moved each way by REACH standard deviations, and the
    subsample is fitted again.
    """
    model, theta, squares = problem.model, solution.theta, solution.totals.squares
    assert squares is not None
    held = model.square(model.derivatives(theta, far).curvature, far.weight, far).diagonal()
    spread, widening = np.sqrt(np.abs(noise.diagonal())), np.ones(model.size)
    bends = REACH * spread * problem.geometry.largest > 1
    for k in np.flatnonzero(bends & (held > PINNED * squares[0].diagonal())):
        for sign in (-REACH, REACH):
            tilt = Totals(0.0, sign * squares[0] @ noise[k] / spread[k])
            objective = with_quadratic(problem.likelihood([sample]), theta, tilt)
            moved = maximize(objective, theta, problem.geometry, tolerance=0.1, steps=30).theta[k] - theta[k]
            widening[k] = max(widening[k], abs(moved) / REACH / spread[k])
    return noise + np.diag(noise.diagonal() * (widening**2 - 1))
