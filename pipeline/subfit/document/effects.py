"""Averages over the rows: margins and effects."""

from typing import Literal

from subfit.arrays import Label
from subfit.document.base import Number, Record

Status = Literal["ok", "aliased", "separated", "undefined"]


class Effect(Record):
    """The average change in a category's probability, or in the mean, as one data column changes.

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
    status: Status = "ok"


class Margin(Record):
    """The average of a category's probability, or of the mean, with the `at` columns set, in the group `by`.

    `request` is its place in the job's `inference.margins`, from 0.
    """

    request: int
    at: dict[str, Label] = {}
    by: dict[str, Label | None] = {}
    category: Label | None = None
    estimate: Number = None
    std_error: Number = None
    ci_low: Number = None
    ci_high: Number = None
    status: Status = "ok"
