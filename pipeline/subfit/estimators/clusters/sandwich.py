"""The passes that give a clustered covariance. One is enough, unless the clusters outgrow memory.

Then `exact` takes them a range at a time, and the other methods take a sketch. See `numerics.groups`.
"""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from subfit.arrays import Floats
from subfit.estimators.clusters.ranges import following, over_ranges, uncounted
from subfit.estimators.clusters.scores import WAITING, Scorer
from subfit.estimators.clusters.strata import count_units
from subfit.estimators.corrected.assessment import STD_ERROR_NOISE
from subfit.estimators.identification import Select
from subfit.estimators.problem import Problem
from subfit.execution.driver import Steps, at_once, read, together
from subfit.inference.clustered import Grouping, Spread, centred, groupings, negative_part, nested
from subfit.inference.errors import Definiteness, sandwich
from subfit.numerics.groups import BUCKETS, Groups, Window
from subfit.numerics.keys import KEYS
from subfit.numerics.linear import product
from subfit.numerics.totals import GRADIENT, MeatWeight, Sums, Totals
from subfit_io.errors import DataError

Measure = Callable[[Groups], Spread]

ROOM_VALUES = 3_000_000
"""Numbers in one summary: 24 MB."""
SKETCH_ABOVE = 1 << 16
"""More clusters are slow to merge, even where there is room."""
MOST_DRAWS = 16
"""Sketches to average. A variance that they leave noisy is under a seventh of its parts."""
MOST_ROOM = 4
"""Clusters of under `WAITING` rows cannot be in all those summaries, so may have this many times the room."""


@dataclass(frozen=True)
class Clustered:
    covariance: Floats
    """On the working scale."""
    spreads: dict[Grouping, Spread]
    df: int
    sketch_error: float | None
    definiteness: Definiteness


@dataclass(frozen=True)
class ClusterSums:
    """What the first pass found."""

    problem: Problem
    scorer: Scorer
    totals: Totals
    weight: float
    groups: dict[Grouping, Groups]
    row_meat: Floats | None
    """If each row is a unit."""

    def sandwich(self, inverse: Floats) -> Steps[Clustered]:
        """From H^-1. It uses up `groups`."""
        measure = partial(Spread.of, self.problem.model, centred(inverse, self.totals.gradient, self.weight))
        spreads = yield from _each(self.groups, partial(self._completed, measure))
        df, of_rows = self._degrees_of_freedom(spreads), (yield from self._of_rows(inverse))
        sketched = [each for each, groups in self.groups.items() if groups.sketch is not None]
        self.groups.clear()  # further passes need their memory
        draws, room = 1, _room(self.problem)
        while True:
            parts = {each: self._weighted(each, spread) for each, spread in spreads.items()}
            covariance = sum(parts.values(), of_rows)
            noise = self._noise([parts[each] for each in sketched], covariance, spreads) / draws**0.5
            # Groupings that nearly cancel magnify a sketch's noise. Then average several, or be exact.
            more = math.ceil(min(draws * (noise / STD_ERROR_NOISE) ** 2, MOST_DRAWS)) - draws
            if more <= 0:
                break
            if max(spreads[each].count for each in sketched) < more * room:
                spreads |= yield from _each(sketched, partial(self._ranges, measure, Window(room)))
                sketched = []
            else:
                spreads |= yield from _each(sketched, partial(self._averaged, measure, spreads, draws))
                draws += 1
        covariance, definiteness = self._mended(covariance, inverse)
        return Clustered(covariance, spreads, df, noise if sketched else None, definiteness)

    def _completed(self, measure: Measure, grouping: Grouping) -> Steps[Spread]:
        first = self.groups[grouping]
        if first.stop == KEYS:
            return measure(first)
        rows_each = self.problem.rows / (first.count * KEYS / first.stop)
        more = np.clip(WAITING / (1 + rows_each) / len(self.groups), 1, MOST_ROOM)
        window = following(first, int(more * first.window.room))
        return measure(first) + (yield from self._ranges(measure, window, grouping))

    def _ranges(self, measure: Measure, window: Window, grouping: Grouping) -> Steps[Spread]:
        return over_ranges(self.problem.passes, partial(self.scorer.groups, grouping), window, measure)

    def _averaged(
        self, measure: Measure, earlier: dict[Grouping, Spread], draws: int, grouping: Grouping
    ) -> Steps[Spread]:
        """The mean of so many earlier sketches and one more."""
        reduction = self.scorer.groups(grouping, _sketch(self.problem, draws))
        fresh = measure((yield from read(uncounted(self.problem.passes, reduction))))
        total = draws * earlier[grouping].covariance + fresh.covariance
        return replace(fresh, covariance=total / (draws + 1))

    def _weighted(self, grouping: Grouping, spread: Spread) -> Floats:
        """A stratum's factor is in its rows' scores already."""
        factor = 1 if self.scorer.strata else grouping.factor(spread.count)
        return grouping.sign * factor * spread.covariance

    def _of_rows(self, inverse: Floats) -> Steps[Floats]:
        if self.row_meat is None:
            return np.zeros_like(inverse)
        if (quick := sandwich(inverse, self.row_meat)) is not None:
            return quick
        reduction = self.scorer.row_units(_meat_weight(self.problem), inverse)
        return (yield from read(uncounted(self.problem.passes, reduction)))

    def _noise(self, sketched: list[Floats], covariance: Floats, spreads: dict[Grouping, Spread]) -> float:
        """The largest relative noise that one sketch of these parts puts on a meaningful standard error."""
        if not sketched:
            return 0.0
        variance = np.abs(self._variances(covariance))
        variance[np.flatnonzero(nested(self.problem.model, spreads))] = 0
        noise = np.linalg.norm([self._variances(part) for part in sketched], axis=0) / np.sqrt(2 * BUCKETS)
        return float(np.max(noise[variance > 0] / variance[variance > 0], initial=0))

    def _variances(self, covariance: Floats) -> Floats:
        """Of the reported coefficients; zero for those that are infinite."""
        model = self.problem.model
        jacobian = model.natural(self.scorer.theta)[1]
        jacobian[product(jacobian, model.flat).any(axis=1)] = 0
        return np.asarray(np.einsum("kd,kd->k", jacobian @ covariance, jacobian))

    def _mended(self, covariance: Floats, inverse: Floats) -> tuple[Floats, Definiteness]:
        """Only two ways can be indefinite. That is left as it is in R, unless a variance is negative."""
        if len(self.scorer.clustering.clusters) < 2 or not (lack := negative_part(covariance, inverse)).any():
            return covariance, "semidefinite"
        if (self._variances(covariance) < 0).any():
            return covariance + lack, "repaired"
        return covariance, "indefinite"

    def _degrees_of_freedom(self, spreads: dict[Grouping, Spread]) -> int:
        """The highest rank that the covariance can have; or for two ways, the lower of the two."""
        strata, free = self.scorer.strata, []
        for grouping, spread in spreads.items():
            if grouping.kind == "clusters":
                if spread.count < 2:
                    raise DataError(
                        f"All the fitted rows have the same {grouping.columns[0]!r}, and errors cannot be "
                        "estimated from one cluster. Cluster by a finer column, or by none.",
                        ("inference", "clusters"),
                    )
                free.append(spread.count - 1)
        return int(min([*free, *([(strata.units - 1).clip(0).sum()] if strata else [])]))


def cluster_sums(
    problem: Problem, theta: Floats, sums: Sums, select: Select | None = None
) -> Steps[ClusterSums]:
    """The first pass, which takes these `sums` of all the rows too."""
    model, settings, clustering = problem.model, problem.settings, problem.errors.clustering
    assert clustering
    strata, fits = settings.company.strata, settings.company.fits
    if clustering.strata and not strata:
        strata = yield from count_units(problem.passes, problem.errors, model.matrix.design.variables.weights)
    scorer = Scorer(model, theta, sums, clustering, strata, select, problem.rows)
    exact = settings.method == "exact" or problem.resident
    window = Window(_room(problem)) if exact else _sketch(problem, 0)
    # Several fits first try their shares of the room, since those that need all of it must take turns.
    first = Window(max(min(window.room, _room(problem) // fits), 1)) if fits > 1 else window
    wanted = groupings(clustering)
    rows = at_once(None) if clustering.clusters else read(scorer.row_units(_meat_weight(problem)))
    steps: list[Steps[Any]] = [read(uncounted(problem.passes, scorer.totals())), rows]
    (packed, weight), row_meat, *groups = yield from together(
        steps + [read(scorer.groups(each, first)) for each in wanted]
    )
    if first != window and any(each.stop < KEYS for each in groups):
        groups = yield from together(
            [read(uncounted(problem.passes, scorer.groups(each, window))) for each in wanted]
        )
    totals = model.layout(sums).totals(packed)
    scorer = replace(scorer, sums=GRADIENT)
    return ClusterSums(problem, scorer, totals, weight, dict(zip(wanted, groups, strict=True)), row_meat)


def _each(
    wanted: Collection[Grouping], steps: Callable[[Grouping], Steps[Spread]]
) -> Steps[dict[Grouping, Spread]]:
    return dict(zip(wanted, (yield from together([steps(each) for each in wanted])), strict=True))


def _room(problem: Problem) -> int:
    return max(ROOM_VALUES // (problem.model.size + 4), BUCKETS)


def _sketch(problem: Problem, draw: int) -> Window:
    return Window(min(_room(problem), SKETCH_ABOVE), salt=problem.settings.seed ^ draw)


def _meat_weight(problem: Problem) -> MeatWeight:
    return problem.errors.sums.meat or MeatWeight(1)
