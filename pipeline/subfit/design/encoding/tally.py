"""What became of the rows of one batch, or of many."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from subfit.arrays import Ints
from subfit.text import first_few


@dataclass(frozen=True)
class Tally:
    """Each row that passes the filter is either missing or used."""

    missing: int
    missing_by_column: Mapping[str, int]
    """A row counts under every column that it lacks. Complete columns are left out."""
    zero_weight: int
    used: int
    """Includes the rows of zero weight."""
    class_counts: Ints
    """Rows of positive weight; empty for a mixture."""
    weight_sum: float
    weight_squares: float

    @property
    def missing_share(self) -> float:
        return self.missing / (self.missing + self.used)

    @property
    def missing_listed(self) -> str:
        """The incomplete columns and their counts, the worst first."""
        return first_few(
            [f"{name!r} {rows:,}" for name, rows in Counter(self.missing_by_column).most_common()]
        )

    def __add__(self, other: "Tally") -> "Tally":
        ours, theirs = self.missing_by_column, other.missing_by_column
        gaps = {name: ours.get(name, 0) + theirs.get(name, 0) for name in (*ours, *theirs)}
        return Tally(
            missing=self.missing + other.missing,
            missing_by_column=gaps,
            zero_weight=self.zero_weight + other.zero_weight,
            used=self.used + other.used,
            class_counts=self.class_counts + other.class_counts,
            weight_sum=self.weight_sum + other.weight_sum,
            weight_squares=self.weight_squares + other.weight_squares,
        )
