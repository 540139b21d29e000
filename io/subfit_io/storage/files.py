"""Open and list local and remote files.

Each process finds credentials in its own environment, so a location is all that a block has to carry.
"""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa

from subfit_io.errors import DataError
from subfit_io.storage.aws import endpoint_and_region
from subfit_io.storage.failures import reporting
from subfit_io.storage.location import is_url, is_web, join

T = TypeVar("T")

ATTEMPTS = 4
TIMEOUT_SECONDS = 30
_PARALLEL_REQUESTS = 32
_TAIL_BYTES = 1 << 16
_VERSION_KEYS = (
    *("ETag", "etag", "generation", "Content-MD5", "Digest"),
    *("Last-Modified", "LastModified", "last_modified", "mtime", "modify", "created"),
)
"""What fsspec's stores call a file's version, the most telling first."""


class Stamp(NamedTuple):
    """What changes when a file is written again."""

    size: int
    version: object
    """Its time or its tag."""

    @classmethod
    def of(cls, info: Mapping[str, Any]) -> "Stamp":
        """From fsspec's description of a file."""
        return cls(info["size"], next((str(info[key]) for key in _VERSION_KEYS if info.get(key)), None))


def filesystem(url: str) -> tuple[Any, str]:
    """The Arrow file system that serves a URL, and the path inside it."""
    from pyarrow import fs

    scheme, _, rest = url.partition("://")
    host, _, key = rest.partition("/")
    if scheme == "s3":
        settings = tuple(item for item in os.environ.items() if item[0].startswith("AWS_"))
        system, root = _s3(host, *endpoint_and_region(), settings), host
    elif scheme in ("gs", "abfs", "abfss", "hdfs", "viewfs"):
        system, root = _native(f"{scheme}://{host}/")
    else:
        inner, root = through_fsspec(f"{scheme}://{host}/")
        system = fs.PyFileSystem(fs.FSSpecHandler(inner))
    return system, join(root, key).rstrip("/")


def s3_settings(bucket: str) -> tuple[str | None, str]:
    """The endpoint, unless it is Amazon's, and the bucket's region."""
    from pyarrow import fs

    endpoint, region = endpoint_and_region()
    return endpoint, region if endpoint else fs.resolve_s3_region(bucket)


@lru_cache(maxsize=16)
def _s3(bucket: str, endpoint: str | None, region: str, settings: object) -> Any:
    """One client for each bucket, made anew when the environment's settings change."""
    from pyarrow import fs

    return fs.S3FileSystem(
        endpoint_override=endpoint,
        region=region if endpoint else s3_settings(bucket)[1],
        retry_strategy=fs.AwsStandardS3RetryStrategy(ATTEMPTS),
        connect_timeout=TIMEOUT_SECONDS,
        request_timeout=TIMEOUT_SECONDS,
        background_writes=True,  # otherwise an upload is published even if a part failed
    )


@lru_cache(maxsize=16)
def _native(root: str) -> Any:
    from pyarrow import fs

    return fs.FileSystem.from_uri(root)


def through_fsspec(location: str) -> tuple[Any, str]:
    """fsspec's file system and path, without the listings that it keeps for the life of the process."""
    import fsspec

    scheme = location.partition("://")[0]
    if is_url(location) and scheme not in fsspec.available_protocols():
        raise DataError(f"No store is known for URLs that start with {scheme}://. Check the spelling.")
    system, path = fsspec.url_to_fs(location)
    system.invalidate_cache()
    return system, path


def for_each(function: Callable[[str], T], items: Iterable[str], *, remote: bool) -> Iterator[T]:
    """`map`, with many requests at once if they go to a store."""
    pool = ThreadPoolExecutor(_PARALLEL_REQUESTS)
    try:
        yield from (pool.map if remote else map)(function, items)
    finally:
        pool.shutdown(cancel_futures=True)


def stamp_of(location: str) -> Stamp:
    if not is_url(location):
        return _local_stamp(os.stat(location))  # noqa: PTH116 (a Path costs more than the call)
    file, stamp = open_file(location)
    file.close()
    return stamp


def open_file(location: str) -> tuple[pa.NativeFile, Stamp]:
    if not is_url(location):
        stamp = stamp_of(location)  # first, so that a swap just now shows at the next look
        return pa.OSFile(location), stamp
    system, path = filesystem(location)
    if not system.type_name.startswith("py::"):
        file = system.open_input_file(path)
        return file, Stamp(file.size(), file.metadata().get("ETag") or system.get_file_info(path).mtime_ns)
    # Arrow's handler would turn a failed request into a missing file, and read far ahead.
    inner = system.handler.fs
    info = inner.info(path)
    file, stamp = pa.PythonFile(inner.open(path, "rb", cache_type="none"), mode="r"), Stamp.of(info)
    if is_web(location) and "ETag" not in info:
        # A web server's time is in whole seconds, if it gives one. The end of a file has its index.
        length = min(stamp.size, _TAIL_BYTES)
        tail = hashlib.sha256(file.read_at(length, stamp.size - length)).hexdigest()
        stamp = stamp._replace(version=(stamp.version, tail))
        file.seek(0)
    return file, stamp


def is_folder(location: str) -> bool | None:
    """True for a folder, False for a file, None when nothing is there."""
    if not is_url(location):
        return Path(location).is_dir() if Path(location).exists() else None
    if is_web(location):
        return False
    from pyarrow.fs import FileSelector

    system, path = filesystem(location)
    info = system.get_file_info(path)
    if info.is_file and not info.size:  # some tools mark a folder with an empty object of its name
        return any(each.path != info.path for each in system.get_file_info(FileSelector(path, True)))
    return {"Directory": True, "File": False}.get(info.type.name)


def list_files(folder: str, wanted: Callable[[str], bool] = lambda name: True) -> dict[str, Stamp]:
    """Every file under a folder, by its path below that folder.

    A local walk passes over the paths that are not `wanted`. A store lists all at once.
    """
    if not is_url(folder):
        return dict(_walk(join(folder, ""), "", wanted))
    from pyarrow.fs import FileSelector

    system, path = filesystem(folder)
    found = system.get_file_info(FileSelector(path, recursive=True))
    return {below(path, info.path): Stamp(info.size, info.mtime_ns) for info in found if info.is_file}


def below(folder: str, path: str) -> str:
    """The rest of a path that a store listed under this folder."""
    return path.lstrip("/")[len(folder.strip("/")) :].lstrip("/")


def _walk(folder: str, prefix: str, wanted: Callable[[str], bool]) -> Iterator[tuple[str, Stamp]]:
    # Unlike os.walk and Path.rglob, this fails on a folder that it may not read.
    with os.scandir(folder) as entries:
        for entry in entries:
            name = prefix + entry.name + "/" * entry.is_dir()
            if wanted(name):
                with reporting(entry.path):
                    if entry.is_dir():
                        yield from _walk(entry.path, name, wanted)
                    else:
                        yield name, _local_stamp(entry.stat())


def _local_stamp(status: os.stat_result) -> Stamp:
    return Stamp(status.st_size, status.st_mtime_ns)
