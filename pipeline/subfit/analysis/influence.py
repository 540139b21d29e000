"""The most influential rows. By Lemma 1 of Ye, Yu and Ai, leaving row i out adds -(N M)^-1 w_i u_i."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from subfit.analysis.base import Extra
from subfit.analysis.naming import name_coefficients
from subfit.arrays import Floats
from subfit.design.encoding.rows import Rows
from subfit.document import RowInfluence
from subfit.estimators.problem import BATCH_VALUES, Fit, Problem
from subfit.job.schema import Job
from subfit.numerics.model import Model

LISTED = 20


class _Move(NamedTuple):
    """The largest move that leaving out one row makes, in standard errors."""

    size: float
    position: int
    coefficient: int


@dataclass(frozen=True)
class _Largest:
    moves: list[_Move]

    def __add__(self, other: "_Largest") -> "_Largest":
        ranked = sorted(self.moves + other.moves, key=lambda move: (-abs(move.size), move.position))
        return _Largest(ranked[:LISTED])


def prepare(job: Job, problem: Problem, fit: Fit) -> Extra:
    inference = fit.inference
    known = np.flatnonzero(inference.ok & (inference.covariance.diagonal() > 0))
    errors = np.sqrt(inference.covariance.diagonal()[known])

    def finish(largest: _Largest) -> list[RowInfluence]:
        names, listed = name_coefficients(fit), []
        for size, position, number in largest.moves:
            file, row = problem.passes.source.locate(position)
            name = {key: value for key, value in names[known[number]].items() if key != "kind"}
            change = size * errors[number]
            listed.append(
                RowInfluence(
                    position=position, file=file, row=row, influence=abs(size), change=change, **name
                )
            )
        return listed

    return partial(_largest, fit.model, fit.theta, -inference.bread[known] / errors[:, None]), finish


def _largest(model: Model, theta: Floats, bread: Floats, rows: Rows, _: object) -> _Largest:
    score = model.derivatives(theta, rows).score * rows.weight
    largest, step = _Largest([]), BATCH_VALUES // 4 // model.size
    for start in range(0, len(rows), step):
        tile = slice(start, start + step)
        moves = bread @ model.row_gradients(score[:, tile], rows[tile])
        sizes = np.maximum(moves.max(axis=0), -moves.min(axis=0))
        contenders = np.flatnonzero(sizes >= np.sort(sizes)[-LISTED:][0])
        top = contenders[np.argsort(-sizes[contenders], kind="stable")[:LISTED]]
        moved = np.abs(moves[:, top]).argmax(axis=0)
        found = (moves[moved, top], rows.position[tile][top], moved)
        largest += _Largest(list(map(_Move, *(part.tolist() for part in found))))
    return largest
