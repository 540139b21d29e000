"""Clustered data, and their covariance by its definition."""

from functools import cache

import numpy as np
import pandas as pd
from scipy.special import logit, ndtr

from tests.support import FLIGHTS, assert_close, column


@cache
def flights():
    """Every 40th flight, with made-up weights. A few lack a delay, and so does all of month 3 at LGA."""
    frame = pd.read_parquet(FLIGHTS).iloc[::40].reset_index(drop=True)
    delay = frame.delay.mask((frame.month == 3) & (frame.origin == "LGA"))
    return frame.assign(
        delay=delay,
        late=(~delay.isin(["early", "on_time"])).astype(float).mask(delay.isna()),
        weight=(1 + frame.month % 4 + frame.distance / 1000) * ((frame.month != 7) | (frame.origin != "EWR")),
        count=1 + frame.hour % 3,
    )


def clustered(cluster, seed=0):
    """Yes or no, where both x and the errors are correlated in clusters. The logit of y is 0.3 + 0.5 x."""
    rng, rows, size = np.random.default_rng(seed), len(cluster), cluster.max() + 1
    x, error = (rng.normal(size=(2, size))[:, cluster] + rng.normal(size=(2, rows))) * 0.5**0.5
    return pd.DataFrame({"y": (logit(ndtr(error)) < 0.3 + 0.5 * x).astype(int), "x": x, "cluster": cluster})


def meat(scores, frame, clusters=(), strata=None):
    """From each row's weighted score, (n, d)."""

    def one_way(scores, labels):
        totals = pd.DataFrame(scores).groupby(labels).sum().to_numpy()
        return np.cov(totals.T) * len(totals)

    ways = [frame[name].to_numpy() for name in clusters]
    if strata:
        units = ways[0] if ways else np.arange(len(frame))
        return sum(one_way(scores[rows], units[rows]) for rows in frame.groupby(strata).indices.values())
    return sum(one_way(scores, each) for each in ways) - (one_way(scores, ways) if ways[1:] else 0)


def logistic_covariance(frame, columns=("x",), **design):
    x, beta = np.column_stack([np.ones(len(frame)), frame[list(columns)]]), np.zeros(1 + len(columns))
    for _ in range(8):
        p = 1 / (1 + np.exp(-x @ beta))
        bread, scores = np.linalg.inv(x.T * (p * (1 - p)) @ x), x * (frame.y.to_numpy() - p)[:, None]
        beta += bread @ scores.sum(axis=0)
    return bread @ meat(scores, frame, **design) @ bread


def assert_errors(result, covariance, within):
    truth = np.sqrt(np.diagonal(covariance))
    assert_close(column(result, "std_error"), truth, within * truth)


def warned(result):
    return {notice.code: notice for notice in result.document.warnings}
