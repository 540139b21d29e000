"""Calling compiled code. The arguments travel as one array of words, and their types choose the code."""

import ctypes
import struct
import threading
from array import array
from collections.abc import Callable
from typing import Any

import numpy as np

from subfit.compiled.functions import Function, Kind

_entries: dict[Kind, tuple[Callable[[int], int], object]] = {}
"""Each call's entry point, with the object that keeps its code in memory."""
_loading = threading.Lock()


def run(function: Callable[..., int], *arguments: object) -> int:
    """The arguments are numbers, C-ordered arrays, compiled functions, and named tuples of these."""
    words = array("q")
    call = (function, *[_pack(argument, words) for argument in arguments])
    if call not in _entries:
        with _loading:
            if call not in _entries:
                from subfit.compiled.cache import machine_code

                address, owner = machine_code(call, _functions(call))
                _entries[call] = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)(address), owner
    return _entries[call][0](words.buffer_info()[0])


def _pack(value: Any, words: "array[int]") -> Kind:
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
