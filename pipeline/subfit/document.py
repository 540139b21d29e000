"""The result's JSON. These models are the one source of docs/result.schema.json."""

import math
from base64 import b64decode, b64encode
from typing import Annotated, Any, Final, Literal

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

from subfit.arrays import Floats, Label
from subfit.estimators import Fallback, Method
from subfit.job.schema import Job

FORMAT_VERSION: Final = 2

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
    rows: Cells = []
    for number, row in enumerate(matrix):
        rows.append(np.where(np.isnan(row[: number + 1]), np.array(None), row[: number + 1]).tolist())
        for above, value in zip(rows[:number], rows[number], strict=False):
            above.append(value)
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


class Coefficient(Record):
    """One parameter. Its numbers are null unless its status is ok.

    Its kind is intercept, slope, or the name of one of its family's constants.
    """

    term: str
    kind: str
    category: Label | None = None
    component: int | None = None
    estimate: Number = None
    std_error: Number = None
    subsampling_error: Number = None
    z: Number = None
    p_value: Number = None
    ci_low: Number = None
    ci_high: Number = None
    status: Literal["ok", "aliased", "separated"] = "ok"


class DesignRecord(Record):
    """What was learnt about the columns, and is needed to encode new rows. A factor's base level is first."""

    classes: list[Label]
    factor_levels: dict[str, list[Label]]
    kinds: dict[str, Literal["number", "boolean", "text", "other"]]
    response_type: str


class RowCounts(Record):
    """Rows read, used and dropped. `crossing` counts rows where cumulative curves cross."""

    read: int
    used: int
    filtered: int
    missing: int
    missing_by_column: dict[str, int]
    zero_weight: int
    class_counts: dict[str, int]
    weight_sum: float
    crossing: int | None = None


class FilesRead(Record):
    """The files whose rows were read. The fingerprint changes if one is added, removed or written again."""

    count: int
    bytes: int
    fingerprint: str


class SampleSizes(Record):
    """Rows actually drawn for the pilot and for the subsample."""

    pilot: int
    size: int


class Candidate(Record):
    """One mixture size that was tried."""

    components: int
    status: Literal["ok", "no_regular_maximum"]
    log_likelihood: Number = None
    log_likelihood_error: Number = None
    parameters: int
    bic: Number = None
    chosen: bool


class MixtureSearch(Record):
    """The chosen size, and how many starts reached its maximum or failed."""

    components: int
    starts: int
    agreed: int
    failed: int
    selection: list[Candidate]


class InfluentialRow(Record):
    """A row, by its number in the data set and in its file, both from 0."""

    position: int
    file: str | None
    row: int
    influence: Number


class LeftOut(Record):
    """The rows that `max_influence` removed."""

    count: int
    rows: list[InfluentialRow]


class Effect(Record):
    """The average change in a category's probability, or in a mixture's mean, as one data column changes.

    It is a derivative when `level` is null, and otherwise the change from `base` to `level`.
    """

    column: str
    level: Label | None = None
    base: Label | None = None
    category: Label | None = None
    estimate: Number = None
    std_error: Number = None
    z: Number = None
    p_value: Number = None
    ci_low: Number = None
    ci_high: Number = None
    status: Literal["ok", "aliased", "separated", "undefined"] = "ok"


class WaldTest(Record):
    """A chi-squared test. Its numbers are null when nothing could be tested."""

    statistic: Number = None
    df: int = 0
    p_value: Number = None


class TermTest(WaldTest):
    """Whether all of a term's coefficients are zero, but for `untested` contrasts that have no estimate."""

    term: str
    untested: int


class SlopeTest(WaldTest):
    """Whether one term's slopes are equal, with the widest gap between them and the column that has it."""

    term: str
    shared: bool
    widest: str | None = None
    difference: Number = None
    difference_error: Number = None


class Slope(Record):
    """A category's own slope, in the model that shares none."""

    term: str
    category: Label
    estimate: Number = None
    std_error: Number = None


class EqualSlopes(WaldTest):
    """Whether every slope is the same for all categories: overall, and term by term."""

    terms: list[SlopeTest]
    slopes: list[Slope]


class RowInfluence(InfluentialRow):
    """Leaving the row out moves this coefficient most: by `change`, which is `influence` standard errors."""

    term: str
    category: Label | None = None
    component: int | None = None
    change: Number


class CalibrationBin(Record):
    """Rows of similar predicted probability for a category; for a mixture, all rows at one quantile."""

    category: Label | None = None
    weight: float
    predicted: Number
    observed: Number


class Combination(Record):
    """A vector, by the places and values of its entries that are not zero."""

    index: list[int]
    value: list[float]


class Replacement(Combination):
    """The combination of the design's columns that stands for one of them, and the rounding in its values."""

    column: int
    rounding: float


class Limit(Record):
    """The limiting model of separated data: a finite `point`, moved infinitely far along the `directions`.

    Those and `null_space`, their span, are in the order of `coefficients`. They multiply the design's
    columns, numbered from the intercept's 0, once those in `columns` are replaced.
    `covariance` has the rows that the document's own leaves null as separated.
    """

    columns: list[Replacement]
    point: list[float]
    null_space: list[Combination]
    directions: list[Combination]
    covariance: list[list[float]]


class Notice(Record):
    """A warning. Its code is stable; its message may change."""

    code: str
    message: str
    terms: list[str] = []


class Document(Record):
    """A fit by subfit. Covariance matrices are in the order of `coefficients`."""

    model_config = ConfigDict(title="subfit result")

    format_version: Literal[1, 2] = FORMAT_VERSION
    equation: str
    method_used: Method
    fallback: Fallback | None = None
    coefficients: list[Coefficient]
    warnings: list[Notice] = []
    rows: RowCounts
    files: FilesRead | None = None
    sample: SampleSizes
    passes: float
    log_likelihood: Number
    log_likelihood_error: Number = None
    aic: Number
    bic: Number
    mixture: MixtureSearch | None = None
    left_out: LeftOut | None = None
    term_tests: list[TermTest] | None = None
    effects: list[Effect] | None = None
    equal_slopes: EqualSlopes | None = None
    influence: list[RowInfluence] | None = None
    calibration: list[CalibrationBin] | None = None
    design: DesignRecord
    job: Job
    timings: dict[str, float]
    versions: dict[str, str]
    limit: Limit | None = None
    covariance: Matrix
    subsampling_covariance: Matrix | None = None


def json_schema() -> dict[str, Any]:
    """The published schema."""
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **Document.model_json_schema()}
