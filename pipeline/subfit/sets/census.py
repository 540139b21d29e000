"""The scan that finds the groups, and counts the levels in each."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from subfit.analysis.grouping import group_labels, group_numbers
from subfit.arrays import Ints, Label
from subfit.design.encoding.levels import LevelCounts
from subfit.design.encoding.variables import Variables
from subfit.engine import SCAN_ROWS, counting
from subfit.execution.driver import Reduction, Steps, read
from subfit.limits import MAX_COVARIANCES, MAX_FITS
from subfit_io.errors import DataError
from subfit_io.names import natural
from subfit_io.source import Batch, Source

BY = "model", "by"


@dataclass(frozen=True)
class Groups:
    """Those that have any row, usable or not."""

    by: str
    spans: Mapping[Label, tuple[int, int]]
    """The positions of the first and the last batch that hold each."""
    declared: Mapping[Label, None]
    """The column's categories, if it lists them."""
    ungrouped: int
    """Rows with no label."""

    def __add__(self, other: "Groups") -> "Groups":
        spans = dict(self.spans)
        for label, (first, last) in other.spans.items():
            ours = spans.get(label, (first, last))
            spans[label] = min(first, ours[0]), max(last, ours[1])
        return Groups(self.by, spans, {**self.declared, **other.declared}, self.ungrouped + other.ungrouped)

    @property
    def labels(self) -> list[Label]:
        """In their declared order, or else ascending."""
        places = {label: place for place, label in enumerate(self.declared)}
        return sorted(self.spans, key=lambda g: (places.get(g, -1), natural(g) if isinstance(g, str) else g))


def find_groups(source: Source, by: str, models: int) -> Steps[Groups]:
    """Past the limit, it fails at the first batch that shows so."""
    check, listed = (
        partial(_require_few, by, models),
        by in source.categorical and source.categorical[by].listed,
    )
    work, add = partial(_groups, by, listed, check), partial(_added, check)
    groups = yield from read(Reduction[Groups]("levels", work, [by], SCAN_ROWS, combine=add))
    if not groups.spans:
        raise DataError(f"No row has a value of {by!r} to group by. Check it, and data.filter.", BY)
    return groups


def _groups(by: str, listed: bool, check: Callable[[int], None], batch: Batch) -> Groups:
    codes, labels = group_labels(batch, by)
    ungrouped, *sizes = np.bincount(codes.astype(np.intp) + 1).tolist() or [0]
    spans = {label: (batch.start, batch.start) for label, size in zip(labels, sizes, strict=False) if size}
    check(len(spans))
    for label in spans.keys() & {np.inf, -np.inf}:
        where = batch.where(int((codes == labels.index(label)).argmax()))
        raise DataError(
            f"Column {by!r} is {label} at {where}. Mend the data, or leave such rows out with data.filter.",
            BY,
        )
    return Groups(by, spans, dict.fromkeys(batch.categories(by) if listed else ()), ungrouped)


def _added(check: Callable[[int], None], left: Groups, right: Groups) -> Groups:
    check(len((both := left + right).spans))
    return both


def _require_few(by: str, models: int, groups: int) -> None:
    if models * groups > MAX_FITS:
        each = f", for each of {models} models" * (models > 1)
        raise DataError(
            f"Grouping by {by!r} makes more than {MAX_FITS // models:,} groups{each}. The limit is "
            f"{MAX_FITS:,} fits in all. Group by a coarser column, or choose some with data.filter.",
            BY,
        )


def require_room(fits: int, entries: int) -> None:
    if entries > MAX_COVARIANCES:
        raise DataError(
            f"These {fits:,} fits would have at least {entries:,} entries in their covariance matrices, and "
            f"the limit is {MAX_COVARIANCES:,}. Fit fewer at a time, or use fewer parameters."
        )


@dataclass(frozen=True)
class Census:
    """Each array counts usable rows, with a place for each group."""

    overall: LevelCounts
    rows: Ints
    levels: Mapping[tuple[str, Label], Ints]
    """For each label of each column."""
    faults: Mapping[int, DataError]
    """The first bad value in each group that has any."""

    def __add__(self, other: "Census") -> "Census":
        overall = self.overall + other.overall
        _require_few_levels(overall, len(self.rows))
        both = {key: self.levels[key] + each for key, each in other.levels.items() if key in self.levels}
        levels, faults = {**self.levels, **other.levels, **both}, {**other.faults, **self.faults}
        return Census(overall, self.rows + other.rows, levels, faults)

    def of(self, group: int) -> LevelCounts:
        columns = {
            name: {label: rows for label in labels if (rows := int(self.levels[name, label][group]))}
            for name, labels in self.overall.columns.items()
        }
        return replace(self.overall, rows=int(self.rows[group]), columns=columns, summaries={})


def count_by_group(
    source: Source, variables: Variables, by: str, labels: Sequence[Label], complete: bool
) -> Steps[Census]:
    scan, numbers = counting(source, variables, complete), {label: n for n, label in enumerate(labels)}
    work = partial(_count, scan.map, variables, by, numbers, complete)
    census = yield from read(
        Reduction[Census](scan.name, work, [*{*scan.columns, by}], scan.batch_rows, fan_in=2)
    )
    if census.faults and not np.delete(census.rows, list(census.faults)).any():
        raise next(iter(census.faults.values()))
    return census


def _count(
    count: Callable[[Batch], LevelCounts],
    variables: Variables,
    by: str,
    numbers: Mapping[Label, int],
    complete: bool,
    batch: Batch,
) -> Census:
    group, groups, faults = group_numbers(batch, by, numbers), len(numbers), {}
    if group.min(initial=0) < 0:
        batch, group = batch.narrowed(np.flatnonzero(group >= 0)), group[group >= 0]
    try:
        overall = count(batch)
    except DataError:
        faults = _faults(count, batch.split(group, groups))
        sound = np.flatnonzero(~np.isin(group, list(faults)))
        batch, group = batch.narrowed(sound), group[sound]
        overall = count(batch)
    _require_few_levels(overall, groups)
    cells, levels = variables.cells(batch, complete), dict[tuple[str, Label], Ints]()
    group = group if cells.length == batch.length else group[cells.index]
    for name, present in overall.columns.items():
        (codes, labels), places = cells.labels(name), {label: n * groups for n, label in enumerate(present)}
        starts = np.array([places.get(label, 0) for label in labels], np.intp)
        table = np.bincount(starts[codes] + group, minlength=len(present) * groups).reshape(-1, groups)
        levels |= {(name, label): rows for label, rows in zip(present, table, strict=True)}
    return Census(overall, np.bincount(group, minlength=groups), levels, faults)


def _faults(count: Callable[[Batch], LevelCounts], parts: Sequence[Batch]) -> dict[int, DataError]:
    faults = {}
    for number, part in enumerate(parts):
        try:
            if part.length:
                count(part)
        except DataError as error:
            faults[number] = DataError(str(error), error.key)  # without the frames, which hold rows
    return faults


def _require_few_levels(counts: LevelCounts, groups: int) -> None:
    """A factor has a parameter for each level but one. This also bounds the size of a census."""
    sizes = [len(labels) - 1 for name, labels in counts.columns.items() if name != counts.response]
    require_room(groups, groups * sum(size**2 for size in sizes))
