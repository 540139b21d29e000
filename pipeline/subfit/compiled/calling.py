"""Calling compiled code. The arguments travel as one array of words, and their types choose the code."""

import struct
import threading
from array import array
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from subfit.arrays import Ints
from subfit.compiled.elementary import invoke
from subfit.compiled.functions import Function, Kind

T = TypeVar("T", bound=tuple[Any, ...])

_entries: dict[Kind, tuple[int, object]] = {}
"""Each call's entry point, with the object that keeps its code in memory."""
_loading = threading.Lock()


class Call(NamedTuple):
    """Ready for `invoke`, from Python or from compiled code, for as long as its arguments are held."""

    entry: int
    words: Ints


class Packed(Generic[T]):
    """A named tuple that is an argument of many calls. Each of its members is packed once."""

    def __init__(self, value: T, members: Sequence[tuple[Kind, bytes]] = ()) -> None:
        self.value, self._members = value, members or [*map(_packed, value)]
        kinds, words = zip(*self._members, strict=True)
        self.kind, self.words = (type(value), *kinds), b"".join(words)

    def replace(self, **changes: object) -> "Packed[T]":
        value: Any = self.value
        pairs = zip(value._fields, self._members, strict=True)
        return Packed(
            value._replace(**changes), [_packed(changes[k]) if k in changes else old for k, old in pairs]
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """Its addresses mean nothing in another process."""
        return Packed, (self.value,)


def prepare(function: Callable[..., int], *arguments: object) -> Call:
    """The arguments are numbers, C-ordered arrays, compiled functions, and named tuples of these."""
    words = array("q")
    call = (function, *[_pack(argument, words) for argument in arguments])
    if (found := _entries.get(call)) is None:
        with _loading:
            if call not in _entries:
                from subfit.compiled.cache import machine_code

                _entries[call] = machine_code(call, _functions(call))
        found = _entries[call]
    return Call(found[0], np.frombuffer(words, np.int64))


def run(function: Callable[..., int], *arguments: object) -> int:
    call = prepare(function, *arguments)
    return invoke(call.entry, call.words.ctypes.data)


def _packed(value: object) -> tuple[Kind, bytes]:
    words = array("q")
    return _pack(value, words), words.tobytes()


def _pack(value: Any, words: "array[int]") -> Kind:
    if isinstance(value, Packed):
        words.frombytes(value.words)
        return value.kind
    if isinstance(value, np.ndarray):
        assert value.flags.c_contiguous
        words.extend((value.ctypes.data, *value.shape))
        return value.dtype, value.ndim
    if isinstance(value, tuple):
        return type(value), *[_pack(member, words) for member in value]
    if isinstance(value, float):
        words.frombytes(struct.pack("d", value))
        return float
    if callable(value):
        return value
    words.append(value)
    return int


def _functions(kind: Kind) -> list[Function]:
    if isinstance(kind, tuple):
        return [function for member in kind for function in _functions(member)]
    return [kind] if callable(kind) and not isinstance(kind, type) else []
