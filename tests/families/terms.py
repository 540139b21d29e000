"""A family's compiled terms for any eta, and its log density as a textbook writes it."""

from types import SimpleNamespace

import numpy as np
from scipy.special import expit, logsumexp, softmax
from scipy.stats import norm

from subfit.compiled import TILE, compiled, run
from subfit.families.base import SCRATCH, Terms


@compiled
def _call(derivatives, terms, settings):
    derivatives(terms, settings)
    return 0


def derivatives(family, eta, response, trials=1):
    """With `log_density` (n), `score` (q, n), `curvature` (n, q, q), and the flags."""
    (size, rows), pairs = eta.shape, family.couplings
    padded = np.pad(
        np.vstack([eta, np.broadcast_to(trials, rows), response]), ((0, 0), (0, -rows % TILE)), mode="edge"
    )
    tiles = []
    for given in np.hsplit(padded, padded.shape[1] // TILE):
        heights = [(), (size,), (size,), (len(pairs),), (), (), (size + SCRATCH,)]
        tiles.append(Terms(given[:-2].copy(), *given[-2:].copy(), *(np.zeros((*h, TILE)) for h in heights)))
        run(_call, family.derivatives, tiles[-1], np.array(family.settings, float))
    terms = Terms(*(np.concatenate(parts, axis=-1)[..., :rows] for parts in zip(*tiles, strict=True)))
    curvature = terms.diagonal.T[:, None] * np.eye(size)
    for (j, k), entry in zip(pairs, terms.coupling, strict=True):
        curvature[:, j, k] = curvature[:, k, j] = entry
    return SimpleNamespace(**terms._asdict(), curvature=curvature)


def log_density(name, eta, response, unit=1.0):
    ones, size = np.ones((1, eta.shape[1])), (len(eta) + 1) // 3
    match name:
        case "baseline":
            shares = softmax(np.vstack([eta, 0 * ones]), axis=0)
        case "cumulative":
            shares = np.diff(np.vstack([0 * ones, expit(eta), ones]), axis=0)
        case "adjacent":
            shares = softmax(-np.vstack([0 * ones, eta]).cumsum(axis=0), axis=0)
        case "continuation":
            shares = np.vstack([ones, expit(-eta)]).cumprod(axis=0) * np.vstack([expit(eta), ones])
        case "mixture":
            each = norm.logpdf(response, unit * eta[:size], unit * np.exp(eta[size : 2 * size]))
            return logsumexp(each, axis=0, b=softmax(np.vstack([eta[2 * size :], 0 * ones]), axis=0))
    return np.log(shares[response, np.arange(len(response))])
