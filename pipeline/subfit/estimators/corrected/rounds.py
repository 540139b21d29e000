"""Rounds of `corrected`: visit blocks, then maximize the corrected objective on all the visits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np

from subfit.arrays import Floats
from subfit.design.encoding.tally import Tally
from subfit.estimators.corrected.visits import Guide, Visit, samples_of, surrogate, visit
from subfit.estimators.problem import Problem, damped, with_quadratic
from subfit.execution.passes import add
from subfit.numerics.model import Totals
from subfit.numerics.sampling import Sample, generator
from subfit.numerics.solver import Curvature, Solution, maximize

WAVE_BLOCKS = 16
"""With fewer blocks than this, the first pass is one wave."""
GROWTH = 2.6
"""Each wave brings the blocks seen to this many times as many."""
REVISITED = 0.06
"""Waves within this share of the data have poor anchors, so the last wave reads them again."""
PRECISION = 0.003
"""How closely the corrected objective is maximized, in standard errors."""
WEAK = 0.5
"""A direction with under this many rows' information may really have none."""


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
    problem = before
    if not (before.geometry.free.all() or final):
        problem = before.resurveyed(Sample.join(samples_of(visits)))
    objective, geometry = surrogate(problem, visits), problem.geometry
    tolerance = 10 * PRECISION if final else PRECISION
    climb = partial(
        maximize, start=start.theta, geometry=geometry, tolerance=tolerance, steps=30, refuge=problem.refuge
    )
    reuse = not final and (geometry.free == before.geometry.free).all()
    solution = climb(objective, hint=start.curvature if reuse else None, final=final)
    sound = solution.converged
    if problem.model.family.concave and not (sound and _firm(solution.curvature, problem)):
        solution, sound = _past_separation(problem, visits, solution, start.theta)
    elif not (sound and solution.curvature.regular):
        # Without concavity the corrected objective may have led anywhere, so the start is the best known.
        return Round(problem, guide, visits, start, False, draws)
    if not solution.converged:
        rows = problem.rows / problem.settings.sample_size
        solution = climb(damped(objective, start.theta, geometry, rows))
    sound = sound and all(each.complete and not each.gap.impossible for each in visits)
    return Round(problem, guide, visits, solution, sound, draws)


def _firm(curvature: Curvature, problem: Problem) -> bool:
    variance = curvature.inverse.diagonal() * problem.geometry.scale**2 * problem.geometry.unit
    return curvature.regular and bool(variance.max(initial=0) < 1 / WEAK)


def _past_separation(
    problem: Problem, visits: Sequence[Visit], solution: Solution, start: Floats
) -> tuple[Solution, bool]:
    """The solution and whether it is sound, when the data may be separated.

    Along a separated direction the correction is noise that outweighs the likelihood, and would
    fake a maximum. So separation is judged on the subsample alone, and the solution goes far out
    along it. At that anchor the correction vanishes if all rows agree, and any that do not are kept.
    """
    geometry, likelihood = problem.geometry, problem.likelihood(samples_of(visits))
    plain = maximize(
        likelihood, solution.theta if solution.converged else start, geometry, steps=80, refuge=problem.refuge
    )
    flat = plain.curvature.flat
    if not (plain.converged and flat.size):
        return solution, solution.converged
    correction = sum(each.gap.gradient for each in visits) + np.zeros_like(start)
    along = Totals(0.0, -plain.curvature.level * (flat @ (correction @ flat)))
    objective = with_quadratic(surrogate(problem, visits), plain.theta, along)
    solution = maximize(objective, plain.theta, geometry, steps=40)
    return solution, solution.converged and not plain.curvature.pull(correction, geometry).any()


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
        objective, last.theta, geometry, tolerance=2.0, steps=8, hint=hint, final=False, refuge=problem.refuge
    )
    free = np.ix_(geometry.free, geometry.free)
    change = (solution.theta - pilot.theta)[geometry.free]
    distance = change @ np.linalg.solve(pilot.curvature.inverse[free], change) if hint.regular else np.inf
    alike = distance * len(problem.pilot) / problem.rows < 4 * len(change) + 30
    return solution if solution.converged and alike else pilot
