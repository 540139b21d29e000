"""What all the rows identify: which parameters are aliased, and which have no finite estimate.

A sample can only have less rank, and more directions of recession, than the data. So each question is put
to a sample first, and a pass is spent only on the rows that could overturn its answer.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Unpack

import numpy as np

from subfit.arrays import Floats
from subfit.design.encoding.design import Design
from subfit.design.encoding.rows import Rows
from subfit.estimators.problem import Problem
from subfit.estimators.reading import Encoded, over_encoded
from subfit.execution.driver import Steps, answered, at_once, read
from subfit.execution.passes import Passes
from subfit.numerics.conditioning import ill_conditioned
from subfit.numerics.cone import Cone, UndecidedError, find_cone
from subfit.numerics.geometry import Geometry
from subfit.numerics.kernel import MAX_RATE
from subfit.numerics.limit import LimitingModel
from subfit.numerics.linear import normalized, null_space, product
from subfit.numerics.model import Model
from subfit.numerics.rounding import column_precision, inherited_precision
from subfit.numerics.sampling import Reservoir, Sample, draw_rows, generator
from subfit.numerics.scoring import Leverage
from subfit.numerics.separation import Witnesses, candidate_space, scan
from subfit.numerics.solver import Curvature, Options, Solution, Stop, climb
from subfit.numerics.totals import Totals
from subfit_io.errors import FitError

Select = Callable[[Rows], Rows]
"""Takes the rows that the fit is of."""

PRECISION_ROWS = 2000
RANK_DRAW = 109
UNUSUAL = 1e5
"""A row is certain to be kept at this many times the typical leverage."""
ROUGH_STEPS = 100
"""Newton's steps before separation is considered. It mostly takes twenty to run out of gain."""
SHORTFALL = 1e-3
"""Of the log-likelihood, in rows. A limit that falls further short of a finite point is no limit."""
EDGE_SCANS, EDGE_PASSES = 30, 3
"""After so many scans in memory or passes, edges that still break some row are drawn in to the centre."""
MOST_SCANS = 100


def stored_precision(passes: Passes, model: Model, pilot: Rows) -> Steps[Floats]:
    """The rounding in each column. That of a computed one takes a look at the data, if it could matter."""
    design = model.matrix.design
    precision, formula = column_precision(design, pilot), design.variables.formula
    terms = formula.predictors
    computed = any(
        not part.factor and (len(term.parts) > 1 or not part.plain) for term in terms for part in term.parts
    )
    if not (computed and ill_conditioned(model.matrix, pilot)):
        return precision
    # The block of the pilot's first row has usable rows, whatever the filter.
    ends, first = np.cumsum(passes.sizes), pilot.position.min()
    block = int(np.searchsorted(ends, first, "right"))
    head = min(1 + (first + PRECISION_ROWS - ends[block]) / passes.sizes[block], 1.0)
    look = replace(
        over_encoded(model, "pilot", partial(_inherited, design)),
        batch_rows=PRECISION_ROWS,
        combine=partial(max, key=itemgetter(0)),
        blocks=[block],
        head=head,
    )
    return np.asarray(np.maximum(precision, (yield from read(look))[1]))


def _inherited(design: Design, encoded: Encoded) -> tuple[int, Floats]:
    return len(encoded.rows), inherited_precision(design, encoded.rows, encoded.batch)


def with_true_rank(problem: Problem) -> Steps[Problem]:
    """Free the parameters that are aliased in the pilot but not in the data, as a level that it lacks is."""
    seen, limit = problem.pilot, problem.settings.sample_size
    while problem.aliased.any():
        leverage = Leverage.learn(problem.model.matrix, seen, generator(problem.settings.seed, RANK_DRAW))
        rate = 1 / (UNUSUAL * float(np.median(leverage(seen.rows))))
        reservoir, _ = yield from problem.read(
            "rank", partial(_unusual, leverage, rate, problem.settings.seed, limit)
        )
        unusual, threshold = reservoir.close()
        seen = Sample.join([seen, Sample(unusual.rows, np.ones(len(unusual.rows)))])
        before, problem = problem, problem.informed([seen])
        if threshold * MAX_RATE >= 1 or (problem.aliased == before.aliased).all():
            break
    return problem


def _unusual(leverage: Leverage, rate: float, seed: int, limit: int, rows: Rows) -> Reservoir:
    return draw_rows(rows, np.clip(rate * leverage(rows), 1e-300, MAX_RATE), seed, RANK_DRAW, limit)


def maximize_in_limit(
    problem: Problem,
    objective: Callable[[Problem, Floats, bool], Steps[Totals]],
    samples: Sequence[Sample],
    start: Floats,
    *,
    hint: Curvature | None = None,
    select: Select | None = None,
) -> Steps[tuple[Problem, Solution, bool]]:
    """The maximum of the model or of its limit, between the two answers of `settle_separation`."""

    def climbed(problem: Problem, start: Floats, **options: Unpack[Options]) -> Steps[Solution]:
        feasible, slopes = problem.feasible_start, problem.model.slopes
        defaults: Options = {"feasible": feasible, "probing": problem.model.family.concave}
        climbing = partial(climb, geometry=problem.geometry, **defaults | options)
        solution = yield from answered(climbing(start), partial(objective, problem))
        if solution.stop is Stop.SADDLE and feasible is not None:
            # A sample can leave a constant at its boundary, where all the rows give it no gradient either.
            start = np.append(solution.theta[:slopes], feasible[slopes:])
            solution = yield from answered(climbing(start, hint=None), partial(objective, problem))
        return solution

    if not problem.model.family.requirements():
        return problem, (yield from climbed(problem, start, hint=hint)), True
    solution = yield from climbed(problem, start, hint=hint, steps=ROUGH_STEPS, patient=False, probing=False)
    if solution.firm(problem.geometry):
        return problem, solution, True
    for last in (False, True):  # where rounding hides the cone, a point further on may show it
        settled, typical = yield from settle_separation(problem, samples, solution.theta, select)
        if separated := settled.model is not problem.model:
            limit = yield from climbed(
                settled, finite_part(solution.theta, settled.model.flat, settled.geometry)
            )
            shortfall = (solution.totals.value - limit.totals.value) / problem.geometry.mean_weight
            if shortfall < SHORTFALL and (limit.converged or last):
                return settled, limit, typical
        else:
            problem = settled
        if not solution.converged:
            solution = yield from climbed(problem, solution.theta)
        if typical and not separated:
            break
    return problem, solution, typical


def finite_part(theta: Floats, flat: Floats, geometry: Geometry) -> Floats:
    """Without the long way that it has gone along the directions of recession, which would cost it digits."""
    scale = geometry.scale
    return np.asarray(theta - flat @ np.linalg.lstsq(flat * scale[:, None], theta * scale)[0])


def settle_separation(
    problem: Problem, samples: Sequence[Sample], theta: Floats, select: Select | None = None
) -> Steps[tuple[Problem, bool]]:
    """The problem of the limiting model, if there is one; and whether the samples are no more separated.

    If rounding hides the cone, the problem is left as it is, and the samples are not trusted.
    """
    if not problem.model.family.requirements():
        return problem, True
    try:
        return (yield from _settled(problem, samples, theta, select))
    except UndecidedError:
        return problem, False


def _settled(
    problem: Problem, samples: Sequence[Sample], theta: Floats, select: Select | None
) -> Steps[tuple[Problem, bool]]:
    sample, model = Sample.join(samples), problem.model.unlimited
    basis, guess = candidate_space(problem.model, sample, theta, ~problem.aliased, problem.geometry)
    if not basis.size:
        return problem, True

    def in_sample(cone: Cone) -> Steps[Witnesses]:
        return at_once(scan(model, basis, cone, sample.rows))

    def in_data(cone: Cone) -> Steps[Witnesses]:
        work = partial(_scan, partial(scan, model, basis, cone), select)
        return (yield from problem.read("separation", work))[0]

    everything = Cone(np.eye(len(guess)), normalized(guess), np.empty((len(guess), 0)), complete=True)
    cone, rows = yield from _narrow(in_sample, (yield from in_sample(everything)).rows, guess, EDGE_SCANS)
    dimension = cone.span.shape[1]
    if dimension and not problem.separation_settled:
        if not problem.resident:
            cone, _ = yield from _narrow(in_data, rows, guess, EDGE_PASSES)
        problem = _in_limit(problem, product(basis, cone.span), product(basis, cone.edges))
    return problem, dimension <= problem.model.flat.shape[1]


def _scan(scanner: Callable[[Rows], Witnesses], select: Select | None, rows: Rows) -> Witnesses:
    return scanner(select(rows) if select else rows)


def _narrow(
    test: Callable[[Cone], Steps[Witnesses]], rows: Floats, guess: Floats, patience: int
) -> Steps[tuple[Cone, Floats]]:
    """Add the requirements that break the cone to `rows`, until it holds on all that `test` scans."""
    for scans in range(1, MOST_SCANS):
        cone = find_cone(rows, guess)
        if not cone.span.size:
            return cone, rows
        found = yield from test(cone)
        shares, failed, known = found.shares, found.failed, {row.tobytes() for row in rows}
        rows = np.vstack([rows, found.rows])
        if not len(failed) and ((shares == 1).all() or scans >= patience or not cone.complete):
            drawn_in = cone.edges * shares + cone.centre[:, None] * (1 - shares)
            return replace(cone, edges=np.column_stack([cone.centre, drawn_in])), rows
        # The cone can fail the very rows that it was found from, where their margins are lost in rounding.
        # A better centre may show them. If not, they are ties.
        if len(failed) and all(row.tobytes() in known for row in failed):
            if guess.any():
                guess = np.zeros_like(guess)
            elif all(row.tobytes() in known for row in 0 - failed):
                break
            else:
                rows = np.vstack([rows, 0 - failed])
    raise UndecidedError


def _in_limit(problem: Problem, span: Floats, directions: Floats) -> Problem:
    """One parameter is held for each dimension of the span, along which the likelihood is now constant."""
    if not span.size:
        return replace(problem, separation_settled=True)
    geometry = problem.geometry
    others = null_space(normalized(span * geometry.scale[:, None]).T)[1]
    return replace(
        problem,
        model=LimitingModel.of(problem.model, span, directions),
        geometry=replace(geometry, free=geometry.free & others),
        separation_settled=True,
    )


def require_distribution(problem: Problem, theta: Floats, samples: Sequence[Sample]) -> None:
    """Refuse a limit in which two classes are both certain. `samples` hold the rows that it concerns."""
    model = problem.model
    if model.can_cross and model.flat.size:
        for sample in samples:
            if (model.outcomes(model.linear_predictor(theta, sample.rows), sample.rows) < 1e-6 - 1).any():
                raise FitError(
                    "The likelihood has no valid maximum: the cumulative curves cross ever more widely, as "
                    "when a level lacks a middle class, which separates those on either side. Use shared "
                    "slopes (model.shared) or another link, such as adjacent."
                )
