"""What a fit reads, as far as that is known before any row is."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from subfit.arrays import Floats
from subfit.design.encoding.cells import Cells
from subfit.design.encoding.learning import summarize
from subfit.design.encoding.levels import LevelCounts, count_levels
from subfit.design.formula.parse import Formula
from subfit.design.formula.terms import Part
from subfit.families import Family
from subfit_io.errors import DataError
from subfit_io.expressions.evaluate import evaluate
from subfit_io.names import listing
from subfit_io.source import Batch


@dataclass(frozen=True)
class Variables:
    formula: Formula
    family: type[Family]
    weights: str | None = None
    required: tuple[str, ...] = ()
    """Columns of any type in which a row must have a value, though the model does not use it."""

    def __post_init__(self) -> None:
        outcome = self.formula.outcome
        if not self.family.categorical and outcome.factor:
            raise DataError(
                f"The response {outcome.name!r} holds text or categories, and this family needs numbers. "
                "Store it as numbers, or choose a categorical family such as baseline."
            )

    @cached_property
    def outcome(self) -> Part:
        """The response, as a factor if it has classes."""
        return replace(self.formula.outcome, factor=self.family.categorical)

    @property
    def observed(self) -> tuple[Part, ...]:
        return self.outcome, *self.formula.observed[1:]

    def responses(self, cells: Cells) -> tuple[Floats, Floats | None]:
        """A numeric response as `Rows` holds it, with NaN where it is impossible; and the trials."""
        values, trials = evaluate(self.outcome.expression, cells), None
        with np.errstate(all="ignore"):
            if self.formula.trials:
                trials = np.broadcast_to(evaluate(self.formula.trials.expression, cells), cells.length)
                whole = (values % 1 == 0) & (trials % 1 == 0) & (values <= trials)
                values = np.where(whole, values / np.maximum(trials, 1), np.nan)
            possible = self.family.supports(values)
        return values if possible is None or possible.all() else np.where(possible, values, np.nan), trials

    @cached_property
    def labelled(self) -> dict[str, Part]:
        """By key: a categorical response, and the factors."""
        return ({self.outcome.key: self.outcome} if self.outcome.factor else {}) | self.formula.factors

    @cached_property
    def scan_columns(self) -> tuple[str, ...]:
        """Those that fix the levels and the constants of terms."""
        parts = (*self._scanned, *self.formula.learners)
        weights = [] if self.weights is None else [self.weights]
        return tuple(dict.fromkeys([*(name for part in parts for name in part.columns), *weights]))

    @cached_property
    def columns(self) -> tuple[str, ...]:
        observed = [name for part in self.observed for name in part.columns]
        return tuple(dict.fromkeys([*observed, *self.scan_columns, *self.formula.columns, *self.required]))

    @cached_property
    def numeric_columns(self) -> frozenset[str]:
        return frozenset(name for part in self.observed + self.formula.parts for name in part.numeric_columns)

    def count(self, batch: Batch, complete: bool, listed: Collection[str] = ()) -> LevelCounts:
        """Count the labels on usable rows, judged by all `columns` if `complete`, else by the labels' own.

        Also note the categories of the `listed` columns, and summarize the values that terms learn from.
        """
        response = self.outcome.key if self.outcome.factor else None
        counts = count_levels(self.cells(batch, complete), list(self.labelled), response, listed)
        return replace(counts, summaries=summarize(self.formula.learners, batch))

    def require_rows(self, counts: LevelCounts) -> None:
        if counts.rows == 0:
            raise DataError(
                "No rows are left to fit: each is left out by data.filter, has a weight of zero, or lacks a "
                f"value in one of the columns {listing(self.columns)}."
            )

    def cells(self, batch: Batch, complete: bool) -> Cells:
        parts = self.observed + self.formula.parts if complete else self._scanned
        return Cells(batch, parts, required=self.required * complete, weights=self.weights)

    @property
    def _scanned(self) -> tuple[Part, ...]:
        """With no levels to find, the rows are only counted, and the response need not be read."""
        return (*self.observed, *self.formula.factors.values()) if self.labelled else ()
