"""What a result keeps in order to encode new rows."""

from typing import Literal

from subfit.arrays import Label
from subfit.design.bases.base import Constants
from subfit.document.base import Record


class DesignRecord(Record):
    """What was learnt about the columns, and is needed to encode new rows. A factor's base level is first."""

    classes: list[Label]
    factor_levels: dict[str, list[Label]]
    kinds: dict[str, Literal["number", "boolean", "text", "other"]]
    response_type: str
    constants: dict[str, Constants] = {}
    """What each term such as `scale(x)` or `bs(x, df=5)` learnt."""
    times: dict[str, str | None] = {}
    """The columns of dates and times, each with the zone on whose clock it is read."""
    absent: dict[str, list[Label]] = {}
    """In the fit of a group: the levels and classes that only other groups have."""
