"""`two_step`: the papers' estimator (Ye, Yu and Ai, Algorithm 2; Lee, Schifano and Wang).

Score every row at the pilot's estimate, draw a subsample by those scores, and maximize the
inverse-probability-weighted likelihood of pilot and subsample together. Whatever a small sample
cannot settle, such as aliasing, separation or crossing curves, is settled by a pass over all rows.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np

from subfit.arrays import Floats
from subfit.design.encoding.rows import Rows
from subfit.estimators import Criterion, NoMaximumError
from subfit.estimators.problem import Fit, Problem, require_valid
from subfit.estimators.rank import with_true_rank
from subfit.estimators.two_step.criteria import Information, along, criterion_matrix, scores
from subfit.estimators.two_step.outliers import FarOut, LeftOut, Screen, resistant_anchor
from subfit.estimators.two_step.schemes import Drawn, Poisson, Replacement
from subfit.families.cumulative import Cumulative
from subfit.inference.covariance import Inference, infer
from subfit.numerics.importance import curvature_diagonal
from subfit.numerics.model import Model, Totals
from subfit.numerics.sampling import Reservoir
from subfit.numerics.solver import PULL, Solution, maximize
from subfit_io.errors import FitError, JobError

SPARE_DRAWS = 1_000_000
"""Draws with replacement may outnumber the rows only up to this."""
FEW_ROWS = 4.0
"""A subsampling error that rests on fewer rows than this, in effect, cannot be trusted."""
BEYOND = 2.0
"""Subsampling errors by which the far-out rows may move the estimate."""
ADVICE = "Raise estimator.sample_size, or use method: corrected."


@dataclass(frozen=True)
class Options:
    criterion: Criterion
    sampling: Literal["poisson", "replacement"]
    projection_dim: int
    max_influence: float | None


@dataclass(frozen=True)
class Estimate:
    solution: Solution
    inference: Inference
    subsampling_covariance: Floats


def two_step(problem: Problem, start: Solution, options: Options) -> Fit:
    settings, model, anchor = problem.settings, problem.model, start.theta
    if options.sampling == "replacement" and settings.sample_size > max(problem.rows, SPARE_DRAWS):
        raise JobError(f"estimator.sample_size is more than the {problem.rows:,} rows. Lower it.")
    if options.max_influence:
        anchor = resistant_anchor(problem, anchor)
    problem = with_true_rank(problem)
    information = Information(problem, anchor)
    screen = Screen.of(information, options.max_influence) if options.max_influence else None
    matrix = criterion_matrix(options.criterion, information, options.projection_dim)

    kind = Poisson if options.sampling == "poisson" else Replacement
    scheme = kind(settings.sample_size, problem.rows, settings.uniform_share, settings.seed)
    work = partial(_score, model, anchor, matrix, screen, scheme, FarOut.of(problem))
    (collected, far_out, at_anchor, left_out), tally = problem.fold("scoring", work)
    pilot = problem.pilot
    if screen:
        pilot = pilot[np.isin(pilot.rows.position, screen(pilot.rows)[0].position)]
    drawn = scheme.close(
        collected, pilot, scores(model, matrix, model.derivatives(anchor, pilot.rows).score, pilot.rows)
    )
    if not len(drawn.sample):
        raise FitError("estimator.max_influence leaves out every row. Raise it.")

    drawn, found = _with_far_rows(problem, drawn, far_out.close()[0].rows, anchor)
    theta, notices = found.solution.theta, _thin_terms(model, drawn, found)
    if found.solution.curvature.flat.size or _can_cross(model):
        totals, error = _confirm(problem, found.solution, screen), 0.0
    else:
        totals, error = _log_likelihood(problem, drawn, found.solution, anchor, at_anchor)
    require_valid(model, theta, found.inference, [drawn.sample])
    if totals.impossible:
        message = (
            f"The estimate gives {totals.impossible:,} rows outside the subsample a negative probability of "
            f"their own category, so there is no log-likelihood. {ADVICE}"
        )
        notices.append(("impossible_rows", message))
    if left_out and left_out.count:
        message = (
            f"max_influence left out {left_out.count:,} rows (see left_out). The estimates are of the fit to "
            "the other rows."
        )
        notices.append(("left_out", message))
    return Fit(
        model,
        theta,
        found.inference,
        "two_step",
        tally,
        -np.inf if totals.impossible else totals.value,
        totals.crossed,
        len(problem.pilot),
        [drawn.sample],
        found.subsampling_covariance,
        None if totals.impossible else error,
        tuple(notices),
        {"left_out": left_out.listing(problem.passes.source)} if left_out else {},
        sample_size=drawn.size,
    )


def estimate(problem: Problem, drawn: Drawn, anchor: Floats) -> Estimate:
    """The weighted maximum; its full-data covariance; and M^-1 V_c M^-1, its covariance around the MLE."""
    model, sample, rows = problem.model, drawn.sample, drawn.sample.rows
    solution = maximize(problem.likelihood([sample]), anchor, problem.geometry, refuge=problem.refuge)
    if not solution.converged or not (model.family.concave or solution.curvature.regular):
        raise NoMaximumError(
            f"The subsample's likelihood has no valid maximum. {ADVICE} {model.family.advice}"
        )
    score, meat = model.derivatives(solution.theta, rows).score, None
    if model.all_squares > 1:
        meat = model.outer(score, model.meat_weight(rows) / sample.probability, rows)
    inference = infer(model, problem.geometry, solution.theta, solution.curvature, meat)
    noise = (
        inference.bread @ model.outer(score, drawn.correction * sample.weight**2, rows) @ inference.bread.T
    )
    return Estimate(solution, inference, (noise + noise.T) / 2)


def _score(
    model: Model,
    anchor: Floats,
    matrix: Floats | None,
    screen: Screen | None,
    scheme: Poisson | Replacement,
    far_out: FarOut,
    rows: Rows,
) -> tuple[Any, Reservoir, Totals, LeftOut | None]:
    rows, left_out = screen(rows) if screen else (rows, None)
    totals, terms = model.evaluate(anchor, rows)
    return (
        scheme.collect(rows, scores(model, matrix, terms.score, rows)),
        far_out.collect(rows),
        totals,
        left_out,
    )


def _with_far_rows(problem: Problem, drawn: Drawn, far: Rows, anchor: Floats) -> tuple[Drawn, Estimate]:
    """The papers' estimate, unless counting each far-out row exactly once belies its subsampling error."""
    problem.require_tame(far)
    found = estimate(problem, drawn, anchor)
    if not len(far):
        return drawn, found
    wider = drawn.with_certain(far)
    safer = estimate(problem, wider, anchor)
    moved = np.square(safer.inference.estimate - found.inference.estimate)
    belied = moved > BEYOND**2 * found.subsampling_covariance.diagonal()
    return (wider, safer) if belied[safer.inference.ok].any() else (drawn, found)


def _can_cross(model: Model) -> bool:
    columns = model.matrix.design.columns[1:]
    several = isinstance(model.family, Cumulative) and model.family.predictors > 1
    return several and not all(column.shared for column in columns)


def _confirm(problem: Problem, solution: Solution, screen: Screen | None) -> Totals:
    """All rows' totals at the estimate. What is flat in the subsample must be flat in them too."""
    curvature, flat = solution.curvature, solution.curvature.flat
    work = partial(_totals, problem.model, solution.theta, int(flat.size > 0), screen)
    totals = problem.fold("checking", work)[0]
    if totals.squares is not None and (
        curvature.pull(totals.gradient, problem.geometry).any()
        or np.abs(flat.T @ totals.squares[0] @ flat).max() > PULL
    ):
        raise FitError(
            "The subsample is too small to estimate every coefficient: it lacks rows that the data have, "
            f"as of a rare level or class. The criterion mv is best at finding such rows. {ADVICE}"
        )
    return totals


def _totals(model: Model, theta: Floats, squares: int, screen: Screen | None, rows: Rows) -> Totals:
    return model.evaluate(theta, screen(rows)[0] if screen else rows, squares)[0]


def _log_likelihood(
    problem: Problem, drawn: Drawn, solution: Solution, anchor: Floats, at_anchor: Totals
) -> tuple[Totals, float]:
    """The exact tangent at the anchor, plus the subsample's estimate of the rest; and its standard error."""
    model, rows, step = problem.model, drawn.sample.rows, solution.theta - anchor
    now, then = model.derivatives(solution.theta, rows), model.derivatives(anchor, rows)
    rest = now.log_density - then.log_density - model.projected(step[:, None], then.score, rows)[0]
    rest *= drawn.sample.weight
    value = at_anchor.value + float(at_anchor.gradient @ step + rest.sum())
    return replace(solution.totals, value=value), float(np.sqrt(drawn.correction @ np.square(rest)))


def _thin_terms(model: Model, drawn: Drawn, found: Estimate) -> list[tuple[str, str]]:
    """A warning that names the terms whose information comes from a handful of rows that were not certain.

    The fit passes close to such rows, so their scores understate the subsampling error.
    """
    sample, inference = drawn.sample, found.inference
    known = np.flatnonzero(inference.ok[: model.slopes])
    root = np.sqrt(curvature_diagonal(model.derivatives(found.solution.theta, sample.rows)) * sample.weight)
    shares = map(np.square, along(model, inference.bread[known], root, sample.rows))
    few = [FEW_ROWS * np.square(each) @ drawn.correction > each.sum(axis=1) ** 2 for each in shares]
    thin = known[np.concatenate([np.zeros(0, bool), *few])]
    terms = list(dict.fromkeys(model.matrix.design.columns[column].name for column in model.columns[thin]))
    if not terms:
        return []
    shown = ", ".join(terms[:10]) + (", ..." if len(terms) > 10 else "")
    return [
        (
            "thin_sample",
            f"So few sampled rows decide these terms that their errors are unreliable: {shown}. {ADVICE}",
        )
    ]
