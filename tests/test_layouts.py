"""One table, stored in random ways, gives one fit."""

from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import zarr

from tests.tables import METHODS, assert_matches, clean, fit

ROWS = 60_000
NUMBERS = {
    "y": [pa.int8(), pa.uint16(), pa.int64(), pa.float32(), pa.float64()],
    "a": [pa.float16(), pa.float32(), pa.float64(), pa.decimal128(9, 3)],
    "b": [pa.int32(), pa.int64(), pa.float64()],
}
TEXT = [pa.string(), pa.large_string(), pa.string_view(), pa.binary()]


@pytest.fixture(scope="module")
def table():
    data = clean(ROWS)
    data["a"] = np.round(data["a"] * 8) / 8  # exact in every type above
    data["b"] = pa.array(np.round(data["b"] * 10), mask=np.arange(ROWS) % 97 == 0)
    data["g"] = pa.array(np.char.add(data["g"], " é/="), mask=np.arange(ROWS) % 101 == 0)
    return pa.table(data)


@pytest.fixture(scope="module")
def truth(table):
    return fit(table)


def pick(random, options):
    return options[random.integers(len(options))]


def retyped(random, part):
    columns = {name: part[name].cast(pick(random, types)) for name, types in NUMBERS.items()}
    text = part["g"].combine_chunks()
    columns["g"] = text.dictionary_encode() if random.random() < 0.4 else text.cast(pick(random, TEXT))
    return pa.table({name: columns[name] for name in random.permutation(list(columns))})


def as_files(random, table, path):
    path.mkdir()
    edges = [0, *sorted(random.integers(ROWS, size=random.integers(12))), ROWS]
    for number, (start, stop) in enumerate(pairwise(edges)):
        pq.write_table(
            retyped(random, table[start:stop]),
            path / f"part-{number}.parquet",
            row_group_size=pick(random, [700, 9000, ROWS]),
            compression=pick(random, ["none", "snappy", "zstd"]),
            use_dictionary=bool(random.integers(2)),
        )


def as_folders(random, table, path):
    pq.write_to_dataset(table, path, partition_cols=pick(random, [["y"], ["g"], ["g", "y"]]))


def as_zarr(random, table, path):
    version = int(pick(random, [2, 3]))
    store = zarr.create_group(path, zarr_format=version)
    # Zarr text has no null, so those rows are marked through a number.
    missing = pc.is_null(table["g"]).to_numpy()
    columns = {name: table[name].to_numpy() for name in ("y", "a", "b")}
    columns["a"] = np.where(missing, np.nan, columns["a"])
    columns["g"] = np.array(table["g"].fill_null("none").to_pylist(), dtype=np.dtypes.StringDType())
    for name, values in columns.items():
        chunk = int(random.integers(2000, 30_000))
        shards = (2 * chunk,) if version == 3 and random.random() < 0.5 else None
        store.create_array(name, data=values, chunks=(chunk,), shards=shards)


@pytest.mark.parametrize("seed", range(24))
def test_any_layout_gives_the_same_fit(seed, table, truth, tmp_path):
    random = np.random.default_rng(seed)
    order = pick(random, [None, "shuffled", "y", "a", "g"])
    if order:
        table = table.take(random.permutation(ROWS)) if order == "shuffled" else table.sort_by(order)
    [as_files, as_files, as_folders, as_zarr][seed % 4](random, table, tmp_path / "data")
    for method in METHODS:
        result = fit(tmp_path / "data", method=method, seed=seed, absent_chunks="fill")
        assert_matches(result, truth, method)
        assert result.to_dict()["rows"]["used"] == truth.to_dict()["rows"]["used"]
