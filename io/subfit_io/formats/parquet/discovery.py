"""Find the data files that paths, folders and globs stand for, and the Hive partitions they lie in."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import partial
from itertools import pairwise, takewhile
from os.path import commonprefix
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from subfit_io.columns import Label, arrow
from subfit_io.errors import DataError
from subfit_io.names import natural
from subfit_io.storage.files import is_folder, list_files, reporting

Partition = dict[str, str | None]

_WILDCARD = re.compile(r"[*?\[]")
_NOTES = re.compile(
    r"(readme|licen[sc]e|manifest)$|.*\.(md|rst|txt|html|pdf|ya?ml|log|crc)$|.*\$folder\$$", re.I
)
_TABLE_FORMAT = re.compile(r"(^|/)(_delta_log/|\.hoodie/|metadata/[^/]*\.metadata\.json(\.gz)?$)")
_HIDDEN_IN_VALUE = re.compile(
    r"(?:.*/)?([^/]+=[^/]*)/(?:[^/=]+/)*?(?!_temporary/)([._][^/=]*)/(?:.*/)?(part\.[0-9]+\.parquet)?"
)
"""A hidden folder below a key=value one, or a file in it that is named as Dask names them."""
_INTEGER = re.compile(r"0|-?[1-9][0-9]*")
_FLOAT = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+([eE][-+]?[0-9]+)?|e[-+][0-9]+)|nan|NaN")
_NULL = "__HIVE_DEFAULT_PARTITION__"


def find_files(locations: Sequence[str]) -> tuple[dict[str, Partition], dict[str, str]]:
    """Every data file, in reading order, with the `key=value` folders between it and the common root.

    Also gives, for each key whose values are in doubt, the reason.
    """
    found = [_expand(location) for location in locations]
    root = "/".join(commonprefix([folder.split("/") for folder, _ in found]))  # noqa: RUF071 (whole parts)
    files: dict[str, Partition] = {}
    steps: dict[str, list[str]] = {}
    for folder, names in found:
        for file in (f"{folder}/{name}" for name in names):
            if file in files:
                raise DataError(
                    f"data.path names {file} twice. Its rows would count double, so name it once."
                )
            steps[file] = file[len(root) :].split("/")[:-1]
            pairs = (part.partition("=") for part in steps[file])
            files[file] = {
                unquote(k): None if v == _NULL else unquote(v) for k, sign, v in pairs if k and sign
            }
    return files, _doubts(steps)


def _doubts(folders: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """Dask leaves a slash in a value unescaped, so its rest becomes a folder that others lack."""
    keys = Counter(key for parts in folders.values() for key in set(map(_key, parts)) if key)
    return {
        key: _unclear(file, above, below)
        for file, parts in folders.items()
        for above, below in pairwise(parts)
        if (key := _key(above)) and keys[_key(below)] < keys[key]
    }


def _key(folder: str) -> str:
    return unquote(folder.partition("=")[0]) if "=" in folder else ""


def _unclear(file: str, above: str, below: str) -> str:
    return (
        f"The folders of {file} leave {_key(above)!r} unclear: {below!r} may be a folder, or go on from "
        f"{above!r} after a slash. Keep only key=value folders, and write any slash in a value as %2F."
    )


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
            while _WILDCARD.search(folder) and not is_folder(folder):
                folder, _, last = folder.rpartition("/")
                pattern.insert(0, last)
            if not pattern or not is_folder(folder):
                raise FileNotFoundError(location)
        sizes = list_files(folder, partial(_worth_listing, pattern))
        chosen = {name: size for name, size in sizes.items() if _matches(name.split("/"), pattern)}
        names = sorted((name for name, size in chosen.items() if size and _is_data(name)), key=natural)
        _refuse_tables(folder, sizes, names)
        for name in chosen:
            if (hidden := _HIDDEN_IN_VALUE.fullmatch(name)) and hidden[3]:
                raise DataError(_unclear(f"{folder}/{name}", hidden[1], hidden[2]))
    if not names:
        raise DataError(f"Found no Parquet files at {location}. Check the path.")
    return folder, names


def _worth_listing(pattern: Sequence[str], name: str) -> bool:
    """Keeps a glob in a home folder from walking all of it. A folder's name ends in a slash."""
    if _TABLE_FORMAT.search(name) or name == "metadata/":
        return True
    parts = name.rstrip("/").split("/")
    fixed = takewhile(lambda part: part != "**", pattern)
    wanted = _is_data(name) or bool(_HIDDEN_IN_VALUE.fullmatch(name))
    return wanted and all(map(fnmatchcase, parts, fixed))


def _matches(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    """Whether a glob matches a file, or a folder above it."""
    if not pattern:
        return True
    if pattern[0] == "**":
        return any(_matches(parts[skipped:], pattern[1:]) for skipped in range(len(parts)))
    return bool(parts) and fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])


def _is_data(name: str) -> bool:
    """All but what writers hide and what people leave as notes. Anything else must prove to be Parquet."""
    *folders, file = name.split("/")
    if any(folder.startswith(("_", ".")) and "=" not in folder for folder in folders):
        return False
    if file.startswith("_"):
        return file.endswith(".parquet")
    return not file.startswith(".") and not _NOTES.match(file)


def _refuse_tables(folder: str, listed: Iterable[str], chosen: Sequence[str]) -> None:
    """Refuse a folder that is, holds, or is a partition of a table kept by a transaction log."""
    inside = {name[: mark.end(1)] for name in listed if (mark := _TABLE_FORMAT.search(name))}
    tables = [f"{folder}/{root}" for root in inside if not root or any(n.startswith(root) for n in chosen)]
    above = re.sub(r"(/[^/]+=[^/]*)+$", "", folder)
    if above != folder and is_folder(f"{above}/_delta_log"):
        tables.append(above)
    if tables:
        raise DataError(
            f"{min(tables)} is a Delta, Iceberg or Hudi table, whose Parquet files can include deleted rows. "
            "Export its current rows to plain Parquet first."
        )


def partition_type(texts: Iterable[str | None]) -> pa.DataType:
    """The type that suits a key's values in all folders. Leading zeros mean text."""
    distinct = {text for text in texts if text is not None}
    if not distinct:
        return pa.null()
    if distinct <= {"true", "false", "True", "False"}:
        return pa.bool_()
    if all(_INTEGER.fullmatch(text) for text in distinct):
        return pa.int64() if all(abs(int(text)) < 2**63 for text in distinct) else pa.string()
    if all(_INTEGER.fullmatch(text) or _FLOAT.fullmatch(text) for text in distinct):
        return pa.float64()
    return pa.string()


def partition_values(partition: Partition, types: Mapping[str, pa.DataType]) -> dict[str, Label | None]:
    parse = {pa.bool_(): lambda text: text.lower() == "true", pa.int64(): int, pa.float64(): float}
    return {
        key: None if text is None else parse.get(types[key], str)(text) for key, text in partition.items()
    }


def constant_column(value: Label | None, rows: int) -> pa.Array:
    if value is None:
        return pa.nulls(rows)
    if not isinstance(value, str):
        filled = np.full(rows, value)
        return arrow(filled, pa.from_numpy_dtype(filled.dtype))
    text = value.encode(errors="backslashreplace")
    offsets = np.array([0, len(text)], np.int32)
    entry = pa.Array.from_buffers(pa.string(), 1, [None, pa.py_buffer(offsets), pa.py_buffer(text)])
    return pa.DictionaryArray.from_arrays(arrow(np.zeros(rows, np.int8), pa.int8()), entry)
