"""The papers' two ways to draw a subsample from scores h_i, each in one pass and bounded memory.

A scheme's `collect` summarizes a batch, summaries add, and `close` turns their sum into the rows to
fit, the pilot's included. Scores are positive, and their sum is known only at the end.
"""

from dataclasses import dataclass

import numpy as np

from subfit.arrays import Floats, Ints
from subfit.design.encoding.rows import Rows
from subfit.numerics.sampling import Candidates, Reservoir, Sample, generator, uniforms

SCORED_DRAW, UNIFORM_DRAW, REPEAT_DRAW = 101, 102, 103


@dataclass(frozen=True)
class Drawn:
    sample: Sample
    """Pilot and subsample. Each entry stands for 1 / probability rows."""
    size: int
    """Entries that the second step drew."""
    correction: Floats
    """Each entry's finite-population factor in the variance."""

    def with_certain(self, rows: Rows) -> "Drawn":
        """These rows stand for themselves alone, whether or not they were drawn."""
        others = ~np.isin(self.sample.rows.position, rows.position)
        sample = Sample.join([self.sample[others], Sample(rows, np.ones(len(rows)))])
        return Drawn(sample, self.size, np.append(self.correction[others], np.zeros(len(rows))))


@dataclass(frozen=True)
class Largest:
    """The `limit` largest scores, and the sum of the others, which thus suffers no cancellation."""

    top: Floats
    rest: float
    limit: int

    @classmethod
    def of(cls, scores: Floats, limit: int, rest: float = 0.0) -> "Largest":
        if len(scores) <= limit:
            return cls(scores, rest, limit)
        split = np.partition(scores, -limit)
        return cls(split[-limit:].copy(), rest + float(split[:-limit].sum()), limit)

    def __add__(self, other: "Largest") -> "Largest":
        return Largest.of(np.concatenate([self.top, other.top]), self.limit, self.rest + other.rest)

    def multiplier(self, budget: float, cap: float) -> float:
        """The c at which min(c h_i, cap) sums to `budget`. Theorem 2's threshold is cap / c."""
        top = np.sort(self.top)[::-1]
        uncapped = self.rest + np.cumsum(top[::-1])[::-1]
        candidates = (budget - cap * np.arange(len(top))) / uncapped
        fitting = np.flatnonzero(candidates * top <= cap * (1 + 1e-12))
        return float(candidates[fitting[0]]) if fitting.size else np.inf


@dataclass(frozen=True)
class Poisson:
    """Row i is kept if its own uniform number is below p_i = min(1, c h_i + rho n / N), which sum to n."""

    size: int
    rows: int
    uniform_share: float
    seed: int

    @property
    def floor(self) -> float:
        return self.uniform_share * min(self.size / self.rows, 1)

    def collect(self, rows: Rows, score: Floats) -> tuple[Reservoir, Largest]:
        # A row is kept if its key is below c, so the smallest keys hold the sample whatever c proves to be.
        key = (uniforms(self.seed, SCORED_DRAW, rows.position) - self.floor) / score
        limit = int(self.size + 6 * self.size**0.5) + 10
        return Reservoir.of(Candidates(rows, key, score), limit, np.inf), Largest.of(score, self.size)

    def close(self, summary: tuple[Reservoir, Largest], pilot: Sample, pilot_score: Floats) -> Drawn:
        """Each distinct row gets its probability of being in either sample."""
        reservoir, largest = summary
        candidates, threshold = reservoir.close()
        multiplier = np.inf
        if self.size < self.rows:
            multiplier = largest.multiplier((1 - self.uniform_share) * self.size, 1 - self.floor)
        multiplier = min(multiplier, threshold)
        kept = candidates.below(multiplier)
        rows = Rows.join([kept.rows, pilot.rows])
        distinct = np.unique(rows.position, return_index=True)[1]
        second = np.minimum(multiplier * np.concatenate([kept.score, pilot_score])[distinct] + self.floor, 1)
        either = second + pilot.probability.max(initial=0) * (1 - second)
        return Drawn(Sample(rows[distinct], either), len(kept.rows), 1 - either)


@dataclass(frozen=True)
class Replacement:
    """n independent draws, each of row i with probability pi_i = (1 - rho) h_i / sum(h) + rho / N."""

    size: int
    rows: int
    uniform_share: float
    seed: int

    @property
    def uniform_draws(self) -> int:
        return int(generator(self.seed, REPEAT_DRAW).binomial(self.size, self.uniform_share))

    def collect(self, rows: Rows, score: Floats) -> tuple[Reservoir, Reservoir, float]:
        even = self.uniform_draws
        return (
            first_arrivals(rows, score, score, self.size - even, self.seed, SCORED_DRAW),
            first_arrivals(rows, score, 1.0, even, self.seed, UNIFORM_DRAW),
            float(score.sum()),
        )

    def close(self, summary: tuple[Reservoir, Reservoir, float], pilot: Sample, pilot_score: Floats) -> Drawn:
        """The pilot is stacked on as n0 more draws, with pi_i = 1 / N. Each of the m entries has m pi_i."""
        scored, even, total = summary
        random = generator(self.seed, REPEAT_DRAW + 1)
        drawn = Candidates.join((draws(scored, random, by_score=True), draws(even, random, by_score=False)))
        chance = (1 - self.uniform_share) * drawn.score / total + self.uniform_share / self.rows
        chance = np.concatenate([np.full(len(pilot), 1 / self.rows), chance])
        stacked = Sample(Rows.join([pilot.rows, drawn.rows]), len(chance) * chance)
        order = np.argsort(stacked.rows.position, kind="stable")
        return Drawn(stacked[order], len(drawn.rows), np.ones(len(order)))


def first_arrivals(
    rows: Rows, score: Floats, rate: Floats | float, size: int, seed: int, draw: int
) -> Reservoir:
    """Give each row a Poisson process of this rate, and keep the `size` rows that arrive first.

    The first `size` arrivals of all the processes are independent draws in proportion to the rates,
    and they can come only from those rows.
    """
    time = -np.log1p(-uniforms(seed, draw, rows.position)) / rate
    return Reservoir.of(Candidates(rows, time, score), size, np.inf)


def draws(arrivals: Reservoir, random: np.random.Generator, *, by_score: bool) -> Candidates:
    """The draws that `first_arrivals` began, with a row repeated as often as it arrives."""
    first, size = arrivals.close()[0], arrivals.limit
    order = np.argsort(first.key, kind="stable")
    rate = first.score[order] if by_score else np.ones(len(order))
    chosen = order[_with_repeats(first.key[order], rate, size, random)]
    return Candidates(first.rows[chosen], first.key[chosen], first.score[chosen])


def _with_repeats(time: Floats, rate: Floats, size: int, random: np.random.Generator) -> Ints:
    """Between two first arrivals, the rows that came before arrive again at their summed rate."""
    summed = np.cumsum(rate)
    # A mean of this size is as good as infinite, since only `size` arrivals are wanted.
    repeats = random.poisson(np.minimum(summed * np.diff(time, append=np.inf), 2 * size + 100))
    ends = np.minimum(np.cumsum(1 + repeats), size)
    newest = np.repeat(np.arange(len(time)), np.diff(ends, prepend=0))
    earlier = np.searchsorted(summed, random.random(len(newest)) * summed[newest])
    return np.where(np.diff(newest, prepend=-1) > 0, newest, earlier)
