"""What the searches of all sizes share: the pilot, its least-squares line, and samples of it for EM.

The model's parameters theta and EM's points (see `em`) describe the same mixture. Both measure the
response in `unit`s; a point's coefficients are also taken from the least-squares line.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import ClassVar, Self, cast

import numpy as np

from subfit.arrays import Floats, Ints
from subfit.design.encoding.rows import Rows
from subfit.estimators.mixture.em import WorkingSample
from subfit.estimators.mixture.groupings import Grouping, groupings
from subfit.estimators.mixture.regularity import Degeneracy, Regularity
from subfit.estimators.problem import Problem
from subfit.families.mixture import Mixture
from subfit.numerics.model import Model
from subfit.numerics.sampling import calibrate, generator
from subfit.numerics.scoring import Leverage
from subfit.numerics.solver import Solution
from subfit_io.errors import FitError, JobError

SEARCH_DRAW = 1 << 20
"""Beyond the number of any draw of rows."""
SPREAD_NOISE, SIZE_NOISE = 1e-8, 1e-13
"""A sigma is rounding below these shares of the response's spread and size."""
TWINS = 0.01
"""Components are identical if their lines and sigmas differ by less than this many sigmas."""


def family_of(model: Model, rows: Rows | None = None) -> Mixture:
    """Ready for the responses of these rows, if any."""
    return cast(Mixture, model.family if rows is None else model.family_on(rows))


def linear_response(model: Model, rows: Rows, shift: Floats | float = 0.5) -> Floats:
    """What the least-squares line is fitted to: the response on the scale of x'b, less its offset."""
    return family_of(model, rows).linked(rows.response, shift) - model.offset(rows)


def _spread_response(problem: Problem) -> Floats:
    """The pilot's, with counts shifted at random so that they lie in no heaps."""
    shift = generator(problem.settings.seed, SEARCH_DRAW, 1).uniform(0.05, 0.95, len(problem.pilot))
    return linear_response(problem.model, problem.pilot.rows, shift)


@dataclass(frozen=True)
class SearchSpace:
    problem: Problem
    columns: Ints
    """Those in which each component has a coefficient of its own, and that are not aliased."""
    line: Floats
    unit: float
    """The spread of the residuals."""
    regularity: Regularity

    plain: ClassVar[bool] = True
    """Whether the components are Gaussian, with constant proportions and no shared slope."""

    @classmethod
    def of(cls, problem: Problem) -> Self:
        model, rows, weight = problem.model, problem.pilot.rows, problem.pilot.weight
        columns = np.flatnonzero(np.append(problem.geometry.free, False)[model.index[0]])
        gram, line = model.matrix.gram(rows, weight)[np.ix_(columns, columns)], np.zeros(model.matrix.width)
        residual = response = _spread_response(problem)
        for _ in range(2):  # the second round removes the rounding of the first
            moments = model.matrix.cross((weight * residual)[None], rows)[0, columns]
            line[columns] += np.linalg.solve(gram, moments)
            residual = response - model.matrix.times(line[None], rows)[0]
        unit = float(np.sqrt(np.average(residual**2, weights=weight)))
        centre = np.median(response)
        distances = np.abs(response - centre)
        spread = np.median(distances[distances > 0]) if distances.any() else np.inf
        least = max(SPREAD_NOISE * spread, SIZE_NOISE * abs(centre))
        if not unit > least:
            cause = "is fitted exactly by the terms" if distances.any() else "is constant"
            raise FitError(
                f"The response {model.matrix.design.variables.formula.response} {cause} on {len(rows):,} "
                "rows, so no sigma can be positive. Check the response, and remove any term derived from it."
            )
        own = columns[[not model.matrix.design.columns[column].shared for column in columns]]
        if not (own.size or family_of(model).has_sigma) and max(model.family.sizes) > 1:
            raise JobError(
                "Every term is shared and the formula has no intercept, so the components cannot differ. "
                "Remove its 0 or -1, or share fewer terms.",
                ("model", "shared"),
            )
        return cls(problem, own, line, unit, Regularity(len(own), float(least / unit)))

    def sized(self, size: int) -> Problem:
        model, family = self.problem.model, family_of(self.problem.model)
        family = replace(family, components=size, unit=self.unit if family.has_sigma else 1.0, choices=())
        return self.problem.with_model(replace(model, family=family))

    @cached_property
    def whole(self) -> WorkingSample:
        """All of the pilot."""
        pilot, matrix = self.problem.pilot, self.problem.model.matrix
        response = _spread_response(self.problem)
        residual = (response - matrix.times(self.line[None], pilot.rows)[0]) / self.unit
        rows = replace(pilot.rows, response=residual, weight=pilot.weight / pilot.weight.mean())
        return WorkingSample(
            matrix, rows, response / self.unit, self.columns, self.regularity, np.arange(len(rows))
        )

    @cached_property
    def groupings(self) -> list[Grouping]:
        return groupings(self.whole, generator(self.problem.settings.seed, SEARCH_DRAW, 0))

    @cached_property
    def _importance(self) -> Floats:
        rows, random = self.whole.rows, generator(self.problem.settings.seed, SEARCH_DRAW)
        leverage = Leverage.learn(self.whole.matrix, self.problem.pilot, random)(rows)
        return np.asarray(
            rows.weight * (2 + rows.response**2 + leverage / np.average(leverage, weights=rows.weight))
        )

    def sample(self, count: int, random: np.random.Generator) -> WorkingSample:
        """About `count` pilot rows, favouring rare levels and the tails, where small components lie.

        Leaving out less than half of the pilot would save too little to pay for the noise.
        """
        whole = self.whole
        if 2 * count > len(whole):
            return whole
        chance = np.minimum(1, self._importance * calibrate(self._importance, np.ones(len(whole)), count))
        chosen = np.flatnonzero(random.random(len(whole)) < chance)
        weight = (whole.rows.weight / chance)[chosen]
        rows = replace(whole.rows[chosen], weight=weight / weight.mean())
        return replace(whole, rows=rows, response=whole.response[chosen], index=chosen)

    def theta(self, problem: Problem, point: Floats) -> Floats:
        """A point as the model's parameters, with the largest component as the logits' base."""
        model, point = problem.model, point[np.argsort(point[:, -1])]
        theta = np.zeros(model.size + 1)
        theta[model.index[: len(point)]] = point[:, :-2] + self.line / self.unit
        theta[model.slopes : -1] = np.append(point[:, -2], point[:-1, -1] - point[-1, -1])
        return theta[:-1]

    def point(self, problem: Problem, theta: Floats) -> Floats:
        model, size = problem.model, problem.model.family.regressions
        lines = model.coefficients(theta)[:size] - self.line / self.unit
        sigma, proportion = np.split(model.family.natural(theta[model.slopes :])[0], 2)
        return np.column_stack([lines, np.log(sigma / self.unit), np.log(proportion)])

    def regular(self, problem: Problem, solution: Solution) -> bool:
        """Whether the solver ended at a maximum whose information will do."""
        return solution.converged and solution.curvature.regular

    def degeneracy(self, problem: Problem, theta: Floats, *, on_pilot: bool) -> Degeneracy | None:
        """Why theta is no fit of the pilot, or of all the rows. The information is the solver's to check."""
        point, whole = self.point(problem, theta), self.whole
        sigma, proportion = np.exp(point[:, -2:].T)
        if on_pilot or problem.resident:
            reason = whole.degeneracy(point)
        else:
            reason = self.regularity.by_size(sigma, proportion * problem.rows)
        means = whole.means(point[:, :-2])
        twins = any(
            max(np.abs(means[a] - means[b]).max(), abs(sigma[a] - sigma[b])) < TWINS * sigma[a]
            for a, b in combinations(range(len(sigma)), 2)
        )
        return reason or (Degeneracy.UNSETTLED if twins else None)
