"""`two_step`: the papers' estimator (Ye, Yu and Ai, Algorithm 2; Lee, Schifano and Wang).

Give every row a size at the pilot's estimate, the anchor (`criteria`), and draw a subsample by those sizes
(`schemes`). An entry of pilot and subsample together has log-likelihood l_i, score u_i, (d,), weight w_i,
probability p_i and finite-population factor f_i. With sums over the entries,

    theta = argmax sum w_i l_i(theta) / p_i          (d,)
    M     = -sum w_i l_i''(theta) / p_i              (d, d), the information of all rows
    V_c   = sum f_i (w_i / p_i)^2 u_i u_i'           (d, d)
    noise = M^-1 V_c M^-1                            the covariance of theta around the full-data MLE

The log-likelihood of all rows is their exact tangent at the anchor plus sum w_i r_i / p_i, where r_i is l_i
less its own tangent. Its variance is sum f_i (w_i r_i / p_i)^2.

Whatever a small sample cannot settle, such as aliasing, separation or crossing curves, is settled by a pass
over all rows.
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
from subfit.estimators.two_step.criteria import (
    InverseInformation,
    criterion_matrix,
    projected_scores,
    row_sizes,
)
from subfit.estimators.two_step.outliers import (
    FarOut,
    InfluenceScreen,
    LeftOut,
    resistant_anchor,
    widened_for_pinned_slopes,
)
from subfit.estimators.two_step.schemes import Poisson, Replacement, Subsample
from subfit.execution.driver import Steps, at_once
from subfit.inference.covariance import Inference
from subfit.inference.errors import sandwich, sandwich_by_row
from subfit.numerics.model import Model
from subfit.numerics.sampling import Reservoir
from subfit.numerics.solver import Solution
from subfit.numerics.totals import GRADIENT, Totals
from subfit.text import first_few
from subfit_io.errors import FitError, JobError

MAX_EXCESS_DRAWS = 1_000_000
"""Draws with replacement may outnumber the rows only up to this, since each draw is held in memory."""
LEAST_EFFECTIVE_ROWS = 4.0
"""A variance estimated from m rows has a relative error of about sqrt(2 / m): over 70% with fewer."""
MAX_DISAGREEMENT = 2.0
"""Subsampling errors by which the far-out rows may move the estimate: more would leave its 95% interval."""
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
    if options.sampling == "replacement" and settings.sample_size > max(problem.rows, MAX_EXCESS_DRAWS):
        message = f"estimator.sample_size is more than the {problem.rows:,} rows. Lower it."
        raise JobError(message, ("estimator", "sample_size"))
    if options.max_influence:
        anchor = resistant_anchor(problem, anchor)
    problem = yield from with_true_rank(problem)
    information = InverseInformation(problem, anchor)
    screen = (
        (yield from InfluenceScreen.of(information, options.max_influence)) if options.max_influence else None
    )
    matrix = yield from criterion_matrix(options.criterion, information, options.projection_dim)

    pilot = problem.pilot
    if screen:
        pilot = pilot[np.isin(pilot.rows.position, screen.kept(pilot.rows).position)]
    sizes = row_sizes(model, matrix, model.derivatives(anchor, pilot.rows).score, pilot.rows)
    plan = settings.sample_size, problem.rows, settings.uniform_share, settings.seed
    scheme = Poisson(*plan).bounded(pilot, sizes) if options.sampling == "poisson" else Replacement(*plan)
    work = partial(_score, model, anchor, matrix, screen, scheme, FarOut.of(problem))
    (collected, far_out, at_anchor, left_out), tally = yield from problem.read("scoring", work)
    drawn = scheme.close(collected, pilot, sizes)
    if not len(drawn.sample):
        raise FitError("estimator.max_influence leaves out every row. Raise it.")

    select = screen.kept if screen else None
    drawn, found = yield from _with_far_rows(problem, drawn, far_out.close()[0].rows, anchor, select)
    problem, model = found.problem, found.problem.model
    theta, notices = found.solution.theta, _thin_terms(model, drawn, found)
    if model.flat.size or model.can_cross or at_anchor.impossible:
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
        select=select,
    )


def estimate(
    problem: Problem, drawn: Subsample, anchor: Floats, select: Select | None = None
) -> Steps[Estimate]:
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

    def sandwich_with(weight: Floats) -> Floats:
        quick = sandwich(inverse, model.outer(score, weight, rows))
        return sandwich_by_row(model, theta, inverse, weight, rows) if quick is None else quick

    meat_weight = problem.errors.sums.meat
    covariance = sandwich_with(meat_weight(rows) / sample.probability) if meat_weight else inverse
    noise = sandwich_with(drawn.finite_population * sample.weight**2)
    return Estimate(problem, solution, problem.infer(solution, covariance), noise)


def _score(
    model: Model,
    anchor: Floats,
    matrix: Floats | None,
    screen: InfluenceScreen | None,
    scheme: Poisson | Replacement,
    far_out: FarOut,
    rows: Rows,
) -> tuple[Any, Reservoir, Totals, LeftOut | None]:
    rows, left_out = screen(rows) if screen else (rows, None)
    layout = model.layout(GRADIENT)
    swept = model.sweep(anchor, layout).rows(rows, layout.places.score + np.arange(layout.predictors), 1)
    collected = scheme.collect(rows, row_sizes(model, matrix, swept.kept, rows))
    return collected, far_out.collect(rows), layout.totals(swept.sums), left_out


def _with_far_rows(
    problem: Problem, drawn: Subsample, far: Rows, anchor: Floats, select: Select | None
) -> Steps[tuple[Subsample, Estimate]]:
    """The papers' estimate, unless counting each far-out row exactly once shows its error to be too small."""
    completed = drawn.with_certain(far)
    with_far = yield from estimate(problem.informed([completed.sample]), completed, anchor, select)
    if not len(far):
        return drawn, with_far
    with_far = replace(
        with_far,
        noise=widened_for_pinned_slopes(
            with_far.problem, completed.sample, far, with_far.solution, with_far.noise
        ),
    )
    found = yield from estimate(with_far.problem, drawn, anchor, select)
    moved = np.square(with_far.inference.estimate - found.inference.estimate)
    variance = found.subsampling_variance
    understated = (moved > MAX_DISAGREEMENT**2 * variance) | (
        with_far.subsampling_variance > MAX_DISAGREEMENT**2 * variance
    )
    return (completed, with_far) if understated[with_far.inference.ok].any() else (drawn, found)


def _totals(model: Model, theta: Floats, select: Select | None, rows: Rows) -> Totals:
    return model.totals(theta, GRADIENT, select(rows) if select else rows)


def _log_likelihood(
    problem: Problem, drawn: Subsample, solution: Solution, anchor: Floats, at_anchor: Totals
) -> tuple[Totals, float]:
    """The exact tangent at the anchor, plus the subsample's estimate of the rest; and its standard error."""
    model, rows, step = problem.model, drawn.sample.rows, solution.theta - anchor
    now, then = model.derivatives(solution.theta, rows), model.derivatives(anchor, rows)
    rest = now.beyond_tangent(then, model.eta_change(step, rows)) * drawn.sample.weight
    value = at_anchor.value + float(at_anchor.gradient @ step + rest.sum())
    return replace(solution.totals, value=value), float(np.sqrt(drawn.finite_population @ np.square(rest)))


def _thin_terms(model: Model, drawn: Subsample, found: Estimate) -> list[tuple[str, str]]:
    """A warning that names the terms whose information comes from a handful of rows that were not certain.

    With a_i row i's share of a slope's variance, the effective number of rows is (sum a_i)^2 / sum f_i a_i^2.
    The fit passes close to so few rows, so their scores understate the subsampling error.
    """
    sample, inference = drawn.sample, found.inference
    known = np.flatnonzero(inference.ok[: model.slopes])
    root = np.sqrt(model.derivatives(found.solution.theta, sample.rows).diagonal * sample.weight)
    shares = map(np.square, projected_scores(model, inference.bread[known], root, sample.rows))
    few = [
        LEAST_EFFECTIVE_ROWS * np.square(each) @ drawn.finite_population > each.sum(axis=1) ** 2
        for each in shares
    ]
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
