"""Rounds of `corrected`: score blocks, then maximize the corrected objective of all the blocks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np

from subfit.design.encoding.tally import Tally
from subfit.estimators.corrected.corrections import (
    BlockCorrection,
    SamplingPlan,
    corrected_objective,
    samples_of,
    score_blocks,
)
from subfit.estimators.identification import settle_separation
from subfit.estimators.problem import Problem
from subfit.execution.driver import Steps
from subfit.execution.passes import add
from subfit.numerics.objectives import damped
from subfit.numerics.sampling import Sample, generator
from subfit.numerics.solver import Solution, Stop, maximize
from subfit.numerics.totals import GRADIENT, Sums

WAVE_BLOCKS = 16
"""With fewer blocks than this, the first pass is one wave, since each would hold too few to be typical."""
GROWTH = 2.6
"""Each wave brings the blocks seen to this many times as many: a few refits, and most rows well anchored."""
REVISITED = 0.06
"""Waves within this share of the data have poor anchors, so the last wave reads them again."""
RETRIES = 3
"""Rounds spent on finding a sound one, since each is far cheaper than the exact steps that it saves."""
PRECISION = 0.003
"""How closely the corrected objective is maximized, in standard errors."""


@dataclass(frozen=True)
class Round:
    """Corrections that cover every block once, and the best point that they give."""

    problem: Problem
    plan: SamplingPlan
    corrections: tuple[BlockCorrection, ...]
    solution: Solution
    sound: bool
    """Whether the solution is a true maximum of an objective that can be trusted."""
    draws: int

    @property
    def samples(self) -> list[Sample]:
        return samples_of(self.corrections)

    @property
    def tally(self) -> Tally:
        return reduce(add, (each.tally for each in self.corrections))

    @property
    def second_order(self) -> bool:
        return all(each.gap.information is not None for each in self.corrections)


def first_round(problem: Problem, start: Solution) -> Steps[Round]:
    """Read the blocks in random order, in growing waves, each anchored at the fit to those before."""
    plan, sizes = SamplingPlan.of(problem, problem.pilot), problem.passes.sizes
    order, ends = generator(problem.settings.seed, 1).permutation(len(sizes)).tolist(), _wave_ends(problem)
    seen = np.cumsum(sizes[order]) / sizes.sum()
    # A larger wave has a better anchor, so it needs a smaller share of its rows.
    per_root = problem.settings.sample_size / np.sqrt(np.diff(seen[np.array(ends) - 1], prepend=0)).sum()
    corrections: list[BlockCorrection] = []
    solution, done, sums = start, 0, problem.first_sums
    for end in ends[:-1]:
        size = per_root * np.sqrt(sizes[order[done:end]].sum() / sizes.sum())
        wave = score_blocks(problem, plan, solution.theta, order[done:end], size, len(corrections) + 1, sums)
        corrections.append((yield from wave))
        solution, done = _between_waves(problem, corrections, solution, start, seen[end - 1]), end
        if solution is start:
            break
    again = [each for each, end in zip(corrections, ends, strict=False) if seen[end - 1] <= REVISITED]
    draw, kept = len(corrections) + 1, corrections[len(again) :]
    blocks = order[done:] + [block for each in again for block in each.blocks]
    size = max(problem.settings.sample_size - sum(each.size for each in kept), per_root / 2)
    last = yield from score_blocks(problem, plan, solution.theta, blocks, size, draw, sums)
    return (yield from refit(problem, plan, (*kept, last), replace(start, theta=solution.theta), draw))


def next_round(last: Round, chosen: Sequence[int] | None = None, sums: Sums = GRADIENT) -> Steps[Round]:
    """Read the blocks of the chosen corrections (or of all) again, anchored at the last solution."""
    problem, draw = last.problem, last.draws + 1
    chosen = range(len(last.corrections)) if chosen is None else chosen
    kept = [each for number, each in enumerate(last.corrections) if number not in chosen]
    blocks = [block for number in chosen for block in last.corrections[number].blocks]
    size = problem.settings.sample_size
    if kept:
        size = max(sum(last.corrections[number].size for number in chosen), size // 10)
    as_planned = abs(sum(each.size for each in last.corrections) / problem.settings.sample_size - 1) < 0.05
    plan = last.plan if kept or as_planned else SamplingPlan.of(problem, Sample.join(last.samples))
    fresh = yield from score_blocks(problem, plan, last.solution.theta, blocks, size, draw, sums)
    return (yield from refit(problem, plan, (*kept, fresh), last.solution, draw))


def until_sound(state: Round, retries: int = RETRIES) -> Steps[tuple[Round, int]]:
    """Further rounds while this one is not sound, and the retries that are then left.

    Without concavity a round that failed leaves the same start, so another would fail too.
    """
    while retries and not state.sound and state.problem.model.family.concave:
        state, retries = (yield from next_round(state)), retries - 1
    return state, retries


def refit(
    before: Problem,
    plan: SamplingPlan,
    corrections: tuple[BlockCorrection, ...],
    start: Solution,
    draws: int,
    *,
    final: bool = False,
) -> Steps[Round]:
    """Maximize the corrected objective. `start` has a theta, and information for all the data.

    That information is reused if it serves; with `final` it is computed afresh at the solution.
    """
    samples = samples_of(corrections)
    problem = before if final else before.informed(samples)
    geometry, concave = problem.geometry, problem.model.family.concave
    tolerance = 10 * PRECISION if final else PRECISION
    climb = partial(maximize, tolerance=tolerance, steps=30, feasible=problem.feasible_start)
    hint = start.curvature if not final and (geometry.free == before.geometry.free).all() else None
    objective = corrected_objective(problem, corrections)
    solution = climb(objective, start.theta, geometry, hint=hint, final=final, patient=not concave)
    if not (concave or (solution.converged and solution.curvature.regular)):
        # Without concavity the corrected objective may have led anywhere, so the start is the best known.
        return Round(problem, plan, corrections, start, False, draws)

    def near(problem: Problem) -> Solution:
        objective, rows = (
            corrected_objective(problem, corrections),
            problem.rows / problem.settings.sample_size,
        )
        return climb(damped(objective, start.theta, problem.geometry, rows), start.theta, problem.geometry)

    sound = solution.stop in (Stop.CONVERGED, Stop.DRIFTING)
    if concave and not solution.firm(geometry):
        # Along a direction that separates the subsample, the correction is noise that could fake a maximum.
        solution = solution if sound else near(problem)
        problem, typical = yield from settle_separation(problem, samples, solution.theta)
        if problem.model is not before.model or not typical:
            solution, sound = near(problem), False
        elif solution.stop is Stop.DRIFTING:
            solution = climb(objective, solution.theta, geometry)
            solution, sound = (solution, True) if solution.converged else (near(problem), False)
    sound = sound and all(each.complete and not each.gap.impossible for each in corrections)
    return Round(
        problem, plan, corrections, solution if sound else _retreat(problem, samples, solution), sound, draws
    )


def _retreat(problem: Problem, samples: Sequence[Sample], solution: Solution) -> Solution:
    """A poor anchor's correction can lead to a point far worse than no fit, and a hundred steps from one."""
    if (start := problem.feasible_start) is None:
        return solution
    reached, null = (problem.totals(samples, theta) for theta in (solution.theta, start))
    return replace(solution, theta=start) if reached.impossible or reached.value < null.value else solution


def _wave_ends(problem: Problem) -> list[int]:
    """Blocks seen by the end of each wave. The first wave holds many times the pilot's rows."""
    blocks = len(problem.passes.sizes)
    least = max(2, 8 * len(problem.pilot) * blocks / problem.rows)
    ends = [blocks]
    while blocks >= WAVE_BLOCKS and (end := 2 * round(ends[0] / GROWTH / 2)) >= least:
        ends.insert(0, end)
    return ends


def _between_waves(
    problem: Problem, corrections: Sequence[BlockCorrection], last: Solution, pilot: Solution, seen: float
) -> Solution:
    """The next anchor. It is the pilot's fit if the blocks so far are unlike the pilot."""
    geometry = problem.geometry
    objective = damped(
        corrected_objective(problem, corrections),
        last.theta,
        geometry,
        problem.rows / problem.settings.sample_size,
    )
    hint = replace(pilot.curvature, inverse=pilot.curvature.inverse / seen)
    solution = maximize(
        objective,
        last.theta,
        geometry,
        tolerance=2.0,
        steps=8,
        hint=hint,
        final=False,
        feasible=problem.feasible_start,
    )
    free = np.ix_(geometry.free, geometry.free)
    change = (solution.theta - pilot.theta)[geometry.free]
    distance = change @ np.linalg.solve(pilot.curvature.inverse[free], change) if hint.regular else np.inf
    alike = distance * len(problem.pilot) / problem.rows < 4 * len(change) + 30
    return solution if solution.converged and alike else pilot
