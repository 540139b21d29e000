"""Marking the functions to compile, and finding all that one of them depends on."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias, TypeVar

Function = Callable[..., Any]
F = TypeVar("F", bound=Function)
Kind: TypeAlias = Any
"""An argument's type: `int`, `float`, a function, (dtype, dimensions), or (tuple class, *members)."""

FAST_MATH: dict[Function, set[str]] = {}
"""The liberties that each marked function allows. None assumes that values are finite."""


def compiled(function: F) -> F:
    FAST_MATH[function] = {"contract"}
    return function


def summing(function: F) -> F:
    """`compiled`, and free to reorder its arithmetic, without which a sum cannot be taken in vectors."""
    FAST_MATH[function] = {"contract", "reassoc", "nsz"}
    return function


def globals_of(function: Function) -> dict[str, Any]:
    scope = function.__globals__
    return {name: scope[name] for name in function.__code__.co_names if name in scope}


def reachable(roots: Iterable[Function]) -> list[Function]:
    found = list(dict.fromkeys(roots))
    for function in found:
        called = dict.fromkeys(each for each in globals_of(function).values() if callable(each))
        found += [each for each in called if each in FAST_MATH and each not in found]
    return found
