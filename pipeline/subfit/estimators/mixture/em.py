"""Weighted EM for many mixtures of regressions at once, on a few thousand rows.

A *point* is a (K, p + 2) array: each component's coefficients, log sigma and log proportion. Points
are stacked on a first axis. They describe the least-squares residual, so that a coefficient of
which the rows say nothing stays at its least-squares value.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from subfit.arrays import Floats, Ints
from subfit.design.encoding.rows import Rows
from subfit.estimators.mixture.regularity import Degeneracy, Regularity
from subfit.families import Mixture
from subfit.numerics.conditioning import independent
from subfit.numerics.matrix import Matrix

RIDGE = 1e-8
"""Each component holds this share of every row, so its line is defined on levels that it has lost."""
DEPENDENT = 1e-9
NARROW = 24
"""Up to this many columns, their pairwise products are stored, and one product gives all the Grams."""
CHUNK_VALUES = 1 << 16
"""Memberships computed at a time: few enough to stay in cache."""
AT_REST = 0.01
"""A cycle that gains less log-likelihood than this is a point's last."""
SAME = 0.2
"""Points are one if their rows' log densities differ by less than this, summed in squares."""
LONGEST_LEAP = 16.0


@dataclass(frozen=True)
class WorkingSample:
    """The rows that EM runs on. Their response is the residual, and their weights average 1."""

    matrix: Matrix
    rows: Rows
    response: Floats
    """As it was before the least-squares line was taken off."""
    allowed: Ints
    """The columns that may have a coefficient."""
    regularity: Regularity

    @cached_property
    def columns(self) -> Ints:
        """The allowed columns that these rows can tell apart."""
        gram = self.matrix.gram(self.rows, self.rows.weight)[np.ix_(self.allowed, self.allowed)]
        return self.allowed[independent(gram, np.zeros(len(gram)), DEPENDENT)]

    @cached_property
    def gram(self) -> Floats:
        return self.matrix.gram(self.rows, self.rows.weight)

    @cached_property
    def _products(self) -> tuple[Floats, Ints]:
        """Each pair of columns multiplied, and the pair's number in each cell of a Gram matrix."""
        x = self.matrix.times(np.eye(self.matrix.width)[self.columns], self.rows)
        left, right = np.triu_indices(len(x))
        cells = np.empty((len(x), len(x)), int)
        cells[left, right] = cells[right, left] = np.arange(len(left))
        return x[left] * x[right], cells

    def means(self, coefficients: Floats) -> Floats:
        flat = self.matrix.times(coefficients.reshape(-1, self.matrix.width), self.rows)
        return flat.reshape(*coefficients.shape[:-1], len(self.rows))

    def expect(self, points: Floats) -> tuple[Floats, Floats, Floats]:
        """Memberships and standardized residuals, (S, K, n), and log densities, (S, n)."""
        sigma, odds = np.exp(np.clip(np.moveaxis(points[..., -2:], -1, 0), -60, 60))
        proportion = odds / odds.sum(axis=-1, keepdims=True)
        means = self.means(points[..., :-2])
        return Mixture(points.shape[1]).posterior(means, sigma, proportion, self.rows.response)

    def fit(self, member: Floats) -> Floats:
        """The M step: the points that best fit these memberships."""
        rows, columns, square = self.rows, self.columns, np.ix_(self.columns, self.columns)
        weight = member.reshape(-1, len(rows)) * rows.weight
        if len(columns) <= NARROW:
            products, cells = self._products
            grams = (weight @ products.T)[:, cells]
        else:
            grams = np.stack([self.matrix.gram(rows, each)[square] for each in weight])
        moments = self.matrix.cross(weight * rows.response, rows)[:, columns, None]
        points = np.zeros((len(weight), self.matrix.width + 2))
        points[:, columns] = np.linalg.solve(grams + RIDGE * self.gram[square], moments)[..., 0]
        residual = self.means(points[:, :-2])
        residual -= rows.response
        mass = weight.sum(axis=1) + 1e-100
        variance = np.einsum("kn,kn->k", weight, np.square(residual, out=residual)) / mass
        points[:, -2] = np.log(variance + 1e-100) / 2
        points[:, -1] = np.log(mass / len(rows))
        return points.reshape(*member.shape[:2], -1)

    def step(self, points: Floats) -> tuple[Floats, Floats, Floats]:
        """The points after one EM step; and before it, their log densities and each component's rows."""
        found = []
        chunk = max(1, CHUNK_VALUES // (points.shape[1] * len(self.rows)))
        for start in range(0, len(points), chunk):
            member, _, log_density = self.expect(points[start : start + chunk])
            found.append((self.fit(member), log_density, member.sum(axis=-1)))
        moved, log_density, held = map(np.concatenate, zip(*found, strict=True))
        return moved, log_density, held

    def length(self, change: Floats) -> Floats:
        """The size of each change of a point, free of the columns' units."""
        lines = change[..., :-2]
        squared = ((lines @ self.gram) * lines).sum(axis=(1, 2)) / len(self.rows)
        return np.asarray(np.sqrt(np.abs(squared) + np.square(change[..., -2:]).sum(axis=(1, 2))))


@dataclass(frozen=True)
class Iterates:
    """Distinct points, best first; how many starts led to each; and why each of the others failed."""

    points: Floats
    starts: Ints
    failures: tuple[Degeneracy, ...] = ()

    def best(self, count: int) -> "Iterates":
        return replace(self, points=self.points[:count], starts=self.starts[:count])


def climb(sample: WorkingSample, iterates: Iterates, cycles: int) -> Iterates:
    """Run EM, merging the points that meet and discarding those that degenerate."""
    points, starts, failures = iterates.points.copy(), iterates.starts.copy(), list(iterates.failures)
    value, log_density = np.full(len(points), -np.inf), np.zeros((len(points), len(sample.rows)))
    moving = np.arange(len(points))
    for _ in range(cycles):
        if not moving.size:
            break
        points[moving], log_density[moving], held = _cycle(sample, points[moving])
        for number, rows in zip(moving, held, strict=True):
            if degeneracy := sample.regularity.degenerate(np.exp(points[number, :, -2]), rows):
                failures += [degeneracy] * starts[number]
                starts[number] = 0
        before, value = value, log_density @ sample.rows.weight
        starts = _merged(starts, value, log_density * np.sqrt(sample.rows.weight))
        moving = np.flatnonzero((starts > 0) & (value - before > AT_REST))
    order = [number for number in np.argsort(-value) if starts[number]]
    return Iterates(points[order], starts[order], tuple(failures))


def _cycle(sample: WorkingSample, points: Floats) -> tuple[Floats, Floats, Floats]:
    """Two steps, then one from where they lead, unless that is downhill (Varadhan and Roland's SQUAREM)."""
    once = sample.step(points)[0]
    plain = sample.step(once)
    first, bend = once - points, plain[0] - 2 * once + points
    leap = np.clip(sample.length(first) / (sample.length(bend) + 1e-100), 1, LONGEST_LEAP)[:, None, None]
    bold = sample.step(points + 2 * leap * first + leap**2 * bend)
    worse = ~((bold[1] - plain[1]) @ sample.rows.weight >= 0)
    for ours, theirs in zip(bold, plain, strict=True):
        ours[worse] = theirs[worse]
    return bold


def _merged(starts: Ints, value: Floats, log_density: Floats) -> Ints:
    """Hand each point's starts to a better one with the same densities, whatever its components' order."""
    starts, alive = starts.copy(), [number for number in np.argsort(-value) if starts[number]]
    centred = log_density[alive] - log_density[alive[:1]]
    inner = centred @ centred.T
    near = inner.diagonal() + inner.diagonal()[:, None] - 2 * inner < SAME
    for rank in reversed(range(len(alive))):
        if near[rank, :rank].any():
            starts[alive[near[rank].argmax()]] += starts[alive[rank]]
            starts[alive[rank]] = 0
    return starts
