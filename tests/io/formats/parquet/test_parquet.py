import datetime as dt
import json
import pickle
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from subfit_io.errors import DataError
from subfit_io.formats import open_source
from subfit_io.formats.parquet import footer
from tests.io.reading import batches, carried, labels, numbers, positions, write


def test_numbers_of_any_type_and_columns_in_any_order(tmp_path):
    parts = [
        pa.array([1, None], pa.int8()),
        pa.array([1.0, np.nan, None]),
        pa.nulls(1),
        pa.array([Decimal("0.3")], pa.decimal128(5, 1)),
        pa.array([Decimal("0.7")], pa.decimal128(38, 18)),
        pa.array(np.array([2.5], np.float16)),
        pa.array([7, None, 7]).dictionary_encode(),
    ]
    for i, x in enumerate(parts):
        columns = [("x", x), ("part", [i] * len(x))]
        write(tmp_path / f"{i}.parquet", **dict(columns[:: -1 if i % 2 else 1]))
    source = open_source(tmp_path)
    expected = [1, None, 1, None, None, None, 0.3, 0.7, 2.5, 7, None, 7]
    assert source.schema == {"x": "number", "part": "number"}
    assert numbers(source, "x") == labels(source, "x") == expected
    assert type(labels(source, "x")[2]) is int
    assert source.arrow_type("x") == pa.float64()
    assert carried(source, "x")[:3] == [1, None, 1]
    assert numbers(source, "part") == [0, 0, 1, 1, 1, 2, 3, 4, 5, 6, 6, 6]


def test_text_of_any_type_is_matched_by_value(tmp_path):
    kinds = [pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary()]
    parts = [pa.array(["é", None, "b"]).cast(kind) for kind in kinds]
    parts.append(pa.DictionaryArray.from_arrays([2, None, 0], ["b", "unused", "é"]))
    for i, g in enumerate(parts):
        write(tmp_path / f"{i}.parquet", g=g)
    write(tmp_path / "9.parquet", g=pa.nulls(1))
    source = open_source(tmp_path)
    assert source.schema == {"g": "text"}
    assert labels(source, "g") == ["é", None, "b"] * 6 + [None]
    assert len(carried(source, "g")) == 19


def test_labels_keep_their_type_and_every_digit(tmp_path):
    big = [2**62 + 1, None, 2**62 + 2]
    wide = pa.array([Decimal(10**20 + 1), None, Decimal(1)], pa.decimal128(30, 0))
    small = pa.array([-128, 127, 0], pa.int8())
    source = open_source(write(tmp_path / "a", big=big, wide=wide, small=small, b=[True, None, False]))
    assert labels(source, "big") == big
    assert labels(source, "wide") == [10**20 + 1, None, 1]
    assert labels(source, "small") == [-128, 127, 0]
    assert list(map(repr, labels(source, "b"))) == ["True", "None", "False"]
    assert numbers(source, "b") == [1, None, 0]


def test_a_bad_column_matters_only_when_used(tmp_path):
    write(tmp_path / "a.parquet", x=[1], mixed=[1], when=[dt.date(2020, 1, 1)], nested=[{"a": [1], "b": 2}])
    write(tmp_path / "b.parquet", x=[2], mixed=["u"], extra=[1])
    source = open_source(tmp_path)
    assert numbers(source, "x") == [1, 2]
    assert source.schema["when"] == source.schema["nested"] == "other"
    for name, message in [
        ("extra", r"'extra' is absent from .*a\.parquet"),
        ("mixed", r"'mixed' is int64 in .*a\.parquet but string in .*b\.parquet"),
        ("Mixd", "Did you mean 'mixed'"),
    ]:
        with pytest.raises(DataError, match=message):
            source.require([name])


def test_dotted_nested_and_repeated_names(tmp_path):
    table = pa.table([[{"b": 1, "c": 2}], [3], [4], [5]], names=["a", "a.b", "x", "x"])
    pq.write_table(table, tmp_path / "t.parquet")
    source = open_source(tmp_path)
    (batch,) = batches(source, ["a.b", "a"])
    assert (batch.numbers("a.b").tolist(), batch.arrow("a").to_pylist()) == ([3], [{"b": 1, "c": 2}])
    with pytest.raises(DataError, match="more than one column named 'x'"):
        source.require(["x"])


def test_hive_values_are_typed_over_all_files(tmp_path):
    root = tmp_path / "run=1"
    for i, folders in enumerate(
        [
            "n=-2/zip=99999/city=S%C3%A3o%20Paulo%2F1/f=1/b=true",
            "n=9/zip=01234/city=__HIVE_DEFAULT_PARTITION__/f=1.5/b=false",
            "n=10/zip=5/city=7/f=__HIVE_DEFAULT_PARTITION__/b=true",
        ]
    ):
        write(root / folders / "part", x=[i, i])
    source = open_source(root)
    assert list(source.schema.values()) == ["number", "number", "text", "text", "number", "boolean"]
    values = {
        name: sorted(zip(numbers(source, "x"), labels(source, name), strict=True)) for name in source.schema
    }
    assert {name: [value for _, value in pairs[::2]] for name, pairs in values.items()} == {
        "x": [0, 1, 2],
        "n": [-2, 9, 10],
        "zip": ["99999", "01234", "5"],
        "city": ["São Paulo/1", None, "7"],
        "f": [1, 1.5, None],
        "b": [True, False, True],
    }
    assert all(carried(source, name) == labels(source, name) for name in source.schema)
    assert "n" in open_source(f"{root}/n=*").schema
    assert "n" in open_source([root / "n=9", root / "n=10"]).schema


@pytest.mark.parametrize("dtype", [object, str, "string", "string[pyarrow]", pd.ArrowDtype(pa.string())])
def test_a_key_that_pandas_held_as_text_stays_text(tmp_path, dtype):
    frame = pd.DataFrame({"x": [1, 2], "n": [1, 2], "site": pd.Series(["10", "20"], dtype=dtype)})
    frame.to_parquet(tmp_path, partition_cols=["site", "n"])
    assert labels(open_source(tmp_path), "site") == ["10", "20"]
    assert numbers(open_source(tmp_path, 'site == "20" and n > 1'), "x") == [2]


def test_a_slash_in_a_partition_value_is_never_cut_off(tmp_path):
    for folders in ("g=a/b/n=1", "g=a/c/n=2"):  # as Dask writes the values a/b and a/c
        write(tmp_path / "folders" / folders / "part", x=[1])
        write(tmp_path / "both" / folders / "part", g=[folders[2:5]])
    assert numbers(open_source(tmp_path / "folders", "n == 2"), "n") == [2]
    with pytest.raises(DataError, match=r"leave 'g' unclear.*%2F"):
        labels(open_source(tmp_path / "folders"), "g")
    with pytest.raises(DataError, match="leave 'g' unclear"):
        open_source(tmp_path / "folders", "g == 'a/b'")
    assert labels(open_source(tmp_path / "both", "g == 'a/b'"), "g") == ["a/b"]


@pytest.mark.parametrize("value", ["a/b=c", "a/_b", "a/b/.c/d"])
def test_the_rest_of_a_value_is_not_taken_for_a_key_or_for_clutter(tmp_path, value):
    for folder in ("g=a", "g=a/_temporary"):
        write(tmp_path / folder / "part.0.parquet", x=[1])
    write(tmp_path / "g=a" / ".staging" / "part-0.parquet", x=[1])
    assert labels(open_source(tmp_path), "g") == ["a"]
    write(tmp_path / f"g={value}" / "part.0.parquet", x=[1])
    with pytest.raises(DataError, match="leave 'g' unclear"):
        labels(open_source(tmp_path), "g")


def test_clutter_is_skipped_and_files_come_in_natural_order(tmp_path):
    for number, name in [(10, "part-10.parquet"), (2, "part-2"), (1, "part-1.snappy.parquet")]:
        write(tmp_path / name, x=[number])
    write(tmp_path / "part-3.parquet", x=pa.array([], pa.string()))
    for name in ["_temporary/0/part-0.parquet", "_metadata", ".part-1.parquet"]:
        write(tmp_path / name, x=[-1])
    for name in ["_SUCCESS", ".part-2.crc", "README.md"]:
        (tmp_path / name).write_text("not data")
    (tmp_path / "000000_0").touch()
    with pq.ParquetWriter(tmp_path / "part-5.parquet", pa.schema({"x": pa.int64()})) as writer:
        for values in [[], [5], [], [6], []]:
            writer.write_table(pa.table({"x": pa.array(values, pa.int64())}))
    source = open_source(tmp_path)
    assert numbers(source, "x") == [1, 2, 5, 6, 10]
    assert source.locate(3) == (str(tmp_path / "part-5.parquet"), 1)
    assert list(batches(source, ["x"]))[-1].where(0) == f"file {tmp_path}/part-10.parquet, row 0"
    assert numbers(open_source(f"{tmp_path}/**/part-1*.parquet"), "x") == [1, 10]
    assert numbers(open_source([tmp_path / "part-10.parquet", f"file://{tmp_path}/part-2"]), "x") == [10, 2]


@pytest.mark.parametrize("marker", ["_delta_log/0.json", "metadata/00001-a.metadata.json"])
@pytest.mark.parametrize("suffix", ["/..", "/**/*.parquet"])
def test_table_formats_are_refused(tmp_path, marker, suffix):
    write(tmp_path / "t" / "k=1" / "a.parquet", x=[1])
    write(tmp_path / "t" / marker, x=[1])
    with pytest.raises(DataError, match="deleted rows"):
        open_source(f"{tmp_path}/t{suffix}")


@pytest.mark.parametrize("target", ["2024", "2024/a.parquet"])
def test_no_file_counts_twice_under_two_names(tmp_path, target):
    file = write(tmp_path / "t/2024/a.parquet", x=[1])
    with pytest.raises(DataError, match="twice"):
        open_source([file, tmp_path / "t/2024/../2024"])
    (tmp_path / "t/latest").symlink_to(target)
    with pytest.raises(DataError, match=r"2024/a\.parquet twice, once as .*latest"):
        open_source(tmp_path / "t")
    assert open_source(tmp_path / "t/latest").rows == 1


def test_links_into_a_store_of_contents_are_files_of_their_own(tmp_path):
    content = write(tmp_path / ".cache/9f3a", x=[1])
    for key in ("k=1", "k=2"):
        (tmp_path / key).mkdir()
        (tmp_path / key / "a.parquet").symlink_to(content)
    assert numbers(open_source(tmp_path), "k") == [1, 2]


def test_a_broken_link_matters_only_where_data_are_sought(tmp_path):
    write(tmp_path / "a.parquet", x=[1])
    (tmp_path / "other").mkdir()
    (tmp_path / "other" / "b.parquet").symlink_to("gone")
    assert open_source(f"{tmp_path}/*.parquet").rows == 1
    with pytest.raises(DataError, match=r"b\.parquet: it does not exist"):
        open_source(tmp_path)


def test_far_dates_in_sparks_timestamps(tmp_path):
    table = pa.table({"until": [dt.datetime(2020, 1, 1), dt.datetime(9999, 12, 31)]})
    pq.write_table(table, tmp_path / "a", use_deprecated_int96_timestamps=True, store_schema=False)
    assert positions(open_source(tmp_path, "until > 2030-01-01")) == [1]


@pytest.mark.parametrize(
    "marker",
    ["_delta_log/0.json", "metadata/v2.metadata.json", ".hoodie/hoodie.properties", "_spark_metadata/0"],
)
def test_a_folder_inside_a_managed_table_is_refused(tmp_path, marker):
    file = write(tmp_path / "t/data/2024/k=1/a.parquet", x=[1])
    write(tmp_path / "t/metadata/notes.metadata.json", x=[1])
    (tmp_path / "link").symlink_to(file.parent)
    assert open_source(tmp_path / "t/data").rows == 1
    write(tmp_path / "t" / marker, x=[1])
    for path in ["t/data", "t/data/2024/k=1", "t/data/*/*/*.parquet", "*/data", "link"]:
        with pytest.raises(DataError, match=r"/t is .*deleted rows"):
            open_source(tmp_path / path)
    assert open_source(file).rows == 1


@pytest.mark.parametrize("path", ["", "*/*.parquet", "k=1"])
def test_only_files_that_databricks_committed_are_read(tmp_path, path):
    folder = tmp_path / "k=1"

    def part(job, attempt=0):
        return write(folder / f"part-00000-tid-{job}-9f3a-{attempt}-1-c000.snappy.parquet", x=[job])

    def commit(job, added, removed=()):
        record = {"added": [file.name for file in added], "removed": [file.name for file in removed]}
        (folder / f"_committed_{job}").write_text(json.dumps(record))

    def refused(file):
        with pytest.raises(DataError, match=f"{file.name} was replaced or never committed"):
            open_source(tmp_path / path)

    vacuumed, appended = part(1), part(2)
    (folder / "_started_2").touch()
    refused(appended)
    (folder / "_committed_2").touch()
    with pytest.raises(DataError, match="_committed_2 does not say which files"):
        open_source(tmp_path / path)
    commit(2, [appended])
    assert numbers(open_source(tmp_path / path), "x") == [1, 2]
    refused(retried := part(2, attempt=1))
    retried.unlink()
    commit(3, [part(3)], removed=[vacuumed])
    refused(vacuumed)
    assert numbers(open_source(vacuumed), "x") == [1]
    vacuumed.unlink()
    assert numbers(open_source(tmp_path / path), "x") == [2, 3]


def test_a_result_in_the_folder_is_skipped_but_json_data_are_not(tmp_path):
    write(tmp_path / "part-0.parquet", x=[1])
    (tmp_path / "result.json").write_text("{}")
    assert numbers(open_source(tmp_path), "x") == [1]
    (tmp_path / "part-1.json").write_text('{"x": 2}')
    with pytest.raises(DataError, match=r"part-1\.json is not a Parquet file"):
        open_source(tmp_path)


def test_a_part_with_no_bytes_is_an_error(tmp_path):
    write(tmp_path / "part-0.parquet", x=[1])
    (tmp_path / "part-1.parquet").touch()
    for path in (tmp_path, tmp_path / "*.parquet", tmp_path / "part-1.parquet"):
        with pytest.raises(DataError, match=r"part-1\.parquet has no bytes"):
            open_source(path)


def test_wrong_paths_name_the_cause_and_create_nothing(tmp_path):
    (tmp_path / "data.csv").write_text("a,b\n1,2\n")
    empty = write(tmp_path / "empty.parquet", x=pa.array([], pa.int8()))
    for path, message in [
        (tmp_path / "typo.zarr", "typo.zarr: it does not exist"),
        (f"{tmp_path}/typo/*.parquet", "does not exist"),
        (f"{tmp_path}/*.pq", "no Parquet or CSV files"),
        (tmp_path, "data.csv is not a Parquet file"),
        (empty, "no rows"),
        ([empty, empty], "twice"),
        ("s4://bucket/key", "No store is known"),
    ]:
        with pytest.raises(DataError, match=message):
            open_source(path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data.csv", "empty.parquet"]


def test_damage_names_the_file(tmp_path):
    path = write(tmp_path / "a.parquet", x=np.random.default_rng(0).random(1000))
    whole = path.read_bytes()
    path.write_bytes(whole[:-100])
    with pytest.raises(DataError, match=r"a\.parquet.*whole and undamaged"):
        open_source(path)
    path.write_bytes(whole[:500] + bytes([whole[500] ^ 1]) + whole[501:])
    with pytest.raises(DataError, match=r"a\.parquet.*checksum"):
        numbers(open_source(path), "x")


def test_a_file_that_changes_or_goes_between_passes(tmp_path):
    path = write(tmp_path / "a.parquet", x=[1, 2])
    source = open_source(path)
    reading = batches(source, ["x"], rows=1)
    next(reading)
    write(tmp_path / "b", x=[3, 4, 5]).replace(path)
    for attempt in (reading, batches(source, ["x"])):
        with pytest.raises(DataError, match=r"a\.parquet changed"):
            list(attempt)
    assert numbers(open_source(path), "x") == [3, 4, 5]
    path.unlink()
    with pytest.raises(DataError, match=r"A worker cannot see .*a\.parquet"):
        numbers(source, "x")


def test_tiny_row_groups_share_small_blocks_and_one_footer(tmp_path):
    x = np.arange(250_000)
    path = write(tmp_path / "a.parquet", 100, x=x, g=pa.array(x % 3).cast(pa.string()))
    footer._layout.cache_clear()
    source = open_source(path)
    assert source.sizes == [100_000, 100_000, 50_000]
    assert numbers(source, "x") == positions(source) == x.tolist()
    assert labels(source, "g") == [str(i % 3) for i in x]
    assert footer._layout.cache_info().misses == 1
    pickled = pickle.dumps(source.blocks[1])
    assert len(pickled) < 1000
    assert next(pickle.loads(pickled).batches(["x"], 10)).numbers("x")[0] == 100_000


def test_a_huge_row_group_is_streamed(tmp_path):
    rows = 2_000_000
    x = np.random.default_rng(0).random(rows)
    source = open_source(write(tmp_path / "a", rows, x=x, id=pa.array(np.arange(rows)).cast(pa.string())))
    before = pa.total_allocated_bytes()
    peak = max(pa.total_allocated_bytes() for _ in batches(source, ["x", "id"], 16384))
    assert source.sizes == [rows]
    assert peak - before < x.nbytes * 0.75


def test_a_plain_read_imports_nothing_heavy(tmp_path):
    write(tmp_path / "k=a" / "a.parquet", x=[1.0, None], g=["u", None], b=[True, False])
    script = f"""
import sys
from subfit_io.formats import open_source
import subfit_io.storage.output
for batch in open_source({str(tmp_path)!r}, "k == 'a' and (x > 0 or g == 'u')").blocks[0].batches(["b"], 9):
    batch.numbers("x"), batch.labels("g"), batch.labels("b"), batch.labels("k")
print(*sys.modules)
"""
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert not {"pandas", "zarr", "pyarrow.compute", "pyarrow.dataset"} & set(loaded.split())
