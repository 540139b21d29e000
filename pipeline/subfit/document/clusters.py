"""The record of clustered errors."""

from subfit.document.base import Record
from subfit.inference.errors import Definiteness


class ClusterCounts(Record):
    """The clusters behind the standard errors.

    `counts` has, for each column, the clusters with a fitted row, and `largest_shares` the heaviest one's
    share of the weight. `strata` and `units` count the whole design, whatever the filter. `df` is the most
    hypotheses that can be tested at once. `sketch_error` is the largest relative noise in a standard error if
    the clusters were sketched, and a count above 16,384 may then be an estimate. The `understated` terms have
    errors that the clusters cannot measure.
    """

    counts: dict[str, int]
    largest_shares: dict[str, float]
    strata: int | None = None
    units: int | None = None
    df: int
    sketch_error: float | None = None
    definiteness: Definiteness = "semidefinite"
    understated: list[str] = []
