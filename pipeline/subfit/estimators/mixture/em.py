"""Weighted EM for many mixtures of regressions at once, on rows in memory.

A *point* is a (K, p + 2) array: each component's coefficients b_k, log sigma_k and log proportion.
S points are stacked on a first axis. With row weights w_i, one step is

    E:  r_ik = p_k N(y_i; x_i'b_k, sigma_k^2) / f_i,  where the density f_i makes them sum to 1,
    M:  b_k by least squares with weights w_i r_ik,  sigma_k^2 its mean squared residual,
        p_k = sum_i w_i r_ik / n.

The response y is the standardized least-squares residual, so that a coefficient of which a
component's rows say nothing rests at its least-squares value.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from subfit.arrays import Floats, Ints
from subfit.design.encoding.rows import Rows
from subfit.estimators.mixture.regularity import Degeneracy, Regularity, narrow
from subfit.families.mixture.normal import posterior
from subfit.numerics.linear import relations
from subfit.numerics.matrix import Matrix

RIDGE = 1e-8
"""Each component holds this share of every row, so its line is defined on levels that it has lost."""
DEPENDENT = 1e-9
"""A column with less than this share of its own would be lost under the ridge's rounding."""
AT_REST = 0.01
"""A cycle that gains less log-likelihood than this is a point's last: it is far inside a standard error."""
PATIENCE = 10
"""A point also stops if this many more cycles like its last would not bring it among the best."""
SAME = 0.2
"""Points are one if their rows' log densities differ by less than this, summed in squares. That sum is
their squared distance in standard errors."""
LONGEST_LEAP = 16.0
"""In EM steps. A longer extrapolation seldom lands uphill."""
TINY = 1e-100
"""Keeps the logarithms of an empty or collapsed component finite until it is discarded."""

# Sizes that affect only speed and memory.
CHUNK_VALUES = 1 << 15
"""Memberships computed at a time: few enough to stay in cache."""
STORED_PAIRS, STORED_VALUES = 400, 1 << 22
"""Within these, products of pairs of columns are stored, and one matrix product gives all the Grams."""


@dataclass(frozen=True)
class WorkingSample:
    """The rows that EM runs on. Their response is the residual, and their weights average 1."""

    matrix: Matrix
    rows: Rows
    response: Floats
    """In the same unit, but before the least-squares line was taken off."""
    allowed: Ints
    """The columns that may have a coefficient."""
    regularity: Regularity
    index: Ints
    """Of its rows in the pilot."""

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def gram(self) -> Floats:
        return self.matrix.gram(self.rows, self.rows.weight)

    @cached_property
    def columns(self) -> Ints:
        """The allowed columns that these rows can tell apart."""
        gram = self.gram[np.ix_(self.allowed, self.allowed)]
        return self.allowed[relations(gram, DEPENDENT)[0]]

    @cached_property
    def _ridge(self) -> Floats:
        return np.asarray(RIDGE * self.gram[np.ix_(self.columns, self.columns)])

    @cached_property
    def _expanded(self) -> tuple[Floats, Floats, Ints] | None:
        """X; the products of pairs of `columns`, after a row of zeros; and each Gram cell's row there."""
        sizes = self.matrix.gram(replace(self.rows, dense=np.abs(self.rows.dense)), self.rows.weight)
        left, right = np.nonzero(np.triu(sizes[np.ix_(self.columns, self.columns)]))
        if len(left) > min(STORED_PAIRS, STORED_VALUES / len(self)):
            return None
        x = np.ascontiguousarray(self.matrix.times(np.eye(self.matrix.width), self.rows))
        cells = np.zeros((len(self.columns),) * 2, int)
        cells[left, right] = cells[right, left] = 1 + np.arange(len(left))
        return x, np.vstack([np.zeros(len(self)), x[self.columns[left]] * x[self.columns[right]]]), cells

    def means(self, coefficients: Floats) -> Floats:
        """x_i'b, (..., n), for coefficients (..., p)."""
        lines = coefficients.reshape(-1, self.matrix.width)
        flat = lines @ self._expanded[0] if self._expanded else self.matrix.times(lines, self.rows)
        return flat.reshape(*coefficients.shape[:-1], len(self))

    def lines(self, weight: Floats, response: Floats) -> Floats:
        """Least-squares coefficients (m, p), for each of the m rows of weights."""
        if self._expanded:
            x, products, cells = self._expanded
            grams, moments = (weight @ products.T)[:, cells], (weight * response) @ x.T
        else:
            square = np.ix_(self.columns, self.columns)
            grams = np.stack([self.matrix.gram(self.rows, each)[square] for each in weight])
            moments = self.matrix.cross(weight * response, self.rows)
        lines = np.zeros_like(moments)
        lines[:, self.columns] = np.linalg.solve(grams + self._ridge, moments[:, self.columns, None])[..., 0]
        return lines

    def expect(self, points: Floats) -> tuple[Floats, Floats, Floats]:
        """The E step: memberships and standardized residuals, (S, K, n), and log densities, (S, n)."""
        means = self.means(points[..., :-2])
        return posterior(means, *scales(points), self.rows.response)

    def fit(self, member: Floats) -> Floats:
        """The M step: the points that best fit these memberships, (S, K, n)."""
        weight = member.reshape(-1, len(self)) * self.rows.weight
        points = np.empty((len(weight), self.matrix.width + 2))
        points[:, :-2] = lines = self.lines(weight, self.rows.response)
        residual = self.means(lines)
        residual -= self.rows.response
        mass = weight.sum(axis=1) + TINY
        points[:, -2] = np.log(np.vecdot(weight, np.square(residual, out=residual)) / mass + TINY) / 2
        points[:, -1] = np.log(mass / len(self))
        return points.reshape(*member.shape[:-1], -1)

    def step(self, points: Floats) -> tuple[Floats, Floats, Floats]:
        """The points after one EM step; and before it, their log densities and each component's rows."""
        found, chunk = [], max(1, CHUNK_VALUES // (points.shape[1] * len(self)))
        for start in range(0, len(points), chunk):
            member, _, log_density = self.expect(points[start : start + chunk])
            found.append((self.fit(member), log_density, member.sum(axis=-1)))
        moved, log_density, held = map(np.concatenate, zip(*found, strict=True))
        return moved, log_density, held

    def degeneracy(self, point: Floats) -> Degeneracy | None:
        """Why one point's components make it no fit of these rows."""
        return self.regularity.by_rows(
            scales(point)[0], self.expect(point)[0], self.rows.weight, self.response
        )

    def length(self, change: Floats) -> Floats:
        """The size of each change of a point, free of the columns' units."""
        lines = change[..., :-2]
        squared = ((lines @ self.gram) * lines).sum(axis=(1, 2)) / len(self)
        return np.asarray(np.sqrt(np.abs(squared) + np.square(change[..., -2:]).sum(axis=(1, 2))))


def scales(points: Floats) -> tuple[Floats, Floats]:
    """Sigmas and proportions, (..., K). The bound keeps a wild extrapolation's squares finite."""
    bounded = np.exp(np.clip(points[..., -2:], -60, 60))
    return bounded[..., 0], bounded[..., 1] / bounded[..., 1].sum(axis=-1, keepdims=True)


@dataclass(frozen=True, eq=False)
class Failure:
    """Where some starts were given up, and why."""

    reason: Degeneracy
    point: Floats
    starts: int


@dataclass(frozen=True)
class Iterates:
    """Distinct points, best first; how many starts led to each; and what became of the others."""

    points: Floats
    starts: Ints
    failures: tuple[Failure, ...] = ()

    @classmethod
    def of(cls, points: Sequence[Floats], starts: int = 1) -> "Iterates":
        """Points that each count as so many starts. Those of a move count as none."""
        return cls(np.array(points), np.full(len(points), starts))

    def best(self, count: int) -> "Iterates":
        return replace(self, points=self.points[:count], starts=self.starts[:count])

    def retried(self, larger: WorkingSample, count: int) -> "Iterates":
        """With those of the points that failed for too few rows that a larger sample likes best."""
        short = [each for each in self.failures if each.reason is Degeneracy.FEW_ROWS]
        short.sort(key=lambda each: -larger.expect(each.point)[2] @ larger.rows.weight)
        chosen = short[:count]
        return Iterates(
            np.array([*self.points, *(each.point for each in chosen)]),
            np.array([*self.starts, *(each.starts for each in chosen)], int),
            tuple(each for each in self.failures if each not in chosen),
        )

    def moved(self, number: int, points: Sequence[Floats]) -> "Iterates":
        """With a point replaced, if there is one to replace it. Its starts then count as one arrival."""
        moved, starts = self.points.copy(), self.starts.copy()
        for point in points:
            moved[number], starts[number] = point, min(starts[number], 1)
        return replace(self, points=moved, starts=starts)


def climb(sample: WorkingSample, iterates: Iterates, cycles: int, keep: int) -> Iterates:
    """EM, for as long as a point may be among the best `keep`. Merges and discards points on the way."""
    points, starts, failures = iterates.points.copy(), iterates.starts.copy(), list(iterates.failures)
    value, log_density = np.full(len(points), -np.inf), np.zeros((len(points), len(sample)))
    gain, moving, order = np.zeros(len(points)), np.arange(len(points)), np.arange(0)
    alive, regularity, weight = np.ones(len(points), bool), sample.regularity, sample.rows.weight
    for left in reversed(range(cycles)):
        if not moving.size:
            break
        points[moving], log_density[moving], held = _cycle(sample, points[moving])
        gain[moving] = log_density[moving] @ weight - value[moving]
        value[moving] = log_density[moving] @ weight
        sigma = scales(points[moving])[0]
        # A narrow component may yet earn its place, so only a point that has finished is judged on that.
        finished = (gain[moving] <= AT_REST) | (not left)
        suspect = regularity.degenerate(sigma, held) | (finished & narrow(sigma, held).any(axis=1))
        for number in moving[suspect]:
            if reason := sample.degeneracy(points[number]):
                failures.append(Failure(reason, points[number], int(starts[number])))
                alive[number] = False
        order = np.array([number for number in np.argsort(-value) if alive[number]], int)
        for number, better in meetings(order, log_density[order] * np.sqrt(weight)):
            starts[better] += starts[number]
            alive[number] = False
        order = order[alive[order]]
        bar = value[order[:keep]].min(initial=np.inf)
        moving = np.flatnonzero(alive & (gain > AT_REST) & (value + PATIENCE * gain >= bar))
    return Iterates(points[order], starts[order], tuple(failures))


def _cycle(sample: WorkingSample, points: Floats) -> tuple[Floats, Floats, Floats]:
    """Two steps, then one from where they lead, unless that is downhill (Varadhan and Roland's SQUAREM)."""
    once = sample.step(points)[0]
    plain = sample.step(once)
    first, bend = once - points, plain[0] - 2 * once + points
    leap = np.clip(sample.length(first) / (sample.length(bend) + TINY), 1, LONGEST_LEAP)[:, None, None]
    bold = sample.step(points + 2 * leap * first + leap**2 * bend)
    worse = ~((bold[1] - plain[1]) @ sample.rows.weight >= 0)
    for ours, theirs in zip(bold, plain, strict=True):
        ours[worse] = theirs[worse]
    return bold


def meetings(order: Ints, log_density: Floats) -> list[tuple[int, int]]:
    """Worst first, each point that has the densities of a better one, whatever its components' order."""
    centred = log_density - log_density[:1]
    inner = centred @ centred.T
    near = np.tril(inner.diagonal() + inner.diagonal()[:, None] - 2 * inner < SAME, -1)
    return [(order[rank], order[near[rank].argmax()]) for rank in np.flatnonzero(near.any(axis=1))[::-1]]
