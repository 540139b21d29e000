"""Sums by group, for any number of groups in bounded memory.

What is wanted of the groups' sums U_g is sum U_g U_g'. While they fit in the room allowed, all are kept. Past
that, a summary does one of two things.

It keeps a *range* of the keys, from a given one up to where the room is full. Further passes take the other
ranges, and the answer is exact.

Or it keeps a *sketch*: each group is added to one of B buckets, with a random sign. The buckets' outer
products are unbiased for the groups', with a relative noise of sqrt(2 / B). Two large groups in one bucket
would do more harm, so the largest stay apart, and their products with each other are left out.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from subfit.arrays import Floats, Ints
from subfit.compiled import TILE, compiled, run
from subfit.compiled.elementary import memory
from subfit.numerics.keys import KEYS, distinct, salted
from subfit.numerics.panels import Panel

BUCKETS = 1 << 14
"""They put a noise of 0.55% on a standard error."""
LARGEST = 256
"""Groups that stay out of a sketch."""
COUNTED = 1 << 14
"""A sketch keeps this many of the smallest keys, whose density gives the count to 0.8%."""

Fill = Callable[[Floats, Ints, Floats], object]
"""Adds each entry, times its sign, to its row of the sums. An entry whose row is -1 is left out."""


@dataclass(frozen=True)
class Window:
    """The groups to keep: up to `room` of those with keys from `start` to `stop`, or else a sketch of all."""

    room: int
    start: int = 0
    stop: int = KEYS
    salt: int | None = None
    """Of the sketch, if there may be one."""


@dataclass(frozen=True)
class Groups:
    window: Window
    stop: int
    """The key at which the range ends."""
    keys: Ints
    parents: Ints
    """For each group, the key of a wider one that holds it."""
    weights: Floats
    sums: Floats
    """A row for each key."""
    sketch: Floats | None
    """The buckets, which hold all that is not in `sums`."""
    smallest: Ints
    """With a sketch, the smallest keys of all, in order."""

    @classmethod
    def of(
        cls,
        window: Window,
        keys: Ints,
        weights: Floats,
        width: int,
        fill: Fill,
        parents: Ints | None = None,
        earlier: Sequence["Groups"] = (),
    ) -> "Groups":
        """From entries with these keys, and the sketches and ranges of two `earlier` summaries."""
        numbers, first = distinct(keys)
        keys, weights = keys[first], np.asarray(np.bincount(numbers, weights), float)
        sketches = [each.sketch for each in earlier if each.sketch is not None]
        stop, smallest = min((each.stop for each in earlier), default=window.stop), keys[:0]
        rows, signs = np.full(len(keys), -1), np.ones(len(keys))
        if sketched := window.salt is not None and bool(sketches or len(keys) > window.room):
            kept = np.argpartition(-weights, min(LARGEST, len(keys)) - 1)[:LARGEST]
            rows, signs = _buckets(keys, window)
            rows += len(kept)
            smallest = _smallest([keys, *(each.smallest for each in earlier)])
        else:
            kept = np.flatnonzero((keys >= window.start) & (keys < stop))
            if len(kept) > window.room:
                stop = int(np.partition(keys[kept], window.room)[window.room])
                kept = kept[keys[kept] < stop]
        rows[kept], signs[kept] = np.arange(len(kept)), 1
        values = np.empty((len(kept) + BUCKETS * sketched, width))
        sums, sketch = np.split(values, [len(kept)])
        sums.fill(0)
        np.add(sketches[0] if sketches else 0, sketches[1] if sketches[1:] else 0, out=sketch)
        fill(values, rows[numbers], signs[numbers])
        parents = keys[kept] if parents is None else parents[first[kept]]
        return cls(
            window, stop, keys[kept], parents, weights[kept], sums, sketch if sketched else None, smallest
        )

    def __add__(self, other: "Groups") -> "Groups":
        def fill(values: Floats, rows: Ints, signs: Floats) -> None:
            ours = len(self.keys)
            run(_add_rows, values, rows[:ours], signs[:ours], self.sums)
            run(_add_rows, values, rows[ours:], signs[ours:], other.sums)

        keys, parents = np.append(self.keys, other.keys), np.append(self.parents, other.parents)
        weights = np.append(self.weights, other.weights)
        return Groups.of(self.window, keys, weights, self.sums.shape[1], fill, parents, (self, other))

    @property
    def count(self) -> int:
        """Of the groups in the range, or in the sketch."""
        if len(self.smallest) < COUNTED:
            return len(self.keys if self.sketch is None else self.smallest)
        return round((COUNTED - 1) * KEYS / int(self.smallest[-1]))

    def square(self, projection: Floats) -> Floats:
        """The sum of (P U_g)(P U_g)'."""
        moves = self.sums @ projection.T
        total: Floats = moves.T @ moves
        if self.sketch is not None:
            # A large group may have a part in its bucket too, from rows among which it was small.
            (rows, signs), rest = _buckets(self.keys, self.window), self.sketch @ projection.T
            mixed = (signs * moves.T) @ rest[rows]
            total += rest.T @ rest + mixed + mixed.T
        return total

    @property
    def whole(self) -> Floats:
        """Sums in which no group is split between two rows."""
        if self.sketch is None:
            return self.sums
        buckets = self.sketch.copy()
        run(_add_rows, buckets, *_buckets(self.keys, self.window), self.sums)
        return buckets


def _buckets(keys: Ints, window: Window) -> tuple[Ints, Floats]:
    assert window.salt is not None
    mixed = salted(keys, window.salt)
    return mixed & (BUCKETS - 1), np.where(mixed & BUCKETS, 1.0, -1.0)


def _smallest(parts: Sequence[Ints]) -> Ints:
    """The keys of each part are distinct."""
    few = [np.partition(each, COUNTED)[:COUNTED] if len(each) > COUNTED else each for each in parts]
    keys = np.sort(np.concatenate(few))
    return keys[np.diff(keys, prepend=-1) > 0][:COUNTED]


class Gradients(NamedTuple):
    """How to form Z_i' s_i from the rows of a tile, with no factor expanded."""

    cells: Ints
    """For each product: the row of its score, that of its column or codes, and where its `places` start."""
    dense: int
    """How many of the products, from the first, have no codes."""
    places: Ints
    """The parameter of each product, or of each of its codes; -1 for the base level."""

    @classmethod
    def of(cls, panels: Sequence[Panel], score: int) -> "Gradients":
        """The slots' scores start at the row `score`."""
        products = [
            (panel.coded, score + slot, panel.row + column, places)
            for panel in sorted(panels, key=lambda each: each.coded)
            for slot, own in zip(panel.slots, panel.index, strict=True)
            for column, places in enumerate([own] if panel.coded else own[:, None])
        ]
        coded, scores, columns, places = zip(*products, strict=True)
        starts = np.cumsum([0, *map(len, places)])[:-1]
        return cls(np.column_stack([scores, columns, starts]), coded.count(False), np.concatenate(places))

    def add(self, tile: Floats, weight: Floats, values: Floats, rows: Ints, signs: Floats) -> None:
        """A `Fill` with weight_i Z_i' s_i, and then weight_i itself. The tile's rows may lie apart."""
        assert tile.strides[1] == 8 or tile.shape[1] < 2
        run(_add_gradients, values, rows, signs * weight, self, tile.ctypes.data, tile.strides[0])


@compiled
def _add_gradients(
    values: Floats, rows: Ints, weight: Floats, gradients: Gradients, tile: int, step: int
) -> int:
    for start in range(0, len(rows), TILE):
        stop = min(start + TILE, len(rows))
        for number in range(len(gradients.cells)):
            cell = gradients.cells[number]
            score = memory(tile + step * cell[0], (stop,), np.float64)
            column = memory(tile + step * cell[1], (stop,), np.float64)
            places = gradients.places[cell[2] :]
            if number < gradients.dense:
                place = np.uint64(places[0])
                for i in range(np.uint64(start), np.uint64(stop)):
                    if rows[i] >= 0:
                        values[np.uint64(rows[i]), place] += weight[i] * score[i] * column[i]
            else:
                for i in range(np.uint64(start), np.uint64(stop)):
                    level = places[np.uint32(column[i])]
                    if (rows[i] >= 0) & (level >= 0):
                        values[np.uint64(rows[i]), np.uint64(level)] += weight[i] * score[i]
        for i in range(start, stop):
            if rows[i] >= 0:
                values[rows[i], values.shape[1] - 1] += weight[i]
    return 0


@compiled
def _add_rows(values: Floats, rows: Ints, signs: Floats, entries: Floats) -> int:
    for i in range(len(rows)):
        if rows[i] >= 0:
            out, sign, entry = values[rows[i]], signs[i], entries[i]
            for k in range(len(entry)):
                out[k] += sign * entry[k]
    return 0
