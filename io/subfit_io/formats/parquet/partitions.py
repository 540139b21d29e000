"""Hive partitions: the columns that `key=value` folders give."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from subfit_io.columns import arrow, strings
from subfit_io.expressions.times import read_time
from subfit_io.types import Label

Partition = dict[str, str | None]

_INTEGER = re.compile(r"0|-?[1-9][0-9]*")
_FLOAT = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+([eE][-+]?[0-9]+)?|e[-+][0-9]+)|nan|NaN")
_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:.*)?")
_NULLS = ("__HIVE_DEFAULT_PARTITION__", "NULL")


def partition_of(folders: Iterable[str]) -> Partition:
    pairs = (folder.partition("=") for folder in folders)
    return {unquote(k): None if v in _NULLS else unquote(v) for k, sign, v in pairs if k and sign}


def partition_type(texts: Iterable[str | None]) -> pa.DataType:
    """The type that suits a key's values in all folders. It is a number only if that loses nothing."""
    distinct = {text for text in texts if text is not None}
    if not distinct:
        return pa.null()
    if distinct <= {"true", "false", "True", "False"}:
        return pa.bool_()
    if all(_INTEGER.fullmatch(text) for text in distinct):
        return pa.int64() if all(abs(int(text)) < 2**63 for text in distinct) else pa.string()
    if all(_INTEGER.fullmatch(text) or _FLOAT.fullmatch(text) for text in distinct):
        return pa.float64() if len(set(map(float, distinct))) == len(distinct) else pa.string()
    return pa.string()


def are_times(texts: Iterable[str | None]) -> bool:
    distinct = {text for text in texts if text is not None}
    return bool(distinct) and all(_DATE.fullmatch(text) and read_time(text) for text in distinct)


def partition_values(partition: Partition, types: Mapping[str, pa.DataType]) -> dict[str, Label | None]:
    parse = {pa.bool_(): lambda text: text.lower() == "true", pa.int64(): int, pa.float64(): float}
    return {
        key: None if text is None else parse.get(types[key], str)(text) for key, text in partition.items()
    }


def constant_column(value: Label | None, rows: int) -> pa.Array:
    if value is None:
        return pa.nulls(rows)
    if isinstance(value, str):
        return pa.DictionaryArray.from_arrays(arrow(np.zeros(rows, np.int8), pa.int8()), strings([value]))
    filled = np.full(rows, value)
    return arrow(filled, pa.from_numpy_dtype(filled.dtype))


def doubts(folders: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """Dask leaves a slash in a value unescaped, so its rest becomes a folder that others lack."""
    keys = Counter(key for parts in folders.values() for key in set(map(_key, parts)) if key)
    return {
        key: unclear(file, above, below)
        for file, parts in folders.items()
        for above, below in pairwise(parts)
        if (key := _key(above)) and keys[_key(below)] < keys[key]
    }


def _key(folder: str) -> str:
    return unquote(folder.partition("=")[0]) if "=" in folder else ""


def unclear(file: str, above: str, below: str) -> str:
    return (
        f"The folders of {file} leave {_key(above)!r} unclear: {below!r} may be a folder, or go on from "
        f"{above!r} after a slash. Keep only key=value folders, and write any slash in a value as %2F."
    )
