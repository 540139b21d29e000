"""The distribution of a numeric response."""

from subfit.document.base import Record


class Histogram(Record):
    """The weighted `shares` of a numeric response between its `edges`, on the pilot's `rows`.

    The first and the last share are those beyond the edges.
    """

    rows: int
    edges: list[float]
    shares: list[float]
