# ruff: noqa: F811
import io
import pickle
import threading
from contextlib import suppress

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr

from subfit_io.errors import DataError, NetworkError
from subfit_io.formats import open_source
from subfit_io.storage.output import check_writable, read_bytes, write_bytes, write_parquet
from tests.io.reading import labels, numbers, write
from tests.s3 import KEY_ID, SECRET, s3, s3_server  # noqa: F401

X = np.random.default_rng(0).random(20)


@pytest.fixture(autouse=True)
def few_retries(monkeypatch):
    """Each retry waits longer than the last."""
    monkeypatch.setattr("subfit_io.storage.files.ATTEMPTS", 2)


@pytest.fixture
def store(tmp_path):
    group = zarr.open_group(tmp_path / "t.zarr", mode="w")
    group.create_array("x", data=X, chunks=(10,))
    group.create_array("unused", data=X, chunks=(10,))
    return tmp_path / "t.zarr"


def failing(method, suffix, *faults):
    """Give the faults in turn to the matching requests, and keep to the last."""
    queue = list(faults)
    return lambda m, path: (
        (queue.pop(0) if queue[1:] else queue[0]) if m == method and path.endswith(suffix) else None
    )


def test_folders_globs_and_partitions(s3, tmp_path):
    write(tmp_path / "t" / "g=a%20b" / "part-10.parquet", x=[2])
    write(tmp_path / "t" / "g=a%20b" / "part-2.parquet", x=[1])
    write(tmp_path / "t" / "g=c" / "part-1.parquet", x=[3])
    (tmp_path / "t" / "_SUCCESS").touch()
    url = s3.upload(tmp_path / "t")
    for location in [url, f"{url}/", s3.url, f"{url}/*/*.parquet"]:
        source = open_source(location)
        assert (numbers(source, "x"), labels(source, "g")) == ([1, 2, 3], ["a b", "a b", "c"])
    pickled = pickle.dumps(source.blocks)
    assert SECRET.encode() not in pickled
    assert KEY_ID.encode() not in pickled
    for wrong in [f"{url}-typo", f"{s3.url}-typo/a.parquet"]:
        with pytest.raises(DataError, match="does not exist"):
            open_source(wrong)


def test_only_the_needed_columns_are_fetched(s3, tmp_path):
    columns = {f"x{i}": np.random.default_rng(i).random(20_000) for i in range(10)}
    path = write(tmp_path / "a.parquet", **columns)
    assert numbers(open_source(s3.upload(path)), "x4") == columns["x4"].tolist()
    assert sum(size for _, _, size in s3.proxy.log) < 0.2 * path.stat().st_size


def test_footers_are_fetched_together(s3, tmp_path):
    for i in range(4):
        write(tmp_path / "t" / f"{i}.parquet", x=[i])
    together = threading.Barrier(4, timeout=10)

    def wait(method, path):
        if method == "GET" and path.endswith(".parquet"):
            with suppress(threading.BrokenBarrierError):
                together.wait()

    s3.proxy.fault = wait
    assert open_source(s3.upload(tmp_path / "t")).rows == 4
    assert not together.broken


@pytest.mark.parametrize("fault", [503, "cut"])
def test_a_failed_parquet_request_is_retried_or_reported(s3, tmp_path, fault):
    source = open_source(s3.upload(write(tmp_path / "a.parquet", x=X)))
    s3.proxy.fault = failing("GET", ".parquet", fault, None)
    assert numbers(source, "x") == X.tolist()
    s3.proxy.fault = failing("GET", ".parquet", fault)
    with pytest.raises(NetworkError, match=r"a\.parquet"):
        numbers(source, "x")


def test_a_failed_lookup_is_not_a_missing_file(s3, tmp_path):
    url = s3.upload(write(tmp_path / "a.parquet", x=X))
    s3.proxy.fault = lambda method, path: 500
    with pytest.raises(NetworkError):
        open_source(url)
    s3.proxy.fault = lambda method, path: 403
    with pytest.raises(DataError, match="access is denied"):
        open_source(url)


def test_an_object_that_changes_or_goes(s3, tmp_path):
    source = open_source(s3.upload(write(tmp_path / "a.parquet", x=[1])))
    s3.upload(write(tmp_path / "a.parquet", x=[2]))
    with pytest.raises(DataError, match=r"a\.parquet changed"):
        numbers(source, "x")
    s3.client.delete_object(Bucket=s3.name, Key="a.parquet")
    with pytest.raises(DataError, match="A worker cannot see"):
        numbers(source, "x")


def test_zarr_failures_are_never_absent_chunks(s3, store, monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    monkeypatch.setattr("s3fs.S3FileSystem.retries", 2)
    source = open_source(s3.upload(store))
    s3.proxy.fault = failing("GET", "x/c/1", "cut", None)
    assert numbers(source, "x") == X.tolist()
    assert source.inventory.notices() == []
    assert not any("unused/c" in path for _, path, _ in s3.proxy.log)
    assert SECRET.encode() not in pickle.dumps(source.blocks)
    for fault, error in [(503, NetworkError), ("cut", NetworkError), (403, DataError)]:
        s3.proxy.fault = failing("GET", "x/c/1", fault)
        with pytest.raises(error, match=r"t\.zarr"):
            numbers(source, "x")
    s3.client.delete_object(Bucket=s3.name, Key="t.zarr/x/c/0")
    with pytest.raises(DataError, match=r"t\.zarr changed"):
        source.inventory.verify()
    with pytest.raises(DataError, match="1 of 2 in 'x'"):
        open_source(f"{s3.url}/t.zarr").require(["x"])


def test_outputs(s3):
    table, url = pa.table({"x": X}), f"{s3.url}/out/a.parquet"

    def interrupted():
        yield table
        raise KeyboardInterrupt

    check_writable(url)
    write_parquet(url, table.schema, [table, table])
    with pytest.raises(KeyboardInterrupt):
        write_parquet(url, table.schema, interrupted())
    s3.proxy.fault = lambda method, path: 503 if method == "PUT" else None
    with pytest.raises(NetworkError, match="Cannot write"):
        write_bytes(url, b"later")
    s3.proxy.fault = lambda method, path: None
    assert pq.read_table(io.BytesIO(read_bytes(url))).num_rows == 40
    assert [key for key in s3.stored() if not key.endswith("/")] == ["out/a.parquet"]
    with pytest.raises(DataError, match="does not exist"):
        check_writable(f"{s3.url}-typo/a.json")


def test_an_upload_that_fails_midway_is_not_published(s3, monkeypatch):
    monkeypatch.setattr("subfit_io.storage.output._UPLOAD_BYTES", 1 << 22)
    write_bytes(f"{s3.url}/a.gz", b"earlier")
    s3.proxy.fault = lambda method, path: 503 if "partNumber=2" in path else None
    with pytest.raises(NetworkError):
        write_bytes(f"{s3.url}/a.gz", bytes(25 << 20))
    assert read_bytes(f"{s3.url}/a.gz") == b"earlier"


def test_credentials_in_a_url_are_refused_unseen(s3):
    with pytest.raises(DataError, match="in the environment") as caught:
        open_source(f"s3://{KEY_ID}:{SECRET}@{s3.name}/a.parquet")
    assert SECRET not in str(caught.value)
    assert not s3.proxy.log


@pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")
def test_http(s3, tmp_path, store):
    zarr.consolidate_metadata(store)
    s3.upload(store)
    s3.upload(write(tmp_path / "a.parquet", x=X))
    for key in s3.stored():
        s3.client.put_object_acl(Bucket=s3.name, Key=key, ACL="public-read")
    root = f"http://127.0.0.1:{s3.proxy.server_port}/{s3.name}"
    sources = [open_source(f"{root}/{name}") for name in ["a.parquet", "t.zarr"]]
    assert [numbers(source, "x") for source in sources] == [X.tolist()] * 2
    with pytest.raises(DataError, match="does not exist"):
        open_source(f"{root}/typo.parquet")
    s3.proxy.fault = lambda method, path: 503
    for source in sources:
        with pytest.raises(NetworkError):
            numbers(source, "x")


def test_a_store_that_only_fsspec_knows(tmp_path):
    table, folder = pa.table({"x": X}), f"memory://{tmp_path.name}/t"
    check_writable(f"{folder}/k=1/a.parquet")
    write_parquet(f"{folder}/k=1/a.parquet", table.schema, [table])
    assert numbers(open_source(folder, "k == 1"), "x") == X.tolist()
    fsspec.filesystem("memory").rm(folder, recursive=True)
