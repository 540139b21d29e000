"""Several results by name, as a set holds them and as they are given to `compare` and `table`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from subfit.arrays import Label
from subfit.design.labels import match_label
from subfit.document.sets import SetDocument, SetMember
from subfit.results.result import Result
from subfit.text import Shown
from subfit_io.errors import JobError
from subfit_io.names import listing

Several = Iterable["Result | FitSet"] | Mapping[Any, "Result | FitSet"]


@dataclass(frozen=True, repr=False, eq=False)
class FitSet(Mapping[Any, Result]):
    """The mapping that `Results` is."""

    document: SetDocument
    _table: object = field(default=None)
    """The rows of the fits, if they were given in memory."""

    @property
    def failed(self) -> dict[Any, str]:
        """The reason for each model or group that could not be fitted. They are not in the mapping."""
        return {key_of(each): each.error for each in self.document.fits if each.error is not None}

    def __getitem__(self, key: object) -> Result:
        if key in self._results:
            return self._results[key]
        if (found := self._keys.get(name_of(key))) is None:
            found = self._meant(key)
        if found in self._results:
            return self._results[found]
        if found is not None:
            raise KeyError(Shown(f"{name_of(key)} could not be fitted: {self.failed[found]}"))
        raise KeyError(Shown(f"There is no fit {key!r}. Choose one of {listing(map(name_of, self))}."))

    def __iter__(self) -> Iterator[Any]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    def _meant(self, key: object) -> Any:
        """With its group's label as the data had it, which may be typed in another way."""
        from subfit.analysis.grouping import alike_numbers

        *model, typed = key if isinstance(key, tuple) and key else [key]
        own = [each for each in self.document.fits if model == [each.model] * (each.model is not None)]
        numbers = {each.group: n for n, each in enumerate(own) if each.group is not None}
        label = typed if isinstance(typed, Label) else str(typed)
        match = match_label(label, numbers)
        (number,) = alike_numbers([label if match is None else match], numbers)
        return None if number < 0 else key_of(own[number])

    @cached_property
    def _keys(self) -> dict[str, Any]:
        """By how they are typed on the command line."""
        return {name_of(key_of(each)): key_of(each) for each in self.document.fits}

    @cached_property
    def _results(self) -> dict[Any, Result]:
        return {key_of(each): Result(each.result, self._table) for each in self.document.fits if each.result}


def key_of(member: SetMember) -> Any:
    model, group = member.model, member.group
    return group if model is None else model if group is None else (model, group)


def name_of(key: object) -> str:
    """A fit's key as text."""
    return "/".join(map(str, key)) if isinstance(key, tuple) else str(key)


def by_name(results: Result | Several) -> dict[str, Result]:
    """With the fits of each set in its place. Those without names are (1), (2) and so on."""
    pairs: list[tuple[str, Result]] = []
    for name, each in _named(results):
        if isinstance(each, FitSet):
            pairs += [(f"{name}: {name_of(key)}", fit) for key, fit in each.items()]
        elif isinstance(each, Result):
            pairs.append((name, each))
        else:
            kind = type(each).__name__
            raise JobError(f"Model {name} is a {kind}, not a result. Get one from subfit.fit or subfit.load.")
    if not pairs or len(named := dict(pairs)) < len(pairs):
        raise JobError("Give a list of results, or a dict of them under names that differ.")
    return named


def by_group(results: Result | Several) -> list[dict[Any, Result]]:
    """The fits of each group, if these are one or more sets with the same `by`. Otherwise nothing."""
    given = [(None, results)] if isinstance(results, FitSet) else _named(results)
    columns = {each.document.by if isinstance(each, FitSet) else None for _, each in given}
    if len(columns) > 1 or None in columns:
        return []
    groups: dict[object, dict[Any, Result]] = defaultdict(dict)
    for name, fits in given:
        for key, fit in fits.items():
            *model, group = key if isinstance(key, tuple) else [key]
            groups[group][key if name is None else (": ".join([name, *model]), group)] = fit
    return list(groups.values())


def _named(results: Result | Several) -> list[tuple[str, Any]]:
    if isinstance(results, Mapping):
        return [(name_of(name), result) for name, result in results.items()]
    listed = results if isinstance(results, Iterable) and not isinstance(results, str) else [results]
    return [(f"({number})", result) for number, result in enumerate(listed, 1)]
