"""The four links, fitted the plain way on explicit matrices of all the rows. It shares no code with subfit.

Each row's likelihood depends on theta only through its margins A theta, one for each way to be wrong. The
parameters are those of `direction: lower`, or of the first class as the reference, in subfit's order.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse
from scipy.optimize import linprog
from scipy.special import expit, log_expit, log_softmax, softmax


def predictors(x, shared, classes):
    """Z, (rows, classes - 1, parameters), for the design x with these columns shared."""
    q = classes - 1
    blocks = [x[:, k, None, None] * (np.ones((q, 1)) if one else np.eye(q)) for k, one in enumerate(shared)]
    return np.concatenate(blocks, axis=2)


def probabilities(family, eta):
    """(rows, classes), from eta of shape (rows, classes - 1)."""
    zero, one = np.zeros((len(eta), 1)), np.ones((len(eta), 1))
    if family == "baseline":
        return softmax(np.hstack([zero, eta]), axis=1)
    if family == "adjacent":
        return softmax(np.hstack([zero, -eta.cumsum(axis=1)]), axis=1)
    if family == "cumulative":
        below, above = np.hstack([zero, expit(eta), one]), np.hstack([one, expit(-eta), zero])
        return np.where(below[:, :-1] < 0.5, np.diff(below, axis=1), -np.diff(above, axis=1))
    return np.hstack([one, expit(-eta).cumprod(axis=1)]) * np.hstack([expit(eta), one])


def draw(family, eta, random):
    below = probabilities(family, eta).cumsum(axis=1)[:, :-1]
    return (random.random((len(eta), 1)) > below).sum(axis=1)


def requirements(family, z, y):
    """A, (rows, m, parameters), and which of its rows exist."""
    rows, q = np.arange(len(y)), z.shape[1]
    padded = np.pad(z, ((0, 0), (1, 1), (0, 0)))
    if family == "cumulative":
        return np.stack([padded[rows, y + 1], -padded[rows, y]], axis=1), np.c_[y < q, y > 0]
    if family == "continuation":
        return z * np.where(np.arange(q) == y[:, None], 1, -1)[..., None], np.arange(q) <= y[:, None]
    logits = padded[:, :-1] if family == "baseline" else -padded[:, :-1].cumsum(axis=1)
    others = np.arange(q) + (np.arange(q) >= y[:, None])
    return logits[rows, y][:, None] - logits[rows[:, None], others], np.ones((len(y), q), bool)


def row_terms(family, margin):
    """Each row's log-likelihood, its gradient in the margins, and minus its Hessian."""
    if family == "continuation":
        miss = expit(-margin)
        return log_expit(margin).sum(axis=1), miss, (miss * expit(margin))[..., None] * np.eye(miss.shape[1])
    if family == "cumulative":
        width = margin.sum(axis=1, keepdims=True)
        if (width <= 0).any():
            return np.full(len(margin), -np.inf), None, None
        value, score, curvature = row_terms("continuation", margin)
        tight = 1 / np.expm1(np.minimum(width, 700))
        return (
            value + np.log(-np.expm1(-width[:, 0])),
            score + tight,
            curvature + (tight * (1 + tight))[..., None],
        )
    shares = softmax(np.hstack([np.zeros((len(margin), 1)), -margin]), axis=1)
    rest = shares @ (1 - np.eye(shares.shape[1]))  # 1 - share, without cancellation
    curvature = -shares[:, 1:, None] * shares[:, None, 1:]
    np.einsum("njj->nj", curvature)[:] = (shares * rest)[:, 1:]
    return -np.logaddexp(0, np.logaddexp.reduce(-margin, axis=1)), shares[:, 1:], curvature


@dataclass
class Maximum:
    theta: np.ndarray
    log_likelihood: float
    covariance: np.ndarray
    robust: np.ndarray


def maximum(family, a, live, weight, start, survey=False):
    """Newton's method, in a basis that each step makes orthonormal again, until nothing moves."""
    flat, ends = a.reshape(-1, a.shape[2]), np.where(live, 0, np.inf)
    scale = np.linalg.norm(a[live], axis=0)
    _, factor, order = linalg.qr(a[live] / scale.clip(1e-300), mode="economic", pivoting=True)
    rank = np.count_nonzero(np.abs(factor.diagonal()) > 1e-13)
    basis = np.zeros((a.shape[2], rank))
    basis[order[:rank]] = np.linalg.inv(factor[:rank, :rank]) / scale[order[:rank], None]
    theta, margin = start, a @ start + ends
    for _ in range(300):
        value, score, curvature = row_terms(family, margin)
        for _ in range(2):
            columns = (flat @ basis).reshape(*live.shape, rank) * live[..., None]
            bent = (curvature @ columns) * weight[:, None, None]
            root = np.linalg.cholesky(columns.reshape(len(flat), rank).T @ bent.reshape(len(flat), rank))
            change = np.linalg.inv(root).T
            basis, columns = basis @ change, columns @ change
            if np.linalg.cond(root) < 100 if rank else True:
                break
        scores = np.einsum("nm,nmd->nd", score, columns)
        step = weight @ scores
        move = columns @ step
        if np.abs(move * (score > 1e-200)).max() < 1e-6:
            spread = (scores * (weight if survey else weight**0.5)[:, None]) @ basis.T
            return Maximum(theta + basis @ step, weight @ value, basis @ basis.T, spread.T @ spread)
        while weight @ row_terms(family, margin + move)[0] < weight @ value * (1 + 1e-12):
            step, move = step / 2, move / 2
        theta, margin = theta + basis @ step, margin + move
    raise AssertionError("the oracle did not converge")


def strict_rows(rows):
    """The linear programme: which rows some direction makes positive, and such a direction."""
    count, width = rows.shape
    found = linprog(
        np.r_[np.zeros(width), -np.ones(count)],
        sparse.hstack([-rows, sparse.eye_array(count)]),
        np.zeros(count),
        bounds=[(None, None)] * width + [(0, 1)] * count,
    )
    return found.x[width:] > 0.5, found.x[:width]


@dataclass
class Limit:
    """The limiting model of a design of full rank."""

    family: str
    rows: np.ndarray
    null_space: np.ndarray
    direction: np.ndarray
    fit: Maximum

    @classmethod
    def of(cls, family, z, y, weight, start):
        a, live = requirements(family, z, y)
        strict, direction = strict_rows(a[live])
        rows = a[live]
        live[live.copy()] = ~strict
        null_space = linalg.null_space(np.vstack([0 * direction, a[live]]), 1e-10)
        return cls(family, rows, null_space, direction, maximum(family, a, live, weight, start))

    @property
    def separated(self):
        return np.abs(self.null_space).max(axis=1, initial=0) > 1e-8

    def predict(self, z):
        """NaN where two directions give a class different shares, or all give one invalid distribution.

        Infinite where none that was tried gives a distribution, which leaves the answer to the product.
        """
        classes = range(z.shape[1] + 1)
        asked = np.vstack([requirements(self.family, z, np.full(len(z), y))[0] for y in classes])
        asked = np.unique((asked.reshape(-1, z.shape[2]) @ self.null_space).round(9), axis=0)
        cone, directions = self.rows @ self.null_space, [self.direction]
        for each in asked[asked.any(axis=1)]:
            found = linprog(each, -cone.round(12), np.zeros(len(cone)), bounds=(-1, 1))
            directions.append(self.direction + 1e4 * self.null_space @ found.x)
        far = np.array([probabilities(self.family, z @ (self.fit.theta + 300 * d)) for d in directions])
        valid = (far > -1e-9).all(axis=2, keepdims=True)
        if self.family == "cumulative":  # a cut that some direction moves is left finite by almost none
            moves = np.abs([z @ d for d in directions]) > 1e-6
            valid &= (moves == moves.any(axis=0)).all(axis=2, keepdims=True)
        low, high = np.where(valid, far, 2).min(axis=0), np.where(valid, far, -2).max(axis=0)
        found = np.where(np.abs(high - low) < 1e-5, low, np.nan)
        found[~valid.any(axis=(0, 2)) & (np.ptp(far, axis=0) > 1e-5).any(axis=1)] = np.inf
        return found


def even_start(family, classes, parameters):
    """Zeros, but for cumulative cuts, which must ascend."""
    start = np.zeros(parameters)
    start[: classes - 1] = (np.arange(classes - 1) - classes / 2 + 1) * (family == "cumulative")
    return start


def supremum(x, counts):
    """Of the baseline log-likelihood, for each row of x's counts of the classes, separated or not.

    Newton's step is a least-squares fit on the rows, which keeps the digits that the information loses.
    """
    classes, totals = counts.shape[1], counts.sum(axis=1, keepdims=True)
    eta = np.zeros(counts.shape)

    def value(eta):
        return np.sum(counts * log_softmax(eta, axis=1))

    for _ in range(300):
        shares = softmax(eta, axis=1).clip(1e-30)
        root = np.sqrt(totals * shares)
        rows = np.einsum("nk,nkj,np->nkjp", root, np.eye(classes) - shares[:, None], x)[:, :, :-1]
        rows = rows.reshape(eta.size, -1)
        scale = np.linalg.norm(rows, axis=0)
        step = np.linalg.lstsq(rows / scale, ((counts - totals * shares) / root).ravel(), 1e-13)[0] / scale
        move = np.pad(x @ step.reshape(classes - 1, -1).T, ((0, 0), (0, 1)))
        eta = max((eta + move / 2**k for k in range(30)), key=value)
    return value(eta)
