"""Data with groups, and the fit that each should have alone."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq


def grouped(sizes, seed=0):
    """Each group has slopes of its own. `z` has gaps."""
    random = np.random.default_rng(seed)
    state = random.permutation(np.repeat(list(sizes), list(sizes.values())))
    slope = pd.Series(random.normal(0.5, 0.5, len(sizes)), list(sizes))[state].to_numpy()
    x, w, z = random.normal(size=(3, len(state)))
    g = random.choice(["a", "b", "c"], len(state))
    eta = slope * x - 0.3 * w + 0.2 * z + 0.4 * (g == "b")
    return pd.DataFrame(
        {
            "state": state,
            "x": x,
            "w": w,
            "z": np.where(random.random(len(state)) < 0.05, np.nan, z),
            "g": g,
            "site": random.integers(0, 60, len(state)),
            "y": (eta + random.logistic(size=len(state)) > 0) * 1,
            "grade": np.digitize(eta + random.logistic(size=len(state)), [-1, 0, 1]),
            "spend": x + w / 2 + 4 * (random.random(len(state)) < 0.4),
            "count": random.poisson(np.exp(eta / 2)),
        }
    )


def written(frame, path, rows=100_000):
    pq.write_table(pa.Table.from_pandas(frame, preserve_index=False), path, row_group_size=rows)
    return path


def assert_close(fit, exact, estimates=0.2, errors=0.03):
    ours, theirs = fit.tidy(), exact.tidy()
    assert fit.document.rows.used == exact.document.rows.used
    assert list(ours.term) == list(theirs.term)
    assert (np.abs(ours.estimate - theirs.estimate) / theirs.std_error).max(skipna=False) < estimates
    assert np.abs(ours.std_error / theirs.std_error - 1).max(skipna=False) < errors


def assert_same(fit, exact):
    assert_close(fit, exact, 1e-4, 1e-5)
