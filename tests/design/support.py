"""Small data, and the steps from a table and a formula to a design matrix."""

from functools import reduce
from operator import add

import numpy as np
import pandas as pd
import pyarrow as pa

from subfit.design.encoding.design import Variables, build_design
from subfit.design.encoding.rows import Rows
from subfit.design.formula.parse import parse_formula
from subfit.families import FAMILIES
from subfit.numerics.matrix import Matrix
from subfit_io.filter.syntax import time_columns
from subfit_io.formats import open_source


def frame(rows=400):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "y": rng.integers(0, 3, rows),
            "x": rng.uniform(1, 9, rows),
            "z": rng.normal(size=rows),
            "k": rng.integers(8, 12, rows),
            "flag": rng.random(rows) < 0.5,
            "a": rng.choice(["p", "Q", "r"], rows),
            "b": rng.choice(["no", "yes"], rows),
            "g": rng.choice(list("abcdefghi"), rows),
            "unit price": rng.uniform(1, 2, rows),
        }
    )


def source_of(data, filter=None):
    return open_source(pa.table(data), filter)


def batches(data, columns, filter=None):
    """Three or so, to exercise the merging."""
    rows = max(150, len(data) // 3)
    return [batch for block in source_of(data, filter).blocks for batch in block.batches(columns, rows)]


def design_of(data, text, *, categorical=True, weights=None, levels=None, ordinal=False, **keys):
    source, exclude = source_of(data), [weights] if weights else []
    formula = parse_formula(text, source.schema, exclude=exclude, times=time_columns(source), **keys)
    variables = Variables(
        formula, FAMILIES["cumulative" if ordinal else "baseline" if categorical else "mixture"], weights
    )
    counts = reduce(add, (variables.count(batch, True) for batch in batches(data, variables.columns)))
    return build_design(variables, counts, levels=levels)


def encode(design, data, filter=None):
    rows, tallies = zip(
        *map(Matrix(design).encode, batches(data, design.variables.columns, filter)), strict=True
    )
    return Rows.join(rows), reduce(add, tallies)


def names(design):
    return [column.name for column in design.columns]


def matrix(design, rows):
    """The whole design matrix, one row a row, with the coded terms spelt out."""
    full = np.full((len(design.columns), len(rows)), np.nan)
    full[design.dense] = rows.dense
    for run, codes in zip(design.coded, rows.codes, strict=True):
        full[run] = codes == np.arange(1, run.stop - run.start + 1)[:, None]
    return full.T
