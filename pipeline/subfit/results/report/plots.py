"""Where the report's marks go. Places are percentages of a plot's width or height."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from subfit.document import Coefficient
from subfit.document.diagnostics import CalibrationBin

T = TypeVar("T")

MARGIN = 0.04
"""The share of an axis's range that is added at each end."""
USUAL = 0.9
"""The axis stops at twice this quantile of the intervals' ends, or a few wide ones would dwarf the rest."""


@dataclass(frozen=True)
class Axis:
    low: float
    high: float

    @classmethod
    def spanning(cls, values: Iterable[float | None]) -> "Axis":
        known = [value for value in values if value is not None] or [0.0]
        margin = MARGIN * (max(known) - min(known) or abs(known[0]) or 1)
        return cls(min(known) - margin, max(known) + margin)

    def __call__(self, value: float) -> float:
        """A value beyond an end is put at that end."""
        return round(min(max(100 * (value - self.low) / (self.high - self.low), 0), 100), 2)

    @property
    def ticks(self) -> list[float]:
        """At most six round values."""
        least = (self.high - self.low) / 5.5
        power = 10.0 ** math.floor(math.log10(least))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)
        return [n * step for n in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]


def sections(rows: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    """The rows with each key, in order of first appearance."""
    found = defaultdict(list)
    for row in rows:
        found[key(row)].append(row)
    return list(found.values())


def forest(slopes: Sequence[Coefficient]) -> tuple[Axis, list[list[Coefficient]]]:
    """An axis for the intervals, and each term's coefficients."""
    ends = sorted((end for c in slopes for end in (c.ci_low, c.ci_high) if end is not None), key=abs)
    reach = 2 * abs(ends[int(USUAL * len(ends))]) if ends else 0
    axis = Axis.spanning([0.0, *(end for end in ends if abs(end) <= reach)])
    return axis, sections(slopes, lambda c: c.term)


def calibration_panels(bins: Sequence[CalibrationBin]) -> list[tuple[Axis, list[CalibrationBin]]]:
    """Each category's bins, with the one axis that serves both ways."""
    return [
        (Axis.spanning(share for each in panel for share in (each.predicted, each.observed)), panel)
        for panel in sections(
            [each for each in bins if each.predicted is not None], lambda each: each.category
        )
    ]
