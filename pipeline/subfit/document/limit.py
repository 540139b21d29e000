"""The record of a limiting model."""

from subfit.document.base import Record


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
