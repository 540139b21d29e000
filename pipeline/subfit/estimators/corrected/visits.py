"""Visits to blocks, and the corrected objective that they define.

A visit scores its blocks at one anchor a. It keeps their exact totals and a Poisson subsample. The
subsample's weighted log-likelihood is then shifted, by a linear term, to have the exact value and
gradient at a; and by a quadratic one, if the visit also summed the information. What remains of
the subsampling noise is only in how each row's score changes between a and the estimate.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from subfit.arrays import Floats
from subfit.design.encoding.rows import Rows
from subfit.design.encoding.tally import Tally
from subfit.estimators.problem import Problem, with_quadratic
from subfit.numerics.importance import MAX_RATE, Importance, Leverage
from subfit.numerics.model import Totals
from subfit.numerics.sampling import Reservoir, Sample, draw_rows, generator
from subfit.numerics.solver import Objective

OVERFLOW = 1.3
"""How far a subsample may exceed its planned size before all its rows are thinned."""


@dataclass(frozen=True)
class Visit:
    blocks: Sequence[int]
    anchor: Floats
    tally: Tally
    samples: Sequence[Sample]
    gap: Totals
    """The exact totals at the anchor less the subsample's. Its counts of rows are the exact ones."""
    complete: bool
    """Whether the subsample holds every row that points where the pilot saw none."""

    @property
    def size(self) -> int:
        return sum(map(len, self.samples))


def samples_of(visits: Sequence[Visit]) -> list[Sample]:
    return [sample for each in visits for sample in each.samples]


@dataclass(frozen=True)
class Guide:
    """Rows that stand for all the data, from which sampling rates are judged."""

    sample: Sample
    leverage: Leverage

    @classmethod
    def of(cls, problem: Problem, sample: Sample) -> "Guide":
        random = generator(problem.settings.seed, len(sample))
        return cls(sample, Leverage.learn(problem.model.matrix, sample, random))


def visit(
    problem: Problem,
    guide: Guide,
    anchor: Floats,
    blocks: Sequence[int],
    size: float,
    draw: int,
    squares: int = 0,
) -> Visit:
    """Read these blocks once, keeping about `size` rows."""
    summarize = scorer(problem, guide, anchor, blocks, size, draw, squares)
    return record(problem, anchor, blocks, *problem.fold("scoring", summarize, blocks))


def scorer(
    problem: Problem,
    guide: Guide,
    anchor: Floats,
    blocks: Sequence[int],
    size: float,
    draw: int,
    squares: int = 0,
) -> Callable[[Rows], tuple[Totals, Reservoir]]:
    """What a visit makes of each batch."""
    sizes, settings = problem.passes.sizes, problem.settings
    share = min(1.0, size / (problem.rows * sizes[blocks].sum() / sizes.sum()))
    importance = Importance.aim(
        problem.model, guide.leverage, guide.sample, anchor, share, settings.uniform_share
    )
    return partial(_score, importance, anchor, squares, settings.seed, draw, int(OVERFLOW * size) + 1)


def record(
    problem: Problem, anchor: Floats, blocks: Sequence[int], summary: tuple[Totals, Reservoir], tally: Tally
) -> Visit:
    exact, reservoir = summary
    samples, threshold = reservoir.samples()
    sampled = problem.totals(samples, anchor, 0 if exact.squares is None else len(exact.squares))
    gap = replace(
        exact,
        value=exact.value - sampled.value,
        gradient=exact.gradient - sampled.gradient,
        squares=None if exact.squares is None or sampled.squares is None else exact.squares - sampled.squares,
    )
    return Visit(blocks, anchor, tally, samples, gap, complete=threshold * MAX_RATE >= 1)


def surrogate(problem: Problem, visits: Sequence[Visit]) -> Objective:
    """The corrected log-likelihood of the visited blocks."""
    objective = problem.likelihood(samples_of(visits))
    for each in visits:
        objective = with_quadratic(objective, each.anchor, each.gap)
    return objective


def _score(
    importance: Importance, anchor: Floats, squares: int, seed: int, draw: int, limit: int, rows: Rows
) -> tuple[Totals, Reservoir]:
    totals, terms = importance.model.evaluate(anchor, rows, squares)
    rate = np.maximum(importance(rows, terms), 1e-300)
    return totals, draw_rows(rows, rate, seed, draw, limit)
