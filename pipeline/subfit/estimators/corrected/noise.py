"""How far subsampling leaves a corrected fit from the full-data one.

A sum of t_i / p_i over a Poisson sample has the variance sum (1 - p_i) / p_i^2 t_i^2, again over the sample.
Each error below is such a sum to first order. Row i has the weight w, the score u and the information H_i,
each at the estimate, less what its block correction summed over all rows at the anchor a. With b = H^-1 J'e
the bread of a reported coefficient, V the working covariance and v = V J'e:

    the gradient            t = w (u(theta) - u(a))
    the log-likelihood      t = w (l(theta) - l(a) - u(a)'(theta - a))
    a variance b'H b        t = -w b'H_i b
    a robust one, b'M b     t = m (b'u)^2 - 2 w b'H_i v,   with m the row's weight in the meat M

In the last, v carries every other coefficient's meat: one that is huge leaks in through any noise in the
bread. Where v happens to be small the leak is of second order, with the mean t^2 = w^2 (H_i b)'V (H_i b).

A correction that summed the information too takes one more term of Taylor's series at a from each t.

The standard errors are also those of a point that is not quite the maximum. A row's curvature changes by
about the share e_i by which its linear predictors are off, so a variance changes by at most the share
sum e_i w b'H_i b / b'H b. That matters where a few rows hold most of a coefficient's information.

The sums need only be right to a few percent, so those that cost d^2 a row run on the rows that contribute
most and a weighted few of the rest.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import combinations_with_replacement

import numpy as np

from subfit.arrays import Floats
from subfit.design.encoding.rows import Rows
from subfit.estimators.corrected.corrections import BlockCorrection
from subfit.estimators.problem import Problem
from subfit.estimators.reading import batch_rows
from subfit.inference.covariance import Inference
from subfit.numerics.forms import Forms
from subfit.numerics.model import Model
from subfit.numerics.sampling import Sample, calibrate, generator
from subfit.numerics.scoring import Leverage
from subfit.numerics.totals import INFORMATION

TINY = np.finfo(float).tiny
HARMLESS = 1e-3
"""An error in the linear predictors that no standard error can feel."""
PROBES = 8
"""Random draws of the estimate's error, from which each row's is judged."""

# These bound time and memory alone.
VALUES, ROWS = 1_000_000, (1500, 6000)
"""The costly sums get as many rows as give this many values, within this range."""
ROWS_PER_LEVEL, MOST_LEVELS = 60, 500
"""Or so many for each level, whose coefficients only its own rows speak for."""
FORM_ROWS = 2000
"""In one thread's share of those rows."""


@dataclass(frozen=True)
class Noise:
    gradient: Floats
    """Covariance of the corrected gradient. With the bread on each side, it is that of the estimate."""
    std_error: Floats
    """Relative variance of each standard error."""
    leak: Floats
    """Its relative bias."""
    log_likelihood: float
    """Variance."""

    def __add__(self, other: "Noise") -> "Noise":
        return Noise(*(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True)))

    @property
    def std_error_error(self) -> Floats:
        """Relative root mean square. The leak is a squared normal, whose own is sqrt(3) times its mean."""
        return np.sqrt(self.std_error + 3 * self.leak**2)


@dataclass(frozen=True)
class Target:
    """The fit whose noise is wanted."""

    model: Model
    theta: Floats
    inference: Inference
    meat_weight: Callable[[Rows], Floats] | None
    """Gives m, if the errors are robust."""

    @cached_property
    def forms(self) -> Forms:
        """Along each coefficient's b, and its v if the errors are robust.

        They are scaled so that a form is a share of the standard error, which is half that of the variance.
        """
        inference = self.inference
        variance = inference.covariance.diagonal() if self.meat_weight else inference.model_variance
        scale, leaks = np.sqrt(2 * np.abs(variance[:, None]) + TINY), inference.bread[:0]
        if self.meat_weight:
            leaks = self.model.natural(self.theta)[1] @ inference.working_covariance / scale
        return Forms.of(self.model, inference.bread / scale, leaks)


def correction_noise(
    problem: Problem, leverage: Leverage, correction: BlockCorrection, target: Target
) -> Noise:
    """The noise that comes from one block correction."""
    model, matrix = problem.model, problem.model.matrix
    affordable = int(np.clip(VALUES // (model.size * model.family.predictors), *ROWS))
    rows = max(affordable, ROWS_PER_LEVEL * min(matrix.width - len(matrix.design.dense), MOST_LEVELS))
    choose = partial(_choose, leverage, correction, target, rows / problem.settings.sample_size)
    pieces, log_likelihood = problem.over(correction.samples, choose)
    chosen = Sample.join(pieces)
    changes, std_error, leak = problem.over(
        [chosen], partial(_by_coefficient, correction, target), min(FORM_ROWS, batch_rows(model))
    )
    gradient = model.outer(np.hstack(changes), chosen.weight**2, chosen.rows)
    return Noise(gradient, std_error, leak, log_likelihood)


def displacement(problem: Problem, samples: Sequence[Sample], target: Target, noise: Floats) -> Floats:
    """The relative error in each standard error that comes from the estimate's covariance, `noise`."""
    model, inference = target.model, target.inference
    spread = np.sqrt(np.abs(noise.diagonal())) + TINY
    if not model.family.concave or (spread * problem.geometry.largest).max() < HARMLESS:
        return np.zeros(len(inference.estimate))
    values, vectors = np.linalg.eigh(noise / spread / spread[:, None])
    draws = generator(problem.settings.seed, model.size).standard_normal((model.size, PROBES))
    probes = spread[:, None] * (vectors * np.sqrt(np.abs(values)) @ draws)

    def reweighted(tile: Sample) -> list[Sample]:
        terms = model.derivatives(target.theta, tile.rows)
        bent, off = terms.diagonal, np.square(model.eta_change(probes, tile.rows)).mean(axis=0)
        error = np.sqrt((bent * off).sum(axis=0) / (bent.sum(axis=0) + TINY))
        return [replace(tile, rows=replace(tile.rows, weight=tile.rows.weight * error))]

    changed = problem.totals(problem.over(samples, reweighted), target.theta, INFORMATION).information
    assert changed is not None
    change = np.einsum("kd,kd->k", inference.bread @ changed, inference.bread)
    # A standard error changes by half its variance's share. A robust one has two breads, and its meat.
    return np.asarray(change / (inference.model_variance + TINY) * (1.5 if target.meat_weight else 0.5))


def _choose(
    leverage: Leverage, correction: BlockCorrection, target: Target, share: float, tile: Sample
) -> tuple[list[Sample], float]:
    """Rows with the weight w sqrt(1 - p) / p, scaled to stand for all; and the log-likelihood's noise."""
    model, rows, spread = target.model, tile.rows, np.sqrt(1 - tile.probability) * tile.weight
    now, then = model.derivatives(target.theta, rows), model.derivatives(correction.anchor, rows)
    change = now.score - then.score
    move = model.eta_change(target.theta - correction.anchor, rows)
    remainder = now.beyond_tangent(then, move)
    if correction.gap.information is not None:
        remainder += np.einsum("jn,jn->n", then.curvature_times(move), move) / 2

    reach = leverage(rows)
    sizes = [np.square(change).sum(axis=0) * reach, (now.diagonal.sum(axis=0) * reach) ** 2]
    if target.meat_weight:
        sizes.append((np.square(now.score).sum(axis=0) * reach * target.meat_weight(rows) / rows.weight) ** 2)
    size = sum(each * spread**2 / (each @ spread**2 + 1e-300) for each in sizes) + (spread > 0) / (
        len(rows) + 1
    )
    chance = np.minimum(1, size * calibrate(size, np.ones(len(rows)), share * len(rows) + 20))
    chosen = np.flatnonzero(generator(int(rows.position[:1].sum()), 0).random(len(rows)) < chance)
    few = rows[chosen]
    return [Sample(few, few.weight * np.sqrt(chance[chosen]) / spread[chosen])], float(
        np.square(remainder * spread).sum()
    )


def _by_coefficient(
    correction: BlockCorrection, target: Target, tile: Sample
) -> tuple[list[Floats], Floats, Floats]:
    """Each row's change in its score, and the sums for `Noise.std_error` and `Noise.leak`."""
    model, inference, rows, spread = target.model, target.inference, tile.rows, tile.weight
    now, then = model.derivatives(target.theta, rows), model.derivatives(correction.anchor, rows)
    change, bent = now.score - then.score, now.curvature
    if second_order := correction.gap.information is not None:
        change += then.curvature_times(model.eta_change(target.theta - correction.anchor, rows))
        bent = {pair: entry - then.curvature[pair] for pair, entry in bent.items()}
    if target.meat_weight is None:
        squares = target.forms.sums(rows, {pair: spread * entry for pair, entry in bent.items()})[1]
        return [change], squares, np.zeros(len(squares))

    pairs = list(combinations_with_replacement(range(len(change)), 2))
    scale, u, earlier = target.meat_weight(rows) / rows.weight * spread, now.score, then.score * second_order
    meat = {(j, k): scale * (u[j] * u[k] - earlier[j] * earlier[k]) for j, k in pairs}
    squares = target.forms.sums(rows, meat, {pair: -2 * spread * entry for pair, entry in bent.items()})[1]
    matrices = now.matrices() - then.matrices() if second_order else now.matrices()
    leaking = matrices @ model.eta_covariance(inference.working_covariance, rows) @ matrices
    leak = target.forms.sums(rows, {(j, k): leaking[:, j, k] * spread**2 for j, k in pairs})[0]
    return [change], squares, leak
