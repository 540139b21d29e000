"""The private copy, and the one that `subfit convert` keeps."""

# ruff: noqa: F811
import gzip
import os
import pickle
import signal
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

from subfit.cli.convert import convert
from subfit_io.errors import DataError, JobError
from subfit_io.formats import open_source
from subfit_io.storage.output import write_table
from tests.io.reading import batches, columns
from tests.s3 import s3, s3_server  # noqa: F401

TEXT = "x,g\n" + "1.5,a\n" * 50


def test_it_is_private_and_goes_afterwards(save, scratch, small_segments):
    path, events = save(TEXT), []
    with open_source(path, progress=lambda *event: events.append(event)) as source:
        (folder,) = scratch.iterdir()
        assert folder.stat().st_mode & 0o777 == 0o700
        assert list(batches(source, ["x"]))[-1].where(-1) == f"file {path}, row 49"
        assert list(source.inventory.stamps()) == [str(path)]
        sent = pickle.loads(pickle.dumps(source.blocks[0]))
    assert (list(scratch.iterdir()), events[-1]) == ([], ("read CSV (MB)", 1, 1))
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    with pytest.raises(DataError, match=r"temporary copy of .*d\.csv.*subfit convert"):
        next(sent.batches(["x"], 10))


def test_it_goes_on_failure(save, scratch, small_segments):
    def interrupt(*_):
        raise KeyboardInterrupt

    for error, options in [(KeyboardInterrupt, {"progress": interrupt}), (DataError, {"filter": "z > 1"})]:
        with pytest.raises(error) as held:  # whose traceback keeps every frame alive
            open_source(save(TEXT), **options)
        assert (list(scratch.iterdir()), held.type) == ([], error)


def test_it_goes_on_sigterm(save, scratch):
    code = (
        "import os, signal, sys; from subfit_io.formats import open_source;"
        "open_source(sys.argv[1], progress=lambda *_: signal.raise_signal(signal.SIGTERM))"
    )
    done = subprocess.run([sys.executable, "-c", code, save(TEXT)], env=os.environ | {"TMPDIR": str(scratch)})
    assert (done.returncode, list(scratch.iterdir())) == (-signal.SIGTERM, [])


def test_a_file_that_changes_meanwhile(save, small_segments):
    path = save(TEXT + "2.5,b\n" * 200)
    with pytest.raises(DataError, match="changed while"):
        open_source(path, progress=lambda *_: os.utime(path, (0, 0)))


def test_in_s3(s3, save):
    url = s3.upload(save(gzip.compress(TEXT.encode()), "t/d.csv.gz").parent)
    assert columns(f"{url}/*.gz") == {"x": [1.5] * 50, "g": ["a"] * 50}


def run(*arguments):
    return CliRunner().invoke(convert, list(map(str, arguments)), catch_exceptions=False)


def test_convert(save, tmp_path, scratch, small_segments):
    path = save(("Title\n;x;g;n\n" + "1;?;é;7\n" * 20 + "2;1,5;NA;8\n").encode("cp1252"))
    options = ["--delimiter", ";", "--decimal", ",", "--encoding", "cp1252", "--skip-rows", 1, "--text", "n"]
    output = tmp_path / "new" / "d.parquet"
    assert "Wrote 21 rows" in run(path, output, *options, "--missing", "?").output
    assert columns(output) == {"x": [None] * 20 + [1.5], "g": ["é"] * 20 + ["NA"], "n": ["7"] * 20 + ["8"]}
    assert pq.ParquetFile(output).num_row_groups == 1
    earlier = output.read_bytes()
    with pytest.raises(DataError, match=r"'x' .* has '\?'"):
        run(path, output, *options)
    assert (output.read_bytes(), list(output.parent.iterdir()), list(scratch.iterdir())) == (
        earlier,
        [output],
        [],
    )


def test_convert_never_overwrites_a_csv(save, tmp_path):
    first, second = save(TEXT, "a.csv"), save(TEXT, "b.csv")
    (tmp_path / "link.parquet").symlink_to(first)
    for output in (first, tmp_path / "link.parquet", second):  # the last, as `convert *.csv` would have it
        with pytest.raises(JobError):
            run(first, output)
    assert first.read_text() == second.read_text() == TEXT


def test_one_worker_makes_it_on_one_thread(save, scratch, small_segments):
    with open_source(save(TEXT + "2.5,b\n" * 200), workers=1):
        assert len(list(scratch.glob("*/*.csv"))) == 2  # the text of the header's thread, and of the worker


def test_a_draft_is_hidden_from_others(s3, save, scratch, tmp_path):
    def tables(folder):
        (draft,) = folder.glob(".subfit-*")
        assert draft.stat().st_mode & 0o077 == 0
        yield table

    table, url = pa.table({"x": [1]}), s3.upload(save(TEXT, "t/d.csv").parent)
    write_table(f"{url}/out.csv", table.schema, tables(scratch))
    (earlier := save("", "out.parquet")).chmod(0o640)
    write_table(earlier, table.schema, tables(tmp_path))
    assert earlier.stat().st_mode & 0o777 == 0o640


def test_an_open_file_or_a_lone_argument_gets_advice(save):
    with save(TEXT).open() as file, pytest.raises(DataError, match="Pass its path"):
        open_source(file)
    assert "then the one to write" in run(save(TEXT)).output
