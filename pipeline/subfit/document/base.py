"""What the result's records are made of."""

import math
from base64 import b64decode, b64encode
from typing import Annotated, Any

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    SerializationInfo,
    SerializerFunctionWrapHandler,
    WrapSerializer,
)

from subfit.arrays import Floats

Number = Annotated[float | None, AfterValidator(lambda x: x if x is not None and math.isfinite(x) else None)]
"""Strict JSON has no NaN or infinity: both become null."""
Cells = list[list[float | None]]
"""Too large for a check of each entry in Python. NaN becomes null when it is written."""
PACKED_ABOVE = 1000
"""Rows. A matrix with more takes 30 MB or more as text."""


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class PackedMatrix(Record):
    """A symmetric matrix's lower triangle, row by row: little-endian float64 in base 64, NaN for null."""

    size: int
    lower: str


def cells_of(matrix: Floats) -> Cells:
    """A symmetric matrix's rows, with None for NaN. Each number is held once."""
    lower, cells = np.tri(len(matrix), dtype=bool), np.empty(matrix.shape, object)
    cells[lower] = cells.T[lower] = np.where(np.isnan(matrix[lower]), np.array(None), matrix[lower])
    rows: Cells = cells.tolist()
    return rows


def _packed(cells: Cells, as_it_is: SerializerFunctionWrapHandler, info: SerializationInfo) -> Any:
    if info.context != "file" or len(cells) <= PACKED_ABOVE:
        return as_it_is(cells)
    lower = b"".join(np.array(row[: number + 1], "<f8").tobytes() for number, row in enumerate(cells))
    return PackedMatrix(size=len(cells), lower=b64encode(lower).decode())


def _unpacked(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    packed = PackedMatrix.model_validate(value)
    lower = np.frombuffer(b64decode(packed.lower, validate=True), "<f8")
    if packed.size < 0 or len(lower) != packed.size * (packed.size + 1) // 2:
        raise ValueError("its size and its numbers disagree")
    matrix = np.empty((packed.size, packed.size))
    matrix[np.tri(packed.size, dtype=bool)] = lower
    return cells_of(matrix)


Matrix = Annotated[
    Cells, BeforeValidator(_unpacked, json_schema_input_type=Cells | PackedMatrix), WrapSerializer(_packed)
]
