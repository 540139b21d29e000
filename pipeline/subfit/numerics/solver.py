"""Newton's method in a trust region, for an objective in memory or streamed.

The information costs far more than the gradient, so it is reused, with BFGS updates, for as long as
the steps keep shrinking fast. Sizes are in standard errors or in units of the linear predictors.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from subfit.arrays import Floats
from subfit.numerics.conditioning import Geometry
from subfit.numerics.model import Totals

Objective = Callable[[Floats, bool], Totals]
"""The totals at theta, with the information if the flag is set."""

FULL_PRECISION = 3e-5
"""The last step, in standard errors. It is taken too, so far less than this remains."""
FLAT_ROWS, FLAT_ROUNDING = 1e-7, 1e-12
"""A direction is flat below this many rows' worth of information, plus this share of the diagonal."""
NEARLY_FLAT_ROWS = 1e-4
"""Beside a flat direction, others that run off with it can come to rest just short of flat."""
PULL = 100.0
"""A flat direction is at rest while a unit move along it gains under this many times the flat level."""
SLOW, SLOWEST = 0.025, 0.4
"""Reused information is replaced when a step's gain is this share of the last one's, times its cost."""
FIRST_RADIUS = 4.0
PINNED_COST = 0.05
"""The part of a step that is charged for one that only works a far-out row loose."""


@dataclass(frozen=True)
class Curvature:
    """The information, split into firm and flat directions. Aliased parameters have zero rows."""

    inverse: Floats
    """On the firm directions, with any negative curvature made positive."""
    flat: Floats
    """(d, f) directions with next to no information, orthonormal in diag(level)."""
    level: Floats
    indefinite: bool = False

    @classmethod
    def of(cls, information: Floats, geometry: Geometry, rows: float = FLAT_ROWS) -> "Curvature":
        free = np.ix_(geometry.free, geometry.free)
        level = rows * geometry.unit * geometry.scale**2 + FLAT_ROUNDING * np.abs(information.diagonal())
        root = np.sqrt(level[geometry.free])
        scaled = information[free] / root / root[:, None]
        inverse = np.zeros_like(information)
        try:
            np.linalg.cholesky(scaled - np.eye(len(scaled)))
        except np.linalg.LinAlgError:
            values, vectors = np.linalg.eigh(scaled)
            vectors /= root[:, None]
            firm = np.abs(values) > 1
            inverse[free] = vectors[:, firm] / np.abs(values[firm]) @ vectors[:, firm].T
            flat = np.zeros((len(information), np.count_nonzero(~firm)))
            flat[geometry.free] = vectors[:, ~firm]
            return cls(inverse, flat, level, bool(values[0] < -1))
        inverse[free] = np.linalg.inv(scaled) / root / root[:, None]
        return cls((inverse + inverse.T) / 2, inverse[:, :0], level)

    @property
    def regular(self) -> bool:
        return not (self.indefinite or self.flat.size)

    def pull(self, gradient: Floats, geometry: Geometry) -> Floats:
        """The step that the gradient asks for in the flat directions: zero if they are at rest."""
        along = gradient @ self.flat
        reach = np.abs(self.flat * geometry.scale[:, None]).max(axis=0, initial=0)
        return self.flat @ np.where(np.abs(along) * reach > PULL, along, 0)

    def learn(self, step: Floats, change: Floats) -> "Curvature":
        """The BFGS update, from a step and the fall in the gradient over it."""
        bend = step @ change
        if bend <= 0:
            return self
        seen = self.inverse @ change
        half = np.outer(step, (step * (1 + seen @ change / bend) / 2 - seen) / bend)
        return Curvature(self.inverse + half + half.T, self.flat, self.level)


@dataclass(frozen=True)
class Solution:
    theta: Floats
    totals: Totals
    """From before the last, negligible step."""
    curvature: Curvature
    converged: bool


def maximize(
    objective: Objective,
    start: Floats,
    geometry: Geometry,
    *,
    tolerance: float = FULL_PRECISION,
    steps: int = 200,
    hint: Curvature | None = None,
    final: bool = True,
    refuge: Floats | None = None,
) -> Solution:
    """Climb from `start` until a step is under `tolerance` standard errors.

    `hint` stands in for the information at the start. With `final`, the solution's information is
    computed where it stops. A start that makes some row impossible is drawn towards `refuge`.
    """
    hint = hint if hint and hint.regular else None
    theta, point = _possible_start(objective, start, refuge, hint is None)
    radius, last_gain = FIRST_RADIUS, np.inf
    slow = min(SLOW * geometry.information_cost, SLOWEST)
    curvature = hint or _curvature(point, geometry)
    left = 0.0 if point.impossible else steps
    while left > 0:
        fresh = point.squares is not None
        step = curvature.inverse @ point.gradient + curvature.pull(point.gradient, geometry)
        gain = float(step @ point.gradient)
        rounding = 1e-12 * abs(point.value) + 1e-12 * geometry.unit
        enough = max(tolerance**2 * min(geometry.unit, 1), 1e-8 * rounding)
        pinned = gain <= enough and _pinned(theta, step, point.gradient, geometry, enough)
        left -= PINNED_COST if pinned else 1
        if gain <= enough and not pinned and (fresh or not final):
            if curvature.flat.size:
                curvature = _curvature(point, geometry, NEARLY_FLAT_ROWS)
            return Solution(theta + step, point, curvature, converged=not curvature.indefinite)

        size = float(np.abs(step * geometry.scale).max(initial=0))
        share = radius / size if size > radius else 1.0
        rate = gain / last_gain
        nearly_done = final and gain * (rate or SLOW**2) <= enough
        trial = objective(theta + share * step, pinned or rate > slow or nearly_done or not curvature.regular)
        if trial.impossible or not trial.value >= point.value + 1e-4 * share * gain - rounding:
            radius = share * size / 4
            if not fresh:
                point = objective(theta, True)
                curvature = _curvature(point, geometry)
            continue
        if trial.squares is None:
            curvature = curvature.learn(share * step, point.gradient - trial.gradient)
        else:
            curvature = _curvature(trial, geometry)
        theta, point = theta + share * step, trial
        radius, last_gain = max(radius, 2 * share * size), max(gain, enough)
    return Solution(theta, point, curvature, converged=False)


def _pinned(theta: Floats, step: Floats, gradient: Floats, geometry: Geometry, enough: float) -> bool:
    """Whether a far-out row only makes the step look negligible.

    Such a row can hold nearly all of a parameter's information, and lose it over a few dozen tiny
    steps. The gradient is then still large against the information of the ordinary rows.
    """
    steep = np.square(gradient / geometry.scale) > 10 * enough * geometry.weight
    return bool((steep & (np.abs(step) > 1e-6 * np.abs(theta)) & geometry.free).any())


def _possible_start(
    objective: Objective, start: Floats, refuge: Floats | None, information: bool
) -> tuple[Floats, Totals]:
    theta, point = start, objective(start, information)
    for share in (0.05, 0.2, 0.5, 0.9, 1.0):
        if not point.impossible or refuge is None:
            break
        theta = start + share * (refuge - start)
        point = objective(theta, information)
    return theta, point


def _curvature(point: Totals, geometry: Geometry, rows: float = FLAT_ROWS) -> Curvature:
    assert point.squares is not None
    return Curvature.of(point.squares[0], geometry, rows)
