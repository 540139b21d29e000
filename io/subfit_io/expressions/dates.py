"""Parts of dates and timestamps, as a calendar and a clock on the wall show them."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import pyarrow as pa

from subfit_io.columns import Array, Values, arrow, kind_of, labels, type_of, unpack
from subfit_io.errors import DataError
from subfit_io.expressions.times import microseconds, read_time, unit_of
from subfit_io.types import Label, Mask

_TICKS_AN_HOUR = {"s": 3600, "ms": 3600 * 10**3, "us": 3600 * 10**6, "ns": 3600 * 10**9}
_FIRST_WEEKDAY = 3  # 1970 began on a Thursday

PARTS: dict[str, Callable[[Array], Array]] = {
    "year": lambda hours: _months(hours // 24) // 12 + 1970,
    "month": lambda hours: _months(hours // 24) % 12 + 1,
    "weekday": lambda hours: (hours // 24 + _FIRST_WEEKDAY) % 7,
    "hour": lambda hours: hours % 24,
    "days": lambda hours: hours // 24,
}
"""Each part, from the whole hours since 1970. Division rounds down, as earlier dates need."""


@dataclass(frozen=True)
class DatePart:
    part: str
    column: str
    zone: str | None
    """On whose clock to read times that have a zone; their own, if None. Others are read as they stand."""

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.column,)

    def of(self, values: Values) -> Array:
        """Float64, with NaN for null."""
        hours, present = self._hours(values)
        part = PARTS[self.part](hours).astype(np.float64)
        return part if present is None else np.where(present, part, np.nan)

    def _hours(self, values: Values) -> tuple[Array, Mask | None]:
        type_ = type_of(values)
        if kind_of(type_) == "text":
            codes, texts = labels(values)
            local = map(self._local, moments(self.column, codes, texts))
            shown = [microseconds(moment, on_its_clock=True) for moment in local]
            return (np.array([*shown, 0]) // _TICKS_AN_HOUR["us"])[codes], codes >= 0
        ticks, present = unpack(values)
        if present is not None:
            if not present.any():
                return np.zeros(len(ticks), np.int64), present
            ticks = np.where(present, ticks, ticks[present.argmax()])
        if not is_time(type_):
            raise DataError(f"{self.part}() needs dates or timestamps, and {self.column!r} holds {type_}.")
        if (unit := unit_of(type_)) == "D":
            return ticks.astype(np.int64) * 24, present
        if not getattr(type_, "tz", None):
            return ticks // _TICKS_AN_HOUR[unit], present
        seconds = ticks // (_TICKS_AN_HOUR[unit] // _TICKS_AN_HOUR["s"])
        return _on_the_clock(seconds, self.zone or type_.tz) // _TICKS_AN_HOUR["s"], present

    def _local(self, moment: datetime) -> datetime:
        return (
            moment.astimezone(pa.lib.string_to_tzinfo(self.zone)) if moment.tzinfo and self.zone else moment
        )


def is_time(type_: pa.DataType) -> bool:
    return bool(pa.types.is_date(type_) or pa.types.is_timestamp(type_))


def moments(column: str, codes: Array, texts: list[Label]) -> list[datetime]:
    """Each text as a time. One that no row has may be anything."""
    found = [read_time(str(text)) for text in texts]
    unread = np.array([*(moment is None for moment in found), False])
    if unread.any() and (bad := unread[codes]).any():
        raise DataError(
            f"Column {column!r} holds {texts[codes[bad.argmax()]]!r}, which is not an ISO date such as "
            "2024-01-31. Store the column as dates or timestamps."
        )
    return [moment or datetime(1970, 1, 1) for moment in found]


def _months(days: Array) -> Array:
    """Since 1970. The calendar is slow, so it is asked once for each day."""
    first, last = (days.min(), days.max()) if len(days) else (0, 0)
    if 0 < last - first + 1 < len(days):
        return _months(np.arange(first, last + 1)).take(days - first)
    return days.view("datetime64[D]").astype("datetime64[M]").view(np.int64)


def _on_the_clock(seconds: Array, zone: str) -> Array:
    if zone == "UTC" or not len(seconds):
        return seconds
    import pyarrow.compute as pc

    try:
        return unpack(pc.local_timestamp(arrow(seconds, pa.int64()).view(pa.timestamp("s", zone))))[0]
    except pa.ArrowInvalid as error:
        raise DataError(
            f"The time zone {zone!r} is not known here ({error}). Store the times in UTC."
        ) from None
