"""Text that a job has already decoded. Zarr takes 25 times as long over a label as over a number."""

from collections.abc import Callable, Hashable
from typing import Any

import pyarrow as pa

from subfit_io.source import Columns

ROOM = 128 << 20
"""Bytes. The first to come are kept, since each pass would push out what the next wants first."""


class Texts:
    """They stay in the process that decoded them."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, Columns] = {}
        self._room = ROOM

    def __call__(self, key: Hashable, decode: Callable[[], Columns]) -> Columns:
        if (found := self._kept.get(key)) is None:
            found = {name: _coded(values) for name, values in decode().items()}
            if (size := sum(values.nbytes for values in found.values())) <= self._room:
                self._kept[key], self._room = found, self._room - size
        return found

    def __reduce__(self) -> tuple[Any, ...]:
        return Texts, ()


def _coded(values: pa.Array) -> pa.Array:
    coded = values.dictionary_encode()
    return coded.cast(pa.dictionary(pa.int8(), values.type)) if len(coded.dictionary) < 128 else coded
