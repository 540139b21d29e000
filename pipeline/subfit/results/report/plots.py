"""Where the report's marks go. Places are percentages of a plot's width or height."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar, TypeVar

from subfit.document.diagnostics import CalibrationBin

T = TypeVar("T")

MARGIN = 0.04
"""The share of an axis's range that is added at each end."""
USUAL = 0.9
"""The axis stops at twice this quantile of the intervals' ends, or a few wide ones would dwarf the rest."""
WIDEST_RATIO = math.log(1e6)


@dataclass(frozen=True)
class Axis:
    low: float
    high: float

    neutral: ClassVar[float] = 0
    """The value that means no effect."""

    @classmethod
    def spanning(cls, values: Iterable[float | None]) -> "Axis":
        known = [value for value in values if value is not None] or [0.0]
        margin = max(MARGIN * (max(known) - min(known) or abs(known[0]) or 1), 1e-12 * abs(known[0]), 1e-300)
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

    def label(self, tick: float, percent: bool = False) -> str:
        """Short, but with the digits that tell it from the next."""
        digits = 3 + max(math.floor(math.log10(abs(tick) / (self.high - self.low) or 1)), 0)
        value = float(f"{tick * (100 if percent else 1):.{digits}g}")
        text = f"{value:.15g}" if 1e-4 <= abs(value) < 1e6 else f"{value:.{digits}g}"
        return text.replace("-", "\N{MINUS SIGN}") + "%" * percent


class RatioAxis(Axis):
    """Logarithmic, so that halving lies as far from 1 as doubling."""

    neutral = 1

    def __call__(self, value: float) -> float:
        return self._logs(math.log(max(value, self.low)))

    @property
    def ticks(self) -> list[float]:
        """Round ratios, which may be unevenly spaced."""
        if self.high < 4 * self.low:
            return super().ticks
        powers = [10.0**power for power in range(-6, 7)]
        steps = [factor * power for power in powers for factor in (1, 2, 5)]
        choices = ([t for t in each if self.low <= t <= self.high] for each in (steps, powers, powers[::3]))
        return next(ticks for ticks in choices if len(ticks) <= 6)

    def label(self, tick: float, percent: bool = False) -> str:
        return f"{tick:.6g}"

    @property
    def _logs(self) -> Axis:
        return Axis(math.log(self.low), math.log(self.high))


def sections(rows: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    """The rows with each key, in order of first appearance."""
    found = defaultdict(list)
    for row in rows:
        found[key(row)].append(row)
    return list(found.values())


def forest(ends: Iterable[float | None]) -> Axis:
    """An axis for intervals with these ends, around zero."""
    known = sorted((end for end in ends if end is not None), key=abs)
    reach = 2 * abs(known[int(USUAL * len(known))]) if known else 0
    return Axis.spanning([0.0, *(end for end in known if abs(end) <= reach)])


def ratio_forest(ends: Iterable[float | None]) -> RatioAxis:
    logs = forest(math.log(end) for end in ends if end)
    return RatioAxis(math.exp(max(logs.low, -WIDEST_RATIO)), math.exp(min(logs.high, WIDEST_RATIO)))


def calibration_panels(bins: Sequence[CalibrationBin]) -> list[tuple[Axis, list[CalibrationBin]]]:
    """Each category's bins, with the one axis that serves both ways."""
    return [
        (Axis.spanning(share for each in panel for share in (each.predicted, each.observed)), panel)
        for panel in sections(
            [each for each in bins if each.predicted is not None], lambda each: each.category
        )
    ]
