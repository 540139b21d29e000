"""Dates and times, as ticks of a column's own unit."""

from datetime import UTC, datetime, timedelta, tzinfo

import pyarrow as pa

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NANOSECONDS = {"D": 86_400 * 10**9, "s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}


def read_time(text: str) -> datetime | None:
    """An ISO date or time, if the text is one."""
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        return None


def unit_of(type_: pa.DataType) -> str:
    """Of a date or timestamp type, as NumPy writes it."""
    return str(type_.unit) if pa.types.is_timestamp(type_) else "D" if pa.types.is_date32(type_) else "ms"


def localized(moment: datetime, zone_name: str | None) -> datetime:
    """With no offset of its own, a moment is in this zone, or else in UTC."""
    if moment.tzinfo:
        return moment
    zone: tzinfo = pa.lib.string_to_tzinfo(zone_name) if zone_name else UTC
    # Arrow gives a pytz zone where pytz is installed, and those go wrong under `replace`.
    local: datetime = zone.localize(moment) if hasattr(zone, "localize") else moment.replace(tzinfo=zone)
    return local


def ticks(moment: datetime, type_: pa.DataType) -> float:
    """A moment in a column's own units. Any point between two ticks compares like the halfway one.

    With no offset of its own, it is on the column's clock.
    """
    moment = localized(moment, getattr(type_, "tz", None))
    whole, rest = divmod((moment - _EPOCH) // timedelta(microseconds=1) * 1000, _NANOSECONDS[unit_of(type_)])
    return whole + 0.5 if rest else whole


def microseconds(moment: datetime, *, on_its_clock: bool = False) -> int:
    """Since 1970: in UTC, or else as a clock in the moment's own zone shows it."""
    return int(ticks(moment.replace(tzinfo=None) if on_its_clock else moment, pa.timestamp("us")))
