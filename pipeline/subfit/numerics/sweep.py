"""The kernel at one theta, run on batches of the data or on rows in memory."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from subfit.arrays import Floats, Ints
from subfit.design.encoding.rows import Rows
from subfit.design.encoding.tally import Tally
from subfit.design.encoding.tiles import Columns, Swept
from subfit.families import Family
from subfit.numerics.kernel import Program, Sampling, sweep
from subfit.numerics.layout import CROSSED, NO_ROWS, Layout
from subfit.numerics.matrix import Matrix
from subfit.numerics.panels import Linear
from subfit_io.source import Batch

NOTHING = Linear.of([])
KEEP_ALL = Sampling(NOTHING, np.empty(0), 0.0, 0.0, 0.0, 0.0, 0)


@dataclass(frozen=True, eq=False)
class Sweep:
    """`kept` names the rows of the tile to copy out, for about `share` of the data's rows."""

    matrix: Matrix
    family: Family
    layout: Layout
    program: Program
    sampling: Sampling

    @classmethod
    def of(cls, matrix: Matrix, family: Family, layout: Layout, theta: Floats, sampling: Sampling) -> "Sweep":
        power = layout.sums.meat.power if layout.sums and layout.sums.meat else 1
        eta, strips = layout.eta.at(theta), layout.products.strips
        program = Program(layout.places, NOTHING, NO_ROWS, eta, layout.shared, strips, power)
        return cls(matrix, family, layout, program, sampling)

    def batch(self, batch: Batch, kept: Ints = NO_ROWS, share: float = 0.0) -> tuple[Swept, Tally]:
        columns = self.matrix.design.columns_in(batch)
        swept = self._run(columns, self._from_stored, kept, share)
        return swept, self.matrix.design.tally(batch, columns, swept)

    def rows(
        self, rows: Rows, kept: Ints = NO_ROWS, share: float = 0.0, expansion: Floats | None = None
    ) -> Swept:
        """Each row stands for `expansion` rows."""
        return self._run(self._columns(rows, expansion), self.program, kept, share)

    def per_row(self, rows: Rows, kept: Iterable[int]) -> Floats:
        return self.rows(replace(rows, weight=np.ones(len(rows))), np.fromiter(kept, np.int64), 1).kept

    @cached_property
    def _from_stored(self) -> Program:
        """The program for columns that are not yet in the working basis."""
        replaced, recipes = self.matrix.recipes
        linear = self.matrix.linear(recipes, self.layout.places.scratch)
        return self.program._replace(recipes=linear, replaced=replaced)

    def _columns(self, rows: Rows, expansion: Floats | None) -> Columns:
        columns = Columns.of(rows)
        if expansion is not None:
            columns.add(self.layout.places.expansion, expansion - 1)
        return columns

    def _run(self, columns: Columns, program: Program, kept: Ints, share: float) -> Swept:
        layout, family = self.layout, self.family
        height = layout.height(max(len(program.replaced), len(self.sampling.projection.outputs)))
        own = family.derivatives, family.surprise, np.array(family.settings, float)
        return columns.sweep(sweep, height, layout.products.size, kept, share, program, self.sampling, *own)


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
        swept = self._run(columns, self.program._replace(predictors=NOTHING), kept, share)
        if self.layout.sums:
            swept.sums[CROSSED] = self.crossed(rows)
        return swept
