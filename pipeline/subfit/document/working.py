"""What a result needs beyond its coefficients to rebuild the fit: working columns, and a limiting model."""

from subfit.document.base import Record


class Combination(Record):
    """A vector, by the places and values of its entries that are not zero."""

    index: list[int]
    value: list[float]


class Replacement(Combination):
    """The combination of the design's columns that stands for one of them, and the rounding in its values."""

    column: int
    rounding: float


class Working(Record):
    """The fit as it was computed, where `coefficients` and `covariance` have too few digits or are null.

    The design's columns are numbered from the intercept's 0, and those in `columns` are replaced. `point` has
    their coefficients, in the order of `coefficients`; for separated data, finite ones. `covariance` has
    those `rows` of its covariance that differ from the document's own.
    """

    columns: list[Replacement]
    point: list[float]
    rows: list[int]
    covariance: list[list[float]]


class Limit(Record):
    """The limiting model of separated data: the working `point`, moved infinitely far along the `directions`.

    `null_space` is their span.
    """

    null_space: list[Combination]
    directions: list[Combination]
