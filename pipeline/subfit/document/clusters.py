"""The record of clustered errors."""

from subfit.document.base import Record


class ClusterCounts(Record):
    """The clusters behind the standard errors."""
