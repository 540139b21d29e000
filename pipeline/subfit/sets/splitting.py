"""Reductions that see only the rows of one group. Each batch is split once, for all the groups of a pass."""

from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from subfit.analysis.grouping import group_numbers
from subfit.arrays import Label
from subfit.estimators.reading import SWEEP_ROWS
from subfit.execution.driver import Encoder, Reduction
from subfit.sets.census import Groups
from subfit.sets.sharing import Reductions
from subfit_io.caching import Memo
from subfit_io.source import Batch, Source

MOST_WIDER, GROUPS_FOR_EACH = 3, 8
"""A batch grows by its usual size for every so many groups, since each group's part of it costs a call."""
IN_FLIGHT = 12
"""Batches of the usual size that the threads may hold. Each is held twice: as read, and sorted by group."""


@dataclass(frozen=True)
class _InGroup:
    """The map of a group's reduction."""

    label: Label
    encode: Encoder
    map: Callable[[Any], Any]
    first: int = -1
    """The position of the batch that is summarized even if the group has no rows there, so that one is."""

    def __call__(self, split: tuple[Mapping[Label, Batch], Memo]) -> Any:
        part, encoded = split[0][self.label], split[1]
        if not part.length and part.start != self.first:
            return None
        return self.map(encoded((self.label, self.encode), partial(self.encode, part)))


@dataclass(frozen=True, eq=False)
class _Splitter:
    by: str
    numbers: Mapping[Label, int]

    def __call__(self, batch: Batch) -> tuple[Mapping[Label, Batch], Memo]:
        parts = batch.split(group_numbers(batch, self.by, self.numbers), len(self.numbers))
        return dict(zip(self.numbers, parts, strict=True)), Memo()


def within(label: Label, reductions: Reductions) -> Reductions:
    """Of one group. They are ready for the driver once `split` has seen all that share their pass."""
    return [
        replace(each, map=_InGroup(label, each.encode, each.map), combine=partial(_either, each.combine))
        for each in reductions
    ]


def split(source: Source, groups: Groups, reductions: Reductions) -> Reductions:
    """Blocks that lie outside the spans of all these groups are not read."""
    by = groups.by
    labels = dict.fromkeys(each.map.label for each in reductions if isinstance(each.map, _InGroup))
    splitter, useful = (
        _Splitter(by, {label: n for n, label in enumerate(labels)}),
        np.zeros(len(source.sizes), bool),
    )
    for label in labels:
        first, last = (bisect_right(source.starts, position) - 1 for position in groups.spans[label])
        useful[first : last + 1] = True

    def ready(each: Reduction[Any]) -> Reduction[Any]:
        assert isinstance(each.map, _InGroup)
        asked = np.arange(len(useful)) if each.blocks is None else np.array(each.blocks)
        blocks: Sequence[int] = asked[useful[asked]].tolist() or asked[:1].tolist()
        rows = max(each.batch_rows, min(each.batch_rows * _wider(groups), SWEEP_ROWS))
        summarize = replace(each.map, first=source.starts[min(blocks)])
        return replace(
            each, encode=splitter, map=summarize, columns=[*each.columns, by], blocks=blocks, batch_rows=rows
        )

    return [ready(each) for each in reductions]


def most_threads(groups: Groups) -> int:
    return IN_FLIGHT // _wider(groups)


def _wider(groups: Groups) -> int:
    return min(1 + len(groups.spans) // GROUPS_FOR_EACH, MOST_WIDER)


def _either(combine: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    return right if left is None else left if right is None else combine(left, right)
