"""Compressed files, known by their extensions."""

import lzma
import zipfile
from pathlib import PurePosixPath
from typing import IO, Any

import pyarrow as pa

from subfit_io.errors import DataError
from subfit_io.names import listing

CODECS = {".gz": "gzip", ".gzip": "gzip", ".bz2": "bz2", ".zst": "zstd", ".zstd": "zstd", ".lz4": "lz4"}
"""Those that Arrow reads and writes."""


def extensions(location: str) -> tuple[str, str]:
    """The format's extension and the compression's, in lower case. Either may be empty."""
    name = PurePosixPath(location.lower())
    if name.suffix in (*CODECS, ".xz", ".zip"):
        return PurePosixPath(name.stem).suffix, name.suffix
    return name.suffix, ""


def decompressed(file: Any, location: str) -> IO[bytes]:
    compression = extensions(location)[1]
    if compression == ".xz":
        return lzma.open(file)
    if compression == ".zip":
        archive = zipfile.ZipFile(file)
        names = [name for name in archive.namelist() if not (name.endswith("/") or "__MACOSX/" in name)]
        if len(names) != 1:
            raise DataError(f"{location} holds {len(names)} files, not one: {listing(names)}. Unpack it.")
        return archive.open(names[0])
    stream: IO[bytes] = pa.CompressedInputStream(file, CODECS[compression]) if compression else file
    return stream
