"""The scan that finds the groups, and counts the levels in each."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from subfit.analysis.grouping import group_labels
from subfit.arrays import Ints, Label
from subfit.design.encoding.levels import LevelCounts
from subfit.design.encoding.variables import Variables
from subfit.engine import SCAN_ROWS, counting
from subfit.execution.driver import Reduction, Steps, read
from subfit.limits import MAX_FITS
from subfit_io.errors import DataError
from subfit_io.names import natural
from subfit_io.source import Batch, Source

BY = "model", "by"
COUNTED = 1 << 20
"""Up to this many pairs of a group and a level are counted with no sort."""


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


Cell = tuple[Label, str | None, Label | None]
"""A group, a column and one of its labels; or for all the group's usable rows, no column."""


@dataclass(frozen=True)
class _Faults:
    """The first bad value in each group that has any."""

    errors: Mapping[Label, DataError]

    def __add__(self, other: "_Faults") -> "_Faults":
        return _Faults({**other.errors, **self.errors})


def count_by_group(
    source: Source, variables: Variables, by: str, complete: bool
) -> Steps[tuple[LevelCounts, dict[Label, LevelCounts], Mapping[Label, DataError]]]:
    """The counts of all the rows that have a group, those of each sound group, and the others' faults."""
    scan = counting(source, variables, complete)
    work = partial(_count, scan.map, variables, by, complete)
    both = Reduction[tuple[LevelCounts, Counter[Cell], _Faults]](
        scan.name, work, [*{*scan.columns, by}], scan.batch_rows, fan_in=2
    )
    overall, cells, faults = yield from read(both)
    columns: dict[Label, dict[str, dict[Label, int]]] = defaultdict(lambda: defaultdict(dict))
    for (group, name, label), rows in cells.items():
        if name is not None and label is not None:
            columns[group][name][label] = rows
    own = {
        group: replace(overall, rows=rows, columns=dict(columns[group]), summaries={})
        for (group, name, _), rows in cells.items()
        if name is None and group not in faults.errors
    }
    if faults.errors and not own:
        raise next(iter(faults.errors.values()))
    return overall, own, faults.errors


def _count(
    count: Callable[[Batch], LevelCounts], variables: Variables, by: str, complete: bool, batch: Batch
) -> tuple[LevelCounts, Counter[Cell], _Faults]:
    (group, groups), faults = group_labels(batch, by), {}
    if group.min(initial=0) < 0:
        batch, group = batch.narrowed(np.flatnonzero(group >= 0)), group[group >= 0]
    try:
        overall = count(batch)
    except DataError:
        faults = _faults(count, batch, group)
        sound = np.flatnonzero(~np.isin(group, list(faults)))
        batch, group = batch.narrowed(sound), group[sound]
        overall = count(batch)
    cells, found = variables.cells(batch, complete), Counter[Cell]()
    group = (group if cells.length == batch.length else group[cells.index]).astype(np.intp)
    for number, rows in _occurring(group, len(groups)):
        found[groups[number], None, None] += rows
    for name in variables.labelled:
        codes, labels = cells.labels(name)
        for pair, rows in _occurring(group * len(labels) + codes, len(groups) * len(labels)):
            found[groups[pair // len(labels)], name, labels[pair % len(labels)]] += rows
    return overall, found, _Faults({groups[number]: error for number, error in faults.items()})


def _faults(count: Callable[[Batch], LevelCounts], batch: Batch, group: Ints) -> dict[int, DataError]:
    numbers, places = np.unique(group, return_inverse=True)
    faults = {}
    for number, part in zip(
        numbers.tolist(), batch.split(places.astype(np.int16), len(numbers)), strict=True
    ):
        try:
            count(part)
        except DataError as error:
            faults[number] = DataError(str(error), error.key)  # without the frames, which hold rows
    return faults


def _occurring(codes: Ints, possible: int) -> "zip[tuple[int, int]]":
    """Each code, with its count."""
    if possible > COUNTED:
        present, counts = np.unique(codes, return_counts=True)
    else:
        counts = np.bincount(codes)
        present, counts = np.flatnonzero(counts), counts[counts > 0]
    return zip(present.tolist(), counts.tolist(), strict=True)
