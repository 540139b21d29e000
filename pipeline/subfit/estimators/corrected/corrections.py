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
from subfit.estimators.reading import over_batches
from subfit.execution.driver import Steps, read
from subfit.numerics.kernel import MAX_RATE
from subfit.numerics.objectives import with_quadratic
from subfit.numerics.sampling import Sample, generator, stream
from subfit.numerics.scoring import Leverage, Scorer, aim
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
    model, layout = problem.model, problem.model.layout(sums)
    sampling = aim(model, plan.leverage, plan.sample, anchor, share, settings.uniform_share)
    sampling = sampling.replace(stream=stream(settings.seed, draw))
    scorer = Scorer(
        model.sweep(anchor, layout, sampling), share, settings.seed, draw, int(OVERFLOW * size) + 1
    )
    packed, reservoir, tally = yield from read(over_batches(model, "scoring", scorer, blocks))
    exact = layout.totals(packed)
    samples, threshold = reservoir.samples()
    gap = exact.less(problem.totals(samples, anchor, sums))
    return BlockCorrection(blocks, anchor, tally, samples, exact.value, gap, threshold * MAX_RATE >= 1)


def corrected_objective(problem: Problem, corrections: Sequence[BlockCorrection]) -> Objective:
    """The corrected log-likelihood of the scored blocks."""
    objective = problem.likelihood(samples_of(corrections))
    for each in corrections:
        objective = with_quadratic(objective, each.anchor, each.gap)
    return objective
