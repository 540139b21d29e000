"""Reach local and remote files, and say what went wrong when that fails.

Local files avoid `pyarrow.fs`, whose import loads three cloud clients. Credentials are looked up by
each process in its own environment, so a location is all that a block has to carry.
"""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import pyarrow as pa

from subfit_io.errors import DataError, NetworkError, SubfitError
from subfit_io.storage.location import is_url, redact, resolve

ATTEMPTS = 4
TIMEOUT_SECONDS = 30

Stamp = tuple[int, object]
"""A file's size and its time or tag: what changes when it is written again."""

# Arrow reports every store's failures as a bare OSError, so only the text tells them apart.
_DENIED = re.compile(r"ACCESS_DENIED|INVALID_ACCESS_KEY|SIGNATURE_DOES|PERMISSION_DENIED|status 40[013]")
_ABSENT = re.compile(r"NO_SUCH_(BUCKET|KEY)|RESOURCE_NOT_FOUND|[Bb]ucket .* not found")
_STORE = re.compile(r"AWS Error|google::cloud|Azure Error|HDFS")


def address(location: str | Path) -> str:
    """An absolute path, or a URL that is free of credentials."""
    text = resolve(location, Path.cwd())
    if text.startswith("file://"):
        return unquote(urlsplit(text).path)
    if is_url(text) and redact(text) != text:
        raise DataError(
            f"The URL of {redact(text)} holds a password or a query. Leave it out, and give credentials and "
            "endpoint in the environment (AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_ENDPOINT_URL)."
        )
    return text


@contextmanager
def reporting(location: str, action: str = "read") -> Iterator[None]:
    """Turn whatever a store or a decoder raises into one of our errors, naming the location."""
    try:
        yield
    except (SubfitError, MemoryError):
        raise
    except Exception as error:
        raise _explained(error, location, action) from error


def _explained(error: BaseException, location: str, action: str) -> SubfitError:
    # fsspec calls any failed HTTP request a missing file, and keeps the truth as the cause.
    if isinstance(error, FileNotFoundError) and type(error.__cause__).__module__.startswith("aiohttp"):
        error = error.__cause__ or error
    failed = f"Cannot {action} {location}"
    detail = redact(" ".join(str(error).split()) or type(error).__name__).rstrip(".")
    status = getattr(error, "status", None)
    if isinstance(error, FileNotFoundError) or status == 404 or _ABSENT.search(detail):
        return DataError(f"{failed}: it does not exist. Check the path.")
    denied = isinstance(error, PermissionError) or status in (401, 403) or _DENIED.search(detail)
    if denied or "Credential" in type(error).__name__:
        advice = "the credentials in the environment" if is_url(location) else "its permissions"
        return DataError(f"{failed}: access is denied. Check {advice}.")
    if isinstance(error, ImportError):
        return DataError(f"{failed}: a package is missing. {detail}.")
    if is_url(location) and (
        isinstance(error, ConnectionError | TimeoutError)
        or getattr(error, "errno", None)
        or type(error).__module__.startswith(("aiohttp", "botocore", "aiobotocore", "fsspec"))
        or _STORE.search(detail)
    ):
        return NetworkError(f"{failed}: a request failed ({detail}). Check the connection and try again.")
    advice = "Check that it is whole and undamaged" if action == "read" else "Check the folder and its space"
    return DataError(f"{failed}: {detail}. {advice}.")


def unseen(location: str) -> DataError:
    """For data that were there when the job began."""
    return DataError(
        f"A worker cannot see {location}. If it has not been removed, put the data where every worker "
        "finds them under the same path, such as a shared disk or an object store."
    )


def changed(location: str) -> DataError:
    return DataError(f"{location} changed while it was being read. Run again when nothing is writing to it.")


def filesystem(url: str) -> tuple[Any, str]:
    """The Arrow file system that serves a URL, and the path inside it."""
    scheme, _, rest = url.partition("://")
    host, _, key = rest.partition("/")
    settings = tuple(item for item in os.environ.items() if item[0].startswith("AWS_"))
    system, root = _connect(scheme, host, settings)
    return system, f"{root.rstrip('/')}/{key}".rstrip("/")


@lru_cache(maxsize=16)
def _connect(scheme: str, host: str, settings: tuple[tuple[str, str], ...]) -> tuple[Any, str]:
    """One client for each store, made anew when the environment's settings change."""
    from pyarrow import fs

    if scheme in ("s3", "s3a"):
        aws = dict(settings)
        endpoint = aws.get("AWS_ENDPOINT_URL_S3") or aws.get("AWS_ENDPOINT_URL")
        region = aws.get("AWS_REGION") or aws.get("AWS_DEFAULT_REGION") or "us-east-1"
        system = fs.S3FileSystem(
            endpoint_override=endpoint,
            region=region if endpoint else fs.resolve_s3_region(host),
            retry_strategy=fs.AwsStandardS3RetryStrategy(ATTEMPTS),
            connect_timeout=TIMEOUT_SECONDS,
            request_timeout=TIMEOUT_SECONDS,
            background_writes=True,  # otherwise an upload is published even if a part failed
        )
        return system, host
    if scheme in ("gs", "gcs", "abfs", "abfss", "hdfs", "viewfs"):
        system, root = fs.FileSystem.from_uri(f"{scheme}://{host}/")
        return system, root
    import fsspec

    if scheme not in fsspec.available_protocols():
        raise DataError(f"No store is known for URLs that start with {scheme}://. Check the spelling.")
    system, root = fsspec.url_to_fs(f"{scheme}://{host}/")
    return fs.PyFileSystem(fs.FSSpecHandler(system)), root


def open_file(location: str) -> tuple[pa.NativeFile, Stamp]:
    if not is_url(location):
        file = pa.OSFile(location)
        status = os.fstat(file.fileno())
        return file, (status.st_size, status.st_mtime_ns)
    system, path = filesystem(location)
    if system.type_name.startswith("py::"):
        # Arrow's handler would turn a failed request into a missing file, and read far ahead.
        inner = system.handler.fs
        file = pa.PythonFile(inner.open(path, "rb", cache_type="none"), mode="r")
        return file, (file.size(), inner.ukey(path))
    file = system.open_input_file(path)
    return file, (file.size(), file.metadata().get("ETag") or system.get_file_info(path).mtime_ns)


def is_folder(location: str) -> bool | None:
    """True for a folder, False for a file, None when nothing is there."""
    if not is_url(location):
        return Path(location).is_dir() if Path(location).exists() else None
    if location.startswith(("http://", "https://")):
        return False  # the web has no folders
    system, path = filesystem(location)
    return {"Directory": True, "File": False}.get(system.get_file_info(path).type.name)


def list_files(folder: str, wanted: Callable[[str], bool] = lambda name: True) -> dict[str, int]:
    """The size of every file under a folder, by its path below that folder.

    A local walk passes over the paths that are not `wanted`. A store lists all at once.
    """
    if not is_url(folder):
        return dict(_walk(folder, "", wanted))
    from pyarrow.fs import FileSelector

    system, path = filesystem(folder)
    found = system.get_file_info(FileSelector(path, recursive=True))
    below = len(path.lstrip("/"))
    return {info.path.lstrip("/")[below:].lstrip("/"): info.size for info in found if info.is_file}


def _walk(folder: str, prefix: str, wanted: Callable[[str], bool]) -> Iterator[tuple[str, int]]:
    # Unlike os.walk and Path.rglob, this fails on a folder that it may not read.
    with os.scandir(folder) as entries:
        for entry in entries:
            name = prefix + entry.name + "/" * entry.is_dir()
            if wanted(name):
                with reporting(entry.path):
                    yield from (
                        _walk(entry.path, name, wanted) if entry.is_dir() else [(name, entry.stat().st_size)]
                    )
