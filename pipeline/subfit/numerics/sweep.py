"""The kernel at one theta, run on batches of the data or on rows in memory."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from subfit.arrays import Floats, Ints
from subfit.compiled import Packed
from subfit.design.encoding.columns import Columns, Swept
from subfit.design.encoding.loading import columns_in, tally_of
from subfit.design.encoding.rows import Rows
from subfit.design.encoding.tally import Tally
from subfit.numerics.kernel import Program, Sampling
from subfit.numerics.layout import CROSSED, NO_ROWS, Layout
from subfit.numerics.matrix import Matrix
from subfit_io.source import Batch


@dataclass(frozen=True, eq=False)
class Sweep:
    """`kept` names the rows of the tile to copy out, for about `share` of the data's rows."""

    matrix: Matrix
    layout: Layout
    program: Packed[Program]
    sampling: Packed[Sampling]

    def batch(self, batch: Batch, kept: Ints = NO_ROWS, share: float = 0.0) -> tuple[Swept, Tally]:
        columns = columns_in(self.matrix.design, batch)
        swept = self.layout.run(columns, self.from_stored, self.sampling, kept, share)
        return swept, tally_of(self.matrix.design, batch, columns, swept)

    def rows(
        self, rows: Rows, kept: Ints = NO_ROWS, share: float = 0.0, expansion: Floats | None = None
    ) -> Swept:
        """Each row stands for `expansion` rows."""
        return self.layout.run(self._columns(rows, expansion), self.program, self.sampling, kept, share)

    def per_row(self, rows: Rows, kept: Iterable[int]) -> Floats:
        return self.rows(replace(rows, weight=np.ones(len(rows))), np.fromiter(kept, np.int64), 1).kept

    @cached_property
    def from_stored(self) -> Packed[Program]:
        """The program for columns that are not yet in the working basis."""
        replaced, recipes = self.matrix.recipes
        linear = self.matrix.linear(recipes, self.layout.places.scratch)
        return self.program.replace(recipes=linear, replaced=replaced)

    def _columns(self, rows: Rows, expansion: Floats | None) -> Columns:
        columns = Columns.of(rows)
        if expansion is not None:
            columns.add(self.layout.places.expansion, expansion - 1)
        return columns


@dataclass(frozen=True, eq=False)
class GivenSweep(Sweep):
    """For a model whose eta is no linear map of the columns, and is computed outside the kernel."""

    eta: Callable[[Rows], Floats] = field(kw_only=True)
    crossed: Callable[[Rows], int] = field(kw_only=True)

    def batch(self, batch: Batch, kept: Ints = NO_ROWS, share: float = 0.0) -> tuple[Swept, Tally]:
        rows, tally = self.matrix.encode(batch)
        return self.rows(rows, kept, share), tally

    def rows(
        self, rows: Rows, kept: Ints = NO_ROWS, share: float = 0.0, expansion: Floats | None = None
    ) -> Swept:
        columns = self._columns(rows, expansion)
        columns.add(self.layout.places.eta, self.eta(rows))
        swept = self.layout.run(columns, self.layout.program, self.sampling, kept, share)
        if self.layout.sums:
            swept.sums[CROSSED] = self.crossed(rows)
        return swept
