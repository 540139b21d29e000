"""How far subsampling leaves a corrected fit from the full-data one.

Each quantity is a Horvitz-Thompson sum, whose variance is estimated by the sum over the subsample of
(1 - p) / p^2 times the squared term. Those sums need only be right to a few percent, so the costly
ones run on the rows that contribute most and a weighted few of the rest.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from subfit.arrays import Floats
from subfit.design.encoding.rows import Rows
from subfit.estimators.corrected.visits import Visit
from subfit.estimators.problem import Problem
from subfit.inference.covariance import Inference
from subfit.numerics.importance import Leverage, curvature_diagonal
from subfit.numerics.model import Model
from subfit.numerics.sampling import Sample, calibrate, generator

VALUES, ROWS, ROWS_PER_LEVEL = 1_000_000, (1500, 6000), 60
"""The costly sums get as many rows as give this many values, within this range; or so many per level."""
MOST_LEVELS = 500
CHUNK_VALUES = 1 << 19


@dataclass(frozen=True)
class Noise:
    estimate: Floats
    """Covariance of the reported estimates."""
    std_error: Floats
    """Relative variance of each standard error."""
    log_likelihood: float
    """Variance."""

    def __add__(self, other: "Noise") -> "Noise":
        return Noise(*(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True)))


def assess(problem: Problem, leverage: Leverage, visit: Visit, theta: Floats, inference: Inference) -> Noise:
    """The noise that comes from one visit."""
    model, matrix = problem.model, problem.model.matrix
    affordable = int(np.clip(VALUES // (model.size * model.family.predictors), *ROWS))
    rows = max(affordable, ROWS_PER_LEVEL * min(matrix.width - len(matrix.design.dense), MOST_LEVELS))
    share = rows / problem.settings.sample_size
    return problem.over(
        visit.samples, partial(_tile, problem.model, leverage, visit, theta, inference, share)
    )


def _tile(
    model: Model,
    leverage: Leverage,
    visit: Visit,
    theta: Floats,
    inference: Inference,
    share: float,
    tile: Sample,
) -> Noise:
    rows, spread = tile.rows, np.sqrt(1 - tile.probability) * tile.weight
    eta, anchored = model.eta(np.column_stack([theta, visit.anchor]), rows)
    now, then = (model.family.derivatives(each, rows.response) for each in (eta, anchored))
    moved, change = eta - anchored, now.score - then.score
    remainder = now.log_density - then.log_density - np.einsum("jn,jn->n", then.score, moved)

    reach = leverage(rows)
    sizes = [np.square(change).sum(axis=0) * reach, (curvature_diagonal(now).sum(axis=0) * reach) ** 2]
    if model.errors != "model":
        sizes.append((np.square(now.score).sum(axis=0) * reach) ** 2)
    size = sum(each * spread**2 / (each @ spread**2 + 1e-300) for each in sizes) + (spread > 0) / (
        len(rows) + 1
    )
    chance = np.minimum(1, size * calibrate(size, np.ones(len(rows)), share * len(rows) + 20))
    chosen = np.flatnonzero(generator(int(rows.position[:1].sum()), 0).random(len(rows)) < chance)
    estimate, std_error = _by_coefficient(
        model, visit, theta, inference, rows[chosen], spread[chosen] / np.sqrt(chance[chosen])
    )
    return Noise(estimate, std_error, float(np.square(remainder * spread).sum()))


def _by_coefficient(
    model: Model, visit: Visit, theta: Floats, inference: Inference, rows: Rows, spread: Floats
) -> tuple[Floats, Floats]:
    now, then = model.derivatives(theta, rows), model.derivatives(visit.anchor, rows)
    change, curvature = now.score - then.score, now.matrices()
    second_order = visit.gap.squares is not None
    if second_order:
        known = then.matrices()
        change += np.einsum("njk,kn->jn", known, model.eta(theta - visit.anchor, rows))
        curvature -= known

    tiny, count = np.finfo(float).tiny, len(inference.estimate)
    influence, std_error = np.empty((count, len(rows))), np.empty(count)
    step = max(1, CHUNK_VALUES // (model.family.predictors * len(rows) + 1))
    for some in (slice(start, start + step) for start in range(0, count, step)):
        effect = model.eta(inference.bread[some].T, rows)  # of each row's score on each coefficient
        influence[some] = np.einsum("kjn,jn->kn", effect, change) * spread
        by_row = np.ascontiguousarray(effect.transpose(2, 0, 1))
        relative = np.einsum("nkj,nkj->kn", by_row @ curvature, by_row)
        relative /= inference.model_variance[some, None] + tiny
        if model.errors != "model":
            meat = np.einsum("kjn,jn->kn", effect, now.score) ** 2
            meat -= second_order * np.einsum("kjn,jn->kn", effect, then.score) ** 2
            meat *= model.meat_weight(rows) / rows.weight
            relative = 2 * relative - meat / (inference.covariance.diagonal()[some, None] + tiny)
        std_error[some] = np.square(relative * spread / 2).sum(axis=1)
    return influence @ influence.T, std_error
