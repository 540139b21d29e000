"""What a fit reads, as far as that is known before any row is."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from subfit.design.encoding.cells import Cells
from subfit.design.encoding.levels import LevelCounts, count_levels
from subfit.design.formula.parse import Formula
from subfit.families import Family
from subfit_io.errors import DataError, JobError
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
        if self.family.categorical and not outcome.plain:
            raise JobError(
                f"The response of a categorical family must be a column, and {outcome.name} is not. "
                "Store the classes as a column of the data."
            )
        if not self.family.categorical and outcome.factor:
            raise DataError(
                f"The response {outcome.name!r} holds text or categories, and this family needs numbers. "
                "Store it as numbers, or choose a categorical family such as baseline."
            )

    @cached_property
    def scan_columns(self) -> tuple[str, ...]:
        """Those that fix the levels: the response, the factors and the weights."""
        weights = [] if self.weights is None else [self.weights]
        return tuple(dict.fromkeys([*self.formula.outcome.columns, *self.formula.factor_columns, *weights]))

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.scan_columns, *self.formula.columns, *self.required]))

    def count(self, batch: Batch, complete: bool, listed: Collection[str] = ()) -> LevelCounts:
        """Count the labels on usable rows, judged by `columns` if `complete`, else by `scan_columns`.

        Also note the categories of the `listed` columns.
        """
        response = self.formula.response_column if self.family.categorical else None
        return count_levels(self.cells(batch, complete), self._labelled, response, listed)

    def cells(self, batch: Batch, complete: bool) -> Cells:
        response = () if self.family.categorical else self.formula.outcome.columns
        predictors = self.formula.numeric_columns if complete else ()
        numeric, required = (*response, *predictors), self.required if complete else ()
        return Cells(batch, numeric=numeric, labelled=self._labelled, required=required, weights=self.weights)

    @property
    def _labelled(self) -> tuple[str, ...]:
        response = self.formula.outcome.columns if self.family.categorical else ()
        return (*response, *self.formula.factor_columns)
