"""From rows to the matrix A of their requirements, of which `cone` needs only a small part.

Write each requirement of a row's own class as a'd >= 0 (see `limit`). By Stiemke's lemma, no direction
makes any of a set of them positive exactly when some positive weights l have sum l a = 0. A fit nearly
supplies these: its gradient is sum l a, with l the probability of breaking the requirement. So take

    step = (sum l a a')^-1 sum l a.

If every a'step < 1, the weights l (1 - a'step) are positive and sum exactly to zero. That proves that those
requirements are ties, and confines d to their null space, which is usually nothing. The rest of A is never
built: the cone of a few requirements is found, and a scan returns those that break it.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import count
from operator import add

import numpy as np

from subfit.arrays import Floats, Ints, Mask
from subfit.design.encoding.rows import Rows
from subfit.numerics.cone import Cone
from subfit.numerics.geometry import Geometry
from subfit.numerics.limit import generic, margins, moved_tiles, term_sizes
from subfit.numerics.linear import (
    DEPENDENT,
    TIE,
    echelon,
    product,
    relations,
    solve_on,
    tied,
)
from subfit.numerics.model import Model
from subfit.numerics.sampling import Sample

Groups = list[tuple[Floats, Rows]]
"""The requirements and rows of each kind of response. A list of weights has an (m, n) array for each."""

UNLIKELY = 1e-6
"""Requirements with less weight than this, in rows, are too light for the proof's sums to feel."""
PUSHED = 0.9
"""Those with a larger a'step are set aside. It is under 1, so that rounding cannot make a false proof."""
CANCELLED = 1e-13
"""What is left of terms that cancel within each row, as a share of their squares."""
NOT_QUITE_TIED = 0.01
"""Of the largest margin in a null space: those that spoil it, rather than those that it spoils."""
PROOF_ROUNDS = 30
"""After these, nothing is taken as proved."""
CLOSEST, CLOSEST_PER_DIMENSION = 500, 4
"""Requirements nearest to the centre that a scan returns, since they are the likeliest to bound the cone."""


def candidate_space(
    model: Model, sample: Sample, theta: Floats, free: Mask, geometry: Geometry
) -> tuple[Floats, Floats]:
    """A basis, (d, f), that spans all the sample's directions of recession; and theta's part in it.

    It is right for any theta, and small if theta nearly maximizes the likelihood.
    """
    groups, weights, kinds = [], [], model.family.kinds(sample.rows.response)
    for y, requirements in enumerate(model.family.requirements()):
        if len(some := sample[kinds == y]):
            broken = _shares(requirements, model.derivatives(theta, some.rows).score)
            likely = broken * np.minimum(some.weight / geometry.mean_weight, 1) > UNLIKELY
            groups.append((requirements, some.rows))
            weights.append(broken * some.weight * likely)
    for rounds in count():
        gram, kept, found = _rank(model, groups, weights, free)
        moves = _moves(model, groups, weights, solve_on(gram, kept, _total(model, groups, weights))[:, None])
        if max(move.max() for move in moves) < PUSHED:
            basis = _refined(model, groups, weights, partial(solve_on, gram, kept), found[free[~kept]])
            scaled, loose = echelon(basis.T * geometry.scale[:, None])
            basis = scaled / geometry.scale[:, None]
            # The proof says nothing of directions in which the margins are only too small for their squares.
            moves = [np.abs(move) for move in _moves(model, groups, weights, generic(basis))]
            if not (largest := max(move.max() for move in moves)):
                break
            moves = [np.where(move > NOT_QUITE_TIED * largest, 1.0, 0.0) for move in moves]
        weights = [
            np.where((move < PUSHED) & (rounds < PROOF_ROUNDS), w * np.exp(-np.clip(move, -1, 1)), 0)
            for w, move in zip(weights, moves, strict=True)
        ]
    return basis, (theta * geometry.scale)[loose]


def _shares(requirements: Floats, score: Floats) -> Floats:
    """The l with R'l = score. A requirement and its negative cancel, so both are raised until positive."""
    shares: Floats = np.linalg.pinv(requirements.T) @ score
    paired = (requirements[:, None] == -requirements).all(axis=2).any(axis=1)
    shares[paired] += 1 + 2 * np.abs(shares[paired])
    return shares


def _total(model: Model, groups: Groups, weights: list[Floats]) -> Floats:
    """sum l a."""
    pairs = zip(groups, weights, strict=True)
    return reduce(add, (model.gradient(each.T @ weight, rows) for (each, rows), weight in pairs))


def _refined(
    model: Model, groups: Groups, weights: list[Floats], solve: Callable[[Floats], Floats], found: Floats
) -> Floats:
    """Null vectors, (f, d), with the digits that sums of squares lost restored from the rows."""
    mixed, found = np.flatnonzero(np.count_nonzero(found, axis=1) > 1), found.copy()

    def residual(vector: Floats) -> Floats:
        moves = (each @ model.eta_change(vector, rows) for each, rows in groups)
        return _total(model, groups, [move * weight for move, weight in zip(moves, weights, strict=True)])

    if mixed.size:
        found[mixed] -= solve(np.array([residual(vector) for vector in found[mixed]]))
    return found


def _moves(model: Model, groups: Groups, weights: list[Floats], direction: Floats) -> list[Floats]:
    """The margins, along one direction, of the requirements that have weight."""
    pairs = zip(groups, weights, strict=True)
    return [margins(model, direction, rows)(each)[0] * (weight > 0) for (each, rows), weight in pairs]


def _rank(model: Model, groups: Groups, weights: list[Floats], free: Mask) -> tuple[Floats, Mask, Floats]:
    """sum l a a' over the free parameters, and its `relations`."""

    def of(requirements: Floats, rows: Rows, weight: Floats) -> Floats:
        pairs = np.argwhere(np.triu(np.abs(requirements.T) @ np.abs(requirements))).tolist()
        both = {(j, k): requirements[:, j] * requirements[:, k] for j, k in pairs}
        return model.square({pair: each[each != 0] @ weight[each != 0] for pair, each in both.items()}, rows)

    gram = reduce(add, (of(*group, weight) for group, weight in zip(groups, weights, strict=True)))
    gram *= np.outer(free, free)
    # A column's sum may be only the rounding of its values, or of terms that cancel, as a shared slope's do.
    matrix, totals = model.matrix, [weight.sum(axis=0, keepdims=True) for weight in weights]
    squared = (replace(rows, dense=rows.dense**2) for _, rows in groups)
    squares = reduce(add, map(matrix.cross, totals, squared))[0]
    rounding = np.square(matrix.noise) * sum(map(np.sum, totals)) + CANCELLED * squares
    least = rounding[model.columns] / np.maximum(gram.diagonal(), 1e-100)
    return gram, *relations(gram, np.maximum(least, DEPENDENT))


@dataclass(frozen=True)
class Witnesses:
    """The requirements that test a cone hardest, as rows of A in the candidate space's coordinates."""

    rows: Floats
    reach: Floats
    """(m, k): the share of the way from the centre to each edge for which the requirement holds."""
    slack: Floats
    """Its margin at the centre, against its size. Not positive if the cone's span or centre is wrong."""

    def __add__(self, other: "Witnesses") -> "Witnesses":
        rows, reach, slack = map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True))
        chosen = _hardest(reach, slack, rows.shape[1])
        return Witnesses(rows[chosen], reach[chosen], slack[chosen])

    @property
    def failed(self) -> Floats:
        """The rows that drawing the edges in to the centre cannot satisfy."""
        return np.asarray(self.rows[(self.slack <= 0) | (self.reach == 0).any(axis=1)])

    @property
    def shares(self) -> Floats:
        """How far towards each edge all the requirements hold."""
        return np.asarray(self.reach.min(axis=0, initial=1))


def scan(model: Model, basis: Floats, cone: Cone, rows: Rows) -> Witnesses:
    """Test the cone, which is in the coordinates of `basis`, on these rows."""
    span, edges = product(basis, cone.span), cone.edges.shape[1]
    directions = np.column_stack([generic(span), product(basis, np.column_stack([cone.centre, cone.edges]))])
    found = Witnesses(np.empty((0, basis.shape[1])), np.empty((0, edges)), np.empty(0))
    lists, kinds = model.family.requirements(), model.family.kinds(rows.response)
    for tile in moved_tiles(model, span, rows, directions.shape[1]):
        for y in np.unique(kinds[tile]):
            some = rows[tile[kinds[tile] == y]]
            margin = margins(model, directions, some)(lists[y]).reshape(directions.shape[1], -1)
            moved = np.flatnonzero(margin.any(axis=0))
            if not moved.size:
                continue
            centre, edge = margin[1, moved], margin[2:, moved].T
            inside = np.maximum(centre, 0)[:, None]
            reach = np.divide(inside, inside - edge, out=np.ones_like(edge), where=edge < 0)
            slack = centre / np.abs(margin[:, moved]).max(axis=0)
            if cone.complete:  # in the centre, one edge's terms can swamp a margin that another shows
                slack[(centre == 0) & (edge >= 0).all(axis=1) & edge.any(axis=1)] = TIE
            chosen = _hardest(reach, slack, basis.shape[1])
            which, row = np.divmod(moved[chosen], len(some))
            vectors = _projected(model, basis, lists[y][which].T, some[row])
            found += Witnesses(vectors, reach[chosen], slack[chosen])
    return found


def _projected(model: Model, basis: Floats, requirement: Floats, rows: Rows) -> Floats:
    """a' basis, (n, f), for one requirement of each row, given as (q, n)."""
    sizes = model.row_gradients(np.abs(requirement), term_sizes(model, rows))
    return tied(model.row_gradients(requirement, rows).T @ basis, sizes.T @ np.abs(basis))


def _hardest(reach: Floats, slack: Floats, dimension: int) -> Ints:
    """The first requirement in the way of each edge, and the distinct ones that are closest to the centre."""
    closest = np.unique(slack, return_index=True)[1][: CLOSEST + CLOSEST_PER_DIMENSION * dimension]
    broken = reach.min(axis=0, initial=1) < 1
    return np.union1d(closest, reach[:, broken].argmin(axis=0)) if broken.any() else closest
