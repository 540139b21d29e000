"""From terms to runs of columns, with the full-rank treatment coding of formulaic and patsy.

A term spans one subspace for each subset of its factors: `a:b` spans the constant, the contrasts of a,
those of b, and their products. It gets columns for the subspaces that no earlier term has spanned.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import product
from math import prod
from typing import TypeAlias

import numpy as np

from subfit.arrays import Floats, Ints, Label
from subfit.design.bases.base import Constants
from subfit.design.encoding.cells import Cells
from subfit.design.formula.derivatives import derivative
from subfit.design.formula.terms import Part, Term
from subfit_io.expressions.evaluate import evaluate

MAX_DENSE_INDICATORS = 6
"""Beyond this, one row of codes is cheaper than the indicator columns."""

Coding: TypeAlias = frozenset[tuple[Part, bool]]
"""Parts, each with whether it is a factor that leaves out its base level."""


@dataclass(frozen=True)
class Run:
    """Adjacent columns: all products of one column from each part, the first part varying fastest."""

    term: Term
    parts: tuple[Part, ...]
    reduced: tuple[bool, ...]
    suffixes: tuple[tuple[str, ...], ...]
    """For each part, what follows its name in each of its columns."""
    constants: tuple[Constants, ...]
    """For each part, those of its basis."""

    @cached_property
    def width(self) -> int:
        return prod(map(len, self.suffixes))

    @cached_property
    def coded(self) -> bool:
        return self.width > MAX_DENSE_INDICATORS and all(part.factor for part in self.parts)

    @cached_property
    def source(self) -> str | None:
        """The data column, when the run is just a copy of one."""
        match self.parts:
            case [part] if part.plain and not part.factor:
                return part.columns[0]
        return None

    @cached_property
    def factor(self) -> str | None:
        """The factor's key, when the run is just the indicators of one."""
        return self.parts[0].key if len(self.parts) == 1 and self.parts[0].factor else None

    def names(self) -> Iterator[str]:
        for suffixes in product(*reversed(self.suffixes)):
            pairs = zip(self.parts, reversed(suffixes), strict=True)
            yield ":".join(part.name + suffix for part, suffix in pairs)

    def codes(self, levels: Mapping[str, Ints]) -> Ints:
        """For a run of indicators: which column holds each row's 1, from 1; or 0 for none."""
        offsets = [levels[part.key] - cut for part, cut in zip(self.parts, self.reduced, strict=True)]
        if len(offsets) == 1:
            return offsets[0] + 1
        strides = np.cumprod([1, *map(len, self.suffixes[:-1])])
        codes = sum(offset * stride for offset, stride in zip(offsets, strides, strict=True)) + 1
        return np.where(reduce(np.minimum, offsets) < 0, 0, codes)

    def fill(self, out: Floats, cells: Cells, levels: Mapping[str, Ints]) -> None:
        """Write the columns into `out`, of shape (width, rows)."""
        if self.source is not None:
            return cells.copy(self.source, out[0])
        with np.errstate(all="ignore"):
            if len(self.parts) == 1 and (basis := self.parts[0].basis):
                return basis.fill(out, evaluate(self.parts[0].expression, cells), self.constants[0])
            *first, last = self._pieces(cells, levels)
            if not first:
                return np.copyto(out, last)
            fast = reduce(_row_products, first)
            np.multiply(last[:, None], fast, out=out.reshape(len(last), *fast.shape, copy=False))

    def add_rates(self, out: Floats, cells: Cells, levels: Mapping[str, Ints], name: str) -> None:
        """Add the columns' derivatives in the data column `name` to `out`, by the product rule."""
        for number, part in enumerate(self.parts):
            if name in part.columns and not part.factor:
                with np.errstate(all="ignore"):
                    pieces = self._pieces(cells, levels, sloped=part)
                    pieces[number] = pieces[number] * derivative(part.expression, name, cells)
                    out += reduce(_row_products, pieces)

    def _pieces(self, cells: Cells, levels: Mapping[str, Ints], sloped: Part | None = None) -> list[Floats]:
        """Each part's own columns; or for the `sloped` one, their derivatives in its expression."""
        pieces = []
        for number, part in enumerate(self.parts):
            width = len(self.suffixes[number])
            if part.factor:
                pieces.append(levels[part.key] == np.arange(width)[:, None] + self.reduced[number])
            elif part.basis:
                pieces.append(np.empty((width, cells.length)))
                values = evaluate(part.expression, cells)
                part.basis.fill(pieces[-1], values, self.constants[number], slopes=part is sloped)
            else:
                pieces.append(
                    np.ones((1, cells.length)) if part is sloped else evaluate(part.expression, cells)[None]
                )
        return pieces


def code_terms(
    terms: Iterable[Term],
    levels: Mapping[str, Sequence[Label]],
    learnt: Mapping[str, Constants],
    spanned: set[Coding],
) -> Iterator[Run]:
    """The runs for these terms. Adds what they span to `spanned`."""
    for term in terms:
        choices = [[(part, True), None] if part.factor else [(part, False)] for part in term.parts]
        span = [frozenset(filter(None, choice)) for choice in product(*choices)]
        # Only an extra term can lie wholly inside earlier ones, and it still differs from a shared term.
        new = [coding for coding in span if coding not in spanned] or span[:1]
        spanned.update(new)
        for coding in map(dict, _merge(new)):
            parts = tuple(part for part in term.parts if part in coding)
            suffixes = tuple(_suffixes(part, coding[part], levels) for part in parts)
            if all(suffixes):
                constants = tuple(_constants(part, learnt) for part in parts)
                yield Run(term, parts, tuple(coding[part] for part in parts), suffixes, constants)


def _merge(codings: Iterable[Coding]) -> list[Coding]:
    """Fewer runs for the same space: X and X times a factor's contrasts make X times all its levels."""
    merged: list[Coding] = []
    for coding in sorted(codings, key=len):
        for smaller in merged:
            added = coding - smaller
            if len(coding) == len(smaller) + 1 and [reduced for _, reduced in added] == [True]:
                merged.remove(smaller)
                merged = _merge([*merged, smaller | {(part, False) for part, _ in added}])
                break
        else:
            merged.append(coding)
    return merged


def _suffixes(part: Part, reduced: bool, levels: Mapping[str, Sequence[Label]]) -> tuple[str, ...]:
    if part.factor:
        return tuple(f"[{'T.' * reduced}{label}]" for label in levels[part.key][reduced:])
    return part.basis.suffixes if part.basis else ("",)


def _constants(part: Part, learnt: Mapping[str, Constants]) -> Constants:
    return (part.basis.given or learnt[part.name]) if part.basis else Constants()


def _row_products(fast: Floats, slow: Floats) -> Floats:
    return (slow[:, None] * fast).reshape(len(slow) * len(fast), fast.shape[1])
