"""What compiled loops may call. One that calls the C library's exp or log cannot use vector instructions."""

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from subfit.compiled.functions import compiled

SAFE_EXPONENT = 300.0
"""exp of this, and a product of two such values, is finite. Nor is any such product slow and subnormal."""

LOG2_HIGH, LOG2_LOW = 0.6931471803691238, 1.9082149292705877e-10
"""log 2 in two parts. The first has so few bits that its multiples are exact."""
ROUNDER = 1.5 * 2**52
"""Adding this rounds a number to a whole one, which is then in the sum's last bits."""
ROOT_HALF = int(np.sqrt(0.5).view(np.int64))
_ENTRY = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)


@compiled
def exp(x: float) -> float:
    """Constant beyond SAFE_EXPONENT. With x = k log 2 + r, it is 2^k times a series in r."""
    x = -SAFE_EXPONENT if x < -SAFE_EXPONENT else x
    x = SAFE_EXPONENT if x > SAFE_EXPONENT else x
    rounded = x * 1.4426950408889634 + ROUNDER
    k = rounded - ROUNDER
    r = x - k * LOG2_HIGH - k * LOG2_LOW
    tail = 1 / 40320 + r * (1 / 362880 + r * (1 / 3628800 + r * (1 / 39916800 + r * (1 / 479001600))))
    middle = 1 / 24 + r * (1 / 120 + r * (1 / 720 + r * (1 / 5040 + r * tail)))
    power = np.int64((np.float64(rounded).view(np.int64) + 1023) << 52).view(np.float64)
    return (1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * middle)))) * power


@compiled
def log(x: float) -> float:
    """Of a positive, normal number. With x = 2^k m and s = (m - 1) / (m + 1), it is k log 2 + 2 artanh s."""
    bits = np.float64(x).view(np.int64)
    k = (bits - ROOT_HALF) >> 52
    m = np.int64(bits - (k << 52)).view(np.float64)
    s = (m - 1) / (m + 1)
    t = s * s
    tail = 2 / 11 + t * (2 / 13 + t * (2 / 15 + t * (2 / 17 + t * (2 / 19))))
    series = t * (2 / 3 + t * (2 / 5 + t * (2 / 7 + t * (2 / 9 + t * tail))))
    return np.float64(np.int32(k)) * 0.6931471805599453 + (m - 1 - s * (m - 1 - series))


@compiled
def uniform(stream: int, position: int) -> float:
    """In [0, 1): the output of SplitMix64 (Steele, Lea and Flood, 2014) at this position of its stream."""
    state = np.uint64(stream) + np.uint64(position) * np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    bits = (state ^ (state >> np.uint64(31))) >> np.uint64(12)
    return np.uint64(bits | np.uint64(1023 << 52)).view(np.float64) - 1


def memory(address: int, shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
    """The array that lies at an address."""
    return np.ctypeslib.as_array(
        ctypes.cast(int(address), ctypes.POINTER(np.ctypeslib.as_ctypes_type(dtype))), shape
    )


def prefetch(address: int) -> None:
    """Start to bring this address into the cache. It need not be valid."""


def invoke(entry: int, words: int) -> int:
    """Run other compiled code on the arguments at an address. From Python, this releases the GIL."""
    return int(_ENTRY(entry)(words))
