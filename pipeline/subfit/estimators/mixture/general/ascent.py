"""The ascent of a general mixture. Its starts and moves are the plain ones, taken as memberships.

The plain model's order of them may be far from this one's. So each also climbs this model's own likelihood,
by a few damped Newton steps, and the better ones go on. Plain EM adds its best few, which is how the
components come to be in the right order within each level of a factor.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from typing import NamedTuple, cast

import numpy as np

from subfit.arrays import Floats
from subfit.estimators.mixture.ascent import LEADS, Ascent, Move
from subfit.estimators.mixture.em import Failure, Iterates, WorkingSample, meetings
from subfit.estimators.mixture.general.space import GeneralSpace
from subfit.estimators.mixture.general.zeros import levelled, lucky
from subfit.estimators.mixture.levels import rearranged, runners_up
from subfit.estimators.mixture.maxima import LocalMaximum, same
from subfit.estimators.mixture.partitions import bands
from subfit.estimators.mixture.space import family_of
from subfit.estimators.mixture.starts import LEAST_BAND, draw_starts
from subfit.numerics.objectives import damped
from subfit.numerics.solver import Solution, maximize
from subfit.numerics.totals import Sums

FIRST_STEPS, MORE_STEPS = 6, 25
"""Of Newton's method: for every start, and for the better ones."""
BETTER = 0.4
"""The share that goes on. It leaves enough to show that a maximum is easy to reach."""
BY_MEMBERSHIP = 0.2
"""The share of the starts that part the rows by the membership terms."""
DOUBT = 0.1
"""The part of a row's membership that such a start leaves to the other components."""
DAMPING = 0.01
"""In rows. It keeps an early step from a limit, which no later one could leave."""
STEEPER = 10.0
"""What a move adds to the logit between two components, in multiples of it."""
ROUGH = 0.2
"""In standard errors: near enough for two climbs to one maximum to meet."""


class Lead(NamedTuple):
    theta: Floats
    starts: int


@dataclass
class GeneralAscent(Ascent):
    def begin(self, sample: WorkingSample, parents: Floats, *, first: bool) -> LocalMaximum | None:
        family = family_of(self.problem.model)
        points = draw_starts(sample, family.components, self.starts, parents, self.random, first=first)
        proposed = self._climbed(sample, Iterates.of(points), LEADS, LEADS).points[: LEADS * self.moving]
        members = [sample.expect(point)[0] for point in proposed]
        members += [self._parted(sample) for _ in range(int(BY_MEMBERSHIP * self.starts) * family.membership)]
        members += [sample.expect(points[n])[0] for n in self.random.permutation(len(points))]
        return self._follow(sample, self._leads(sample, members[: self.starts], 1), None)

    def follow(
        self, first: WorkingSample, iterates: Iterates, best: LocalMaximum | None = None
    ) -> LocalMaximum | None:
        """For the points of a move, which count as no starts."""
        members = [first.expect(point)[0] for point in iterates.points]
        return self._follow(first, self._leads(first, members, 0), best)

    @property
    def _general(self) -> GeneralSpace:
        return cast(GeneralSpace, self.space)

    def _solve(self, start: Floats) -> Solution:
        solution = super()._solve(start)
        if (theta := levelled(self.space, self.problem, solution.theta, solution.curvature)) is None:
            return solution
        level = super()._solve(theta)
        gain = (solution.totals.value - level.totals.value) * len(self.problem.pilot) / self.problem.rows
        return level if level.converged and lucky(self.space, self.problem, gain) else solution

    def _leads(self, sample: WorkingSample, members: Sequence[Floats], starts: int) -> list[Lead]:
        return [Lead(self._general.fitted(self.problem, sample, member), starts) for member in members]

    def _moves(self, first: WorkingSample | None) -> list[Move]:
        moves = super()._moves(first)
        return (
            [*moves, partial(self._sharpened, first)]
            if first and family_of(self.problem.model).membership
            else moves
        )

    def _sharpened(self, first: WorkingSample, best: LocalMaximum) -> LocalMaximum | None:
        """A steep border between two components may be a maximum of its own, beside the gentle one."""
        model, theta, leads = self.problem.model, best.solution.theta, []
        cells = model.index[family_of(model).logits]
        logits = np.vstack([np.zeros(model.matrix.width), np.append(theta, 0)[cells]])
        pairs = self.random.permutation(list(combinations(range(len(logits)), 2)))
        for a, b in pairs[: 2 * LEADS]:
            moved, sharper = np.append(theta, 0), logits.copy()
            sharper[b] += STEEPER * (logits[b] - logits[a])
            moved[cells] = sharper[1:]
            leads.append(Lead(moved[:-1], 0))
        return self._follow(first, leads, best)

    def _follow(
        self, first: WorkingSample, leads: list[Lead], best: LocalMaximum | None
    ) -> LocalMaximum | None:
        leads = self._stepped(first, leads, FIRST_STEPS)[: max(2 * LEADS, int(BETTER * len(leads)))]
        leads, last = self._stepped(first, leads, MORE_STEPS), max(first, self.sample, key=len)
        if last is not first:
            leads = self._stepped(last, leads[: 2 * LEADS], MORE_STEPS)
        sound = []
        for lead in leads:
            if reason := self._general.fault(self.problem, last, lead.theta):
                self.failures.append(Failure(reason, self.space.point(self.problem, lead.theta), lead.starts))
            else:
                sound.append(lead)
        return self.finish([each.theta for each in sound], [each.starts for each in sound], len(last), best)

    def _stepped(self, sample: WorkingSample, leads: Sequence[Lead], steps: int) -> list[Lead]:
        """After so many steps: the distinct leads, best first, but with any that have degenerated last."""
        if not leads:
            return []
        model, rows = self.problem.model, self._general.rows(sample)
        geometry = replace(self.problem.geometry, mean_weight=1.0, lightest=1.0, weight=float(len(rows)))
        thetas = []
        for start, _ in leads:
            objective = damped(
                lambda at, wanted: model.totals(at, Sums(wanted), rows), start, geometry, DAMPING
            )
            thetas.append(
                maximize(objective, start, geometry, tolerance=ROUGH, steps=steps, final=False).theta
            )
        log_density = np.array([model.derivatives(theta, rows).log_density for theta in thetas])
        faulty = np.array([bool(self._general.fault(self.problem, sample, theta)) for theta in thetas])
        order, starts = np.lexsort((-log_density @ rows.weight, faulty)), [lead.starts for lead in leads]
        met = dict(meetings(order, log_density[order] * np.sqrt(rows.weight)))
        for number, better in met.items():
            starts[better] += starts[number]
        return [Lead(thetas[number], starts[number]) for number in order if number not in met]

    def _parted(self, sample: WorkingSample) -> Floats:
        """Bands along one membership column, or along a random mix of them."""
        model, random = self.problem.model, self.random
        size, columns = model.family.regressions, model.index[-1] < model.size
        spread = np.sqrt(sample.gram.diagonal()) + np.finfo(float).tiny ** 0.25
        direction = columns * random.standard_normal(len(columns)) / spread
        if random.random() < 0.5 and columns[1:].any():
            direction *= np.arange(len(columns)) == 1 + random.choice(np.flatnonzero(columns[1:]))
        shares = random.dirichlet(np.full(size, 3.0)) + LEAST_BAND
        labels = bands(sample.means(direction), sample.rows.weight, shares)
        return np.asarray((1 - DOUBT) * (labels == np.arange(size)[:, None]) + DOUBT / size)

    def _within_levels(self, best: LocalMaximum) -> LocalMaximum | None:
        if any(same(self.problem, best.log_density, each.log_density) for each in self._arranged):
            return best
        groups, point = self.space.groupings, self.space.point(self.problem, best.solution.theta)
        points = rearranged(groups, point, self.random) + runners_up(
            groups, point, self.starts // 4, self.random
        )
        found = self.follow(self.space.whole, Iterates.of(points, 0), best)
        self._arranged += [best] if found is best else []
        return found
