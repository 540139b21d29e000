"""The pass that sums the scores by cluster."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import TypeVar

import numpy as np

from subfit.arrays import Floats, Ints
from subfit.design.encoding.columns import Swept
from subfit.estimators.clusters.strata import Strata
from subfit.estimators.identification import Select
from subfit.estimators.reading import SWEEP_ROWS, SWEEP_VALUES
from subfit.execution.driver import Reduction
from subfit.inference.clustered import Grouping
from subfit.inference.errors import Clustering, sandwich_by_row
from subfit.numerics.groups import BUCKETS, Gradients, Groups, Window
from subfit.numerics.keys import joined, label_keys
from subfit.numerics.model import Model
from subfit.numerics.sweep import Sweep
from subfit.numerics.totals import MeatWeight, Sums
from subfit_io.errors import DataError
from subfit_io.source import Batch

S = TypeVar("S")

WAITING = 12
"""Summaries that may be in memory at once."""
COPIES = 3
"""Of a small cluster's sums: in its batch's summary, and in those that it is being merged into."""


@dataclass(frozen=True)
class Scored:
    """A batch's fitted rows. What is kept of each is its part of the tile: its columns, then its scores."""

    swept: Swept
    keys: dict[str, Ints]
    units: Floats | None
    """In each row's stratum."""

    @property
    def weight(self) -> Floats:
        return np.asarray(self.swept.kept[self.swept.shape.weight])


@dataclass(frozen=True, eq=False)
class Scorer:
    """The encoder that the pass's reductions share."""

    model: Model
    theta: Floats
    sums: Sums
    clustering: Clustering
    strata: Strata | None
    select: Select | None
    rows: int

    def __call__(self, batch: Batch) -> Scored:
        layout = self._sweep.layout
        kept = np.append(np.arange(layout.shape.rows), layout.places.score + np.arange(layout.predictors + 1))
        if self.select:
            swept = self._sweep.rows(self.select(self.model.matrix.encode(batch)[0]), kept, 1)
        else:
            swept = self._sweep.batch(batch, kept, 1)[0]
        places = swept.position - batch.start
        keys = {name: label_keys(batch, name)[places] for name in self.clustering.columns}
        if not (self.strata and (name := self.clustering.strata)):
            return Scored(swept, keys, None)
        units = self.strata.units_of(keys[name])
        if (units <= 1).any():
            label = batch.arrow(name)[np.searchsorted(batch.position, swept.position[units.argmin()])]
            unit = "cluster" if self.clustering.clusters else "row"
            raise DataError(
                f"The stratum {name} = {str(label)!r} has only one {unit}, so its variance cannot be "
                "estimated. Merge it with a similar stratum, or leave it out with data.filter.",
                ("inference", "strata"),
            )
        return Scored(swept, keys, units)

    def totals(self) -> Reduction[tuple[Floats, float]]:
        """The packed sums of all the rows, and their weight."""
        return self._reduction(_totals)

    def groups(self, grouping: Grouping, window: Window) -> Reduction[Groups]:
        """Each group's sum of c w_i u_i, (d,), and then of c w_i, with c the root of its stratum's factor."""
        holds = min(COPIES * self.rows, WAITING * window.room) * (self.model.size + 4)
        return replace(self._reduction(partial(self._groups, grouping, window)), holds=holds)

    def row_units(self, weight: MeatWeight, inverse: Floats | None = None) -> Reduction[Floats]:
        """The meat of the rows, each with its stratum's factor; or with `inverse`, their sandwich."""
        return self._reduction(partial(self._row_units, weight, inverse))

    def _reduction(self, summarize: Callable[[Scored], S]) -> Reduction[S]:
        """Each batch clears and merges a table of sums, so it should hold more numbers than the table."""
        model = self.model
        values = max(SWEEP_VALUES, 2 * BUCKETS * model.size)
        rows = min(values // (model.matrix.stored_width + model.family.predictors), SWEEP_ROWS)
        return Reduction("clusters", summarize, model.matrix.design.variables.columns, rows, self)

    def _groups(self, grouping: Grouping, window: Window, scored: Scored) -> Groups:
        keys = reduce(joined, (scored.keys[name] for name in grouping.columns))
        scale = 1 if scored.units is None else np.sqrt(grouping.factor(scored.units))
        fill = partial(self._gradients.add, scored.swept.kept, scale * scored.weight)
        return Groups.of(window, keys, scored.weight, self.model.size + 1, fill)

    def _row_units(self, meat_weight: MeatWeight, inverse: Floats | None, scored: Scored) -> Floats:
        assert scored.units is not None
        model, swept = self.model, scored.swept
        rows = swept.rows(model.family.categorical)
        weight = meat_weight(rows) * scored.units / (scored.units - 1)
        if inverse is None:
            return model.outer(swept.kept[swept.shape.rows : -1], weight, rows)
        return sandwich_by_row(model, self.theta, inverse, weight, rows)

    @cached_property
    def _sweep(self) -> Sweep:
        return self.model.sweep(self.theta, self.model.layout(self.sums))

    @cached_property
    def _gradients(self) -> Gradients:
        layout = self._sweep.layout
        return Gradients.of(layout.panels, layout.shape.rows)


def _totals(scored: Scored) -> tuple[Floats, float]:
    return scored.swept.sums, float(scored.weight.sum())
