"""The rows and files that a fit read."""

from subfit.document.base import Record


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
    snapshot: str | None = None
