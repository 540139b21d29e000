"""Files, folders and globs: Parquet, or delimited text."""

from collections.abc import Collection

from subfit_io.formats.base import Locations, Options
from subfit_io.formats.parquet import table as parquet
from subfit_io.formats.parquet.discovery import find_files
from subfit_io.source import Source
from subfit_io.storage.compression import extensions
from subfit_io.storage.failures import reporting
from subfit_io.storage.files import open_file

_TEXT = (".csv", ".tsv", ".tab", ".psv", ".txt", ".dat", ".data")


def read(locations: Locations, options: Options) -> Source:
    files, doubts = find_files(locations)
    if _are_text(files, options):
        from subfit_io.formats.csv import table as csv

        return csv.read_files(files, doubts, options)
    return parquet.read_files(files, doubts, options)


def _are_text(files: Collection[str], options: Options) -> bool:
    """By their names, or because the job has `data.csv`. But Parquet is Parquet under any name."""
    named = (kind in _TEXT or (compression and not kind) for kind, compression in map(extensions, files))
    if not (options.csv or all(named)):
        return False
    first = next(iter(files))
    with reporting(first), open_file(first)[0] as file:
        return bool(file.read(4) != b"PAR1")
