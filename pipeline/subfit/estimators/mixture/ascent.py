"""From points to maxima of the pilot, and from a maximum to higher ones.

Points climb by EM on a small sample, the better ones on a larger sample, and the best few finish by
Newton's method on the whole pilot. A move is judged only by the maximum that it leads to there.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from subfit.arrays import Floats
from subfit.estimators.mixture.em import Failure, Iterates, WorkingSample, climb
from subfit.estimators.mixture.groupings import groupings
from subfit.estimators.mixture.levels import rearranged, runners_up
from subfit.estimators.mixture.maxima import SURE, LocalMaximum, behind, log_densities, same
from subfit.estimators.mixture.moves import neighbours
from subfit.estimators.mixture.regularity import Degeneracy
from subfit.estimators.mixture.space import SearchSpace
from subfit.estimators.mixture.starts import draw_starts
from subfit.estimators.problem import Problem
from subfit.numerics.solver import FULL_PRECISION, Solution, maximize

CYCLES = 15
"""Of EM on each sample: enough to rank the points. Newton's method is quicker for the rest."""
LEADS, MOST_LEADS = 3, 10
"""Points that go on to Newton's method: EM's order is seldom wrong by more places. And the most that
do, while none has proved regular."""
RETRIALS = 2
"""Points that a larger sample tries again, after a component had too few rows in the first. They go in
addition to the best, since most are lucky lines and would crowd those out."""
NEWTON_STEPS = 60
"""A regular maximum takes about ten. A climb that needs more than these is creeping along a ridge."""
PILOT_PRECISION = 0.05
"""In the pilot's own standard errors, so that what is left is nothing beside the pilot's noise."""
MOST_MOVES = 20
"""In a row. Each gains, so this only bounds the time."""

Move = Callable[[LocalMaximum], LocalMaximum | None]


@dataclass
class Ascent:
    """Climbs one size's likelihood, and keeps all that it finds. `sample` is the last that EM sees."""

    space: SearchSpace
    problem: Problem
    sample: WorkingSample
    random: np.random.Generator
    maxima: list[LocalMaximum] = field(default_factory=list)
    """Best first."""
    failures: list[Failure] = field(default_factory=list)
    _outcomes: list[tuple[Floats, LocalMaximum | Failure]] = field(default_factory=list)
    """The log densities from which Newton's method has been run, and where it ended."""
    _arranged: list[LocalMaximum] = field(default_factory=list)
    """Maxima from which no move within levels leads higher."""

    @property
    def moving(self) -> bool:
        """One start is the paper's procedure, which has no moves; and one component has one maximum."""
        return self.problem.settings.starts > 1 and self.problem.model.family.regressions > 1

    @property
    def starts(self) -> int:
        """In each round."""
        return self.problem.settings.starts if self.moving else 1

    def begin(self, sample: WorkingSample, parents: Floats, *, first: bool) -> LocalMaximum | None:
        """The highest maximum that one round's starts lead to."""
        size = self.problem.model.family.regressions
        points = draw_starts(sample, size, self.starts, parents, self.random, first=first)
        return self.follow(sample, Iterates.of(points))

    def follow(
        self, first: WorkingSample, iterates: Iterates, best: LocalMaximum | None = None
    ) -> LocalMaximum | None:
        """The highest of `best` and the maxima that these points lead to, starting on the sample `first`."""
        iterates = self._climbed(first, iterates, 2 * LEADS, 2 * LEADS)
        if first is not self.sample:
            iterates = iterates.best(2 * LEADS).retried(self.sample, RETRIALS)
            iterates = self._climbed(self.sample, iterates, LEADS, 1)
        return self.polish(iterates, len(self.sample), best)

    def polish(
        self, leads: Iterates, fitted_rows: int, best: LocalMaximum | None = None, wanted: int = LEADS
    ) -> LocalMaximum | None:
        """The same by Newton's method alone, from points that were fitted to so many rows."""
        self.failures += leads.failures
        thetas = (self.space.theta(self.problem, point) for point in leads.points)
        return self.finish(thetas, leads.starts.tolist(), fitted_rows, best, wanted)

    def finish(
        self,
        thetas: Iterable[Floats],
        counts: Sequence[int],
        fitted_rows: int,
        best: LocalMaximum | None = None,
        wanted: int = LEADS,
    ) -> LocalMaximum | None:
        """`polish`, from the model's own parameters, to each of which so many starts led."""
        problem = self.problem
        # A fit to fewer rows is below its maximum on the pilot by about half of this.
        slack = SURE + problem.model.size * (len(problem.pilot) / fitted_rows - 1)
        for rank, (theta, starts) in enumerate(zip(thetas, counts, strict=True)):
            if rank >= (wanted if best else MOST_LEADS):
                break
            log_density = log_densities(problem, theta)
            outcome = next((end for start, end in self._outcomes if same(problem, start, log_density)), None)
            if outcome is None:
                if best and behind(problem, log_density, best.log_density, slack):
                    continue
                outcome = self._newton(theta)
                self._outcomes.append((log_density, outcome))
            if isinstance(outcome, Failure):
                self.failures.append(replace(outcome, starts=starts))
            else:
                self._credit(outcome, starts)
                best = outcome if best is None or outcome.above(best) else best
        return best

    def improve(self, best: LocalMaximum, first: WorkingSample | None = None) -> LocalMaximum:
        """Move for as long as that leads higher."""
        moves = self._moves(first)
        for _ in range(MOST_MOVES if self.moving else 0):
            found = (move(best) for move in moves)
            if (higher := next((each for each in found if each and each is not best), None)) is None:
                break
            # The starts at one maximum share its moves, so they count as one arrival at the next.
            self._credit(best, -1)
            self._credit(best := higher, 1)
        return best

    def _moves(self, first: WorkingSample | None) -> list[Move]:
        """Within levels, and then by splits and merges on `first`."""
        moves: list[Move] = [self._within_levels] if self.space.groupings else []
        # Two components merge into one, whose splits were among the starts.
        if first and self.problem.model.family.regressions > 2:
            moves += [partial(self._split_and_merge, first)]
        return moves

    def _credit(self, maximum: LocalMaximum, starts: int) -> None:
        """Record that these starts led to the maximum."""
        for number, known in enumerate(self.maxima):
            if same(self.problem, maximum.log_density, known.log_density):
                self.maxima[number] = replace(known, starts=known.starts + starts)
                return
        self.maxima = sorted([*self.maxima, replace(maximum, starts=starts)], key=lambda each: -each.value)

    def _climbed(self, sample: WorkingSample, iterates: Iterates, keep: int, arrange: int) -> Iterates:
        """EM, with moves within levels for the best few. Until then, their order says little."""
        groups = groupings(sample, self.random) if self.moving and self.space.groupings else []
        if not groups:
            return climb(sample, iterates, CYCLES, LEADS if sample is self.sample else keep)
        iterates = climb(sample, iterates, CYCLES, keep)
        for number in range(min(arrange, len(iterates.points))):
            iterates = iterates.moved(number, rearranged(groups, iterates.points[number], self.random))
        return climb(sample, iterates.best(MOST_LEADS), CYCLES, LEADS)

    def _within_levels(self, best: LocalMaximum) -> LocalMaximum | None:
        """These moves are hardly random, and see the whole pilot, so each maximum gets them only once."""
        if any(same(self.problem, best.log_density, each.log_density) for each in self._arranged):
            return best
        whole, groups = self.space.whole, self.space.groupings
        point = self.space.point(self.problem, best.solution.theta)
        found = self.polish(Iterates.of(rearranged(groups, point, self.random), 0), len(whole), best)
        if found is best:
            points = runners_up(groups, point, self.problem.settings.starts // 4, self.random)
            found = self.polish(climb(whole, Iterates.of(points, 0), CYCLES, LEADS), len(whole), best)
        self._arranged += [best] if found is best else []
        return found

    def _split_and_merge(self, first: WorkingSample, best: LocalMaximum) -> LocalMaximum | None:
        point = self.space.point(self.problem, best.solution.theta)
        points = neighbours(first, point, self.problem.settings.starts // 2, self.random)
        return self.follow(first, Iterates.of(points, 0), best)

    def _solve(self, start: Floats) -> Solution:
        problem = self.problem
        expansion = problem.rows / len(problem.pilot)
        return maximize(
            problem.likelihood([problem.pilot]),
            start,
            problem.geometry,
            tolerance=FULL_PRECISION if problem.resident else PILOT_PRECISION * expansion**0.5,
            steps=NEWTON_STEPS,
        )

    def _newton(self, start: Floats) -> LocalMaximum | Failure:
        problem, space, solution = self.problem, self.space, self._solve(start)
        reason = space.degeneracy(problem, solution.theta, on_pilot=True)
        if reason or not space.regular(problem, solution):
            return Failure(reason or Degeneracy.UNSETTLED, space.point(problem, solution.theta), 0)
        log_density = log_densities(problem, solution.theta)
        return LocalMaximum(problem, solution, log_density, 0, limiting=not solution.curvature.regular)
