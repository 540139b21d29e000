"""Block corrections, and the corrected objective that they define.

Some blocks are scored at one anchor a. That gives their exact log-likelihood L, gradient g and perhaps
information H there, and a Poisson subsample with its own weighted L*, g* and H*. With s = theta - a, their
part of the corrected objective is

    L*(theta) + (L - L*)(a) + (g - g*)(a)' s - s' (H - H*)(a) s / 2.

What remains of the subsampling noise is only in how each row's score changes between a and the estimate.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from subfit.arrays import Floats
from subfit.design.encoding.tally import Tally
from subfit.estimators.problem import Problem
from subfit.execution.driver import Steps
from subfit.numerics.objectives import with_quadratic
from subfit.numerics.sampling import Sample, generator
from subfit.numerics.scoring import MAX_RATE, Importance, Leverage, Scorer
from subfit.numerics.solver import Objective
from subfit.numerics.totals import GRADIENT, Sums, Totals

OVERFLOW = 1.3
"""How far a subsample may exceed its planned size before all its rows are thinned."""


@dataclass(frozen=True)
class BlockCorrection:
    blocks: Sequence[int]
    anchor: Floats
    tally: Tally
    samples: Sequence[Sample]
    value: float
    """The exact log-likelihood at the anchor."""
    gap: Totals
    """The exact totals at the anchor less the subsample's. Its counts of rows are the exact ones."""
    complete: bool
    """Whether the subsample holds every row that points where the pilot saw none."""

    @property
    def size(self) -> int:
        return sum(map(len, self.samples))


def samples_of(corrections: Sequence[BlockCorrection]) -> list[Sample]:
    return [sample for each in corrections for sample in each.samples]


@dataclass(frozen=True)
class SamplingPlan:
    """Rows that stand for all the data, from which sampling rates are judged."""

    sample: Sample
    leverage: Leverage

    @classmethod
    def of(cls, problem: Problem, sample: Sample) -> "SamplingPlan":
        random = generator(problem.settings.seed, len(sample))
        return cls(sample, Leverage.learn(problem.model.matrix, sample, random))


def score_blocks(
    problem: Problem,
    plan: SamplingPlan,
    anchor: Floats,
    blocks: Sequence[int],
    size: float,
    draw: int,
    sums: Sums = GRADIENT,
) -> Steps[BlockCorrection]:
    """Read these blocks once, keeping about `size` rows."""
    sizes, settings = problem.passes.sizes, problem.settings
    share = min(1.0, size / (problem.rows * sizes[blocks].sum() / sizes.sum()))
    importance = Importance.aim(
        problem.model, plan.leverage, plan.sample, anchor, share, settings.uniform_share
    )
    scorer = Scorer(importance, anchor, sums, settings.seed, draw, int(OVERFLOW * size) + 1)
    (exact, reservoir), tally = yield from problem.read("scoring", scorer, blocks)
    samples, threshold = reservoir.samples()
    gap = exact.less(problem.totals(samples, anchor, sums))
    return BlockCorrection(blocks, anchor, tally, samples, exact.value, gap, threshold * MAX_RATE >= 1)


def corrected_objective(problem: Problem, corrections: Sequence[BlockCorrection]) -> Objective:
    """The corrected log-likelihood of the scored blocks."""
    objective = problem.likelihood(samples_of(corrections))
    for each in corrections:
        objective = with_quadratic(objective, each.anchor, each.gap)
    return objective
