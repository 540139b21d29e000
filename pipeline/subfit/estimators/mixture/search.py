"""The search for a mixture's best regular maxima on the pilot.

Many starts climb by EM on a few thousand rows, the better ones on more, and the best few finish by
Newton's method on the whole pilot.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np

from subfit.arrays import Floats, Ints
from subfit.estimators.mixture.em import SAME, Iterates, WorkingSample, climb
from subfit.estimators.mixture.regularity import Degeneracy, Regularity
from subfit.estimators.mixture.starts import draw_starts
from subfit.estimators.problem import Problem
from subfit.families import Mixture
from subfit.numerics.conditioning import survey
from subfit.numerics.importance import Leverage
from subfit.numerics.sampling import calibrate, generator
from subfit.numerics.solver import FULL_PRECISION, Solution, maximize
from subfit_io.errors import FitError

SEARCH_DRAW = 1 << 20
"""Beyond the number of any draw of rows."""
LEAST_ROWS, ROWS_PER_PARAMETER, GROWTH = 2000, 25, 4
"""The rows that every start sees; and how many times as many the better ones see next."""
FIRST_CYCLES, LATER_CYCLES = 12, 10
NEWTON_STEPS = 60
FINALISTS = 3
PILOT_PRECISION = 0.05
"""In the pilot's own standard errors."""
SURE = 3.0
"""A gap of this many standard errors settles which of two maxima is higher."""
SPREAD_NOISE, SIZE_NOISE = 1e-8, 1e-13
"""A sigma is rounding below these shares of the response's spread and size."""
VAGUE_LOG, VAGUE_SHARE = 0.35, 0.01
"""A likelihood is far from quadratic when standard errors pass both: one for a log sigma or logit,
and one for a proportion. A small but distinct component passes only the first."""
TWINS = 0.01
"""Components are identical if their lines and sigmas differ by less than this many sigmas."""


@dataclass(frozen=True)
class LocalMaximum:
    """A regular maximum on the pilot, and how many starts led to it."""

    problem: Problem
    solution: Solution
    starts: int

    @cached_property
    def log_density(self) -> Floats:
        return log_densities(self.problem, self.solution.theta)

    @property
    def weak(self) -> bool:
        """Whether the components overlap too much for a sample of the pilot's size to pin them down."""
        model, slopes = self.problem.model, self.problem.model.slopes
        covariance = self.solution.curvature.inverse[slopes:, slopes:] * self.problem.pilot.weight.mean()
        shares = model.family.natural(self.solution.theta[slopes:])[1][model.family.regressions :]
        return bool(
            covariance.diagonal().max() > VAGUE_LOG**2
            and (shares @ covariance @ shares.T).diagonal().max() > VAGUE_SHARE**2
        )

    def rules_out(self, theta: Floats) -> bool:
        """Whether theta is further from this maximum than the pilot's noise can explain."""
        problem = self.problem
        return _behind(problem, log_densities(problem, theta), self.log_density, problem.model.size + SURE**2)


@dataclass(frozen=True)
class Search:
    """One size's maxima that the pilot cannot tell from its best, best first; and why starts failed."""

    problem: Problem
    starts: int
    maxima: list[LocalMaximum]
    failures: tuple[Degeneracy, ...]

    @property
    def size(self) -> int:
        return self.problem.model.family.regressions

    @property
    def weak(self) -> bool:
        """Whether more rows might change the outcome much."""
        return self.maxima[0].weak if self.maxima else Degeneracy.POINT_MASS not in self.failures

    @property
    def pilot_bic(self) -> float:
        if not self.maxima:
            return np.inf
        penalty = self.problem.geometry.free.sum() * np.log(len(self.problem.pilot))
        return float(penalty - 2 * self.maxima[0].log_density @ _counts(self.problem))


@dataclass(frozen=True)
class SearchSpace:
    """What the searches of all sizes share: the pilot, and its least-squares line."""

    problem: Problem
    columns: Ints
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
        model = replace(problem.model, family=Mixture(size, self.unit), unit=self.unit)
        return replace(
            problem,
            model=model,
            geometry=survey(model, problem.pilot.rows, problem.geometry.unit, problem.geometry.weight),
        )

    def working_sample(self, count: int) -> WorkingSample:
        """About `count` pilot rows, favouring rare levels and the tails, where small components lie."""
        pilot, matrix = self.problem.pilot, self.problem.model.matrix
        residual = (pilot.rows.response - matrix.times(self.line[None], pilot.rows)[0]) / self.unit
        chance, chosen = np.ones(len(pilot)), np.arange(len(pilot))
        if count < len(pilot):
            random = generator(self.problem.settings.seed, SEARCH_DRAW)
            leverage = Leverage.learn(matrix, pilot, random)(pilot.rows)
            score = pilot.weight * (2 + residual**2 + leverage / np.average(leverage, weights=pilot.weight))
            chance = np.minimum(1, score * calibrate(score, chance, count))
            chosen = np.flatnonzero(random.random(len(pilot)) < chance)
        rows, weight = pilot.rows[chosen], (pilot.weight / chance)[chosen]
        working = replace(rows, response=residual[chosen], weight=weight / weight.mean())
        return WorkingSample(matrix, working, rows.response, self.columns, self.regularity)

    def theta(self, problem: Problem, point: Floats) -> Floats:
        """An EM point as the model's parameters, with the largest component as the logits' base."""
        model, point = problem.model, point[np.argsort(point[:, -1])]
        theta = np.zeros(model.size + 1)
        theta[model.index[: len(point)]] = point[:, :-2] + self.line / self.unit
        theta[model.slopes : -1] = Mixture(len(point)).pack(*np.exp(point[:, -2:].T))
        return theta[:-1]

    def degeneracy(self, problem: Problem, theta: Floats, *, on_pilot: bool) -> Degeneracy | None:
        """Why theta is no fit of the pilot, or of all the rows. The information is the solver's to check."""
        model, pilot = problem.model, problem.pilot
        family = model.family
        assert isinstance(family, Mixture)
        sigma, proportion = family.unpack(theta[model.slopes :])
        means, rows = model.eta(theta, pilot.rows)[: len(sigma)], proportion * problem.rows
        lucky = False
        if on_pilot or problem.resident:
            member = family.posterior(means, sigma, proportion, pilot.rows.response)[0]
            rows, lucky = member.sum(axis=1), self.regularity.spurious(sigma, proportion, member)
        twins = any(
            max(np.abs(means[a] - means[b]).max(), abs(sigma[a] - sigma[b])) < TWINS * sigma[a]
            for a, b in combinations(range(len(sigma)), 2)
        )
        return self.regularity.degenerate(sigma, rows) or (
            Degeneracy.FEW_ROWS if lucky else Degeneracy.UNSETTLED if twins else None
        )


def search(space: SearchSpace, size: int) -> Search:
    problem = space.sized(size)
    pilot, starts = problem.pilot, problem.settings.starts if size > 1 else 1
    sample = space.working_sample(max(LEAST_ROWS, ROWS_PER_PARAMETER * problem.model.size))
    iterates = _first_climb(sample, size, starts, generator(problem.settings.seed, SEARCH_DRAW + size))
    if len(sample.rows) < len(pilot):
        sample = space.working_sample(GROWTH * len(sample.rows))
        iterates = climb(sample, iterates.best(max(4, starts // 2)), LATER_CYCLES)

    iterates = iterates.best(max(3, starts // 6))
    leads = [
        (space.theta(problem, point), int(n))
        for point, n in zip(iterates.points, iterates.starts, strict=True)
    ]
    return _refine(space, Search(problem, starts, [], iterates.failures), leads, len(sample.rows))


def deepen(space: SearchSpace, earlier: Search) -> Search:
    """An earlier search's maxima, followed onto this space's larger pilot."""
    size = earlier.size
    leads = [(maximum.solution.theta, maximum.starts) for maximum in earlier.maxima]
    later = _refine(space, replace(earlier, problem=space.sized(size)), leads, len(earlier.problem.pilot))
    return later if later.maxima else search(space, size)


def _refine(space: SearchSpace, sofar: Search, leads: list[tuple[Floats, int]], fitted_rows: int) -> Search:
    """Newton's method on the pilot from each lead, a theta with its starts, that could yet be best."""
    problem, failures = sofar.problem, list(sofar.failures)
    maxima: list[LocalMaximum] = []
    slack = problem.model.size * len(problem.pilot) / fitted_rows  # what a fit to fewer rows may still gain
    for start, count in leads:
        if len(maxima) >= FINALISTS and maxima[0].weak and not problem.resident:
            break  # the order of weak maxima on a pilot is mostly noise
        if maxima and _behind(problem, log_densities(problem, start), maxima[0].log_density, slack):
            continue
        found = _polish(space, problem, start)
        if isinstance(found, Degeneracy):
            failures += [found] * count
        else:
            maxima = _with(maxima, LocalMaximum(problem, found, count))
    close = [
        maximum
        for maximum in maxima[1:]
        if not (problem.resident or _behind(problem, maximum.log_density, maxima[0].log_density, SURE))
    ]
    return replace(sofar, maxima=(maxima[:1] + close)[:FINALISTS], failures=tuple(failures))


def log_densities(problem: Problem, theta: Floats) -> Floats:
    return problem.model.derivatives(theta, problem.pilot.rows).log_density


def same(problem: Problem, ours: Floats, theirs: Floats) -> bool:
    """Whether two fits' log densities on the pilot agree to well within the pilot's noise."""
    return bool(np.square(ours - theirs) @ _counts(problem) < SAME)


def _first_climb(sample: WorkingSample, size: int, starts: int, random: np.random.Generator) -> Iterates:
    """Some starts split a component of the next smaller mixture, which a briefer search finds."""
    parent = None
    if size > 1 and starts > 2:
        smaller = _first_climb(sample, size - 1, max(starts // 8, 4) if size > 2 else 1, random)
        parent = next(iter(smaller.points), None)
    points = draw_starts(sample, size, starts, parent, random)
    return climb(sample, Iterates(points, np.ones(starts, int)), FIRST_CYCLES)


def _polish(space: SearchSpace, problem: Problem, start: Floats) -> Solution | Degeneracy:
    expansion = problem.rows / len(problem.pilot)
    solution = maximize(
        problem.likelihood([problem.pilot]),
        start,
        problem.geometry,
        tolerance=FULL_PRECISION if problem.resident else PILOT_PRECISION * expansion**0.5,
        steps=NEWTON_STEPS,
    )
    settled = solution.converged and solution.curvature.regular
    return space.degeneracy(problem, solution.theta, on_pilot=True) or (
        solution if settled else Degeneracy.UNSETTLED
    )


def _with(maxima: list[LocalMaximum], new: LocalMaximum) -> list[LocalMaximum]:
    for number, maximum in enumerate(maxima):
        if same(new.problem, new.log_density, maximum.log_density):
            return [
                *maxima[:number],
                replace(maximum, starts=maximum.starts + new.starts),
                *maxima[number + 1 :],
            ]
    return sorted([*maxima, new], key=lambda maximum: -maximum.solution.totals.value)


def _behind(problem: Problem, ours: Floats, theirs: Floats, slack: float) -> bool:
    """Whether our log densities sum to less than theirs, beyond the pilot's noise and some slack."""
    gaps = (theirs - ours) * _counts(problem)
    return bool(gaps.sum() - slack > SURE * np.sqrt(np.square(gaps) @ (1 - problem.pilot.probability)))


def _counts(problem: Problem) -> Floats:
    weight = problem.pilot.weight
    return weight / float(weight.mean())
