"""`two_step`: the papers' estimator (Ye, Yu and Ai, Algorithm 2; Lee, Schifano and Wang).

Score every row at the pilot's estimate, draw a subsample by those scores, and maximize the
inverse-probability-weighted likelihood of pilot and subsample together. Whatever a small sample
cannot settle, such as aliasing, separation or crossing curves, is settled by a pass over all rows.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from subfit.arrays import Floats
from subfit.design.encoding.rows import Rows
from subfit.estimators import NoMaximumError
from subfit.estimators.fit import Fit
from subfit.estimators.identification import Select, maximize_in_limit, require_distribution, with_true_rank
from subfit.estimators.problem import Problem
from subfit.estimators.two_step.criteria import Information, along, criterion_matrix, scores
from subfit.estimators.two_step.outliers import FarOut, LeftOut, Screen, resistant_anchor, unpinned_noise
from subfit.estimators.two_step.schemes import Drawn, Poisson, Replacement
from subfit.execution.driver import Steps, at_once
from subfit.inference.covariance import Inference
from subfit.inference.errors import sandwich, sandwich_by_row
from subfit.numerics.model import Model
from subfit.numerics.sampling import Reservoir
from subfit.numerics.solver import Solution
from subfit.numerics.totals import GRADIENT, Totals
from subfit.text import first_few
from subfit_io.errors import FitError, JobError

SPARE_DRAWS = 1_000_000
"""Draws with replacement may outnumber the rows only up to this."""
FEW_ROWS = 4.0
"""A subsampling error that rests on fewer rows than this, in effect, cannot be trusted."""
BEYOND = 2.0
"""Subsampling errors by which the far-out rows may move the estimate."""
ADVICE = "Raise estimator.sample_size, or use method: corrected."


@dataclass(frozen=True)
class Estimate:
    problem: Problem
    solution: Solution
    inference: Inference
    noise: Floats
    """As in `Fit`."""

    @property
    def subsampling_variance(self) -> Floats:
        """Of each reported coefficient."""
        jacobian = self.problem.model.natural(self.solution.theta)[1]
        return np.asarray(np.einsum("kd,kd->k", jacobian @ self.noise, jacobian))


def two_step(problem: Problem, start: Solution) -> Steps[Fit]:
    settings, model, anchor = problem.settings, problem.model, start.theta
    options = settings.two_step
    assert options
    if options.sampling == "replacement" and settings.sample_size > max(problem.rows, SPARE_DRAWS):
        raise JobError(f"estimator.sample_size is more than the {problem.rows:,} rows. Lower it.")
    if options.max_influence:
        anchor = resistant_anchor(problem, anchor)
    problem = yield from with_true_rank(problem)
    information = Information(problem, anchor)
    screen = (yield from Screen.of(information, options.max_influence)) if options.max_influence else None
    matrix = yield from criterion_matrix(options.criterion, information, options.projection_dim)

    kind = Poisson if options.sampling == "poisson" else Replacement
    scheme = kind(settings.sample_size, problem.rows, settings.uniform_share, settings.seed)
    work = partial(_score, model, anchor, matrix, screen, scheme, FarOut.of(problem))
    (collected, far_out, at_anchor, left_out), tally = yield from problem.read("scoring", work)
    pilot = problem.pilot
    if screen:
        pilot = pilot[np.isin(pilot.rows.position, screen.kept(pilot.rows).position)]
    drawn = scheme.close(
        collected, pilot, scores(model, matrix, model.derivatives(anchor, pilot.rows).score, pilot.rows)
    )
    if not len(drawn.sample):
        raise FitError("estimator.max_influence leaves out every row. Raise it.")

    select = screen.kept if screen else None
    drawn, found = yield from _with_far_rows(problem, drawn, far_out.close()[0].rows, anchor, select)
    problem, model = found.problem, found.problem.model
    theta, notices = found.solution.theta, _thin_terms(model, drawn, found)
    if model.flat.size or model.can_cross:
        totals, error = (yield from problem.read("checking", partial(_totals, model, theta, select)))[0], 0.0
    else:
        totals, error = _log_likelihood(problem, drawn, found.solution, anchor, at_anchor)
    require_distribution(problem, theta, [drawn.sample])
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
        problem,
        theta,
        found.inference,
        "two_step",
        tally,
        -np.inf if totals.impossible else totals.value,
        totals.crossed,
        [drawn.sample],
        found.noise,
        None if totals.impossible else error,
        tuple(notices),
        {"left_out": left_out.listing(problem.passes.source)} if left_out else {},
        sample_size=drawn.size,
        witnesses=[drawn.sample],
    )


def estimate(problem: Problem, drawn: Drawn, anchor: Floats, select: Select | None = None) -> Steps[Estimate]:
    """The weighted maximum; its full-data covariance; and M^-1 V_c M^-1, its covariance around the MLE."""
    sample, rows = drawn.sample, drawn.sample.rows
    problem, solution, typical = yield from maximize_in_limit(
        problem, lambda each, *at: at_once(each.likelihood([sample])(*at)), [sample], anchor, select=select
    )
    model, theta, inverse = problem.model, solution.theta, solution.curvature.inverse
    if not typical:
        raise FitError(
            "The subsample is too small to estimate every coefficient: it lacks rows that the data have, "
            f"as of a rare level or class. The criterion mv is best at finding such rows. {ADVICE}"
        )
    if not solution.converged or not (model.family.concave or solution.curvature.regular):
        raise NoMaximumError(
            f"The subsample's likelihood has no valid maximum. {ADVICE} {model.family.advice}"
        )
    score = model.derivatives(theta, rows).score

    def spread(weight: Floats) -> Floats:
        quick = sandwich(inverse, model.outer(score, weight, rows))
        return sandwich_by_row(model, theta, inverse, weight, rows) if quick is None else quick

    meat_weight = problem.errors.sums.meat
    covariance = spread(meat_weight(rows) / sample.probability) if meat_weight else inverse
    noise = spread(drawn.correction * sample.weight**2)
    return Estimate(problem, solution, problem.infer(solution, covariance), noise)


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


def _with_far_rows(
    problem: Problem, drawn: Drawn, far: Rows, anchor: Floats, select: Select | None
) -> Steps[tuple[Drawn, Estimate]]:
    """The papers' estimate, unless counting each far-out row exactly once belies its subsampling error."""
    wider = drawn.with_certain(far)
    safer = yield from estimate(problem.informed([wider.sample]), wider, anchor, select)
    if not len(far):
        return drawn, safer
    safer = replace(
        safer, noise=unpinned_noise(safer.problem, wider.sample, far, safer.solution, safer.noise)
    )
    found = yield from estimate(safer.problem, drawn, anchor, select)
    moved = np.square(safer.inference.estimate - found.inference.estimate)
    variance = found.subsampling_variance
    belied = (moved > BEYOND**2 * variance) | (safer.subsampling_variance > BEYOND**2 * variance)
    return (wider, safer) if belied[safer.inference.ok].any() else (drawn, found)


def _totals(model: Model, theta: Floats, select: Select | None, rows: Rows) -> Totals:
    return model.totals(theta, GRADIENT, select(rows) if select else rows)


def _log_likelihood(
    problem: Problem, drawn: Drawn, solution: Solution, anchor: Floats, at_anchor: Totals
) -> tuple[Totals, float]:
    """The exact tangent at the anchor, plus the subsample's estimate of the rest; and its standard error."""
    model, rows, step = problem.model, drawn.sample.rows, solution.theta - anchor
    now, then = model.derivatives(solution.theta, rows), model.derivatives(anchor, rows)
    rest = now.beyond_tangent(then, model.eta_change(step, rows)) * drawn.sample.weight
    value = at_anchor.value + float(at_anchor.gradient @ step + rest.sum())
    return replace(solution.totals, value=value), float(np.sqrt(drawn.correction @ np.square(rest)))


def _thin_terms(model: Model, drawn: Drawn, found: Estimate) -> list[tuple[str, str]]:
    """A warning that names the terms whose information comes from a handful of rows that were not certain.

    The fit passes close to such rows, so their scores understate the subsampling error.
    """
    sample, inference = drawn.sample, found.inference
    known = np.flatnonzero(inference.ok[: model.slopes])
    root = np.sqrt(model.derivatives(found.solution.theta, sample.rows).diagonal() * sample.weight)
    shares = map(np.square, along(model, inference.bread[known], root, sample.rows))
    few = [FEW_ROWS * np.square(each) @ drawn.correction > each.sum(axis=1) ** 2 for each in shares]
    thin = known[np.concatenate([np.zeros(0, bool), *few])]
    terms = list(dict.fromkeys(model.matrix.design.columns[column].name for column in model.columns[thin]))
    if not terms:
        return []
    shown = first_few(terms)
    return [
        (
            "thin_sample",
            f"So few sampled rows decide these terms that their errors are unreliable: {shown}. {ADVICE}",
        )
    ]
