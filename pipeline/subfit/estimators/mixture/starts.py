"""Starting points for EM. Each kind suits one way in which components can differ."""

from collections.abc import Callable
from itertools import cycle, islice

import numpy as np

from subfit.arrays import Floats, Ints
from subfit.estimators.mixture.em import WorkingSample
from subfit.estimators.mixture.moves import grown, random_lines
from subfit.estimators.mixture.partitions import bands, crossing, k_means

LEAST_BAND = 0.005
"""Of the rows, so that a random band is not empty."""


def draw_starts(
    sample: WorkingSample, size: int, count: int, parents: Floats, random: np.random.Generator, *, first: bool
) -> list[Floats]:
    """`count` points, of which up to half grow from the smaller `parents`.

    The `first` draw begins with two that are not random, the paper's and even bands. To repeat them
    would be no new evidence.
    """
    residual, weight = sample.rows.response, sample.rows.weight

    def parted(labels: Ints) -> Floats:
        return sample.fit((labels == np.arange(size)[:, None]).astype(float))

    def cut(values: Floats) -> Floats:
        """Bands of random sizes, often with a small one."""
        shares = random.dirichlet(np.full(size, random.choice([0.5, 3.0])))
        return parted(bands(values, weight, shares + LEAST_BAND))

    fixed: list[Callable[[], Floats]] = [
        lambda: parted(k_means(sample.response, weight, size)),
        lambda: parted(bands(residual, weight, np.ones(size))),
    ]
    varied: list[Callable[[], Floats]] = [
        lambda: cut(residual),
        lambda: random_lines(sample, size, random),
        lambda: cut(residual * crossing(sample, random)),
        lambda: random_lines(sample, size, random),
        lambda: cut(np.abs(residual)),
        lambda: parted(random.integers(size, size=len(sample))),
    ]
    inherited = grown(sample, parents, count // 2, random) if len(parents) else []
    kinds = [*(fixed if first else []), *islice(cycle(varied), count)][: count - len(inherited)]
    return [*(kind() for kind in kinds), *inherited]
