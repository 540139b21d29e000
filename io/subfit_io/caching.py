"""Values that are made once, when first asked for."""

import functools
from collections.abc import Callable, Hashable
from contextlib import nullcontext
from typing import Any, TypeVar

T = TypeVar("T")


class cached_property(functools.cached_property[T]):
    """For objects that each thread has its own of. Python 3.11's takes one lock for all of a class."""

    def __init__(self, function: Callable[[Any], T]) -> None:
        super().__init__(function)
        self.lock = nullcontext()


class Memo:
    """Values that are made when first asked for. They may hold addresses, so they stay in this process."""

    def __init__(self) -> None:
        self._made: dict[Hashable, Any] = {}

    def __call__(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._made:
            self._made[key] = make()
        made: T = self._made[key]
        return made

    def __reduce__(self) -> tuple[Any, ...]:
        return Memo, ()
