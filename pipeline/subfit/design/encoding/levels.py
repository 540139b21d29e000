"""The labels of the response and the factors: counted batch by batch, then put in order."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from subfit.arrays import Ints, Label
from subfit.compiled import compiled, run
from subfit.design.encoding.cells import Cells
from subfit.design.formula.terms import Order
from subfit.design.labels import match_label
from subfit.limits import MAX_CLASSES, MAX_FACTOR_LEVELS
from subfit_io.declared import Categorical, common_order
from subfit_io.errors import DataError, JobError, about
from subfit_io.names import listing


@dataclass(frozen=True)
class LevelCounts:
    """Usable rows, in all and for each label that has any."""

    rows: int
    columns: Mapping[str, Mapping[Label, int]]
    response: str | None = None
    """The column whose labels are classes, if any."""
    lists: Mapping[str, frozenset[tuple[Label, ...]]] = field(default_factory=dict)
    """For each column that lists its categories, the different lists that came with its rows."""
    summaries: Mapping[str, Any] = field(default_factory=dict)
    """What terms learn their constants from."""

    def __post_init__(self) -> None:
        for name, counts in self.columns.items():
            if name == self.response and len(counts) > MAX_CLASSES:
                raise DataError(
                    f"The response {name!r} has more than {MAX_CLASSES} different values, the limit for "
                    "classes. Group them, or use a family for numbers, such as gaussian or mixture."
                )
            if len(counts) > MAX_FACTOR_LEVELS:
                raise DataError(
                    f"The factor {name!r} has more than {MAX_FACTOR_LEVELS:,} levels, the limit. If it is "
                    "an identifier, leave it out of the formula; otherwise group its rare levels."
                )

    def __add__(self, other: "LevelCounts") -> "LevelCounts":
        merged = {
            name: dict(Counter(own) + Counter(other.columns[name])) for name, own in self.columns.items()
        }
        lists = {name: own | other.lists[name] for name, own in self.lists.items()}
        both = {
            name: own + other.summaries[name]
            for name, own in self.summaries.items()
            if name in other.summaries
        }
        summaries = {**self.summaries, **other.summaries, **both}
        return LevelCounts(self.rows + other.rows, merged, self.response, lists, summaries)

    def declared_order(self, name: str, declared: Categorical | None) -> list[Label] | None:
        """The labels that have rows, in the order that all the data declare, if they do."""
        order = declared and common_order(self.lists.get(name, ()), ordered=declared.ordered)
        # astype("category") sorts the labels, and so says nothing of their order.
        if not declared or not order or (not declared.ordered and list(order) == sorted(order)):
            return None
        return [label for label in order if label in self.columns[name]]


def count_levels(
    cells: Cells, columns: Sequence[str], response: str | None, listed: Collection[str] = ()
) -> LevelCounts:
    counts = {name: _count(cells, name) for name in columns}
    lists = {
        name: frozenset([cells.categories(name)] if counts[name] else [])
        for name in columns
        if name in listed
    }
    return LevelCounts(cells.length, counts, response, lists)


def order_classes(
    name: str,
    found: Mapping[Label, int],
    levels: Sequence[Label] | None,
    declared: list[Label] | None,
    *,
    ordinal: bool,
) -> tuple[Label, ...]:
    """The response's labels as the data hold them: in the job's order, or the data's, or else sorted."""
    labels = declared or sorted(found)
    if levels is not None:
        labels = _as_listed(name, found, levels)
    if len(labels) < 2:
        raise DataError(
            f"The response {name!r} is {labels[0]!r} on every usable row, and a model needs two classes "
            "or more. Check data.filter and the missing values."
        )
    if levels is None and declared is None and ordinal and isinstance(labels[0], str):
        raise JobError(
            f"The response {name!r} is text, so an ordinal family needs its order. List its values from "
            f"lowest to highest in model.levels: {listing(labels, MAX_CLASSES)}."
        )
    return tuple(labels)


def order_levels(
    name: str, found: Mapping[Label, int], order: Order, base: Label | None, declared: list[Label] | None
) -> tuple[Label, ...]:
    """A factor's levels: the base, then the others in the formula's order, or the data's, or else sorted.

    `base` is the one in `model.factors`.
    """
    labels = as_ordered(name, found, order) or declared or sorted(found)
    key, base = ("formula", order.base) if base is None else ("factors", base)
    first = None if base is None else match_label(base, labels)
    if first is None and (base is None or order.place is not None):
        if not -len(labels) <= (place := order.place or 0) < len(labels):
            raise DataError(
                f"The formula gives the base level of {name!r} by its place, but it has {len(labels)}. "
                f"Give one of {listing(map(str, labels))}, in quotes.",
                ("model", key),
            )
        first = labels[place]
    if first is None:
        raise DataError(
            f"model.{key} gives {name!r} the base level {base!r}, which no usable row has. "
            f"Choose one of {listing(labels)}.",
            ("model", key),
        )
    return (first, *(label for label in labels if label != first))


def as_ordered(name: str, found: Collection[Label], order: Order) -> list[Label] | None:
    """The labels that have rows, in the order of `levels=` in the formula, if that is given."""
    if not order.levels:
        return None
    matches = (match_label(level, found) for level in order.levels)
    labels = list(dict.fromkeys(label for label in matches if label is not None))
    if outside := sorted({*found} - {*labels}):
        raise DataError(
            f"{name!r} has values that its levels in the formula do not list: {listing(outside)}. "
            "Mend the list, or leave those rows out with data.filter.",
            ("model", "formula"),
        )
    return labels


def _count(cells: Cells, name: str) -> dict[Label, int]:
    codes, values = cells.labels(name)
    partial = np.zeros((4, len(values) + 1), np.int64)
    run(_count_codes, np.ascontiguousarray(codes, np.int8 if codes.dtype == np.int8 else np.int32), partial)
    totals = partial.sum(axis=0)
    counts: dict[Label, int] = {}
    for code in np.flatnonzero(totals).tolist():
        label = values[code] if code < len(values) else math.nan  # only an expression can still be missing
        if isinstance(label, float) and not math.isfinite(label):
            row = int((codes == (code if code < len(values) else -1)).argmax())
            raise DataError(
                f"Column {name!r} is {label} at {cells.where(row)}. "
                "Mend the data, or leave such rows out with data.filter."
            )
        counts[label] = counts.get(label, 0) + int(totals[code])
    return counts


@compiled
def _count_codes(codes: Ints, totals: Ints) -> int:
    """Into four tables in turn, so that a run of one code does not wait on its own count."""
    last = np.uint32(totals.shape[1] - 1)  # a damaged file's code must not reach past the table
    for i in range(len(codes)):
        totals[i & 3, min(np.uint32(codes[i]), last)] += 1
    return 0


@about("model", "levels")
def _as_listed(name: str, found: Mapping[Label, int], levels: Sequence[Label]) -> list[Label]:
    matches = [match_label(level, found) for level in levels]
    labels = [label for label in matches if label is not None]
    if repeated := [label for label, times in Counter(labels).items() if times > 1]:
        raise JobError(f"model.levels names {listing(repeated)} more than once. List each class once.")
    empty = [level for level, label in zip(levels, matches, strict=True) if label is None]
    if outside := sorted(found.keys() - labels):
        unmatched = f" No row has the listed {listing(empty)}." if empty else ""
        raise DataError(
            f"The response {name!r} has values that model.levels does not list: {listing(outside)}."
            f"{unmatched} Mend the list, or leave those rows out with data.filter."
        )
    if empty:
        raise DataError(
            f"model.levels lists {listing(empty)}, which no usable row of {name!r} has. "
            "A class with no rows cannot be fitted: remove it from the list."
        )
    return labels
