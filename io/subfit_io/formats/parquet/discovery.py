"""Find the data files that paths, folders and globs stand for, and the Hive partitions they lie in."""

import re
from collections.abc import Sequence
from fnmatch import fnmatch
from functools import partial
from itertools import takewhile
from os.path import commonprefix

from subfit_io.errors import DataError
from subfit_io.formats.parquet.commits import is_marker, refuse_uncommitted
from subfit_io.formats.parquet.managed import may_be_log, refuse_managed
from subfit_io.formats.parquet.partitions import Partition, doubts, partition_of, unclear
from subfit_io.names import natural
from subfit_io.storage.failures import reporting
from subfit_io.storage.files import is_folder, list_files
from subfit_io.storage.location import WILDCARD, join
from subfit_io.storage.overlap import matches, repeats

_NOTES = re.compile(
    r"(readme|licen[sc]e|manifest)$|.*\.(md|rst|txt|html|pdf|ya?ml|log|crc)$|.*\$folder\$$"
    r"|(?!part[-_.]|zarr\.json$).*\.json$",  # Spark's parts and Zarr's metadata belong to data
    re.I,
)
_HIDDEN_IN_VALUE = re.compile(
    r"(?:.*/)?([^/]+=[^/]*)/(?:[^/=]+/)*?(?!_temporary/)([._][^/=]*)/(?:.*/)?(part\.[0-9]+\.parquet)?"
)
"""A hidden folder below a key=value one, or a file in it that is named as Dask names them."""
_PARQUET = (".parquet", ".parq", ".pq")


def find_files(locations: Sequence[str]) -> tuple[dict[str, Partition], dict[str, str]]:
    """Every data file, in reading order, with the `key=value` folders between it and the common root.

    Also gives, for each key whose values are in doubt, the reason.
    """
    found = [_expand(location) for location in locations]
    root = "/".join(commonprefix([folder.split("/") for folder, _ in found]))  # noqa: RUF071 (whole parts)
    files = [f"{folder}/{name}" for folder, names in found for name in names]
    for first, again in repeats(files):
        alias = "" if again == first else f", once as {again}"
        raise DataError(f"data.path names {first} twice{alias}. Name it once, or its rows count double.")
    steps = {file: file[len(root) :].split("/")[:-1] for file in files}
    return {file: partition_of(folders) for file, folders in steps.items()}, doubts(steps)


def _expand(location: str) -> tuple[str, list[str]]:
    """A folder, and the data files below it."""
    with reporting(location):
        is_a_folder = is_folder(location)
        if is_a_folder is False:
            folder, _, name = location.rpartition("/")
            return folder, [name]
        folder = location.rstrip("/")
        pattern: list[str] = []
        if is_a_folder is None:
            while WILDCARD.search(folder) and not is_folder(folder):
                folder, _, last = folder.rpartition("/")
                pattern.insert(0, last)
            if not pattern or not is_folder(join(folder, "")):
                raise FileNotFoundError(location)
        listed = list_files(folder, partial(_worth_listing, pattern))
        chosen = [name for name in listed if matches(name.split("/"), pattern)]
        # An empty file is a marker, unless it is named as Parquet and marks no folder.
        folders = {name[: cut.start()] for name in listed for cut in re.finditer("/", name)}
        full = (n for n in chosen if listed[n].size or (n.lower().endswith(_PARQUET) and n not in folders))
        names = sorted((name for name in full if _is_wanted(pattern, name)), key=natural)
        refuse_managed(folder, listed, names)
        refuse_uncommitted(folder, listed, names)
        for name in chosen:
            if (hidden := _HIDDEN_IN_VALUE.fullmatch(name)) and hidden[3]:
                raise DataError(unclear(f"{folder}/{name}", hidden[1], hidden[2]))
    if not names:
        raise DataError(f"Found no Parquet or CSV files at {location}. Check the path.")
    return folder, names


def _worth_listing(pattern: Sequence[str], name: str) -> bool:
    """Keeps a glob in a home folder from walking all of it. A folder's name ends in a slash."""
    if may_be_log(name) or is_marker(name):
        return True
    parts = name.rstrip("/").split("/")
    fixed = takewhile(lambda part: part != "**", pattern)
    wanted = _is_wanted(pattern, name) or bool(_HIDDEN_IN_VALUE.fullmatch(name))
    return wanted and all(map(fnmatch, parts, fixed))


def _is_wanted(pattern: Sequence[str], name: str) -> bool:
    """A .txt file is a note, unless the glob asks for just those."""
    asked = bool(pattern) and pattern[-1].lower().endswith(".txt") and name.lower().endswith(".txt")
    return is_data(name[:-4] if asked else name)


def is_data(name: str) -> bool:
    """All but what writers hide and what people leave as notes. Anything else must prove to be Parquet."""
    *folders, file = name.split("/")
    if any(folder.startswith(("_", ".")) and "=" not in folder for folder in folders):
        return False
    if file.startswith("_"):
        return file.endswith(".parquet")
    return not file.startswith(".") and not _NOTES.match(file)
