"""Ways to part a sample's rows by their residuals. Labels are (n,), and number the parts from 0."""

import numpy as np

from subfit.arrays import Floats, Ints
from subfit.estimators.mixture.em import WorkingSample

K_MEANS_STEPS = 20
"""In one dimension Lloyd's method has all but settled by then, and EM does the rest."""


def bands(values: Floats, weight: Floats, shares: Floats) -> Ints:
    """Each value's band, when the bands hold these shares of the weight in ascending order."""
    order, labels = np.argsort(values), np.empty(len(values), int)
    edges = np.cumsum(shares)[:-1] / shares.sum() * weight.sum()
    labels[order] = np.searchsorted(edges, np.cumsum(weight[order]))
    return labels


def k_means(values: Floats, weight: Floats, size: int) -> Ints:
    labels = bands(values, weight, np.ones(size))
    for _ in range(K_MEANS_STEPS):
        centres = np.bincount(labels, weight * values, size) / (np.bincount(labels, weight, size) + 1e-300)
        centres.sort()
        labels = np.searchsorted((centres[1:] + centres[:-1]) / 2, values)
    return labels


def crossing(sample: WorkingSample, random: np.random.Generator) -> Floats:
    """1 or -1 by the side of a random plane. Times a residual, it parts two lines that cross there."""
    spread = np.sqrt(sample.gram.diagonal()[sample.columns])
    direction = np.zeros(sample.matrix.width)
    direction[sample.columns] = random.standard_normal(len(spread)) / spread
    along = sample.means(direction)
    return np.where(along > np.median(along), 1.0, -1.0)
