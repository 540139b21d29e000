"""Newton's method in a trust region, for an objective in memory or streamed.

With gradient g and information H, the step is H^-1 g, and its *gain* g' H^-1 g is its squared length in
standard errors. H costs far more than g, so it is reused, with BFGS updates, while the gains shrink fast.

A small gain means convergence only if H holds over the step. It does not where the step moves some rows'
linear predictors far: a far-out row can hold nearly all of a slope's information and then lose it, and under
separation the information runs out. Such *drift* shows as a change in H from one point to the next.
"""

from collections.abc import Callable, Generator
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import TypedDict, TypeVar, Unpack, cast

import numpy as np

from subfit.arrays import Floats
from subfit.numerics.geometry import Geometry
from subfit.numerics.totals import Totals

Objective = Callable[[Floats, bool], Totals]
"""The totals at theta, with the information if the flag is set."""
T = TypeVar("T")
Climb = Generator[tuple[Floats, bool], Totals, T]
"""Yields an objective's arguments and is sent its totals, so it can wait for a pass."""

FULL_PRECISION = 3e-5
"""The last step, in standard errors. It is taken too, so far less than this remains."""
FLAT_ROUNDING = 1e-12
"""The share of the information's diagonal below which a direction is flat, however many rows that is."""
PULL = 100.0
"""A flat direction is at rest while a unit move along it gains under this many times the flat level."""
PROBE, PROBED_LEAST = 0.01, 1e-6
"""The step along a flat direction, and the share of the flat level that such a step can still resolve."""
STALL, STALL_STEPS = 1e-6, 20
"""Along probed directions the gain keeps few digits, so a climb also ends when these steps add so little."""
SLOW, SLOWEST = 0.025, 0.4
"""Reused information is replaced when a step's gain is this share of the last one's, times its cost."""
FIRST_RADIUS = 4.0
"""In a typical row's linear predictor. Beyond it a logit's curvature says little."""
DRIFT = 5e-5, 0.5
"""The move in a linear predictor that needs no check is half the tolerance, within this range. It is about
the relative change in a row's curvature, and a drifting row moves by 1."""
STEADY = 1e-3
"""A relative change in the information that rounding alone could make."""
DRIFT_COST = 0.05
"""The part of a step that is charged for one that only drifts."""
FIRM_ROWS = 0.5
"""Rows' worth of information that rules out separation. At a maximum that is within tolerance, a direction
of recession has no more than the squared tolerance."""


class Stop(Enum):
    CONVERGED = auto()
    DRIFTING = auto()
    """The gain is small, but the climb was asked not to follow a drift."""
    SADDLE = auto()
    EXHAUSTED = auto()
    IMPOSSIBLE = auto()
    """No start gives every row a positive probability."""


@dataclass(frozen=True)
class Curvature:
    """The information, split into firm and flat directions. Aliased parameters have zero rows."""

    inverse: Floats
    """On the firm directions, with any negative curvature made positive."""
    flat: Floats
    """(d, f) directions with next to no information, orthonormal in diag(level)."""
    level: Floats
    indefinite: bool = False
    probed: bool = False
    """Whether `flat` has since been made orthonormal in the information itself."""

    @classmethod
    def of(cls, information: Floats, geometry: Geometry) -> "Curvature":
        free = np.ix_(geometry.free, geometry.free)
        level = geometry.flat_rows * geometry.lightest * geometry.scale**2
        level += FLAT_ROUNDING * np.abs(information.diagonal())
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

    def like(self, other: "Curvature", within: float) -> bool:
        """Whether the diagonals of the information and of its inverse agree to this relative amount."""
        ours, theirs = (np.append(each.level, each.inverse.diagonal()) for each in (self, other))
        return bool((np.abs(ours - theirs) <= within * np.maximum(ours, theirs)).all())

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
    stop: Stop

    @property
    def converged(self) -> bool:
        return self.stop is Stop.CONVERGED

    def firm(self, geometry: Geometry) -> bool:
        """Whether this is a maximum at which no parameter can move any row far for free."""
        variance = self.curvature.inverse.diagonal() * geometry.largest**2 * geometry.mean_weight
        return self.converged and self.curvature.regular and bool(variance.max(initial=0) < 1 / FIRM_ROWS)


class Options(TypedDict, total=False):
    """The keywords of `climb`."""

    tolerance: float
    steps: int
    hint: Curvature | None
    final: bool
    patient: bool
    probing: bool
    feasible: Floats | None


def maximize(objective: Objective, start: Floats, geometry: Geometry, **options: Unpack[Options]) -> Solution:
    """`climb` an objective that needs no pause."""
    climbing = climb(start, geometry, **options)
    try:
        request = next(climbing)
        while True:
            request = climbing.send(objective(*request))
    except StopIteration as stop:
        return cast(Solution, stop.value)


def climb(
    start: Floats,
    geometry: Geometry,
    *,
    tolerance: float = FULL_PRECISION,
    steps: int = 200,
    hint: Curvature | None = None,
    final: bool = True,
    patient: bool = True,
    probing: bool = False,
    feasible: Floats | None = None,
) -> Climb[Solution]:
    """Climb from `start` until a step is under `tolerance` standard errors.

    `hint` stands in for the information at the start. With `final`, the solution's information is computed
    where it stops. Unless `patient`, the climb stops at a drift. A start that makes some row impossible is
    drawn towards `feasible`. With `probing`, flat directions that the gradient pulls along are measured.
    """
    hint = hint if hint and hint.regular else None
    theta, point = yield from _possible_start(start, feasible, hint is None)
    radius, last_gain, steady, pulled = FIRST_RADIUS, np.inf, False, False
    slow = min(SLOW * geometry.information_cost, SLOWEST)
    harmless = float(np.clip(tolerance / 2, *DRIFT))
    curvature = hint or _curvature(point, geometry)
    left = 0.0 if point.impossible else steps
    recent: list[float] = []
    while left > 0:
        fresh = point.information is not None
        pulled = pulled or (probing and bool(curvature.pull(point.gradient, geometry).any()))
        if pulled and curvature.flat.size and not curvature.probed:
            curvature = yield from _probed(theta, point, curvature)
        step = curvature.inverse @ point.gradient + curvature.pull(point.gradient, geometry)
        gain = float(step @ point.gradient)
        rounding = 1e-12 * abs(point.value) + 1e-12 * geometry.mean_weight
        grain = float(curvature.level @ np.spacing(theta) ** 2) / FLAT_ROUNDING  # of theta's last bits
        enough = max(tolerance**2 * min(geometry.lightest, 1), 1e-8 * rounding, grain)
        recent = [*recent[-STALL_STEPS:], point.value] if pulled else []
        if len(recent) > STALL_STEPS and fresh and point.value - recent[0] < STALL * geometry.lightest:
            return Solution(theta, point, curvature, Stop.CONVERGED)
        drifting = gain <= enough and not steady and np.abs(step * geometry.largest).max(initial=0) > harmless
        if drifting and not patient:
            return Solution(theta, point, curvature, Stop.DRIFTING)
        if gain <= enough and not drifting and (fresh or not final):
            return Solution(
                theta + step, point, curvature, Stop.SADDLE if curvature.indefinite else Stop.CONVERGED
            )
        left -= DRIFT_COST if drifting else 1

        size = float(np.abs(step * geometry.scale).max(initial=0))
        share = radius / size if size > radius else 1.0
        rate = gain / last_gain
        nearly_done = final and gain * (rate or SLOW**2) <= enough
        # Large coefficients that cancel leave rounding in each row's eta, and so in the value.
        blur = np.spacing(np.abs(theta) @ geometry.largest) * (geometry.weight / geometry.mean_weight) ** 0.5
        rounding += blur * geometry.mean_weight
        trial = yield theta + share * step, drifting or rate > slow or nearly_done or not curvature.regular
        if trial.impossible or not trial.value >= point.value + 1e-4 * share * gain - rounding:
            radius = share * size / 4
            if not fresh:
                point = yield theta, True
                curvature = _curvature(point, geometry)
            continue
        before = curvature
        if trial.information is None:
            curvature = curvature.learn(share * step, point.gradient - trial.gradient)
        else:
            curvature = _curvature(trial, geometry)
        steady = fresh and trial.information is not None and before.like(curvature, max(harmless, STEADY))
        theta, point = theta + share * step, trial
        radius, last_gain = max(radius, 2 * share * size), max(gain, enough)
    return Solution(theta, point, curvature, Stop.IMPOSSIBLE if point.impossible else Stop.EXHAUSTED)


def _probed(theta: Floats, point: Totals, curvature: Curvature) -> Climb[Curvature]:
    """The information in the flat directions, from differences of the gradient.

    It may be real, and only lost in the rounding of far larger sums: a class can hang on rows where a column
    is a millionth of what it is elsewhere. The gradient loses half as many digits.
    """
    flat, falls = curvature.flat, []
    for direction in flat.T:
        moved = yield theta + PROBE * direction, False
        if moved.impossible:
            return replace(curvature, probed=True)
        falls.append((point.gradient - moved.gradient) @ flat / PROBE)
    values, vectors = np.linalg.eigh((np.array(falls) + np.transpose(falls)) / 2)
    return replace(curvature, flat=flat @ vectors / np.sqrt(values.clip(PROBED_LEAST, 1)), probed=True)


def _possible_start(
    start: Floats, feasible: Floats | None, information: bool
) -> Climb[tuple[Floats, Totals]]:
    theta, point = start, (yield start, information)
    for share in (0.05, 0.2, 0.5, 0.9, 1.0):
        if not point.impossible or feasible is None:
            break
        theta = start + share * (feasible - start)
        point = yield theta, information
    return theta, point


def _curvature(point: Totals, geometry: Geometry) -> Curvature:
    assert point.information is not None
    return Curvature.of(point.information, geometry)
