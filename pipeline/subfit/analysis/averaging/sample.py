"""A Poisson sample of each group's rows, in proportion to their weights, with the columns as stored."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from subfit.analysis.averaging.counterfactuals import Counterfactuals, PlugIn
from subfit.analysis.averaging.exact import Reader
from subfit.analysis.averaging.population import SCAN_ROWS, extract, gathered, weighted
from subfit.analysis.averaging.unusual import Unusual, unusual_rows
from subfit.arrays import Floats, Ints
from subfit.design.encoding.rows import Rows
from subfit.execution.driver import Reduction, Steps, read
from subfit.numerics.sampling import uniforms
from subfit_io.columns import Values, arrow, common_type, kind_of, take, type_of
from subfit_io.source import Batch, Columns

DRAW = 7001
"""Names this stream of random numbers. Its seed is fixed, so the same question has the same answer."""
CERTAIN = 0.25
"""A group that would give this share of its rows gives them all."""

MOST_ROWS = 400_000


@dataclass(frozen=True)
class Picked:
    """Usable rows, copied out of the data. Each was picked for a uniform number below its `chance`."""

    columns: Columns
    position: Ints
    chance: Floats
    """The probability of that, where it is under 1."""
    uniform: Floats

    @classmethod
    def of(cls, batch: Batch, names: Sequence[str], index: Ints, chance: Floats, uniform: Floats) -> "Picked":
        copy = extract(batch, index).values
        # Decoded, so that the batch's dictionaries are let go.
        columns = {name: arrow(copy[name], type_of(copy[name])) for name in names}
        return cls(columns, batch.position[index], chance, uniform)

    @classmethod
    def join(cls, pieces: Sequence["Picked"]) -> "Picked":
        columns = {name: _joined([each.columns[name] for each in pieces]) for name in pieces[0].columns}
        numbers = zip(*((each.position, each.chance, each.uniform) for each in pieces), strict=True)
        return cls(columns, *map(np.concatenate, numbers))

    def __len__(self) -> int:
        return len(self.position)

    def __getitem__(self, index: Ints) -> "Picked":
        columns = {name: take(column, index) for name, column in self.columns.items()}
        return Picked(columns, self.position[index], self.chance[index], self.uniform[index])


@dataclass(frozen=True)
class Drawn:
    plug_in: PlugIn
    size: int
    """The rows that a large group was to give."""
    picked: Picked
    rows: Rows
    """Each with the weight that it stands for."""
    batch: Batch
    group: Ints
    part: Ints
    """0 for a row that was certain to be drawn. The others are split at random into halves, 1 and 2."""

    @classmethod
    def of(cls, reader: Reader, size: int, picked: Picked) -> "Drawn":
        values = {name: _encoded(column) for name, column in picked.columns.items()}
        rows, batch = reader.population.usable(gathered(values, len(picked)))
        group = reader.groups.of(batch).number if len(reader.groups) > 1 else np.zeros(len(rows), np.intp)
        part = np.where(picked.chance < 1, 1 + (picked.uniform < picked.chance / 2), 0)
        rows = replace(rows, weight=rows.weight * np.where(part, 2 / picked.chance, 1))
        return cls(reader.plug_in, size, picked, rows, batch, group, part)

    def tiles(self, index: Ints, weight: Floats | None = None) -> Iterator[tuple[slice, Counterfactuals]]:
        """These rows, a few at a time, with their own weights unless others are given."""
        step = self.plug_in.batch_rows
        for tile in (slice(start, start + step) for start in range(0, len(index), step)):
            rows = self.rows[index[tile]]
            rows = rows if weight is None else replace(rows, weight=weight[tile])
            yield tile, Counterfactuals(self.plug_in, rows, extract(self.batch, index[tile]))


_Pieces = list[Picked] | None
"""None if there are too many rows."""


def draw(reader: Reader, size: int, unusual: Unusual) -> Steps[Drawn | None]:
    """About `size` rows of each group, and all the unusual ones; None if those are too many."""
    groups = reader.groups
    rates = np.where(size >= CERTAIN * groups.rows, np.inf, size / groups.weight)
    work = partial(_draw, reader, rates, unusual)
    pieces = yield from read(Reduction[_Pieces]("sample", work, reader.columns, SCAN_ROWS, combine=_both))
    return Drawn.of(reader, size, Picked.join(pieces)) if pieces else None


def _draw(reader: Reader, rates: Floats, unusual: Unusual, batch: Batch) -> _Pieces:
    index, weight = weighted(batch, reader.population.weights)
    rate = rates[reader.groups.of(batch).number[index]] if len(rates) > 1 else rates
    chance, position = rate * weight, batch.position[index]
    if unusual:
        chance[unusual_rows(unusual, batch)[index]] = 1
    uniform = uniforms(0, DRAW, position)
    if not (drawn := np.flatnonzero(uniform < chance)).size:
        return []
    rows = reader.population.usable(batch.narrowed(index[drawn]))[0]
    drawn = drawn[np.isin(position[drawn], rows.position)]
    return (
        [Picked.of(batch, reader.columns, index[drawn], chance[drawn], uniform[drawn])] if drawn.size else []
    )


def _both(left: _Pieces, right: _Pieces) -> _Pieces:
    if left is None or right is None or sum(map(len, left + right)) > MOST_ROWS:
        return None
    return left + right


def _joined(pieces: Sequence[Values]) -> pa.Array:
    type_ = common_type(map(type_of, pieces))
    return pa.concat_arrays([arrow(piece, type_) for piece in pieces])


def _encoded(column: Values) -> Values:
    """Text is read many times, and codes are quicker."""
    encodable = kind_of(type_of(column)) == "text" and not isinstance(column, pa.ExtensionArray)
    return arrow(column, type_of(column)).dictionary_encode() if encodable else column
