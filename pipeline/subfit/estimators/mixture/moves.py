"""Moves that change which components a mixture has: merge two, split one, or insert a new one.

EM cannot carry a component across a valley of the likelihood, so a local maximum often has two
components where one would do, and one where two are needed. A merge followed by a split or an
insertion mends that (Ueda, Nakano, Ghahramani and Hinton's split-and-merge EM).

An insertion holds the mixture's density f fixed, and runs EM on the newcomer g alone, in

    (1 - p) f + p g,

so that many can be tried for the price of one start (Verbeek, Vlassis and Kroese's greedy EM).
Points are as in `em`.
"""

import numpy as np

from subfit.arrays import Floats
from subfit.compiled.elementary import SAFE_EXPONENT
from subfit.estimators.mixture.em import TINY, WorkingSample, scales
from subfit.estimators.mixture.groupings import STRETCH, Grouping, groupings, ungrouped
from subfit.estimators.mixture.partitions import bands, crossing

SPLIT_SHARES = 0.02, 0.15, 0.5, 0.85, 0.98
"""Where a component is cut: a tail, a shoulder or the middle."""
LEAST_SIGMA = 0.01
"""Of a random line, as a share of the residual's spread. A narrower one would catch only its own rows."""
TRIALS, TRIAL_STEPS = 8, 6
"""An insertion is the best of this many newcomers, after enough steps for each to find its rows."""
MOST_GROUPINGS = 2
"""A newcomer is placed in the levels of this many, chosen at random. More would use up its few rows."""
TRIAL_PROPORTION = 0.05
"""Small, so that a newcomer starts with only the rows that it fits much better than the mixture does."""


def neighbours(sample: WorkingSample, point: Floats, count: int, random: np.random.Generator) -> list[Floats]:
    """Points of the same size, each with one component moved: `count`, or at least two for each."""
    member = sample.expect(point)[0]
    overlap = (member * sample.rows.weight) @ member.T
    np.fill_diagonal(overlap, -1)
    smaller = []
    for leaving, nearest in enumerate(overlap.argmax(axis=1)):
        merged = member.copy()
        merged[nearest] += member[leaving]
        smaller += [sample.fit(np.delete(merged, leaving, axis=0)), np.delete(point, leaving, axis=0)]
    return grown(
        sample, sample.step(random.permutation(np.stack(smaller)))[0], max(count, len(smaller)), random
    )


def grown(sample: WorkingSample, parents: Floats, count: int, random: np.random.Generator) -> list[Floats]:
    """`count` points with one component more than the parents: half by splits, and half by insertions."""
    points, groups = [], groupings(sample, random) or [ungrouped(sample)]
    for parent, turns in zip(parents[:count], np.array_split(np.arange(count), len(parents)), strict=False):
        member, residual, log_density = sample.expect(parent)
        points += [_split(sample, member, residual, random) for turn in turns if turn % 2 == 0]
        points += [_inserted(groups, parent, log_density, random) for turn in turns if turn % 2]
    return points


def random_lines(sample: WorkingSample, count: int, random: np.random.Generator) -> Floats:
    """Components of equal proportions and random widths, each through a few random rows."""
    member = np.zeros((count, len(sample)))
    np.put_along_axis(member, random.integers(len(sample), size=(count, len(sample.columns) + 1)), 1, axis=-1)
    point = sample.fit(member)
    point[:, -2], point[:, -1] = random.uniform(np.log(LEAST_SIGMA), 0, count), -np.log(count)
    return point


def _split(sample: WorkingSample, member: Floats, residual: Floats, random: np.random.Generator) -> Floats:
    """One component parted into an upper and a lower line, a core and its tails, or two crossing lines."""
    which, share = random.integers(len(member)), random.choice(SPLIT_SHARES)
    within = residual[which]
    values = (within, within, np.abs(within), within * crossing(sample, random))[random.integers(4)]
    side = bands(values, sample.rows.weight * member[which], np.array([share, 1 - share]))
    member = np.vstack([member, member[which] * side])
    member[which] *= 1 - side
    return sample.fit(member)


def _inserted(
    groups: list[Grouping], parent: Floats, log_density: Floats, random: np.random.Generator
) -> Floats:
    """The parent with the best of some newcomers."""
    sample = groups[0].sample
    y, weight = sample.rows.response, sample.rows.weight
    new = _newcomers(groups, parent, log_density, random)
    for _ in range(TRIAL_STEPS):
        share = np.exp(new[:, -1:])
        odds = _odds(y - sample.means(new[:, :-2]), scales(new)[0][:, None], share, log_density)
        new = sample.fit(odds / (1 + odds))
    rest = np.maximum(1 - share, TINY)
    gain = np.log1p(odds) @ weight + len(y) * np.log(rest[:, 0])
    points = np.concatenate([np.tile(parent, (TRIALS, 1, 1)), new[:, None]], axis=1)
    points[:, :-1, -1] = np.log(scales(parent)[1] * rest + TINY)
    sigma, proportion = scales(points)
    sound = ~sample.regularity.degenerate(sigma, proportion * len(y))
    return np.asarray(points[np.lexsort((gain, sound))[-1]])


def _newcomers(
    groups: list[Grouping], parent: Floats, log_density: Floats, random: np.random.Generator
) -> Floats:
    """Lines at their best heights: random, parallel to the parent's, or flat, as on a heaped response."""
    sample = groups[0].sample
    new = random_lines(sample, TRIALS, random)
    new[1::2, :-2] = parent[random.integers(len(parent), size=TRIALS // 2), :-2]
    residuals = sample.rows.response - sample.means(new[:, :-2])
    residuals[-1] = sample.response
    sigmas = scales(new)[0]
    for residual, sigma in zip(residuals, sigmas, strict=True):
        for number in random.permutation(len(groups))[:MOST_GROUPINGS]:
            order = groups[number].order
            residual[order] = relocated(
                groups[number], residual[order], sigma, TRIAL_PROPORTION, log_density[order]
            )
    odds = _odds(residuals, sigmas[:, None], TRIAL_PROPORTION, log_density)
    return sample.fit(odds / (1 + odds))


def relocated(
    grouping: Grouping,
    residual: Floats,
    sigma: float,
    proportion: float,
    others: Floats,
    *,
    elsewhere: bool = False,
) -> Floats:
    """A component's residuals, once it has moved in each level to where it adds most to the `others`.

    Those are log densities. Rows are in the grouping's order. With `elsewhere`, the rows that the
    component is on do not count.
    """
    standardized = residual / sigma
    gain = np.log1p(_odds(np.ones(1), 1.0, proportion, others + np.log(sigma)))
    if elsewhere:
        gain *= np.abs(standardized) > STRETCH / 2
    return residual - sigma * grouping.densest(standardized, gain)


def _odds(residual: Floats, sigma: Floats | float, proportion: Floats | float, others: Floats) -> Floats:
    """p g / ((1 - p) f), for a component g with these residuals and the log density `others` of f."""
    log_odds = -0.5 * np.square(residual / sigma) - others
    log_odds += np.log(proportion / (np.maximum(1 - proportion, TINY) * sigma * np.sqrt(2 * np.pi)))
    return np.asarray(np.exp(np.clip(log_odds, -SAFE_EXPONENT, SAFE_EXPONENT, out=log_odds), out=log_odds))
