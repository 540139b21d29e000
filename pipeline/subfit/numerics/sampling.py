"""Poisson sampling row by row, in bounded memory.

A row's uniform number depends only on the seed, the draw and the row's position in the data set, so
it does not depend on chunks, workers or retried tasks.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from subfit.arrays import Floats, Ints, Mask
from subfit.compiled import compiled, run
from subfit.compiled.elementary import uniform
from subfit.design.encoding.rows import Rows

SMALL_PIECE, MANY_PIECES = 16_384, 32
"""A reservoir joins its small pieces once it has this many, so merging stays linear."""
SALT = int.from_bytes(b"subfit's streams")
"""Sets our streams apart from any that made the data: `default_rng([seed, 0])` equals `default_rng(seed)`."""


def generator(seed: int, *draw: int) -> np.random.Generator:
    """The stream for one purpose, which `draw` names."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(SALT, *draw)))


@lru_cache(maxsize=64)
def stream(seed: int, draw: int) -> int:
    """What `compiled.elementary.uniform` is given, with a row's position."""
    return int(generator(seed, draw).integers(1 << 63))


def uniforms(seed: int, draw: int, position: Ints) -> Floats:
    numbers = np.empty(len(position))
    run(_fill, stream(seed, draw), np.ascontiguousarray(position, np.int64), numbers)
    return numbers


@compiled
def _fill(stream: int, position: Ints, numbers: Floats) -> int:
    for i in range(len(numbers)):
        numbers[i] = uniform(stream, position[i])
    return 0


@dataclass(frozen=True)
class Sample:
    """Rows, each drawn independently with its probability."""

    rows: Rows
    probability: Floats

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: slice | Ints | Mask) -> "Sample":
        return Sample(self.rows[which], self.probability[which])

    @property
    def weight(self) -> Floats:
        """The weight of the data that each row stands for."""
        return self.rows.weight / self.probability

    @staticmethod
    def join(samples: "Sequence[Sample]") -> "Sample":
        if len(samples) == 1:
            return samples[0]
        rows = Rows.join([sample.rows for sample in samples])
        return Sample(rows, np.concatenate([sample.probability for sample in samples]))


@dataclass(frozen=True)
class Candidates:
    """Candidate rows, with the keys that rank them and the scores that gave the keys."""

    rows: Rows
    key: Floats
    score: Floats

    def below(self, threshold: float) -> "Candidates":
        keep = np.flatnonzero(self.key < threshold)
        return (
            self
            if len(keep) == len(self.key)
            else Candidates(self.rows[keep], self.key[keep], self.score[keep])
        )

    def sample(self, threshold: float) -> Sample:
        return Sample(self.rows, np.minimum(threshold * self.score, 1))

    @staticmethod
    def join(pieces: "tuple[Candidates, ...]") -> "Candidates":
        if len(pieces) == 1:
            return pieces[0]
        key, score = (np.concatenate(part) for part in zip(*((p.key, p.score) for p in pieces), strict=True))
        return Candidates(Rows.join([piece.rows for piece in pieces]), key, score)


@dataclass(frozen=True)
class Reservoir:
    """Every row whose key is under `threshold`, which falls as needed to keep at most `limit` rows.

    The outcome does not depend on how reservoirs are merged. With key = U / score, a row is kept
    with probability min(1, threshold * score), given the others (priority sampling).
    """

    pieces: tuple[Candidates, ...]
    limit: int
    threshold: float

    @classmethod
    def of(cls, candidates: Candidates, limit: int, threshold: float = 1.0) -> "Reservoir":
        return cls((candidates.below(threshold),), limit, threshold)

    def __add__(self, other: "Reservoir") -> "Reservoir":
        merged = Reservoir(self.pieces + other.pieces, self.limit, min(self.threshold, other.threshold))
        if sum(len(piece.key) for piece in merged.pieces) > 1.5 * self.limit:
            merged = merged._trimmed()
        few = sum(len(piece.key) < SMALL_PIECE for piece in merged.pieces) < MANY_PIECES
        return merged if few else merged._compacted()

    def _compacted(self) -> "Reservoir":
        small = tuple(piece for piece in self.pieces if len(piece.key) < SMALL_PIECE)
        large = tuple(piece for piece in self.pieces if len(piece.key) >= SMALL_PIECE)
        return replace(self, pieces=(*large, Candidates.join(small))) if small else self

    def _trimmed(self) -> "Reservoir":
        keys, threshold = np.concatenate([piece.key for piece in self.pieces]), self.threshold
        if len(keys) > self.limit:
            threshold = min(threshold, float(np.partition(keys, self.limit)[self.limit]))
        return Reservoir(tuple(piece.below(threshold) for piece in self.pieces), self.limit, threshold)

    def close(self) -> tuple[Candidates, float]:
        """The rows kept, in the order of the data, and the final threshold."""
        trimmed = self._trimmed()
        kept = Candidates.join(trimmed.pieces)
        if (np.diff(kept.rows.position) < 0).any():
            order = np.argsort(kept.rows.position, kind="stable")
            kept = Candidates(kept.rows[order], kept.key[order], kept.score[order])
        return kept, trimmed.threshold

    def sample(self) -> Sample:
        """The priority sample, in the order of the data."""
        kept, threshold = self.close()
        return kept.sample(threshold)

    def samples(self) -> tuple[list[Sample], float]:
        """The priority sample in a few parts, which spares a copy of it; and the final threshold."""
        trimmed = self._trimmed()._compacted()
        return [piece.sample(trimmed.threshold) for piece in trimmed.pieces], trimmed.threshold


def draw_rows(rows: Rows, rate: Floats, seed: int, draw: int, limit: int) -> Reservoir:
    """Keep each row with probability min(1, rate), unless more than `limit` rows turn up in all."""
    return Reservoir.of(Candidates(rows, uniforms(seed, draw, rows.position) / rate, rate), limit)


def calibrate(score: Floats, expansion: Floats, size: float) -> float:
    """The c at which the sum of min(1, c score) over the data is `size`, judged from a sample."""
    multiplier, room, open_rows = 0.0, size, score > 0
    for _ in range(30):
        mass = float(score[open_rows] @ expansion[open_rows])
        if mass <= 0 or room / mass <= multiplier * 1.01:
            break
        multiplier = room / mass
        capped = multiplier * score >= 1
        room, open_rows = size - float(expansion[capped].sum()), ~capped
    return multiplier
