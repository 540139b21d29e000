"""Averages from every row. Each scenario costs about as much as scoring the data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np

from subfit.analysis.averaging.counterfactuals import Counterfactuals, PlugIn, Sum
from subfit.analysis.averaging.estimates import Estimate, Fitted
from subfit.analysis.averaging.population import Population, Subgroups
from subfit.analysis.averaging.questions import Average
from subfit.arrays import Floats
from subfit.execution.driver import Reduction, Steps, read
from subfit.numerics.geometry import typical_size
from subfit_io.errors import DataError
from subfit_io.source import Batch

S = TypeVar("S")

Answer = tuple[dict[Average, Estimate], Floats]
"""The estimates, and the weight of each group's usable rows."""


@dataclass(frozen=True)
class Reader:
    """Passes over the usable rows."""

    plug_in: PlugIn
    population: Population
    groups: Subgroups

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self.population.columns, *self.groups.by]))

    def read(self, summarize: Callable[[Counterfactuals], S]) -> Steps[tuple[S, Floats]]:
        """The sum of the summaries, and each group's weight."""
        work, rows = partial(self._summary, summarize), self.plug_in.batch_rows
        found = yield from read(Reduction[tuple[S, Floats] | None]("extras", work, self.columns, rows))
        if found is None:
            raise no_rows()
        return found

    def _summary(self, summarize: Callable[[Counterfactuals], S], batch: Batch) -> tuple[S, Floats] | None:
        rows, batch = self.population.usable(batch)
        if not len(rows):
            return None
        groups = self.groups.of(batch)
        summary = summarize(Counterfactuals(self.plug_in, rows, batch, groups))
        return summary, groups.sums(np.ones(len(rows)), rows.weight)


def no_rows() -> DataError:
    return DataError(
        "No rows are left to average over: each is left out by the filter, has a weight of zero, or lacks a "
        "predictor's value."
    )


def from_every_row(fitted: Fitted, reader: Reader, averages: Sequence[Average]) -> Steps[Answer]:
    estimates, weight, model = {}, np.ones(len(reader.groups)), fitted.plug_in.model
    for turn in fitted.turns(averages, len(reader.groups)):
        (sums, log_sizes, batches), weight = yield from reader.read(partial(_sums, turn))
        scale = np.exp(log_sizes / batches)[model.columns] if model.flat.size else None
        for average, each in zip(turn, sums, strict=True):
            estimates[average] = fitted.estimate(average, Sum(*each), weight, scale)
    return estimates, weight


def _sums(averages: Sequence[Average], some: Counterfactuals) -> tuple[tuple[Sum, ...], Floats, int]:
    """With the columns' typical sizes in this batch, which only a limiting model needs."""
    model = some.plug_in.model
    sizes = typical_size(model.matrix, model.matrix.working(some.rows)) if model.flat.size else np.ones(1)
    return tuple(map(some.sum, averages)), np.log(sizes), 1
