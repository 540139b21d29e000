"""The papers' two ways to draw a subsample of n from N rows, each in one pass and bounded memory.

Row i has a size h_i > 0 (`criteria`), held as its candidate's `score`, and rho is the uniform share.

    Poisson       keep row i with probability p_i = min(1, c h_i + rho n / N), where c makes them sum to n
    Replacement   n independent draws, of row i with probability pi_i = (1 - rho) h_i / sum(h) + rho / N

Both c and sum(h) are known only at the end of the pass. So a scheme's `collect` summarizes a batch and its
sizes, (rows,), in O(n) candidates; summaries add; and `close` turns their sum into the rows to fit, the
pilot's included.
"""

from dataclasses import dataclass, replace

import numpy as np

from subfit.arrays import Floats, Ints
from subfit.design.encoding.rows import Rows
from subfit.numerics.sampling import Candidates, Reservoir, Sample, generator, uniforms

SCORED_DRAW, UNIFORM_DRAW, REPEAT_DRAW = 101, 102, 103
"""Streams of random numbers."""
SPARE_DEVIATIONS, SPARE_ROWS = 6, 10
"""A Poisson sample's size has variance under n, so it passes n + 6 sqrt(n) + 10 once in 10^9 draws."""
ROUNDING = 1e-12
"""Lets a probability that is exactly at its cap count as within it."""


@dataclass(frozen=True)
class Subsample:
    sample: Sample
    """Pilot and subsample. Each entry stands for 1 / probability rows."""
    size: int
    """Entries that the second step drew."""
    finite_population: Floats
    """Each entry's factor f_i in the variance: 1 - probability, or 1 under replacement."""

    def with_certain(self, rows: Rows) -> "Subsample":
        """These rows stand for themselves alone, whether or not they were drawn."""
        others = ~np.isin(self.sample.rows.position, rows.position)
        sample = Sample.join([self.sample[others], Sample(rows, np.ones(len(rows)))])
        return Subsample(sample, self.size, np.append(self.finite_population[others], np.zeros(len(rows))))


@dataclass(frozen=True)
class LargestSizes:
    """The `limit` largest sizes, and the sum of the others, which thus suffers no cancellation."""

    top: Floats
    rest: float
    limit: int

    @classmethod
    def of(cls, sizes: Floats, limit: int, rest: float = 0.0) -> "LargestSizes":
        if len(sizes) <= limit:
            return cls(sizes, rest, limit)
        split = np.partition(sizes, -limit)
        return cls(split[-limit:].copy(), rest + float(split[:-limit].sum()), limit)

    def __add__(self, other: "LargestSizes") -> "LargestSizes":
        return LargestSizes.of(np.concatenate([self.top, other.top]), self.limit, self.rest + other.rest)

    def multiplier(self, budget: float, cap: float) -> float:
        """The c at which min(c h_i, cap) sums to `budget`. Theorem 2's threshold is cap / c."""
        top = np.sort(self.top)[::-1]
        uncapped = self.rest + np.cumsum(top[::-1])[::-1]
        candidates = (budget - cap * np.arange(len(top))) / uncapped
        fitting = np.flatnonzero(candidates * top <= cap * (1 + ROUNDING))
        return float(candidates[fitting[0]]) if fitting.size else np.inf


@dataclass(frozen=True)
class Poisson:
    """Row i is kept if its own uniform number is below p_i = min(1, c h_i + rho n / N), which sum to n."""

    size: int
    rows: int
    uniform_share: float
    seed: int
    ceiling: float = np.inf
    """On c. Without one, every block would have to keep n rows."""

    def bounded(self, pilot: Sample, score: Floats) -> "Poisson":
        """Surely a quarter of the rows have over the pilot's median h, and their p_i sum to at most n."""
        quarter = float((1 / pilot.probability).sum()) / 4
        if self.size >= quarter * (1 - self.floor):
            return self
        return replace(self, ceiling=self.size / quarter / float(np.median(score)))

    @property
    def floor(self) -> float:
        return self.uniform_share * min(self.size / self.rows, 1)

    def collect(self, rows: Rows, score: Floats) -> tuple[Reservoir, LargestSizes]:
        # A row is kept if its key is below c, so the smallest keys hold the sample whatever c proves to be.
        key = (uniforms(self.seed, SCORED_DRAW, rows.position) - self.floor) / score
        limit = int(self.size + SPARE_DEVIATIONS * self.size**0.5) + SPARE_ROWS
        return Reservoir.of(Candidates(rows, key, score), limit, self.ceiling), LargestSizes.of(
            score, self.size
        )

    def close(self, summary: tuple[Reservoir, LargestSizes], pilot: Sample, pilot_score: Floats) -> Subsample:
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
        return Subsample(Sample(rows[distinct], either), len(kept.rows), 1 - either)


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
        uniform = self.uniform_draws
        return (
            first_arrivals(rows, score, score, self.size - uniform, self.seed, SCORED_DRAW),
            first_arrivals(rows, score, 1.0, uniform, self.seed, UNIFORM_DRAW),
            float(score.sum()),
        )

    def close(
        self, summary: tuple[Reservoir, Reservoir, float], pilot: Sample, pilot_score: Floats
    ) -> Subsample:
        """The pilot is stacked on as n0 more draws, with pi_i = 1 / N. Each of the m entries has m pi_i."""
        scored, uniform, total = summary
        random = generator(self.seed, REPEAT_DRAW + 1)
        drawn = Candidates.join(
            (draws(scored, random, by_score=True), draws(uniform, random, by_score=False))
        )
        chance = (1 - self.uniform_share) * drawn.score / total + self.uniform_share / self.rows
        chance = np.concatenate([np.full(len(pilot), 1 / self.rows), chance])
        stacked = Sample(Rows.join([pilot.rows, drawn.rows]), len(chance) * chance)
        order = np.argsort(stacked.rows.position, kind="stable")
        return Subsample(stacked[order], len(drawn.rows), np.ones(len(order)))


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
