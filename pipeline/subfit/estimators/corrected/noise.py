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

The standard errors are also those of a point that is not quite the maximum. A row's curvature changes by
about the share e_i by which its linear predictors are off, so a variance changes by at most the share
sum e_i w b'H_i b / b'H b. That matters where a few rows hold most of a coefficient's information.

The sums need only be right to a few percent, so those that cost d^2 a row run on the rows that contribute
most and a weighted few of the rest.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from subfit.arrays import Floats
from subfit.design.encoding.rows import Rows
from subfit.estimators.corrected.corrections import BlockCorrection
from subfit.estimators.problem import Problem
from subfit.inference.covariance import Inference
from subfit.numerics.model import Model
from subfit.numerics.sampling import Sample, calibrate, generator
from subfit.numerics.scoring import Leverage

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
CHUNK_VALUES = 1 << 19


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
    def leaks(self) -> Floats:
        """v for each coefficient, (k, d)."""
        return self.model.natural(self.theta)[1] @ self.inference.working_covariance


def correction_noise(
    problem: Problem, leverage: Leverage, correction: BlockCorrection, target: Target
) -> Noise:
    """The noise that comes from one block correction."""
    model, matrix = problem.model, problem.model.matrix
    affordable = int(np.clip(VALUES // (model.size * model.family.predictors), *ROWS))
    rows = max(affordable, ROWS_PER_LEVEL * min(matrix.width - len(matrix.design.dense), MOST_LEVELS))
    share = rows / problem.settings.sample_size
    return problem.over(correction.samples, partial(_tile, leverage, correction, target, share))


def displacement(problem: Problem, samples: Sequence[Sample], target: Target, noise: Floats) -> Floats:
    """The relative error in each standard error that comes from the estimate's covariance, `noise`."""
    model, inference = target.model, target.inference
    spread = np.sqrt(np.abs(noise.diagonal())) + TINY
    if not model.family.concave or (spread * problem.geometry.largest).max() < HARMLESS:
        return np.zeros(len(inference.estimate))
    values, vectors = np.linalg.eigh(noise / spread / spread[:, None])
    draws = generator(problem.settings.seed, model.size).standard_normal((model.size, PROBES))
    probes = spread[:, None] * (vectors * np.sqrt(np.abs(values)) @ draws)

    def changed(tile: Sample) -> Floats:
        terms = model.derivatives(target.theta, tile.rows)
        bent, off = terms.diagonal(), np.square(model.eta_change(probes, tile.rows)).mean(axis=0)
        error = np.sqrt((bent * off).sum(axis=0) / (bent.sum(axis=0) + TINY))
        return model.square(terms.curvature, tile.weight * error, tile.rows)

    change = np.einsum("kd,kd->k", inference.bread @ problem.over(samples, changed), inference.bread)
    # A standard error changes by half its variance's share. A robust one has two breads, and its meat.
    return np.asarray(change / (inference.model_variance + TINY) * (1.5 if target.meat_weight else 0.5))


def _tile(
    leverage: Leverage, correction: BlockCorrection, target: Target, share: float, tile: Sample
) -> Noise:
    model, rows, spread = target.model, tile.rows, np.sqrt(1 - tile.probability) * tile.weight
    eta, anchored = model.linear_predictor(np.column_stack([target.theta, correction.anchor]), rows)
    now, then = (
        model.family.derivatives(model.observed_eta(e, rows), rows.response) for e in (eta, anchored)
    )
    change, remainder = now.score - then.score, now.beyond_tangent(then, eta - anchored)

    reach = leverage(rows)
    sizes = [np.square(change).sum(axis=0) * reach, (now.diagonal().sum(axis=0) * reach) ** 2]
    if target.meat_weight:
        sizes.append((np.square(now.score).sum(axis=0) * reach * target.meat_weight(rows) / rows.weight) ** 2)
    size = sum(each * spread**2 / (each @ spread**2 + 1e-300) for each in sizes) + (spread > 0) / (
        len(rows) + 1
    )
    chance = np.minimum(1, size * calibrate(size, np.ones(len(rows)), share * len(rows) + 20))
    chosen = np.flatnonzero(generator(int(rows.position[:1].sum()), 0).random(len(rows)) < chance)
    found = _by_coefficient(correction, target, rows[chosen], spread[chosen] / np.sqrt(chance[chosen]))
    return Noise(*found, float(np.square(remainder * spread).sum()))


def _by_coefficient(
    correction: BlockCorrection, target: Target, rows: Rows, spread: Floats
) -> tuple[Floats, Floats, Floats]:
    """The first three fields of `Noise`. `spread` is w sqrt(1 - p) / p."""
    model, theta, inference = target.model, target.theta, target.inference
    now, then = model.derivatives(theta, rows), model.derivatives(correction.anchor, rows)
    change, curvature = now.score - then.score, now.matrices()
    second_order = correction.gap.information is not None
    if second_order:
        known = then.matrices()
        change += np.einsum("njk,kn->jn", known, model.eta_change(theta - correction.anchor, rows))
        curvature -= known

    robust, count = target.meat_weight is not None, len(inference.estimate)
    variance = (inference.covariance.diagonal() if robust else inference.model_variance) + TINY
    std_error, leak = np.empty(count), np.zeros(count)
    eta_covariance = model.eta_covariance(inference.working_covariance, rows) if robust else None
    step = max(1, CHUNK_VALUES // (model.family.predictors * len(rows) + 1))
    for some in (slice(start, start + step) for start in range(0, count, step)):
        effect = model.eta_change(
            inference.bread[some].T, rows
        )  # Z b: of each row's score on each coefficient
        by_row = np.ascontiguousarray(effect.transpose(2, 0, 1))
        bent = by_row @ curvature  # W Z b, so that H_i b = Z' bent
        if eta_covariance is None or target.meat_weight is None:
            term = np.einsum("nkj,nkj->kn", bent, by_row)
        else:
            term = np.einsum("kjn,jn->kn", effect, now.score) ** 2
            term -= second_order * np.einsum("kjn,jn->kn", effect, then.score) ** 2
            term *= target.meat_weight(rows) / rows.weight
            term -= 2 * np.einsum("nkj,kjn->kn", bent, model.eta_change(target.leaks[some].T, rows))
            leak[some] = (
                np.einsum("nkj,nkj->kn", bent @ eta_covariance, bent) @ spread**2 / variance[some] / 2
            )
        std_error[some] = np.square(term * spread / variance[some, None] / 2).sum(axis=1)
    return model.outer(change, spread**2, rows), std_error, leak
