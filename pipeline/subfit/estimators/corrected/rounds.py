"""Rounds of `corrected`: visit blocks, then maximize the corrected objective on all the visits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np

from subfit.design.encoding.tally import Tally
from subfit.estimators.corrected.visits import Guide, Visit, samples_of, surrogate, visit
from subfit.estimators.identification import settle_separation
from subfit.estimators.problem import Problem, damped
from subfit.execution.passes import add
from subfit.numerics.sampling import Sample, generator
from subfit.numerics.solver import Solution, Stop, maximize

WAVE_BLOCKS = 16
"""With fewer blocks than this, the first pass is one wave."""
GROWTH = 2.6
"""Each wave brings the blocks seen to this many times as many."""
REVISITED = 0.06
"""Waves within this share of the data have poor anchors, so the last wave reads them again."""
PRECISION = 0.003
"""How closely the corrected objective is maximized, in standard errors."""


@dataclass(frozen=True)
class Round:
    """Visits that cover every block once, and the best point that they give."""

    problem: Problem
    guide: Guide
    visits: tuple[Visit, ...]
    solution: Solution
    sound: bool
    """Whether the solution is a true maximum of an objective that can be trusted."""
    draws: int

    @property
    def samples(self) -> list[Sample]:
        return samples_of(self.visits)

    @property
    def tally(self) -> Tally:
        return reduce(add, (each.tally for each in self.visits))

    @property
    def second_order(self) -> bool:
        return all(each.gap.squares is not None for each in self.visits)


def first_round(problem: Problem, start: Solution) -> Round:
    """Read the blocks in random order, in growing waves, each anchored at the fit to those before."""
    guide, sizes = Guide.of(problem, problem.pilot), problem.passes.sizes
    order, ends = generator(problem.settings.seed, 1).permutation(len(sizes)).tolist(), _wave_ends(problem)
    seen = np.cumsum(sizes[order]) / sizes.sum()
    # A larger wave has a better anchor, so it needs a smaller share of its rows.
    per_root = problem.settings.sample_size / np.sqrt(np.diff(seen[np.array(ends) - 1], prepend=0)).sum()
    visits: list[Visit] = []
    solution, done = start, 0
    for end in ends[:-1]:
        size = per_root * np.sqrt(sizes[order[done:end]].sum() / sizes.sum())
        visits.append(visit(problem, guide, solution.theta, order[done:end], size, len(visits) + 1))
        solution, done = _between_waves(problem, visits, solution, start, seen[end - 1]), end
        if solution is start:
            break
    again = [each for each, end in zip(visits, ends, strict=False) if seen[end - 1] <= REVISITED]
    draw, kept = len(visits) + 1, visits[len(again) :]
    blocks = order[done:] + [block for each in again for block in each.blocks]
    size = max(problem.settings.sample_size - sum(each.size for each in kept), per_root / 2)
    last = visit(problem, guide, solution.theta, blocks, size, draw)
    return refit(problem, guide, (*kept, last), replace(start, theta=solution.theta), draw)


def next_round(last: Round, chosen: Sequence[int] | None = None, squares: int = 0) -> Round:
    """Read the blocks of the chosen visits (or of all) again, anchored at the last solution."""
    problem, draw = last.problem, last.draws + 1
    chosen = range(len(last.visits)) if chosen is None else chosen
    kept = [each for number, each in enumerate(last.visits) if number not in chosen]
    blocks = [block for number in chosen for block in last.visits[number].blocks]
    size = problem.settings.sample_size
    if kept:
        size = max(sum(last.visits[number].size for number in chosen), size // 10)
    as_planned = abs(sum(each.size for each in last.visits) / problem.settings.sample_size - 1) < 0.05
    guide = last.guide if kept or as_planned else Guide.of(problem, Sample.join(last.samples))
    fresh = visit(problem, guide, last.solution.theta, blocks, size, draw, squares)
    return refit(problem, guide, (*kept, fresh), last.solution, draw)


def refit(
    before: Problem,
    guide: Guide,
    visits: tuple[Visit, ...],
    start: Solution,
    draws: int,
    *,
    final: bool = False,
) -> Round:
    """Maximize the corrected objective. `start` has a theta, and information for all the data.

    That information is reused if it serves; with `final` it is computed afresh at the solution.
    """
    samples = samples_of(visits)
    problem = before if final else before.informed(samples)
    geometry, concave = problem.geometry, problem.model.family.concave
    tolerance = 10 * PRECISION if final else PRECISION
    climb = partial(maximize, tolerance=tolerance, steps=30, feasible=problem.feasible_start)
    hint = start.curvature if not final and (geometry.free == before.geometry.free).all() else None
    objective = surrogate(problem, visits)
    solution = climb(objective, start.theta, geometry, hint=hint, final=final, patient=not concave)
    if not (concave or (solution.converged and solution.curvature.regular)):
        # Without concavity the corrected objective may have led anywhere, so the start is the best known.
        return Round(problem, guide, visits, start, False, draws)

    def near(problem: Problem) -> Solution:
        objective, rows = surrogate(problem, visits), problem.rows / problem.settings.sample_size
        return climb(damped(objective, start.theta, problem.geometry, rows), start.theta, problem.geometry)

    sound = solution.stop in (Stop.CONVERGED, Stop.DRIFTING)
    if concave and not solution.firm(geometry):
        # Along a direction that separates the subsample, the correction is noise that could fake a maximum.
        solution = solution if sound else near(problem)
        problem, typical = settle_separation(problem, samples, solution.theta)
        if problem.model is not before.model or not typical:
            solution, sound = near(problem), False
        elif solution.stop is Stop.DRIFTING:
            solution = climb(objective, solution.theta, geometry)
            solution, sound = (solution, True) if solution.converged else (near(problem), False)
    sound = sound and all(each.complete and not each.gap.impossible for each in visits)
    return Round(problem, guide, visits, solution, sound, draws)


def _wave_ends(problem: Problem) -> list[int]:
    """Blocks seen by the end of each wave. The first wave holds many times the pilot's rows."""
    blocks = len(problem.passes.sizes)
    least = max(2, 8 * len(problem.pilot) * blocks / problem.rows)
    ends = [blocks]
    while blocks >= WAVE_BLOCKS and (end := 2 * round(ends[0] / GROWTH / 2)) >= least:
        ends.insert(0, end)
    return ends


def _between_waves(
    problem: Problem, visits: Sequence[Visit], last: Solution, pilot: Solution, seen: float
) -> Solution:
    """The next anchor. It is the pilot's fit if the blocks so far are unlike the pilot."""
    geometry = problem.geometry
    objective = damped(
        surrogate(problem, visits), last.theta, geometry, problem.rows / problem.settings.sample_size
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
