"""The rows of each group of `model.by`."""

import re
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from subfit.arrays import Ints, Label
from subfit.design.encoding.cells import label_numbers
from subfit_io.columns import labels, plain, time_at
from subfit_io.errors import DataError
from subfit_io.expressions.dates import is_time
from subfit_io.expressions.times import read_time
from subfit_io.source import Batch, Source


def require_groupable(source: Source, by: str) -> None:
    source.require([by])
    if by in source.unusable and not is_time(type_ := plain(source.arrow_type(by))):
        raise DataError(f"Cannot group by {by!r}, of type {type_}. Store it as numbers, text or dates.")


def group_labels(batch: Batch, by: str) -> tuple[Ints, list[Label]]:
    """As `Batch.labels`, with dates and times as text."""
    values = batch.values[by]
    if not (isinstance(values, pa.Array) and is_time(plain(values.type))):
        return batch.labels(by)
    times = batch.arrow(by)
    codes, ticks = labels(times)
    used = np.bincount(codes.astype(np.intp) + 1, minlength=len(ticks) + 1)[1:]
    return codes, [
        str(time_at(int(tick), times.type)) if rows else "" for tick, rows in zip(ticks, used, strict=True)
    ]


def _exact_numbers(found: Sequence[Label], numbers: Mapping[Label, int]) -> list[int]:
    return [numbers.get(label, -1) for label in found]


def alike_numbers(found: Sequence[Label], numbers: Mapping[Label, int]) -> list[int]:
    """For labels from elsewhere, which may have another precision, or write a time in another way."""
    near: list[int] = label_numbers(found, numbers).tolist()
    if min(near, default=0) >= 0:
        return near
    times = {time: number for label, number in numbers.items() if (time := _time(label))}
    return [
        times.get(time, -1) if n < 0 and (time := _time(each)) else n
        for each, n in zip(found, near, strict=True)
    ]


def _time(label: Label) -> datetime | None:
    return read_time(label) if isinstance(label, str) and re.match(r"\d{4}-\d\d-\d\d", label) else None


def group_numbers(
    batch: Batch,
    by: str,
    numbers: Mapping[Label, int],
    find: Callable[[Sequence[Label], Mapping[Label, int]], list[int]] = _exact_numbers,
) -> NDArray[np.int16]:
    """Each row's, for `Batch.split`. It is -1 where the label is missing, or has no number."""
    codes, found = group_labels(batch, by)
    return np.array([*find(found, numbers), -1], np.int16).take(codes)
