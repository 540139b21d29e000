"""Seeded tables, and fits of them under each method."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import subfit
from subfit.families import FAMILIES
from tests.support import assert_close, assert_same, column, paired

LINKS = ["baseline", "cumulative", "adjacent", "continuation"]
METHODS = ["exact", "corrected", "two_step"]
SAMPLE = 20_000


def link(name, classes):
    """The family in the papers' convention."""
    return FAMILIES[name].build({"reference": classes - 1, "direction": "lower"}, classes)


def classes_for(index, family="cumulative", cuts=(-0.8, 0.9), seed=0):
    """Classes drawn from the link, with this linear predictor added to each cut."""
    eta = np.asarray(cuts, float)[:, None] + index
    below = np.cumsum(link(family, len(cuts) + 1).outcomes(eta), axis=0)[:-1]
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


def assert_matches(result, truth, method, ordinary=None):
    """The same fit, as closely as the method promises; and by that method."""
    document = result.to_dict()
    assert document["method_used"] == method
    if method == "exact":
        return assert_same(result, truth)
    assert 0 < document["sample"]["size"] < document["rows"]["used"]
    if method == "corrected":
        return assert_same(result, truth, within=0.2, errors=0.03)
    both = paired(result, truth)
    scale = both("std_error")[1]
    # Where far-out rows pin a slope, a subsample is as good as it would be on the `ordinary` rows.
    usual = scale if ordinary is None else np.maximum(scale, column(ordinary, "std_error"))
    assert_two_step(document, *both("estimate"), both("subsampling_error")[0], usual, scale)


def assert_two_step(document, estimate, truth, claimed, usual, scale):
    """Within a bound that the fit has no say in, and also within the error that it claims.

    A fifth of the sample is uniform, so it is at worst sqrt(5 N / n) full-data standard errors off.
    """
    worst = (5 * document["rows"]["weight_sum"] / document["sample"]["size"]) ** 0.5 * usual
    assert_close(estimate, truth, 4.5 * np.minimum(claimed, worst) + 1e-4 * scale)
