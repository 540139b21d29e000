"""Several results, as they are given to `compare` and `table`."""

from collections.abc import Iterable, Mapping
from typing import Any

from subfit.results.result import Result
from subfit.results.results import Results, name_of
from subfit_io.errors import JobError

Several = Iterable[Result] | Mapping[Any, Result]


def by_name(results: Result | Several) -> dict[str, Result]:
    """Those without names are (1), (2) and so on."""
    if isinstance(results, Mapping):
        pairs = [(name_of(name), result) for name, result in results.items()]
    else:
        listed = results if isinstance(results, Iterable) and not isinstance(results, str) else [results]
        pairs = [(f"({number})", result) for number, result in enumerate(listed, 1)]
    for name, result in pairs:
        if not isinstance(result, Result):
            kind = type(result).__name__
            raise JobError(f"Model {name} is a {kind}, not a result. Get one from subfit.fit or subfit.load.")
    if not pairs or len(named := dict(pairs)) < len(pairs):
        raise JobError("Give a list of results, or a dict of them under names that differ.")
    return named


def flattened(named: Mapping[str, Result | Results]) -> Mapping[Any, Result]:
    """With the fits of each set in its place. A set that stands alone keeps its own names."""
    if len(named) == 1 and isinstance(only := next(iter(named.values())), Results):
        return only
    fits: dict[Any, Result] = {}
    for name, each in named.items():
        fits |= (
            {f"{name}: {name_of(key)}": fit for key, fit in each.items()}
            if isinstance(each, Results)
            else {name: each}
        )
    return fits
