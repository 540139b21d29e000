"""The tables that tell the kernel of one model: where each term lies in a tile, and which sums to take.

A slope that all the regressions share has a slot of its own, after the q predictors. So it costs one product
a row, not q: its eta is added to theirs, and its score and curvature are the sums of theirs.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import cast

import numpy as np

from subfit.arrays import Floats, Ints
from subfit.compiled import TILE, Call, Packed, prepare
from subfit.design.encoding.columns import Columns, Shape, Swept, new_tile
from subfit.design.encoding.rows import Rows
from subfit.families.base import SCRATCH, Family
from subfit.numerics.derivatives import Entries
from subfit.numerics.kernel import Places, Program, Sampling, sweep, write_terms
from subfit.numerics.leverage import DIRECTIONS, NO_PROJECTION
from subfit.numerics.panels import Linear, Panel, addition
from subfit.numerics.products import STRIP, Block, Products, square, vector
from subfit.numerics.totals import Sums, Totals

CROSSED = 2
"""The place of that count among the packed sums."""
NO_ROWS: Ints = np.empty(0, np.int64)
NO_CALL = Call(0, NO_ROWS)
NOTHING = Linear.of([])
KEEP_ALL = Packed(Sampling(NO_PROJECTION, np.empty(0), 0.0, 0.0, 0.0, 0.0, 0))


@dataclass(frozen=True, eq=False)
class Layout:
    shape: Shape
    family: type[Family]
    settings: Floats
    panels: Sequence[Panel]
    predictors: int
    regressions: int
    couplings: Sequence[tuple[int, int]]
    """Those that the tile holds: none, unless the curvature is wanted."""
    sums: Sums | None
    size: int
    """d."""
    offsets: Sequence[Panel] = ()
    """Their coefficient comes after the d parameters."""

    @cached_property
    def places(self) -> Places:
        slots = self.predictors + 1
        heights = {"eta": slots, "score": slots, "diagonal": self.predictors, "shared": slots}
        heights["coupling"] = len(self.couplings)
        return Places(
            *accumulate((heights.get(name, 1) for name in Places._fields[:-1]), initial=self.shape.rows)
        )

    @cached_property
    def program(self) -> Packed[Program]:
        """With no linear predictors yet, and for columns that are in the working basis."""
        power = self.sums.meat.power if self.sums and self.sums.meat else 1
        return Packed(
            Program(self.places, NOTHING, NO_ROWS, NOTHING, self.shared, self.products.strips, power)
        )

    def run(
        self,
        columns: Columns,
        program: Packed[Program],
        sampling: Packed[Sampling],
        kept: Ints = NO_ROWS,
        share: float = 0.0,
    ) -> Swept:
        scratch = max(
            STRIP,
            3 + DIRECTIONS + self.shape.dense // TILE,
            self.predictors + SCRATCH,
            len(program.value.replaced),
        )
        tile, family = new_tile(self.places.scratch + scratch), NO_CALL
        if not program.value.given:
            own = self.family.derivatives, self.family.surprise, self.settings
            family = prepare(
                write_terms, *own, sampling.value.balance, tile, self._packed_places, self.shape.response
            )
        return columns.sweep(sweep, tile, self.products.size, kept, share, program, sampling, family)

    @cached_property
    def _packed_places(self) -> Packed[Places]:
        return Packed(self.places)

    @cached_property
    def _shares(self) -> bool:
        return any(self.predictors in panel.slots for panel in self.panels)

    @cached_property
    def eta(self) -> Linear:
        return self.eta_from(self.places.eta)

    @cached_property
    def affine(self) -> Linear:
        return self.eta_from(self.places.eta, self.offsets)

    def eta_from(self, row: int, offsets: Sequence[Panel] = ()) -> Linear:
        shared = [addition(0, row + self.predictors, self.regressions)] * self._shares
        return Linear.of([*self.panels, *offsets, *shared], row)

    @cached_property
    def shared(self) -> Linear:
        at, last, sharers = self.places, self.predictors, range(self.regressions * self._shares)
        pairs = [(at.score + last, at.score + j) for j in sharers]
        if self.sums and self.sums.information:
            pairs += [
                (at.shared + j, row) for j in range(last) for k in sharers if (row := self._curvature(j, k))
            ]
            pairs += [(at.shared + last, at.shared + j) for j in sharers]
        return Linear.of([addition(*pair) for pair in pairs]).at(np.empty(0))

    @cached_property
    def curvature_rows(self) -> dict[tuple[int, int], int]:
        diagonal = {(j, j): self.places.diagonal + j for j in range(self.predictors)}
        return diagonal | {pair: row for row, pair in enumerate(self.couplings, self.places.coupling)}

    def _curvature(self, j: int, k: int) -> int | None:
        if max(j, k) == self.predictors:
            return self.places.shared + min(j, k)
        return self.curvature_rows.get((min(j, k), max(j, k)))

    @cached_property
    def _blocks(self) -> tuple[Products, list[Block], list[Block] | None, list[Block] | None]:
        at, sums, products = self.places, self.sums, Products(self.places.scratch)
        if sums is None:
            return products, [], None, None
        products.scalars([(at.log_density, at.weight), (at.impossible, at.used), (at.crossed, at.used)])
        gradient, information, meat = products.vector(self.panels, at.score, at.weight), None, None
        if sums.information:
            information = products.square(
                self.panels, lambda j, k: (row, 0) if (row := self._curvature(j, k)) else None, at.weight
            )
        if sums.meat:
            meat = products.square(self.panels, lambda j, k: (at.score + j, at.score + k), at.meat_weight)
        return products, gradient, information, meat

    @property
    def products(self) -> Products:
        return self._blocks[0]

    def totals(self, packed: Floats) -> Totals:
        _, gradient, *squares = self._blocks
        information, meat = (None if each is None else square(each, packed, self.size) for each in squares)
        value, impossible, crossed = packed[:3].tolist()
        return Totals(
            value, vector(gradient, packed, self.size), information, meat, int(impossible), int(crossed)
        )

    def square(self, entries: Entries, rows: Rows) -> Floats:
        """The sum of Z_i' W_i Z_i, where W_i has these entries."""
        given = {self.curvature_rows[pair]: entry for pair, entry in entries.items()}
        return cast(
            Floats, self.sum_given(given | {self.places.weight: np.ones(len(rows))}, rows).information
        )

    def sum_given(self, values: Mapping[int, Floats], rows: Rows) -> Totals:
        """The totals, with these values from these rows of the tile on, and zeros for all other terms."""
        columns = Columns.of(rows, weighted=False)
        for row, each in values.items():
            columns.add(row, each)
        return self.totals(self.run(columns, self.program.replace(given=True), KEEP_ALL).sums)
