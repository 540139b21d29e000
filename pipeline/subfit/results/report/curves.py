"""The job's margins as figures: a curve with its band along a number, or else points with their intervals."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from subfit.arrays import Label
from subfit.document import Document
from subfit.document.effects import Margin
from subfit.results.report.plots import Axis, sections

MOST_SERIES = 8
"""Curves in one panel. Each has a colour of its own."""
MOST_PANELS = 24
FEWEST_POINTS = 3
"""Groups that are numbers make a curve from this many."""


@dataclass(frozen=True)
class Panel:
    category: Label | None
    y: Axis
    series: list[list[list[Margin]]]
    """Each curve, as its runs of points that have an interval."""


@dataclass(frozen=True)
class Figure:
    """One entry of `inference.margins`."""

    columns: list[str]
    at: list[str]
    rows: list[list[Margin]]
    """For each category, its settings and groups."""
    axis: Axis
    """Of the column `along`; or with none, of the estimates."""
    along: str | None = None
    legend: Sequence[str] = ()
    """Of all the curves, though only the first MOST_SERIES are drawn."""
    panels: Sequence[Panel] = ()


def place(margin: Margin) -> dict[str, Any]:
    return {**margin.at, **margin.by}


def figures(document: Document) -> list[Figure]:
    """Of two classes only the second is shown, since the first is the rest."""
    classes = document.design.classes
    shown = [m for m in document.margins or [] if len(classes) != 2 or m.category == classes[1]]
    return [_figure(document, margins) for margins in sections(shown, lambda margin: margin.request)]


def _figure(document: Document, margins: list[Margin]) -> Figure:
    columns, at = list(place(margins[0])), list(margins[0].at)
    rows = sections(margins, lambda margin: margin.category)
    if (along := _along(document, margins)) is None:
        return Figure(columns, at, rows, _spanning(margins))

    def name(margin: Margin) -> str:
        others = ((column, value) for column, value in place(margin).items() if column != along)
        return ", ".join(f"{column} = {'(missing)' if value is None else value}" for column, value in others)

    placed = [margin for margin in margins if place(margin)[along] is not None]
    legend = list(dict.fromkeys(map(name, placed)))
    placed = [margin for margin in placed if name(margin) in legend[:MOST_SERIES]]
    panels = []
    for own in sections(placed, lambda margin: margin.category)[:MOST_PANELS]:
        curves = [sorted(curve, key=lambda margin: place(margin)[along]) for curve in sections(own, name)]
        runs = [[list(run) for gap, run in groupby(c, lambda m: m.ci_low is None) if not gap] for c in curves]
        panels.append(Panel(own[0].category, _spanning(own), runs))
    return Figure(columns, at, rows, Axis.spanning(place(m)[along] for m in placed), along, legend, panels)


def _along(document: Document, margins: Sequence[Margin]) -> str | None:
    """The numeric column with the most values. One of `at` is preferred."""
    ranks = {}
    for name in place(margins[0]):
        values, is_set = {place(margin)[name] for margin in margins} - {None}, name in margins[0].at
        numeric = {*map(type, values)} <= {int, float} and name not in document.design.factor_levels
        if numeric and len(values) >= (2 if is_set else FEWEST_POINTS):
            ranks[name] = is_set, len(values)
    return max(ranks, key=ranks.__getitem__, default=None)


def _spanning(margins: Sequence[Margin]) -> Axis:
    return Axis.spanning(end for margin in margins for end in (margin.ci_low, margin.ci_high))
