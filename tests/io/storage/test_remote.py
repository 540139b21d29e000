# ruff: noqa: F811
import io
import pickle
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import boto3
import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr

from subfit_io.errors import DataError, NetworkError
from subfit_io.formats import open_source
from subfit_io.storage.aws import endpoint_and_region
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


def test_an_empty_object_does_not_hide_its_folder(s3, tmp_path):
    write(tmp_path / "t" / "p.parquet" / "a.parquet", x=[1])
    url = s3.upload(tmp_path / "t")
    for key in ("t", "t/p.parquet"):
        s3.client.put_object(Bucket=s3.name, Key=key, Body=b"")
    assert [open_source(url + rest).rows for rest in ("", "/", "/*.parquet")] == [1, 1, 1]


def test_tables_are_sought_above_a_folder_as_far_as_access_goes(s3, tmp_path):
    write(tmp_path / "t" / "data" / "a.parquet", x=[1])
    write(tmp_path / "t" / "metadata" / "00001-a.metadata.json", x=[1])
    url = s3.upload(tmp_path / "t")
    with pytest.raises(DataError, match="an Iceberg table"):
        open_source(f"{url}/data")
    s3.proxy.fault = lambda method, path: None if "t/data" in path.replace("%2F", "/") else 403
    assert open_source(f"{url}/data").rows == 1


def test_a_store_is_listed_afresh_and_a_rewritten_chunk_is_noticed(s3, store):
    source = open_source(s3.upload(store))
    assert numbers(source, "x") == X.tolist()
    group = zarr.open_group(store)
    group.create_array("z", data=X)
    group["x"][:] = -X
    assert numbers(open_source(s3.upload(store)), "z") == X.tolist()
    with pytest.raises(DataError, match=r"t\.zarr changed"):
        source.inventory.verify()


@pytest.fixture
def web(tmp_path):
    """Serves the temporary folder by ranges, with neither tags nor times."""

    class Files(BaseHTTPRequestHandler):
        def do_GET(self):
            if not (path := tmp_path / self.path[1:]).is_file():
                return self.send_error(404)
            first, _, last = self.headers.get("Range", "bytes=0-")[6:].partition("-")
            content = path.read_bytes()[int(first) : int(last) + 1 if last else None]
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content * (self.command == "GET"))

        do_HEAD = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Files) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")
@pytest.mark.parametrize("version", [2, 3])
def test_half_a_store_on_the_web(web, tmp_path, version):
    group = zarr.open_group(tmp_path / "s.zarr", mode="w", zarr_format=version)
    group.create_array("y", data=np.array([0, 0, 1, 2]), chunks=(2,), fill_value=0)
    with pytest.raises(DataError, match="consolidate_metadata"):
        open_source(f"{web}/s.zarr")
    zarr.consolidate_metadata(tmp_path / "s.zarr")
    with pytest.raises(DataError, match=r"1 of 2 in 'y'.*data\.absent_chunks"):
        numbers(open_source(f"{web}/s.zarr"), "y")
    assert numbers(open_source(f"{web}/s.zarr", absent_chunks="fill"), "y") == [0, 0, 1, 2]


def test_a_rewrite_on_the_web_is_noticed_with_or_without_a_tag(web, s3, tmp_path):
    def publish(value):
        pq.write_table(pa.table({"x": [value]}), tmp_path / "a.parquet", compression=None)
        s3.upload(tmp_path / "a.parquet")
        s3.client.put_object_acl(Bucket=s3.name, Key="a.parquet", ACL="public-read")

    for root in (web, f"http://127.0.0.1:{s3.proxy.server_port}/{s3.name}"):
        publish(1)
        source = open_source(f"{root}/a.parquet")
        publish(2)
        with pytest.raises(DataError, match=r"a\.parquet changed"):
            numbers(source, "x")
        assert numbers(open_source(f"{root}/a.parquet"), "x") == [2]


PROFILES = """
[default]
endpoint_url = http://127.0.0.1:1
[profile plain]
region = eu-west-1
endpoint_url = http://127.0.0.1:2
[profile served]
endpoint_url = http://127.0.0.1:3
services = lab
[services lab]
s3 =
  endpoint_url = http://127.0.0.1:4
"""


@pytest.mark.parametrize("profile", ["default", "plain", "served"])
@pytest.mark.parametrize("variable", [None, "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"])
def test_the_endpoint_is_the_one_that_boto_finds(s3, tmp_path, monkeypatch, profile, variable):
    """No request is made."""
    (tmp_path / "config").write_text(PROFILES)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_PROFILE", profile)
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    if variable:
        monkeypatch.setenv(variable, "http://127.0.0.1:5")
    client = boto3.Session().client("s3").meta
    assert endpoint_and_region() == (client.endpoint_url, client.region_name)
    monkeypatch.setenv("AWS_PROFILE", "typo")
    with pytest.raises(DataError, match="profile 'typo'"):
        endpoint_and_region()


def test_requests_go_to_the_profiles_endpoint(s3, tmp_path, store, monkeypatch):
    endpoint = f"http://127.0.0.1:{s3.proxy.server_port}"
    (tmp_path / "config").write_text(f"[profile lab]\nendpoint_url = {endpoint}\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_PROFILE", "lab")
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    assert endpoint_and_region()[0] == endpoint  # before any request, which must not leave this machine
    assert boto3.Session().client("s3").meta.endpoint_url == endpoint
    for path in (write(tmp_path / "a.parquet", x=X), store):
        assert numbers(open_source(s3.upload(path)), "x") == X.tolist()
