"""Starting points for EM. Each kind suits one way in which components can differ."""

from collections.abc import Callable
from itertools import cycle, islice

import numpy as np

from subfit.arrays import Floats, Ints
from subfit.estimators.mixture.em import WorkingSample

K_MEANS_STEPS = 20
LEAST_SIGMA = 0.03
"""Of a random line's component, as a share of the residual's spread."""


def draw_starts(
    sample: WorkingSample, size: int, count: int, parent: Floats | None, random: np.random.Generator
) -> Floats:
    """`count` points, of which the first is the paper's. `parent` has one component fewer."""
    residual = sample.rows.response

    def cut(values: Floats, parts: int = size) -> Ints:
        """Bands of random sizes, often with a small one."""
        shares = random.dirichlet(np.full(parts, random.choice([0.5, 3.0])))
        return _bands(values, sample.rows.weight, shares + 0.005)

    def crossing() -> Floats:
        """Positive on one of two lines that cross in a random direction, and negative on the other."""
        spread = np.sqrt(sample.gram.diagonal()[sample.columns])
        direction = np.zeros(sample.matrix.width)
        direction[sample.columns] = random.standard_normal(len(spread)) / spread
        along = sample.means(direction)
        return np.asarray(np.sign(along - np.median(along)))

    def split() -> Floats:
        assert parent is not None
        (member,), (standardized,), _ = sample.expect(parent[None])
        which = random.integers(size - 1)
        within = standardized[which]
        values = (within, within, np.abs(within), within * crossing())[random.integers(4)]
        share = random.choice([0.02, 0.15, 0.5, 0.85, 0.98])
        side = _bands(values, sample.rows.weight * member[which], np.array([share, 1 - share]))
        member = np.vstack([member, member[which] * side])
        member[which] *= 1 - side
        return sample.fit(member[None])

    def lines() -> Floats:
        few = len(sample.columns) + 1
        member = np.zeros((1, size, len(residual)))
        np.put_along_axis(member, random.integers(len(residual), size=(1, size, few)), 1, axis=-1)
        point = sample.fit(member)
        point[..., -2], point[..., -1] = random.uniform(np.log(LEAST_SIGMA), 0, size), -np.log(size)
        return point

    def parted(labels: Ints) -> Floats:
        return sample.fit((labels == np.arange(size)[:, None])[None].astype(float))

    first: list[Callable[[], Floats]] = [
        lambda: parted(_k_means(sample.response, sample.rows.weight, size)),
        lambda: parted(_bands(residual, sample.rows.weight, np.ones(size))),
    ]
    varied: list[Callable[[], Floats]] = [
        split,
        lambda: parted(cut(residual)),
        lines,
        split,
        lambda: parted(cut(residual * crossing())),
        lines,
        split,
        lambda: parted(cut(np.abs(residual))),
        lambda: parted(random.integers(size, size=len(residual))),
    ]
    usable = [kind for kind in varied if parent is not None or kind is not split]
    return np.concatenate([kind() for kind in [*first, *islice(cycle(usable), count)][:count]])


def _bands(values: Floats, weight: Floats, shares: Floats) -> Ints:
    """Each value's band, when the bands hold these shares of the weight in ascending order."""
    order, labels = np.argsort(values), np.empty(len(values), int)
    edges = np.cumsum(shares)[:-1] / shares.sum() * weight.sum()
    labels[order] = np.searchsorted(edges, np.cumsum(weight[order]))
    return labels


def _k_means(values: Floats, weight: Floats, size: int) -> Ints:
    labels = _bands(values, weight, np.ones(size))
    for _ in range(K_MEANS_STEPS):
        centres = np.bincount(labels, weight * values, size) / (np.bincount(labels, weight, size) + 1e-300)
        centres.sort()
        labels = np.searchsorted((centres[1:] + centres[:-1]) / 2, values)
    return labels
