"""The rows that are averaged over, and their groups."""

import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa

from subfit.analysis.outcomes import SubgroupIndex
from subfit.analysis.predictor import index_in
from subfit.arrays import Floats, Ints, Label
from subfit.design.encoding.cells import Cells
from subfit.design.encoding.design import Design
from subfit.design.encoding.loading import encode
from subfit.design.encoding.rows import Rows
from subfit.execution.driver import Reduction, Steps
from subfit.limits import MAX_GROUPS
from subfit_io.columns import kind_of, take, time_at
from subfit_io.errors import DataError
from subfit_io.names import listing, natural
from subfit_io.source import Batch, Columns, Piece, Source

SCAN_ROWS = 1 << 17
COUNTED = 1 << 20
"""Up to this many possible combinations are found by counting, with no sort."""

Key = tuple[Label | None, ...]
"""A group's label in each column of `by`; None for a missing value."""


@dataclass(frozen=True)
class Population:
    design: Design
    fitted: bool
    """Whether a row must be one that the fit could use. Otherwise it only needs a prediction."""
    weights: str | None
    absent: Mapping[str, Label] = field(default_factory=dict)
    """A stand-in for each column that the data lack, and that every scenario sets."""

    @property
    def columns(self) -> list[str]:
        variables = self.design.variables
        if self.fitted:
            return list(variables.columns)
        wanted = dict.fromkeys([*variables.formula.columns, *filter(None, [self.weights])])
        return [name for name in wanted if name not in self.absent]

    def usable(self, batch: Batch) -> tuple[Rows, Batch]:
        """Those of its rows that count: in the design's own columns, and as they are stored."""
        if self.fitted:
            rows = encode(self.design, batch)[0]
        else:
            index, weight = weighted(batch, self.weights)
            batch = batch if len(index) == batch.length else batch.narrowed(index)
            rows, index = self.design.encode_new(batch, unseen="null", overrides=self.absent)
            if len(rows) < batch.length and (factors := self.design.variables.formula.factors):
                cells = Cells(batch, self.design.variables.formula.parts, overrides=self.absent)
                for key in factors:
                    self.design.level_numbers(cells, key, "Leave such rows out with a filter.")
            rows = replace(rows, weight=weight[index])
        return rows, batch if len(rows) == batch.length else batch.narrowed(index_in(batch, rows))


def weighted(batch: Batch, weights: str | None) -> tuple[Ints, Floats]:
    """The rows of positive weight, and that weight."""
    cells = Cells(batch, weights=weights)
    return cells.index, cells.numbers(weights) if weights else np.ones(batch.length)


def extract(batch: Batch, index: Ints) -> Batch:
    """A copy of a few rows, which is quick to read. It forgets their positions."""
    index = index if batch.kept is None else batch.kept[index]
    return gathered({name: take(column, index) for name, column in batch.values.items()}, len(index))


def gathered(values: Columns, rows: int) -> Batch:
    return Batch(_Nowhere(0, rows), 0, rows, values, {})


class _Nowhere(Piece):
    """The place of rows that are not where the data have them."""

    def read(self, columns: Sequence[str], rows: int) -> Iterator[tuple[int, Columns]]:
        return iter(())


@dataclass(frozen=True)
class Subgroups:
    """The combinations of `by` that occur. Their sizes count incomplete rows too."""

    by: tuple[str, ...]
    keys: Sequence[Key]
    rows: Floats
    weight: Floats

    def __len__(self) -> int:
        return len(self.keys)

    def of(self, batch: Batch) -> SubgroupIndex:
        if len(self) == 1:
            return SubgroupIndex()
        number, keys = _combinations(batch, self.by)
        # A key that is not listed has only rows of no weight.
        return SubgroupIndex(
            len(self), np.array([self._numbers.get(key, 0) for key in keys], np.intp)[number]
        )

    def labels(self, source: Source) -> list[dict[str, Any]]:
        """Each group's values by column, with dates and times as such."""
        types = {name: source.arrow_type(name) for name in self.by}
        return [
            {name: _shown(label, types[name]) for name, label in zip(self.by, key, strict=True)}
            for key in self.keys
        ]

    @cached_property
    def _numbers(self) -> dict[Key, int]:
        return {key: number for number, key in enumerate(self.keys)}


def find_groups(source: Source, population: Population, by: tuple[str, ...]) -> Steps[Subgroups]:
    """It reads only the columns of `by`, the weights and the filter."""
    source.require(by)
    for name in by:
        if kind_of(type_ := source.arrow_type(name)) == "other" and not _is_time(type_):
            raise DataError(f"Cannot group by {name!r}, of type {type_}. Store it as numbers, text or dates.")
    weights = population.weights
    count, columns = partial(_count, by, weights), list(dict.fromkeys([*by, *filter(None, [weights])]))
    if not source.sizes:
        return Subgroups(by, [], np.empty(0), np.empty(0))
    declared = [name for name in by if name in source.categorical and source.categorical[name].listed]
    sizes, categories = yield [
        Reduction("groups", count, columns, SCAN_ROWS, combine=partial(_merged, by)),
        Reduction("groups", partial(_categories, declared), declared, SCAN_ROWS, combine=operator.or_),
    ]
    levels = [(name, label) for name in by for label in population.design.factor_levels.get(name, ())]
    places = {entry: number for number, entry in enumerate(dict.fromkeys([*levels, *categories]))}

    def order(key: Key) -> list[tuple[Any, ...]]:
        """A factor's own or a declared one, or else ascending; and missing values last."""
        return [
            (
                label is None,
                places.get((name, label), -1),
                natural(label) if isinstance(label, str) else label,
            )
            for name, label in zip(by, key, strict=True)
        ]

    keys = sorted(sizes, key=order)
    return Subgroups(by, keys, *np.reshape([sizes[key] for key in keys], (-1, 2)).T)


def _count(by: Sequence[str], weights: str | None, batch: Batch) -> dict[Key, Floats]:
    (number, keys), (index, weight) = _combinations(batch, by), weighted(batch, weights)
    sizes = np.transpose([np.bincount(number[index], each, len(keys)) for each in (None, weight)])
    return {key: size for key, size in zip(keys, sizes, strict=True) if size[0]}


def _categories(names: Sequence[str], batch: Batch) -> dict[tuple[str, Label], None]:
    return {(name, label): None for name in names for label in batch.categories(name)}


def _merged(by: Sequence[str], left: dict[Key, Floats], right: dict[Key, Floats]) -> dict[Key, Floats]:
    merged = left | {key: size + left.get(key, 0) for key, size in right.items()}
    _require_few(by, len(merged))
    return merged


def _combinations(batch: Batch, by: Sequence[str]) -> tuple[Ints, list[Key]]:
    """Each row's place in a list of the combinations that the batch has."""
    number, keys = np.zeros(batch.length, np.intp), list[Key]([()])
    for name in by:
        codes, found = batch.labels(name)
        labels = [None, *found]
        joint = number * len(labels) + 1 + codes
        if len(keys) * len(labels) > COUNTED:
            present, number = np.unique(joint, return_inverse=True)
        else:
            occurs = np.bincount(joint) > 0
            present, number = np.flatnonzero(occurs), (occurs.cumsum() - 1)[joint]
        _require_few(by, len(present))
        keys = [(*keys[n // len(labels)], labels[n % len(labels)]) for n in present.tolist()]
    return number, keys


def _require_few(by: Sequence[str], groups: int) -> None:
    if groups > MAX_GROUPS:
        raise DataError(
            f"Grouping by {listing(by)} makes more than {MAX_GROUPS:,} groups, the limit. "
            "Group by a coarser column, or choose some rows with a filter."
        )


def _is_time(type_: pa.DataType) -> bool:
    return bool(pa.types.is_temporal(type_) and not pa.types.is_interval(type_))


def _shown(label: Label | None, type_: pa.DataType) -> Any:
    return label if label is None or not _is_time(type_) else time_at(int(label), type_)
