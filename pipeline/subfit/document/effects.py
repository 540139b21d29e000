"""Averages over the rows: margins and effects."""

from typing import Literal

from subfit.arrays import Label
from subfit.document.base import Number, Record


class Effect(Record):
    """The average change in a category's probability, or in a mixture's mean, as one data column changes.

    It is a derivative when `level` is null, and otherwise the change from `base` to `level`.
    """

    column: str
    level: Label | None = None
    base: Label | None = None
    category: Label | None = None
    estimate: Number = None
    std_error: Number = None
    z: Number = None
    p_value: Number = None
    ci_low: Number = None
    ci_high: Number = None
    status: Literal["ok", "aliased", "separated", "undefined"] = "ok"


class Margin(Record):
    """An average prediction."""
