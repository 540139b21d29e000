"""Write files so that a failure leaves the earlier ones whole."""

import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

import pyarrow as pa

from subfit_io.errors import DataError, JobError
from subfit_io.storage.compression import CODECS, extensions
from subfit_io.storage.failures import reporting
from subfit_io.storage.files import filesystem, is_folder, open_file
from subfit_io.storage.location import address, is_url
from subfit_io.storage.scratch import Scratch

_UPLOAD_BYTES = 1 << 25  # in flight at once
_DELIMITERS = {".csv": ",", ".tsv": "\t", ".tab": "\t"}
_OTHER_FORMATS = {
    *(".arrow", ".avro", ".db", ".dta", ".duckdb", ".feather", ".h5", ".hdf5", ".htm", ".html", ".ipc"),
    *(".json", ".jsonl", ".md", ".nc", ".ndjson", ".npy", ".npz", ".ods", ".orc", ".pdf", ".pickle", ".pkl"),
    *(".psv", ".rda", ".rdata", ".rds", ".sas7bdat", ".sav", ".sqlite", ".tar", ".txt", ".xls", ".xlsx"),
    *(".xml", ".yaml", ".yml", ".zarr"),
}


def check_writable(location: str | Path) -> None:
    """Fail now if writing would fail later. Leaves nothing behind; a missing folder is made on writing."""
    target = address(location)
    with reporting(target, "write"):
        _require_file(target)
        if is_url(target):
            system, path = filesystem(target)
            probe = f"{path.rpartition('/')[0]}/{_draft_name()}"
            system.open_output_stream(probe).close()
            with suppress(OSError):  # the right to write need not include the right to delete
                system.delete_file(probe)
        else:
            folder = next(parent for parent in Path(target).resolve().parents if parent.exists())
            tempfile.TemporaryFile(dir=folder).close()


def read_bytes(location: str | Path) -> bytes:
    target = address(location)
    with reporting(target), open_file(target)[0] as file:
        return bytes(file.read())


def write_bytes(location: str | Path, data: bytes) -> None:
    with Outputs() as outputs:
        outputs.write_bytes(location, data)


def write_table(location: str | Path, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    """In the format that the name says."""
    with Outputs() as outputs:
        if delimiter_of(location):
            outputs.write_csv(location, schema, tables)
        else:
            outputs.write_parquet(location, schema, tables)


def delimiter_of(location: str | Path) -> str | None:
    """The delimiter that a table's name asks for, or None for Parquet. Other formats are refused."""
    kind, compression = extensions(target := address(location))
    if kind in _DELIMITERS and compression in ("", *CODECS):
        return _DELIMITERS[kind]
    if kind in _OTHER_FORMATS or (compression and (kind != ".parquet" or compression not in CODECS)):
        raise JobError(
            f"Cannot write {target} in the format that its name says. End it with .parquet, .csv, .tsv or "
            ".csv.gz."
        )
    return None


def write_parquet(location: str | Path, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    with Outputs() as outputs:
        outputs.write_parquet(location, schema, tables)


class Outputs:
    """Files that are published together when the `with` block ends well, or not at all.

    Each is first written whole to a local draft. No store can swap two files in one step, so if one
    fails to take its place, those before it are put back.
    """

    def __init__(self) -> None:
        self._drafts: dict[str, Path] = {}
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        with self._cleanup:
            if failure is None:
                self._publish()

    def write_bytes(self, location: str | Path, data: bytes) -> None:
        target = address(location)
        with reporting(target, "write"):
            self._drafts[target] = draft = self._draft(target)
            draft.write_bytes(data)

    def write_parquet(self, location: str | Path, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
        """Write each table as it comes. What `tables` raises passes through unchanged."""
        from pyarrow.parquet import ParquetWriter

        # Floats seldom repeat, and trying a dictionary on them is most of the cost of writing.
        repeating = [field.name for field in schema if not pa.types.is_floating(field.type)]
        self._stream(
            address(location), lambda draft: ParquetWriter(draft, schema, use_dictionary=repeating), tables
        )

    def write_csv(self, location: str | Path, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
        from subfit_io.storage.spreadsheet import CsvWriter

        target = address(location)
        delimiter, codec = delimiter_of(target) or ",", CODECS.get(extensions(target)[1])
        self._stream(target, lambda draft: CsvWriter(draft, schema, delimiter, codec), tables)

    def _stream(self, target: str, open_writer: Callable[[Path], Any], tables: Iterable[pa.Table]) -> None:
        with reporting(target, "write"):
            self._drafts[target] = draft = self._draft(target)
            writer = open_writer(draft)
        try:
            for table in tables:
                with reporting(target, "write"):
                    writer.write_table(table)
        finally:
            with reporting(target, "write"):
                writer.close()

    def _draft(self, target: str) -> Path:
        """A local file, on the target's own disk if it has one, that is no more open to others than it."""
        _require_file(target)
        if is_url(target):
            folder, mode = Path(tempfile.gettempdir()), 0o600
        else:
            path = Path(target).resolve()
            folder, mode = path.parent, 0o600 if path.exists() else 0o666
        folder.mkdir(parents=True, exist_ok=True)
        draft = Scratch(folder / _draft_name())
        self._cleanup.callback(draft.remove)
        draft.path.touch(mode, exist_ok=False)
        return draft.path

    def _publish(self) -> None:
        earlier = {target: self._copy_of(target) for target in list(self._drafts)[:-1]}
        with ExitStack() as undo:
            for target, draft in self._drafts.items():
                _put(draft, target)
                if target in earlier:
                    undo.callback(_put, earlier[target], target)
            undo.pop_all()

    def _copy_of(self, target: str) -> Path | None:
        with reporting(target, "write"):
            if is_folder(target) is None:
                return None
            copy = self._draft(target)
            with open_file(target)[0] as file, copy.open("wb") as kept:
                shutil.copyfileobj(file, kept, _UPLOAD_BYTES)
            return copy


def _draft_name() -> str:
    return f".subfit-{uuid.uuid4().hex}.tmp"


def _require_file(target: str) -> None:
    device = not is_url(target) and Path(target).exists() and not Path(target).is_file()
    if device or is_folder(target):
        raise DataError(f"Cannot write {target}: it is a folder or a device. Give the name of a file.")


def _put(draft: Path | None, target: str) -> None:
    """Make the target this file, or with None remove it."""
    with reporting(target, "write"):
        if draft and is_url(target):
            _upload(draft, target)
        elif draft:
            _replace(draft, Path(target).resolve())
        elif is_url(target):
            system, path = filesystem(target)
            system.delete_file(path)
        else:
            Path(target).resolve().unlink()


def _upload(draft: Path, url: str) -> None:
    """Arrow publishes even a half-written stream, so a whole file is sent, on a thread that Ctrl-C spares."""

    def send() -> None:
        # Not pyarrow.fs.copy_files, which stays silent when the last request fails.
        system, path = filesystem(url)
        with draft.open("rb") as file, system.open_output_stream(path, compression=None) as stream:
            while part := file.read(_UPLOAD_BYTES):
                stream.write(part)
                stream.flush()

    with ThreadPoolExecutor(1) as pool:
        pool.submit(send).result()


def _replace(draft: Path, path: Path) -> None:
    with draft.open("r+b") as file:
        os.fsync(file.fileno())
    if path.exists():
        shutil.copymode(path, draft)
    draft.replace(path)
