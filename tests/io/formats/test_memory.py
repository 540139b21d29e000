import pickle

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from subfit_io.errors import DataError
from subfit_io.formats import open_source
from tests.io.reading import batches, carried, kept, labels, numbers, positions

VALUES = {
    "x": [0.5, None, 2.0],
    "n": [1, 2, None],
    "g": ["u", None, "v"],
    "c": ["b", "a", None],
    "b": [True, None, False],
}
FRAME = pd.DataFrame(VALUES, index=[5, 7, 9]).astype({"n": "Int64", "c": "category", "b": "boolean"})


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame,
        lambda frame: frame.astype(object),
        pa.table,
        pa.RecordBatch.from_pandas,
        lambda frame: pa.concat_tables([pa.table(frame)[:1], pa.table(frame)[1:1], pa.table(frame)[1:]]),
        pl.from_pandas,
        lambda frame: dd.from_pandas(frame, 2),
    ],
)
def test_each_kind_of_table_reads_the_same(convert):
    source = open_source(convert(FRAME))
    assert source.schema == {"x": "number", "n": "number", "g": "text", "c": "text", "b": "boolean"}
    for name, values in VALUES.items():
        assert labels(source, name, rows=2) == values
    assert [carried(source, name) for name in "ngcb"] == [VALUES[name] for name in "ngcb"]
    assert kept(convert(FRAME), "c == 'a' or g == 'v'") == [1, 2]
    assert source.locate(2) == (None, 2)


def test_odd_pandas_columns_are_harmless_until_used():
    frame = pd.DataFrame({0: [1, 2], "mixed": [1, "a"], "z": [1j, 2j], "t": pd.to_datetime([0, None])})
    source = open_source(frame)
    assert source.schema == {"0": "number", "mixed": "other", "z": "other", "t": "other"}
    assert numbers(source, "0") == [1, 2]
    with pytest.raises(DataError, match="'mixed' is not all numbers or all text"):
        source.require(["mixed"])


def test_a_large_table_is_cut_without_copies_and_pickled_in_parts():
    x = np.arange(510_001.0)
    source = open_source(pa.table({"x": x, "b": x % 3 == 0}))
    assert source.sizes == [250_000, 250_000, 10_001]
    assert np.shares_memory(next(source.blocks[1].batches(["x"], 10)).numbers("x"), x)
    assert numbers(source, "b", rows=9_999) == (x % 3 == 0).tolist()
    pickled = pickle.dumps(source.blocks[2])
    assert len(pickled) < 100_000
    assert next(pickle.loads(pickled).batches(["x"], 10)).numbers("x")[0] == 500_000


def test_what_cannot_be_read_again_is_refused():
    table = pa.table(VALUES)
    for data, message in [
        (table.to_reader(), "only once"),
        (iter([table]), "only once"),
        (pl.from_arrow(table).lazy(), "LazyFrame"),
        (np.ones((2, 2)), "this ndarray"),
        (da.ones(3), "must be 2-D"),
        (table[:0], "no rows"),
    ]:
        with pytest.raises(DataError, match=message):
            open_source(data)


def test_a_dask_array_is_not_computed_until_it_is_read():
    x = np.arange(600_000.0).reshape(-1, 3)
    with dask.config.set(scheduler=lambda *args, **kwargs: pytest.fail("computed")):
        source = open_source(da.from_array(x, (30_000, 2)), "X_0 >= 3")
    assert list(source.schema) == ["X_0", "X_1", "X_2"]
    assert source.sizes == [120_000, 80_000]
    assert numbers(source, "X_2") == x[1:, 2].tolist()
    assert positions(source) == list(range(1, 200_000))


def test_structured_masked_and_unsized_dask_arrays():
    records = np.array([(1, "a"), (2, "b"), (3, "a")], [("y", ">i4"), ("g", "U1")])
    source = open_source(da.from_array(records, 2))
    assert (labels(source, "y"), labels(source, "g")) == ([1, 2, 3], ["a", "b", "a"])
    x = da.arange(8, chunks=4).reshape(4, 2)
    assert numbers(open_source(da.ma.masked_equal(x, 2)), "X_0") == [0, None, 4, 6]
    assert numbers(open_source(x[x[:, 0] > 3]), "X_1") == [5, 7]


def test_a_dask_frame_must_keep_its_word():
    frame = dd.from_pandas(pd.DataFrame({"x": [1, 2]}), 1)
    lying = frame.map_partitions(lambda part: part.astype(str), meta={"x": "int64"})
    with pytest.raises(DataError, match="'x' is not int64 in every chunk"):
        numbers(open_source(lying), "x")
    lengths = [1, 2]
    unstable = frame.map_partitions(lambda part: part[: lengths.pop()], meta={"x": "int64"})
    with pytest.raises(DataError, match="other rows when computed again"):
        numbers(open_source(unstable), "x")


def test_a_dask_frame_computes_only_the_columns_that_are_read(tmp_path):
    pd.DataFrame({"x": range(8), "z": 1.0}).to_parquet(tmp_path / "rows.parquet", row_group_size=2)
    frame = dd.read_parquet(tmp_path / "rows.parquet", split_row_groups=True)
    frame["costly"] = frame.z.map_partitions(lambda _: pytest.fail("computed"), meta=("z", float))
    source = open_source(frame, "x >= 0")
    assert [value for batch in batches(source, ["x"]) for value in batch.numbers("x")] == list(range(8))


def test_a_dask_frames_rows_can_be_counted_with_no_column(tmp_path):
    pd.DataFrame({"x": range(8)}).to_parquet(tmp_path / "rows.parquet", row_group_size=2)
    source = open_source(dd.read_parquet(tmp_path / "rows.parquet", split_row_groups=True))
    assert sum(batch.length for batch in batches(source, [])) == 8
