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
from subfit_io.columns import Values, arrow, common_type, kind_of, type_of
from subfit_io.source import Batch, Columns

DRAW = 7001
"""Names this stream of random numbers. Its seed is fixed, so the same question has the same answer."""
CERTAIN = 0.25
"""A group that would give this share of its rows gives them all."""

MOST_ROWS = 400_000

_Pieces = list[tuple[Columns, Floats, Floats]] | None
"""The usable rows that are drawn, their probabilities, and a uniform number for each; None if too many."""


@dataclass(frozen=True)
class Drawn:
    plug_in: PlugIn
    size: int
    """The rows that a large group was to give."""
    rows: Rows
    """Each with the weight that it stands for."""
    batch: Batch
    group: Ints
    part: Ints
    """0 for a row that was certain to be drawn. The others are split at random into halves, 1 and 2."""

    def tiles(self, index: Ints, weight: Floats | None = None) -> Iterator[tuple[slice, Counterfactuals]]:
        """These rows, a few at a time, with their own weights unless others are given."""
        step = self.plug_in.batch_rows
        for tile in (slice(start, start + step) for start in range(0, len(index), step)):
            rows = self.rows[index[tile]]
            rows = rows if weight is None else replace(rows, weight=weight[tile])
            yield tile, Counterfactuals(self.plug_in, rows, extract(self.batch, index[tile]))


def draw(reader: Reader, size: int, unusual: Unusual) -> Steps[Drawn | None]:
    """About `size` rows of each group, and all the unusual ones; None if those are too many."""
    groups = reader.groups
    rates = np.where(size >= CERTAIN * groups.rows, np.inf, size / groups.weight)
    work = partial(_draw, reader, rates, unusual)
    pieces = yield from read(Reduction[_Pieces]("sample", work, reader.columns, SCAN_ROWS, combine=_both))
    if not pieces:
        return None
    columns, *numbers = zip(*pieces, strict=True)
    values = {name: _joined([each[name] for each in columns]) for name in reader.columns}
    probability, place = map(np.concatenate, numbers)
    rows, batch = reader.population.usable(gathered(values, len(place)))
    group = groups.of(batch).number if len(groups) > 1 else np.zeros(len(rows), np.intp)
    part = np.where(probability < 1, 1 + (place < 0.5), 0)
    rows = replace(rows, weight=rows.weight / probability * np.where(part, 2, 1))
    return Drawn(reader.plug_in, size, rows, batch, group, part)


def _draw(reader: Reader, rates: Floats, unusual: Unusual, batch: Batch) -> _Pieces:
    index, weight = weighted(batch, reader.population.weights)
    rate = rates[reader.groups.of(batch).number[index]] if len(rates) > 1 else rates
    probability, position = np.minimum(rate * weight, 1), batch.position[index]
    if unusual:
        probability[unusual_rows(unusual, batch)[index]] = 1
    place = uniforms(0, DRAW, position) / probability
    if not (drawn := np.flatnonzero(place < 1)).size:
        return []
    rows, usable = reader.population.usable(replace(batch, kept=position[drawn] - batch.start))
    drawn, copy = drawn[np.isin(position[drawn], rows.position)], extract(usable, np.arange(len(rows)))
    # Decoded, so that the batch's dictionaries are let go.
    columns = {name: arrow(copy.values[name], type_of(copy.values[name])) for name in reader.columns}
    return [(columns, probability[drawn], place[drawn])] if drawn.size else []


def _both(left: _Pieces, right: _Pieces) -> _Pieces:
    if left is None or right is None or sum(len(place) for *_, place in left + right) > MOST_ROWS:
        return None
    return left + right


def _joined(pieces: Sequence[Values]) -> pa.Array:
    type_ = common_type(map(type_of, pieces))
    joined = pa.concat_arrays([arrow(piece, type_) for piece in pieces])
    encodable = kind_of(joined.type) == "text" and not isinstance(joined, pa.ExtensionArray)
    return joined.dictionary_encode() if encodable else joined
