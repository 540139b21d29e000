"""Seeded tables, and fits of them under each method."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import subfit
from subfit.families import categorical
from tests.support import assert_same, column

METHODS = ["exact", "corrected", "two_step"]
SAMPLE = 20_000


def classes_for(index, family="cumulative", cuts=(-0.8, 0.9), seed=0):
    """Classes drawn from the link, with this linear predictor added to each cut."""
    eta = np.asarray(cuts, float)[:, None] + index
    below = np.cumsum(categorical(family, len(cuts) + 1).probabilities(eta), axis=0)[:-1]
    return (np.random.default_rng([seed, 99]).random(len(index)) > below).sum(axis=0)


def clean(rows=150_000, family="cumulative", seed=0):
    """Columns a and b, a factor g, and three classes y."""
    random = np.random.default_rng(seed)
    a, b, g = random.normal(size=rows), random.normal(size=rows), random.integers(3, size=rows)
    y = classes_for(0.8 * a - 0.5 * b + 0.3 * g, family, seed=seed)
    return {"y": y, "a": a, "b": b, "g": np.array(["u", "v", "w"])[g]}


def saved(columns, path, row_group=100_000):
    pq.write_table(pa.table(columns), path, row_group_size=row_group)
    return path


def fit(data, formula="y ~ a + b + g", method="exact", family="cumulative", **keys):
    """A fit that subsamples, unless its method is exact."""
    sized = {} if method == "exact" else {"sample_size": SAMPLE}
    data = pa.table(data) if isinstance(data, dict) else data
    return subfit.fit(data, formula, family=family, method=method, **{**sized, **keys})


def assert_matches(result, truth, method):
    """The same fit, as closely as the method promises; and by that method."""
    document = result.to_dict()
    assert document["method_used"] == method
    if method == "exact":
        return assert_same(result, truth)
    assert 0 < document["sample"]["size"] < document["rows"]["used"]
    if method == "corrected":
        return assert_same(result, truth, within=0.2, errors=0.03)
    assert [c["status"] for c in document["coefficients"]] == [
        c["status"] for c in truth.to_dict()["coefficients"]
    ]
    gap = np.abs(column(result, "estimate") - column(truth, "estimate"))
    assert not (gap > 4.5 * column(result, "subsampling_error") + 1e-4 * column(truth, "std_error")).any()
