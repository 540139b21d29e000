"""Files as other programs write them."""

import csv
import math

import dask.dataframe as dd
import duckdb
import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pytest

from subfit_io.errors import DataError
from subfit_io.formats import open_source
from tests.io.reading import batches, carried, labels, numbers
from tests.support import SHARED, needs_shared

TABLE = {
    "x": [0.5, 1.5, 2.5, 3.5],
    "g": ["a b", "é&ü", None, "a b"],
    "k": [10, 2, 2, 10],
    "b": [True, False] * 2,
}
APACHE = SHARED / "parquet-testing"
BROKEN = ("corrupt-checksum", "incorrect_map_schema")


def by_pandas(frame, path, keys):
    frame.set_axis([9, 3, 4, 1]).to_parquet(path, partition_cols=keys or None)


def by_polars(frame, path, keys):
    pl.from_pandas(frame).write_parquet(path, partition_by=keys or None)


def by_duckdb(frame, path, keys):
    duckdb.from_df(frame).write_parquet(str(path), partition_by=keys or None)


def by_dask(frame, path, keys):
    dd.from_pandas(frame, 2).to_parquet(path, partition_on=keys or None, write_metadata_file=True)


@pytest.mark.parametrize("keys", [[], ["k", "g", "b"]])
@pytest.mark.parametrize("writer", [by_pandas, by_polars, by_duckdb, by_dask])
def test_each_writer_gives_the_same_table(tmp_path, writer, keys):
    writer(pd.DataFrame(TABLE), tmp_path / "out", keys)
    source = open_source(tmp_path / "out")
    assert source.schema == {"x": "number", "g": "text", "k": "number", "b": "boolean"}
    rows = zip(*(labels(source, name) for name in TABLE), strict=True)
    assert sorted(rows) == list(zip(*TABLE.values(), strict=True))
    assert sorted(numbers(open_source(tmp_path / "out", "k == 2 and g != 'a b'"), "x")) == [1.5]


def test_a_named_index_is_no_predictor_but_can_be_carried(tmp_path):
    pd.DataFrame(TABLE).set_index("k").to_parquet(tmp_path / "a")
    source = open_source(tmp_path / "a", "k > 5")
    assert list(source.schema) == ["x", "g", "b"]
    assert carried(source, "k") == [10, 10]


def as_label(value):
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if value is None or isinstance(value, str | int):
        return value
    return None if math.isnan(value) else float(value)


@needs_shared
@pytest.mark.parametrize("path", sorted(APACHE.glob("*.parquet")), ids=lambda path: path.stem)
def test_apache_files(path):
    if path.stem == "column_chunk_key_value_metadata":
        with pytest.raises(DataError, match="no rows"):
            open_source(path)
    elif path.stem.endswith(BROKEN):
        with pytest.raises(DataError, match=path.name):
            source = open_source(path)
            list(batches(source, list(source.schema)))
    else:
        source, truth = open_source(path), pq.read_table(path)
        assert source.rows == truth.num_rows
        for name, kind in source.schema.items():
            if kind == "other":
                assert sum(len(batch.arrow(name)) for batch in batches(source, [name])) == truth.num_rows
                continue
            expected = list(map(as_label, truth[name].to_pylist()))
            assert labels(source, name) == expected
            if kind != "text":
                assert numbers(source, name) == expected


@needs_shared
@pytest.mark.parametrize("path", sorted(APACHE.glob("*_expect.csv")), ids=lambda path: path.stem)
def test_apache_expected_values(path):
    source = open_source(APACHE / path.name.replace("_expect.csv", ".parquet"))
    _, *rows = csv.reader(path.read_text().splitlines())
    columns = [
        ["" if value is None else str(value) for value in labels(source, name)] for name in source.schema
    ]
    assert columns == list(map(list, zip(*rows, strict=True)))
