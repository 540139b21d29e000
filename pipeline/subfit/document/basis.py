"""The record of a fit on columns that are better conditioned than the user's."""

from subfit.document.base import Record
from subfit.document.limit import Replacement


class WorkingBasis(Record):
    """The fit once `columns` are replaced, as epoch seconds are by their distance from the middle.

    A prediction's variance would lose most of its digits if it came from the document's own covariance.
    Only the coefficients at the places `changed` differ. These are their estimates and rows of covariance.
    """

    columns: list[Replacement]
    changed: list[int]
    estimates: list[float]
    covariance: list[list[float]]
