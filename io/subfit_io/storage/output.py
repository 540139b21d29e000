"""Write files so that a failure leaves the earlier one whole."""

import os
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import pyarrow as pa

from subfit_io.errors import DataError
from subfit_io.storage.files import address, filesystem, is_folder, open_file, reporting
from subfit_io.storage.location import is_url, redact

__all__ = ["check_writable", "read_bytes", "redact", "write_bytes", "write_parquet"]

_UPLOAD_BYTES = 1 << 25  # in flight at once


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
    target = address(location)
    with _draft(target) as draft, reporting(target, "write"):
        draft.write_bytes(data)


def write_parquet(location: str | Path, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    """Write each table as it comes. What `tables` raises passes through unchanged."""
    from pyarrow.parquet import ParquetWriter

    target = address(location)
    # Floats seldom repeat, and trying a dictionary on them is most of the cost of writing.
    repeating = [field.name for field in schema if not pa.types.is_floating(field.type)]
    with _draft(target) as draft:
        with reporting(target, "write"):
            writer = ParquetWriter(draft, schema, use_dictionary=repeating)
        try:
            for table in tables:
                with reporting(target, "write"):
                    writer.write_table(table)
        finally:
            with reporting(target, "write"):
                writer.close()


def _draft_name() -> str:
    return f".subfit-{uuid.uuid4().hex}.tmp"


def _require_file(target: str) -> None:
    device = not is_url(target) and Path(target).exists() and not Path(target).is_file()
    if device or is_folder(target):
        raise DataError(f"Cannot write {target}: it is a folder or a device. Give the name of a file.")


@contextmanager
def _draft(target: str) -> Iterator[Path]:
    """A local file to fill, which takes the target's place only if all goes well."""
    with reporting(target, "write"):
        _require_file(target)
        folder = Path(tempfile.gettempdir()) if is_url(target) else Path(target).resolve().parent
        folder.mkdir(parents=True, exist_ok=True)
    draft = folder / _draft_name()
    try:
        yield draft
        with reporting(target, "write"):
            if is_url(target):
                _upload(draft, target)
            else:
                _replace(draft, Path(target).resolve())
    finally:
        with suppress(OSError):
            draft.unlink()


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
