import errno
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from subfit_io.errors import DataError
from subfit_io.storage.location import redact, resolve
from subfit_io.storage.output import check_writable, read_bytes, write_bytes, write_parquet

TABLE = pa.table({"p": [0.5, None], "label": ["a", "b"]})


def test_folders_are_made_on_writing_and_not_before(tmp_path):
    path = tmp_path / "new" / "out"
    check_writable(path)
    assert not any(tmp_path.iterdir())
    write_parquet(path, TABLE.schema, iter([TABLE, TABLE]))
    assert pq.read_table(path) == pa.concat_tables([TABLE, TABLE])


def test_impossible_outputs_are_refused(tmp_path):
    (tmp_path / "file").touch()
    for path in [tmp_path, tmp_path / "file" / "out.json"]:
        with pytest.raises(DataError, match="Cannot write"):
            check_writable(path)


def test_a_failure_leaves_the_earlier_output(tmp_path, monkeypatch):
    def interrupted():
        yield TABLE
        raise KeyboardInterrupt

    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    path = tmp_path / "out"
    write_bytes(path, b"earlier")
    with pytest.raises(KeyboardInterrupt):
        write_parquet(path, TABLE.schema, interrupted())
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(DataError, match="No space left"):
        write_bytes(path, b"later")
    assert read_bytes(path) == b"earlier"
    assert list(tmp_path.iterdir()) == [path]


def test_links_and_permissions_survive(tmp_path):
    (tmp_path / "real").touch(mode=0o600)
    (tmp_path / "link").symlink_to("real")
    write_bytes(tmp_path / "link", b"new")
    assert (tmp_path / "real").read_bytes() == b"new"
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o600


def test_resolve():
    assert resolve("a/b", Path("/jobs")) == "/jobs/a/b"
    assert resolve("~/a", Path("/jobs")) == str(Path.home() / "a")
    assert resolve("s3://b/k", Path("/jobs")) == "s3://b/k"


def test_redact():
    assert redact("s3://key:se/cr@et@bucket/a?token=1&b=2") == "s3://bucket/a"
    for harmless in ["http://host:80/a@b", "s3://b/month=?/day=1", "abfs://box@account/a", "/a:b@c?d=e"]:
        assert redact(harmless) == harmless
