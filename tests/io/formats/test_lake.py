# ruff: noqa: F811
import base64
import datetime as dt
import json
import pickle
import shutil
import struct
import sys

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.typedef import Record
from pyiceberg.types import LongType

import subfit
from subfit_io.errors import DataError
from subfit_io.formats import open_source
from tests.io.reading import carried, labels, numbers, positions
from tests.s3 import s3, s3_server  # noqa: F401
from tests.support import assert_same

DAYS = [dt.date(2020, 1, 1), dt.date(2021, 1, 1)]


def rows(seed, count=400):
    random = np.random.default_rng(seed)
    x = random.normal(size=count)
    return pa.table(
        {
            "y": (random.logistic(size=count) < x).astype(np.int32),
            "x": x,
            "site": random.choice(["01", "a b%20/c", "10", None], count),
            "day": random.choice(DAYS, count),
        }
    )


def assert_fits_as(path, table, snapshot):
    keys = {"formula": "y ~ x + site", "family": "baseline", "method": "exact", "filter": "day < 2020-06-01"}
    result = subfit.fit(path, **keys)
    assert_same(result, subfit.fit(table, **keys))
    assert result.document.files.snapshot == snapshot
    assert open_source(path).rows == len(table)


@pytest.mark.parametrize("mapping", ["none", "name", "id"])
def test_delta_after_an_overwrite_and_a_delete(tmp_path, mapping):
    path, keys = tmp_path / "t 1%20", {"partition_by": ["site", "day"]}
    write_deltalake(path, rows(0), configuration={"delta.columnMapping.mode": mapping}, **keys)
    write_deltalake(path, rows(1), mode="overwrite", **keys)
    DeltaTable(path).delete("x > 1")
    assert_fits_as(path, rows(1).filter(pc.field("x") <= 1), "Delta version 2")
    assert_fits_as(DeltaTable(path, version=0), rows(0), "Delta version 0")
    assert len(open_source(path, "site == '01'").inventory.stamps()) == 2


def edit_log(path, change):
    log = path / "_delta_log" / f"{0:020}.json"
    log.write_text(change(log.read_text()))


def test_delta_columns_that_were_added_or_renamed(tmp_path):
    write_deltalake(tmp_path / "a", pa.table({"x": [1]}))
    write_deltalake(tmp_path / "a", pa.table({"x": [2], "g": ["u"]}), mode="append", schema_mode="merge")
    source = open_source(tmp_path / "a")
    assert dict(zip(numbers(source, "x"), labels(source, "g"), strict=True)) == {1: None, 2: "u"}
    write_deltalake(
        tmp_path / "b", pa.table({"old": [1]}), configuration={"delta.columnMapping.mode": "name"}
    )
    edit_log(tmp_path / "b", lambda text: text.replace("old", "new"))
    assert numbers(open_source(tmp_path / "b"), "new") == [1]


def inline_vector(deleted):
    """A roaring bitmap of one container, in Z85, as Delta's protocol lays it out."""
    data = struct.pack("<IQI", 1681511377, 1, 0)
    data += struct.pack(f"<IIHHI{len(deleted)}H", 12346, 1, 0, len(deleted) - 1, 16, *deleted)
    usual = base64.b85encode(b"".join(struct.pack(">I", digit) for digit in range(85)))[4::5]
    z85 = b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"
    text = base64.b85encode(data, pad=True).translate(bytes.maketrans(usual, z85)).decode()
    return {"storageType": "i", "pathOrInlineDv": text, "sizeInBytes": len(data), "cardinality": len(deleted)}


def test_deletion_vectors_are_honoured(tmp_path, monkeypatch):
    path, table = tmp_path / "t 1", pa.table({"x": range(50), "k": ["a b"] * 50})
    write_deltalake(path, table, partition_by="k", configuration={"delta.enableDeletionVectors": "true"})
    pq.write_table(table.select(["x"]), next(path.rglob("*.parquet")), row_group_size=11)
    deleted = [0, 9, *range(11, 22), 23, 40]
    vector = json.dumps(inline_vector(deleted))
    edit_log(path, lambda text: text.replace('{"add":{', f'{{"add":{{"deletionVector":{vector},'))
    for block_rows in (1, 100):
        monkeypatch.setattr("subfit_io.source.MIN_BLOCK_ROWS", block_rows)
        source = open_source(path)
        assert numbers(source, "x", rows=3) == [x for x in range(50) if x not in deleted]
        assert (labels(source, "k"), positions(source)) == (["a b"] * 35, list(range(35)))
    assert pickle.loads(pickle.dumps(source.blocks))[0].pieces[0].rows == 35


def test_delta_refusals(tmp_path, monkeypatch):
    write_deltalake(tmp_path / "t", rows(0), configuration={"delta.enableDeletionVectors": "true"})
    shutil.copytree(tmp_path / "t", tmp_path / "u")
    DeltaTable(tmp_path / "t").delete()
    with pytest.raises(DataError, match="no rows in Delta version 1"):
        open_source(tmp_path / "t")
    edit_log(tmp_path / "u", lambda text: text.replace('"deletionVectors"', '"deletionVectors","future"'))
    with pytest.raises(DataError, match="future"):
        open_source(tmp_path / "u")
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(DataError, match=r"is a Delta table, which needs the package deltalake.*\[delta\]"):
        open_source(tmp_path / "t")


def test_delta_in_s3(s3, tmp_path):
    write_deltalake(tmp_path / "t", rows(0), partition_by="site")
    DeltaTable(tmp_path / "t").delete("x > 1")
    source = open_source(s3.upload(tmp_path / "t"))
    assert sorted(numbers(source, "x")) == sorted(x for x in rows(0)["x"].to_pylist() if x <= 1)


@pytest.fixture
def catalog(tmp_path):
    with SqlCatalog("c", uri=f"sqlite:///{tmp_path}/c.db", warehouse=f"file://{tmp_path}") as catalog:
        catalog.create_namespace("n")
        yield catalog


def test_iceberg_after_an_overwrite_and_a_delete(catalog, tmp_path):
    table = catalog.create_table("n.t", rows(0).schema)
    with table.update_spec() as spec:
        spec.add_identity("site").add_identity("day")
    table.append(rows(0))
    earlier, first = table.metadata_location, table.current_snapshot().snapshot_id
    table.overwrite(rows(1))
    table.delete("x > 1")
    for data in (tmp_path / "n/t", table):
        snapshot = f"Iceberg snapshot {table.current_snapshot().snapshot_id}"
        assert_fits_as(data, rows(1).filter(pc.field("x") <= 1), snapshot)
    assert_fits_as(earlier, rows(0), f"Iceberg snapshot {first}")
    assert len(open_source(table, "site == '01'").inventory.stamps()) == 2


def test_iceberg_columns_are_known_by_their_ids(catalog, tmp_path):
    data = pa.table({"a": pa.array([1], pa.int32()), "b": [2], "c": [3]})
    table = catalog.create_table("n.t", data.schema)
    table.append(data)
    pq.write_table(data, tmp_path / "no_ids.parquet")
    table.add_files([str(tmp_path / "no_ids.parquet")])
    table.update_schema().update_column("a", LongType()).delete_column("c").commit()
    table.update_schema().rename_column("b", "z").commit()
    source = open_source(tmp_path / "n/t")
    assert {name: carried(source, name) for name in source.types} == {"a": [1, 1], "z": [2, 2]}


def test_a_column_that_was_dropped_and_added_again_is_new(catalog):
    table = catalog.create_table("n.t", pa.schema([("a", pa.int64()), ("c", pa.int64())]))
    table.append(pa.table({"a": [1], "c": [3]}))
    table.update_schema().delete_column("c").commit()
    table.update_schema().add_column("c", LongType()).commit()
    assert numbers(open_source(table), "c") == [None]


def add_deletes(table, path, content, format_=FileFormat.PARQUET):
    """pyiceberg writes no delete files of its own."""
    sizes = {"record_count": 2, "file_size_in_bytes": 1}
    file = DataFile.from_args(
        content=content, file_path=path, file_format=format_, partition=Record(), **sizes
    )
    file.spec_id = 0
    with table.transaction() as change, change.update_snapshot().fast_append() as snapshot:
        snapshot.append_data_file(file)


def test_iceberg_delete_files(catalog, tmp_path):
    table = catalog.create_table("n.t", pa.schema([("x", pa.int64())]))
    table.append(pa.table({"x": [0, 1, 2, 3]}))
    (task,) = table.scan().plan_files()
    table.append(pa.table({"x": [4, 5]}))
    pq.write_table(pa.table({"file_path": [task.file.file_path] * 2, "pos": [1, 3]}), tmp_path / "d.parquet")
    add_deletes(table, str(tmp_path / "d.parquet"), DataFileContent.POSITION_DELETES)
    assert sorted(numbers(open_source(tmp_path / "n/t"), "x")) == [0, 2, 4, 5]
    add_deletes(table, "v.puffin", DataFileContent.POSITION_DELETES, FileFormat.PUFFIN)
    with pytest.raises(DataError, match="deleted rows in the format PUFFIN"):
        open_source(tmp_path / "n/t")
    add_deletes(table, "e.parquet", DataFileContent.EQUALITY_DELETES)
    with pytest.raises(DataError, match="has equality deletes, which subfit"):
        open_source(tmp_path / "n/t")


def test_an_iceberg_folder_that_has_held_two_tables_is_refused(catalog, tmp_path):
    old = catalog.create_table("n.t", rows(0).schema)
    old.append(rows(0))
    old.append(rows(0))
    catalog.drop_table("n.t")
    new = catalog.create_table("n.t", rows(0).schema)
    with pytest.raises(DataError, match="no rows in any Iceberg snapshot"):
        open_source(new)
    new.append(rows(1, 7))
    with pytest.raises(DataError, match="which metadata file is current"):
        open_source(tmp_path / "n/t")
    assert open_source(new.metadata_location).rows == 7


def test_a_result_cannot_overwrite_the_log(tmp_path):
    write_deltalake(tmp_path, rows(0))
    with pytest.raises(subfit.JobError, match="among the files of the data"):
        subfit.fit(tmp_path, "y ~ x", family="baseline", output=str(next(tmp_path.glob("_delta_log/*.json"))))
