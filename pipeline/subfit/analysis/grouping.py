"""The rows of each group of `model.by`."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from subfit.arrays import Ints, Label
from subfit.design.encoding.cells import label_numbers
from subfit_io.columns import labels, plain, time_at
from subfit_io.errors import DataError
from subfit_io.expressions.dates import is_time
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


def group_numbers(batch: Batch, by: str, numbers: Mapping[Label, int]) -> NDArray[np.int16]:
    """Each row's, for `Batch.split`. It is -1 where the label is missing, or has no number."""
    codes, found = group_labels(batch, by)
    return np.append(label_numbers(found, numbers), -1).astype(np.int16).take(codes)
