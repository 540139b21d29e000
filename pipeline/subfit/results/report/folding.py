"""Which rows of a table stay in view, and which are folded away under their term."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from subfit.analysis.naming import membership_name
from subfit.design.encoding.design import Design
from subfit.results.report.plots import sections

T = TypeVar("T")

MOST_IN_VIEW = 10
"""A term with more columns, or a factor with more contrasts, is folded away."""


@dataclass(frozen=True)
class Folded(Generic[T]):
    """Rows come in lists that share a line's name, such as one column's categories."""

    shown: list[list[T]]
    hidden: dict[str, list[list[T]]]

    @classmethod
    def of(cls, rows: Iterable[T], name: Callable[[T], str], folds: Mapping[str, str]) -> "Folded[T]":
        """`folds` has the heading of each name that is hidden."""
        folded = cls([], {})
        for line in sections(rows, name):
            heading = folds.get(name(line[0]))
            (folded.shown if heading is None else folded.hidden.setdefault(heading, [])).append(line)
        return folded


def large(members: Mapping[str, str]) -> dict[str, str]:
    """Of names and the headings that they belong to, those whose heading has many."""
    sizes = Counter(members.values())
    return {name: heading for name, heading in members.items() if sizes[heading] > MOST_IN_VIEW}


def large_terms(design: Design) -> dict[str, str]:
    folds = large({column.name: column.term for column in design.columns})
    return folds | {membership_name(name): membership_name(term) for name, term in folds.items()}


def bases(design: Design) -> dict[str, str]:
    """The columns that only together draw a curve, as a spline's do, with their terms."""
    return {
        name: run.term.name
        for run in design.tile_rows
        if any(len(own) > 1 and not part.factor for part, own in zip(run.parts, run.suffixes, strict=True))
        for name in run.names()
    }
