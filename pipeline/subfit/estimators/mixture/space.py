"""What the searches of all sizes share: the pilot, its least-squares line, and samples of it for EM.

The model's parameters theta and EM's points (see `em`) describe the same mixture. Both measure the
response in `unit`s; a point's coefficients are also taken from the least-squares line.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np

from subfit.arrays import Floats, Ints
from subfit.estimators.mixture.em import WorkingSample
from subfit.estimators.mixture.groupings import Grouping, groupings
from subfit.estimators.mixture.regularity import Degeneracy, Regularity
from subfit.estimators.problem import Problem
from subfit.families.mixture import Mixture
from subfit.numerics.sampling import calibrate, generator
from subfit.numerics.scoring import Leverage
from subfit_io.errors import FitError

SEARCH_DRAW = 1 << 20
"""Beyond the number of any draw of rows."""
SPREAD_NOISE, SIZE_NOISE = 1e-8, 1e-13
"""A sigma is rounding below these shares of the response's spread and size."""
TWINS = 0.01
"""Components are identical if their lines and sigmas differ by less than this many sigmas."""


@dataclass(frozen=True)
class SearchSpace:
    problem: Problem
    columns: Ints
    """Those that are not aliased."""
    line: Floats
    unit: float
    """The spread of the residuals."""
    regularity: Regularity

    @classmethod
    def of(cls, problem: Problem) -> "SearchSpace":
        model, rows, weight = problem.model, problem.pilot.rows, problem.pilot.weight
        columns = np.flatnonzero(np.append(problem.geometry.free, False)[model.index[0]])
        gram, line = model.matrix.gram(rows, weight)[np.ix_(columns, columns)], np.zeros(model.matrix.width)
        residual = rows.response
        for _ in range(2):  # the second round removes the rounding of the first
            moments = model.matrix.cross((weight * residual)[None], rows)[0, columns]
            line[columns] += np.linalg.solve(gram, moments)
            residual = rows.response - model.matrix.times(line[None], rows)[0]
        unit = float(np.sqrt(np.average(residual**2, weights=weight)))
        centre = np.median(rows.response)
        distances = np.abs(rows.response - centre)
        spread = np.median(distances[distances > 0]) if distances.any() else np.inf
        least = max(SPREAD_NOISE * spread, SIZE_NOISE * abs(centre))
        if not unit > least:
            cause = "is fitted exactly by the terms" if distances.any() else "is constant"
            raise FitError(
                f"The response {model.matrix.design.variables.formula.response} {cause} on {len(rows):,} "
                "rows, so no sigma can be positive. Check the response, and remove any term derived from it."
            )
        return cls(problem, columns, line, unit, Regularity(len(columns), float(least / unit)))

    def sized(self, size: int) -> Problem:
        problem = self.problem
        model = replace(problem.model, family=Mixture(size, self.unit))
        return problem.with_model(model)

    @cached_property
    def whole(self) -> WorkingSample:
        """All of the pilot."""
        pilot, matrix = self.problem.pilot, self.problem.model.matrix
        residual = (pilot.rows.response - matrix.times(self.line[None], pilot.rows)[0]) / self.unit
        rows = replace(pilot.rows, response=residual, weight=pilot.weight / pilot.weight.mean())
        return WorkingSample(matrix, rows, pilot.rows.response / self.unit, self.columns, self.regularity)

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
        return replace(whole, rows=rows, response=whole.response[chosen])

    def theta(self, problem: Problem, point: Floats) -> Floats:
        """A point as the model's parameters, with the largest component as the logits' base."""
        model, point = problem.model, point[np.argsort(point[:, -1])]
        theta = np.zeros(model.size + 1)
        theta[model.index[: len(point)]] = point[:, :-2] + self.line / self.unit
        theta[model.slopes : -1] = Mixture(len(point)).pack(*np.exp(point[:, -2:].T))
        return theta[:-1]

    def point(self, problem: Problem, theta: Floats) -> Floats:
        model, size = problem.model, problem.model.family.regressions
        lines = model.coefficients(theta)[:size] - self.line / self.unit
        return np.column_stack([lines, *np.log(Mixture(size).unpack(theta[model.slopes :]))])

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
