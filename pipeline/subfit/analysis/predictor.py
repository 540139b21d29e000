"""The linear predictors of new rows, by way of the kernel of a fit."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from subfit.analysis.restore import Restored
from subfit.arrays import Floats, Ints, Mask
from subfit.compiled import Packed
from subfit.design.encoding.columns import Shape
from subfit.design.encoding.loading import columns_in
from subfit.design.encoding.rows import Rows
from subfit.design.encoding.tiles import LARGEST
from subfit.numerics.kernel import Program
from subfit.numerics.layout import KEEP_ALL, Layout
from subfit.numerics.model import Model
from subfit_io.errors import JobError
from subfit_io.source import Batch

Unseen = Literal["error", "null"]


class Predicted(NamedTuple):
    rows: Rows
    """One that is incomplete stays in its place, with zeros for its values and its weight."""
    eta: Floats
    zero_weight: int
    """Complete rows that have no weight."""


@dataclass(frozen=True)
class Predictor:
    restored: Restored
    unseen: Unseen
    observed: bool = False
    """Whether the response and the weights are read too."""
    whole: bool = False
    """Whether the rows are wanted with their working columns. A limiting model needs those anyway."""

    def __post_init__(self) -> None:
        if self.unseen not in ("error", "null"):
            raise JobError(f"unseen is {self.unseen!r}. Choose 'error' or 'null'.")

    def __call__(self, batch: Batch) -> Predicted | None:
        """Every row; or None if the kernel refuses some value, as it does an unseen level."""
        model, (layout, program) = self.restored.model, self._kernel
        shape, size = layout.shape, layout.predictors
        first = 0 if self.whole or model.flat.size else shape.response
        kept = np.r_[first : shape.weight + 1, layout.places.eta : layout.places.eta + size]
        columns = columns_in(model.matrix.design, batch, observed=self.observed)
        columns.add(layout.places.used, np.ones(batch.length, np.uint8))
        swept = layout.run(columns, program, KEEP_ALL, kept, 1.0)
        if swept.refused:
            return None
        rows = (replace(swept, shape=Shape(0, 0, 0)) if first else swept).rows(model.family.categorical)
        return Predicted(rows, swept.kept[-size:], swept.tallied(columns.names, batch.length).zero_weight)

    def scorable(self, batch: Batch) -> Predicted:
        """The rows that the kernel accepts. Only a batch that has others is also encoded in NumPy."""
        found = self(batch) or self(self.accepted(batch))
        assert found is not None
        return found

    def accepted(self, batch: Batch) -> Batch:
        """Without the rows whose predictors the kernel would refuse; or the error for an unseen level."""
        rows, index = self.restored.model.matrix.design.encode_new(batch, unseen=self.unseen)
        return batch.narrowed(index[(np.abs(rows.dense) < LARGEST).all(axis=0)])

    @cached_property
    def _kernel(self) -> tuple[Layout, Packed[Program]]:
        """With its terms taken as given, the kernel stops at eta, and keeps the rows loaded as `used`."""
        model = self.restored.model.unlimited
        layout = model.layout(None)
        return layout, model.sweep(self.restored.theta, layout).from_stored.replace(given=True)


def index_in(batch: Batch, rows: Rows) -> Ints:
    """Where these rows are in the batch."""
    index = rows.position - batch.start
    return index if batch.kept is None else np.searchsorted(batch.kept, index)


def faults(model: Model, rows: Rows, eta: Floats, outcomes: Floats) -> tuple[Mask, Mask, Mask]:
    """Where a row has a weight and a finite eta; and among those, where curves cross, or a limit is open."""
    finite = (rows.weight > 0) & np.isfinite(eta).all(axis=0)
    crossing = finite & (model.family.can_cross and (outcomes < 0).any(axis=0))
    return finite, crossing, finite & ~crossing & (bool(model.flat.size) and np.isnan(outcomes).any(axis=0))


def most_probable(shares: Floats) -> tuple[Ints, Mask]:
    """Each row's class, and whether it is known: those with no share could not together have more."""
    known = ~np.isnan(shares.sum(axis=0))
    if not known.all():
        shares = np.nan_to_num(shares)
        known |= shares.max(axis=0) > 1 - shares.sum(axis=0)
    return _largest(shares), known


def _largest(values: Floats) -> Ints:
    """argmax down the columns. NumPy's own copies the array transposed, and takes several times as long."""
    best, number = values.max(axis=0), np.zeros(values.shape[1], np.uint8)
    beaten = np.ones(values.shape[1], bool)
    for each in values[:-1]:
        beaten &= each < best
        number += beaten
    return number
