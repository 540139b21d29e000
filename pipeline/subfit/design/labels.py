"""Labels of classes and factor levels, and how one typed in a job finds the data's."""

import math
from collections.abc import Collection
from contextlib import suppress

from subfit.arrays import Label

_TRUTH = {"true": True, "yes": True, "false": False, "no": False}
_FLOAT32_ROUNDING = 1e-7


def match_label(typed: Label, labels: Collection[Label]) -> Label | None:
    """The one label that `typed` means. Text matches text exactly, and other types by value."""
    exact = [label for label in labels if label == typed]
    comparable = [label for label in labels if not (isinstance(label, str) and isinstance(typed, str))]
    matches = (
        exact
        or [label for label in comparable if str(label) == str(typed)]
        or [label for label in comparable if _value(label) == _value(typed)]
        or [label for label in comparable if _rounds_to(_value(typed), label)]
    )
    return matches[0] if len(matches) == 1 else None


def _value(label: Label) -> Label:
    if not isinstance(label, str):
        return label
    for number in (int, float):
        with suppress(ValueError):
            return number(label)
    return _TRUTH.get(label.lower(), label)


def _rounds_to(value: Label, label: Label) -> bool:
    """A float32 column holds 0.1 as 0.10000000149."""
    both_floats = isinstance(value, float) and isinstance(label, float)
    return both_floats and math.isclose(float(value), float(label), rel_tol=_FLOAT32_ROUNDING)
