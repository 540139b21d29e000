"""Moves within the levels of a factor.

A level has its own coefficients in each component, so its rows are fitted nearly as well when two
components trade places there. L levels thus give up to K!^(L - 1) local maxima, too many for starts.

But with all else held fixed, the log-likelihood is a sum over the levels, each with its own offsets
(see `groupings`). So one trial, refined by EM on the offsets alone, is a trial in every level at
once, and each level keeps its best. An M step carries the memberships back to a point of the model.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from subfit.arrays import Floats, Ints
from subfit.estimators.mixture.em import SAME, TINY, Iterates, climb, scales
from subfit.estimators.mixture.groupings import Grouping
from subfit.estimators.mixture.moves import relocated
from subfit.families.mixture.normal import posterior

STEPS = 3
"""Of EM on the offsets. With sigmas and proportions fixed, little is gained after these."""
MOST_SWAPS = 21
"""All the pairs of seven components. Of more, each visit tries a random choice."""
SETTLING_CYCLES, MOST_SWEEPS = 4, 20
"""Of EM after each sweep of the levels, for the shared parameters; and a bound on the time."""
HOPELESS = 5.0
"""A trial that loses by this many standard errors will not win when the shared parameters adapt."""
CLEAR_GAIN = 0.1
"""A level moves for more log-likelihood than this. Less may be only the same maximum, better converged."""


@dataclass(frozen=True)
class Trials:
    """T sets of offsets (T, K, L, q) from one point. The first is the point's own."""

    grouping: Grouping
    point: Floats
    offsets: Floats
    gain: Floats
    """(T, L): each level's log-likelihood over the first trial's; -inf where it fell back to that."""
    noise: Floats
    """(T, L): the standard error of that gain, as in Vuong's test."""

    @classmethod
    def of(cls, grouping: Grouping, point: Floats, random: np.random.Generator) -> "Trials":
        """Swap each pair of components, and move each component to another place."""
        residual = _residuals(grouping, point)
        member = _posterior(point, residual)[0]
        trials = [member]
        for a, b in random.permutation(list(combinations(range(len(point)), 2)))[:MOST_SWAPS]:
            order = np.arange(len(point))
            order[[a, b]] = b, a
            trials.append(member[order])
        trials += [_relocated(grouping, point, residual, k) for k in range(len(point))]
        offsets, gain, squares, own = [], [], [], None
        for member in trials:
            for _ in range(STEPS):
                offset = grouping.offsets(member, residual)
                member, log_density = _posterior(point, residual - grouping.shift(offset))
            own = log_density if own is None else own
            change = log_density - own
            squares.append(grouping.sums(grouping.weight * change**2))
            offsets.append(offset)
            gain.append(np.where(squares[-1] > SAME, grouping.sums(grouping.weight * change), -np.inf))
        return cls(grouping, point, np.stack(offsets), np.stack(gain), np.sqrt(squares))

    def best(self) -> Floats:
        """The point with every level at its best trial."""
        choice = np.where(self.gain.max(axis=0) > CLEAR_GAIN, self.gain.argmax(axis=0), 0)
        return self.taken(choice) if choice.any() else self.point

    def taken(self, choice: Ints) -> Floats:
        """The point with each level at its chosen trial."""
        grouping = self.grouping
        offsets = self.offsets[choice, :, np.arange(len(choice))].swapaxes(0, 1)
        member = np.empty((len(self.point), len(grouping.order)))
        residual = _residuals(grouping, self.point) - grouping.shift(offsets)
        member[:, grouping.order] = _posterior(self.point, residual)[0]
        return grouping.sample.fit(member)


def rearranged(groups: list[Grouping], point: Floats, random: np.random.Generator) -> list[Floats]:
    """The point after sweeps that take each level's best trial, until none gains; nothing if none did."""
    reached: list[Floats] = []
    for _ in range(MOST_SWEEPS):
        moved = point
        for grouping in groups:
            moved = Trials.of(grouping, moved, random).best()
        if moved is point:
            break
        settled = climb(groups[0].sample, Iterates.of([moved]), SETTLING_CYCLES, 1).points
        if not len(settled):
            break
        reached = [point := settled[0]]
    return reached


def runners_up(
    groups: list[Grouping], point: Floats, count: int, random: np.random.Generator
) -> list[Floats]:
    """The points that differ in one level and lose least. They may win once everything else has adapted."""
    options: list[tuple[float, Trials, Ints]] = []
    for grouping in groups:
        trials, levels = Trials.of(grouping, point, random), np.arange(len(grouping.counts))
        loss = -trials.gain / (trials.noise + TINY)
        options += [
            (loss[t, level], trials, t * (levels == level)) for t, level in np.argwhere(loss < HOPELESS)
        ]
    options.sort(key=lambda option: option[0])
    return [trials.taken(choice) for _, trials, choice in options[:count]]


def _residuals(grouping: Grouping, point: Floats) -> Floats:
    sample = grouping.sample
    return np.asarray((sample.rows.response - sample.means(point[:, :-2])).take(grouping.order, axis=1))


def _posterior(point: Floats, residual: Floats) -> tuple[Floats, Floats]:
    member, _, log_density = posterior(residual, *scales(point), np.zeros(1))
    return member, log_density


def _relocated(grouping: Grouping, point: Floats, residual: Floats, k: int) -> Floats:
    """Memberships with component k moved, in each level, to its best place other than where it is."""
    sigma, proportion = (each[k] for each in scales(point))
    others = _posterior(np.delete(point, k, 0), np.delete(residual, k, 0))[1]
    moved = residual.copy()
    moved[k] = relocated(grouping, residual[k], sigma, proportion, others, elsewhere=True)
    return _posterior(point, moved)[0]
