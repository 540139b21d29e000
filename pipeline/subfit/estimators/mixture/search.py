"""The search for a mixture's best regular maxima on the pilot.

One *round* draws starts, takes the best maximum that they lead to, and moves from it to higher ones
for as long as it can (see `ascent`). Rounds go on until enough of them have ended at the best.

Sizes are searched upwards from 1. The best mixture of each size gives starts for the next, and a
likelihood that the next must beat. So a size's search is the same whichever sizes were asked for.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from subfit.estimators.mixture.ascent import LEADS, Ascent
from subfit.estimators.mixture.em import Failure
from subfit.estimators.mixture.general.ascent import GeneralAscent
from subfit.estimators.mixture.maxima import SURE, LocalMaximum, behind, log_densities
from subfit.estimators.mixture.regularity import Degeneracy
from subfit.estimators.mixture.space import SEARCH_DRAW, SearchSpace
from subfit.estimators.problem import Problem
from subfit.numerics.sampling import generator

LEAST_ROWS, ROWS_PER_PARAMETER, GROWTH = 2000, 25, 4
"""The rows that every start sees, which show a component of 1%; and how many times as many the better
starts see next, which halves the noise in their order."""
CONFIRMATIONS = 4
"""Rounds that must end at the best maximum. A higher one that is as easy to reach is then missed one
time in 16."""
EASY = 0.25
"""One round is enough if this share of its starts reach a maximum from which no move leads higher."""
BARREN_ROUNDS, MOST_ROUNDS = 4, 12
"""Bounds on the time: when no start has reached a regular maximum, and in any case."""
PARENTS = 2
"""Maxima of the next smaller size from which starts grow. The best does not always lead to the best."""
FINALISTS = 8
"""Maxima of one size that are compared on all the rows. Each adds work, but most drop out after one pass."""
LEVEL = 0.01
"""Log-likelihoods that differ by less may be one limit, followed to different depths."""

Ends = Sequence[LocalMaximum | None]
"""Where each round ended, if at a regular maximum."""


@dataclass(frozen=True, eq=False)
class Search:
    """One size's regular maxima, best first, and what became of its other starts."""

    space: SearchSpace
    problem: Problem
    smaller: "Search | None"
    starts: int
    maxima: tuple[LocalMaximum, ...]
    failures: tuple[Failure, ...]
    supported: bool
    """Whether the pilot's BIC prefers the best maximum to the smaller size's."""
    exhausted: bool
    """Whether the rounds ran out before enough had ended at the best maximum."""

    @property
    def size(self) -> int:
        return self.problem.model.family.regressions

    @property
    def reasons(self) -> Counter[Degeneracy]:
        """How many starts failed in each way."""
        return Counter(failure.reason for failure in self.failures for _ in range(failure.starts))

    @property
    def rivals(self) -> list[LocalMaximum]:
        """The best maximum, and those that the pilot cannot tell from it; or all, if it needs no pass."""
        return [
            each
            for each in self.maxima
            if self.problem.resident
            or not behind(self.problem, each.log_density, self.maxima[0].log_density, SURE)
        ]

    @property
    def unresolved(self) -> bool:
        """Whether more rows might change the outcome much."""
        if not self.maxima:
            return Degeneracy.POINT_MASS not in self.reasons
        return self.maxima[0].weak or len(self.rivals) > LEADS

    @property
    def bic(self) -> float:
        return self.maxima[0].bic if self.maxima else np.inf


def search_sizes(space: SearchSpace, sizes: Sequence[int]) -> list[Search]:
    """A search for each of these ascending sizes. One start is the paper's procedure, and no more."""
    searches: list[Search] = []
    for size in range(1, sizes[-1] + 1) if space.problem.settings.starts > 1 else sizes:
        searches.append(search(space, size, next((each for each in searches[::-1] if each.maxima), None)))
    return [each for each in searches if each.size in sizes]


def search(space: SearchSpace, size: int, smaller: Search | None = None) -> Search:
    """`smaller` is the search of the largest smaller size that has a maximum."""
    problem, random = space.sized(size), generator(space.problem.settings.seed, SEARCH_DRAW + size)
    ascent = _kind(space)(space, problem, space.sample(GROWTH * _first_rows(problem), random), random)
    return _concluded(ascent, 0, _rounds(ascent, smaller), smaller)


def deepen(space: SearchSpace, earlier: Search) -> Search:
    """An earlier search's rivals, followed onto this space's larger pilot, and searched on from there."""
    problem, rivals = space.sized(earlier.size), earlier.rivals[:FINALISTS]
    random = generator(problem.settings.seed, SEARCH_DRAW + earlier.size, 1)
    sample = space.sample(GROWTH**2 * _first_rows(problem), random)
    ascent = _kind(space)(space, problem, sample, random, failures=list(earlier.failures))
    thetas, counts = [each.interior.theta for each in rivals], [each.starts for each in rivals]
    best = ascent.finish(thetas, counts, len(earlier.problem.pilot), wanted=FINALISTS)
    if best and best.weak and earlier.maxima[0].weak:
        # What both pilots lack is a place on a ridge, which more starts would not give.
        ascent.improve(best)
        return _concluded(ascent, earlier.starts, [], earlier.smaller)
    return _concluded(ascent, earlier.starts, _rounds(ascent, earlier.smaller), earlier.smaller)


def _kind(space: SearchSpace) -> type[Ascent]:
    return Ascent if space.plain else GeneralAscent


def _first_rows(problem: Problem) -> int:
    return max(LEAST_ROWS, ROWS_PER_PARAMETER * problem.model.size)


def _rounds(ascent: Ascent, smaller: Search | None) -> Ends:
    """Run rounds until there have been enough."""
    space, problem, random = ascent.space, ascent.problem, ascent.random
    size = problem.model.family.regressions
    inherited = smaller.maxima[:PARENTS] if smaller and smaller.size == size - 1 else ()
    parents = np.array([space.point(each.problem, each.solution.theta) for each in inherited])
    floor, ends = _floor(problem, smaller), list[LocalMaximum | None]()
    while not ends or (ascent.moving and not _enough(ascent, ends, floor)):
        # A parent's small component may be lost on few rows, and every start then ends below the parent.
        lost = bool(ends and ascent.maxima and _inferior(ascent.maxima[0], floor))
        sample = ascent.sample if lost else space.sample(_first_rows(problem), random)
        reached = ascent.begin(sample, parents, first=not ends)
        ends.append(ascent.improve(reached, sample) if reached else None)
    return ends


def _floor(problem: Problem, smaller: Search | None) -> LocalMaximum | None:
    """The smaller size's best maximum, with its log densities on this problem's pilot."""
    if smaller is None:
        return None
    theirs = replace(smaller.problem, pilot=problem.pilot)
    best = smaller.maxima[0]
    return replace(best, problem=theirs, log_density=log_densities(theirs, best.solution.theta))


def _concluded(ascent: Ascent, earlier_starts: int, ends: Ends, smaller: Search | None) -> Search:
    """The search, in which a maximum below the smaller size's counts as a failure."""
    space, problem, floor = ascent.space, ascent.problem, _floor(ascent.problem, smaller)
    inferior = [each for each in ascent.maxima if _inferior(each, floor)]
    failures = [
        Failure(Degeneracy.INFERIOR, space.point(problem, each.solution.theta), each.starts)
        for each in inferior
    ]
    maxima = [each for each in ascent.maxima if each not in inferior]
    return Search(
        space,
        problem,
        smaller,
        earlier_starts + ascent.starts * len(ends),
        tuple(maxima),
        (*ascent.failures, *failures),
        supported=bool(maxima) and _supported(maxima[0], floor),
        exhausted=bool(maxima) and len(ends) == MOST_ROUNDS and not _confirmed(maxima[0], ends),
    )


def _inferior(maximum: LocalMaximum, floor: LocalMaximum | None) -> bool:
    """A limit can equal the smaller mixture, as when two components have the mean 0."""
    return floor is not None and maximum.value < floor.value + LEVEL * maximum.limiting


def _supported(best: LocalMaximum, floor: LocalMaximum | None) -> bool:
    """If not, the last component gains so little that a rare small one may beat it."""
    return floor is None or best.bic < floor.bic


def _confirmed(best: LocalMaximum, ends: Ends) -> bool:
    return sum(not best.above(end) for end in ends if end) >= CONFIRMATIONS


def _enough(ascent: Ascent, ends: Ends, floor: LocalMaximum | None) -> bool:
    """Whether to stop after the rounds that had these ends."""
    if not ascent.maxima:
        return len(ends) >= BARREN_ROUNDS
    best, problem = ascent.maxima[0], ascent.problem
    supported = _supported(best, floor)
    if not (supported or problem.resident):
        # The pilot shows no such component, so once there is a fit, further maxima on it would be noise.
        return not _inferior(best, floor) or len(ends) >= BARREN_ROUNDS
    # Overlapping components leave room for rivals. A sample of the data is then enlarged instead.
    if len(ends) == 1 and supported and not (best.weak and problem.resident):
        # On many rows EM is cut short, so its points seldom meet, and only the leads can show agreement.
        unanimous = ascent.sample is not ascent.space.whole and len(ascent.maxima) == 1
        return best.starts >= (LEADS if unanimous else max(EASY * problem.settings.starts, 2))
    return _confirmed(best, ends) or len(ends) == MOST_ROUNDS
