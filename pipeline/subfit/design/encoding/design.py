"""The design: a formula with its levels fixed, replayed on every batch."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import Literal

import numpy as np

from subfit.arrays import Floats, Ints, Label
from subfit.design.bases.base import Constants
from subfit.design.encoding.cells import Cells, Overrides
from subfit.design.encoding.coding import Coding, Run, code_terms
from subfit.design.encoding.columns import Shape
from subfit.design.encoding.learning import learn
from subfit.design.encoding.levels import LevelCounts, as_ordered, order_classes, order_levels
from subfit.design.encoding.rows import Rows
from subfit.design.encoding.variables import Variables
from subfit.design.labels import match_label
from subfit.limits import MAX_PARAMETERS
from subfit_io.declared import Categorical
from subfit_io.errors import DataError, JobError, about
from subfit_io.names import listing
from subfit_io.source import Batch

__all__ = ["Column", "Design", "Variables", "build_design"]


@dataclass(frozen=True)
class Column:
    name: str
    term: str
    shared: bool
    categories: tuple[int, ...] | None = None
    """For an extra term, the numbers of the classes that have it."""
    offset: bool = False
    regressor: bool = True
    membership: bool = False
    """Whether the regressions have it, and whether a mixture's proportions do."""


@dataclass(frozen=True)
class Design:
    variables: Variables
    classes: tuple[Label, ...]
    """The response's labels, in order; empty if it is a number."""
    factor_levels: Mapping[str, tuple[Label, ...]]
    """Each factor's labels, the base first, by `Part.key`."""
    constants: Mapping[str, Constants] = field(default_factory=dict)
    """What the terms learnt, by name."""
    absent: Mapping[str, tuple[Label, ...]] = field(default_factory=dict)
    """In one of several groups: the levels, and the classes, that only the others have."""

    def __post_init__(self) -> None:
        if sum(run.width for run in self.runs) + self.variables.formula.intercept > MAX_PARAMETERS:
            widest = max(self.runs, key=lambda run: run.width)
            raise JobError(
                f"The formula gives more than {MAX_PARAMETERS:,} columns, the limit on parameters; "
                f"{widest.term.text} alone gives {widest.width:,}. Drop terms, or group rare levels."
            )

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        """The ones column, even with no intercept; then those of the `runs`."""
        formula, regressors, membership = self.variables.formula, self.regression_runs, self.membership_runs
        rest = (
            Column(
                name,
                run.term.name,
                run in regressors and run.term in formula.shared,
                categories,
                run.parts[0].offset,
                run in regressors,
                run in membership,
            )
            for run, categories in self.runs.items()
            for name in run.names()
        )
        return (Column("Intercept", "Intercept", shared=False, membership=bool(formula.membership)), *rest)

    @cached_property
    def dense(self) -> Ints:
        """For each row of `Rows.dense`, its index in `columns`."""
        spans = (range(at.start, at.stop) for run, at in _place(list(self.runs)) if not run.coded)
        return np.array([0, *(index for span in spans for index in span)], dtype=np.intp)

    @cached_property
    def coded(self) -> tuple[slice, ...]:
        """For each row of `Rows.codes`, its run of `columns`."""
        return tuple(at for run, at in _place(list(self.runs)) if run.coded)

    @property
    def with_all_levels(self) -> "Design":
        return replace(self, absent={}) if self.absent else self

    def class_number(self, label: Label) -> int:
        """The place in `classes` of a label as typed in a job."""
        found = match_label(label, self.classes)
        if found is None:
            raise JobError(
                f"The response {self.variables.formula.response!r} has no class {label!r}. "
                f"Choose one of {listing(self.classes)}."
            )
        return self.classes.index(found)

    @cached_property
    def shape(self) -> Shape:
        return Shape(len(self.dense), len(self.coded), len(self.classes), bool(self.variables.formula.trials))

    @cached_property
    def offsets(self) -> slice:
        """Their rows of `Rows.dense`, which are its last."""
        return slice(len(self.dense) - len(self.variables.formula.offsets), len(self.dense))

    def encode_new(
        self, batch: Batch, *, unseen: Literal["error", "null"], overrides: Overrides | None = None
    ) -> tuple[Rows, Ints]:
        """The rows that can be scored, with response 0 and weight 1, and their indices in the batch.

        A row cannot be scored if a value is missing, a term is not finite, or a level is unseen.
        `overrides` gives a column one value for all rows, or an array as long as the batch.
        """
        formula = self.variables.formula
        cells = Cells(batch, formula.parts, overrides=overrides)
        advice = "Leave such rows out, or set unseen to null to give them no prediction."
        levels = {
            name: self.level_numbers(cells, name, advice if unseen == "error" else None)
            for name in formula.factors
        }
        dense, codes = self.matrix(cells, levels)
        scorable = np.ones(cells.length, dtype=bool)
        for numbers in levels.values():
            scorable &= numbers >= 0
        for _, at in self._doubtful(cells):
            scorable &= np.isfinite(dense[at]).all(axis=0)
        response = np.zeros(cells.length, dtype=np.intp if self.variables.family.categorical else np.float64)
        ones = np.ones(cells.length)
        rows = Rows(dense, codes, response, ones, cells.position, ones if formula.trials else None)
        return (rows, cells.index) if scorable.all() else (rows[scorable], cells.index[scorable])

    def rates(self, batch: Batch, name: str, overrides: Overrides | None = None) -> Floats:
        """The derivative of `Rows.dense` in a data column, on rows that can all be scored.

        Some of it is NaN if there is none, as when the column enters a condition or is made a factor.
        """
        cells = Cells(batch, self.variables.formula.parts, overrides=overrides)
        levels = {factor: self.level_numbers(cells, factor) for factor in self.factor_levels}
        rates = np.zeros((len(self.dense), cells.length))
        for run, at in self.dense_runs:
            run.add_rates(rates[at], cells, levels, name)
        if any(name in part.columns and not part.plain for part in self.variables.formula.factors.values()):
            rates[0] = np.nan
        return rates

    def encode_response(self, batch: Batch) -> Floats:
        """A numeric response and its trials, (2, rows of the batch); NaN where missing or impossible."""
        cells = Cells(batch, self.variables.formula.observed)
        values, trials = self.variables.responses(cells)
        observed = np.full((2, batch.length), np.nan)
        observed[0, cells.index] = np.where(np.isfinite(values), values, np.nan)
        observed[1, cells.index] = 1 if trials is None else trials
        return observed

    @cached_property
    def runs(self) -> dict[Run, tuple[int, ...] | None]:
        """The regressions' runs, those that only the membership has, and the offsets."""
        offsets = code_terms(self.variables.formula.offsets, {}, {}, set())
        return {
            run: self.regression_runs.get(run)
            for run in (*self.regression_runs, *self.membership_runs, *offsets)
        }

    @cached_property
    def membership_runs(self) -> list[Run]:
        terms = self.variables.formula.membership
        return list(code_terms(terms, self.factor_levels, self.constants, {frozenset()}))

    @cached_property
    def regression_runs(self) -> dict[Run, tuple[int, ...] | None]:
        """Each with the classes that have it, if its term is extra."""
        formula = self.variables.formula
        spanned: set[Coding] = {frozenset()} if formula.intercept else set()
        runs: dict[Run, tuple[int, ...] | None] = dict.fromkeys(
            code_terms(formula.terms, self.factor_levels, self.constants, spanned)
        )
        for label, terms in formula.extra_terms.items():
            with about("model", "extra_terms", str(label)):
                number = self.class_number(label)
            for run in code_terms(terms, self.factor_levels, self.constants, set(spanned)):
                runs[run] = tuple(sorted({*(runs.get(run) or ()), number}))
        return runs

    @cached_property
    def dense_runs(self) -> list[tuple[Run, slice]]:
        """The runs held in `Rows.dense`, with their rows there."""
        return _place([run for run in self.runs if not run.coded])

    @cached_property
    def tile_rows(self) -> dict[Run, int]:
        """Where each run starts in a tile."""
        coded = enumerate((run for run in self.runs if run.coded), len(self.dense))
        return {run: at.start for run, at in self.dense_runs} | {run: row for row, run in coded}

    @cached_property
    def labels(self) -> dict[str, dict[Label, int]]:
        """For each factor and a categorical response, the number of each label that is not absent."""
        response = {self.variables.formula.response_column: self.classes} if self.classes else {}
        labelled = {**self.factor_levels, **response}
        return {
            name: {label: i for i, label in enumerate(labels) if label not in absent}
            for name, labels in labelled.items()
            for absent in [{*self.absent.get(name, ())}]
        }

    def level_numbers(
        self,
        cells: Cells,
        name: str,
        advice: str | None = "Did the data change during the fit? Run it again.",
    ) -> Ints:
        """An unseen label is an error that ends with the advice, or -1 if there is no advice."""
        numbers = cells.level_numbers(name, self.labels[name])
        if advice and numbers.min(initial=0) < 0:
            row = int(numbers.argmin())
            codes, values = cells.labels(name)
            value = values[codes[row]] if codes[row] >= 0 else np.nan
            raise DataError(
                f"Column {name!r} is {value!r} at {cells.where(row)}, which is not one of the "
                f"model's levels ({listing(self.labels[name])}). {advice}"
            )
        return numbers

    def matrix(self, cells: Cells, levels: Mapping[str, Ints]) -> tuple[Floats, Ints]:
        dense = np.empty((len(self.dense), cells.length))
        dense[0] = 1
        for run, at in self.dense_runs:
            run.fill(dense[at], cells, levels)
        codes = np.array([run.codes(levels) for run in self.runs if run.coded], dtype=np.intp)
        return dense, codes.reshape(len(self.coded), cells.length)

    def _doubtful(self, cells: Cells) -> Iterator[tuple[Run, slice]]:
        """The dense runs that are not already known to be finite."""
        for run, at in self.dense_runs:
            if run.source in cells.doubtful or not (run.source or all(part.factor for part in run.parts)):
                yield run, at


def build_design(
    variables: Variables,
    counts: LevelCounts,
    *,
    levels: Sequence[Label] | None,
    categorical: Mapping[str, Categorical] | None = None,
) -> Design:
    """Fix the classes, the factors' levels and the terms' constants, from the counts over all the data."""
    formula = variables.formula
    variables.require_rows(counts)
    declared = {name: counts.declared_order(name, (categorical or {}).get(name)) for name in counts.columns}
    classes: tuple[Label, ...] = ()
    if variables.family.categorical:
        name = formula.response_column
        found, order = counts.columns[name], formula.outcome.order
        listed = as_ordered(name, found, order) or declared[name]
        classes = order_classes(name, found, levels, listed, ordinal=variables.family.ordered)
    factor_levels = {
        name: order_levels(name, counts.columns[name], part.order, formula.bases.get(name), declared[name])
        for name, part in formula.factors.items()
    }
    return Design(variables, classes, factor_levels, learn(formula.learners, counts.summaries))


def _place(runs: Sequence[Run]) -> list[tuple[Run, slice]]:
    """Lay runs end to end, after the ones column."""
    starts = accumulate((run.width for run in runs), initial=1)
    return [(run, slice(start, start + run.width)) for run, start in zip(runs, starts, strict=False)]
