"""The passes that give a clustered covariance. One is enough, unless the clusters outgrow memory.

Then `exact` takes them a range at a time, and the other methods take a sketch. See `numerics.groups`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from subfit.arrays import Floats
from subfit.estimators.clusters.ranges import following, over_ranges, uncounted
from subfit.estimators.clusters.scores import Scorer
from subfit.estimators.clusters.strata import count_units
from subfit.estimators.corrected.assessment import STD_ERROR_NOISE
from subfit.estimators.identification import Select
from subfit.estimators.problem import Problem
from subfit.execution.driver import Steps, at_once, read, together
from subfit.inference.clustered import Grouping, Spread, centred, groupings, negative_part
from subfit.inference.errors import Definiteness, sandwich
from subfit.numerics.groups import BUCKETS, COUNTED, Groups, Window
from subfit.numerics.keys import KEYS
from subfit.numerics.linear import product
from subfit.numerics.totals import MeatWeight, Sums, Totals
from subfit_io.errors import DataError

Measure = Callable[[Groups], Spread]

ROOM_VALUES = 3_000_000
"""Numbers in one summary: 24 MB."""
WAITING = 12
"""Summaries that may be in memory at once. Clusters with fewer rows than this cannot be in all of them."""
MOST_ROOM = 4
"""So such clusters may have more room, up to this many times."""


@dataclass(frozen=True)
class Clustered:
    covariance: Floats
    """On the working scale."""
    spreads: dict[Grouping, Spread]
    df: int
    sketched: bool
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
        """From H^-1."""
        spread = partial(Spread.of, self.problem.model, centred(inverse, self.totals.gradient, self.weight))
        completed = yield from together([self._completed(each, spread) for each in self.groups])
        spreads = dict(zip(self.groups, completed, strict=True))
        df, of_rows = self._degrees_of_freedom(spreads), (yield from self._of_rows(inverse))
        sketched = [each for each, groups in self.groups.items() if groups.sketch is not None]
        draws = 1
        while True:
            parts = {each: self._weighted(each, found) for each, found in spreads.items()}
            covariance = sum(parts.values(), of_rows)
            if not sketched or draws >= (
                needed := self._draws([parts[each] for each in sketched], covariance)
            ):
                break
            # The parts nearly cancel, which magnifies their noise. Average more sketches, or be exact.
            if max(spreads[each].count for each in sketched) < (needed - draws) * self._room(None):
                again = [self._ranges(each, Window(self._room(None)), spread) for each in sketched]
                spreads |= zip(sketched, (yield from together(again)), strict=True)
                sketched = []
            else:
                draws += 1
                again = [self._averaged(each, spreads[each], draws, spread) for each in sketched]
                spreads |= zip(sketched, (yield from together(again)), strict=True)
        covariance, definiteness = self._mended(covariance, inverse)
        return Clustered(covariance, spreads, df, bool(sketched), definiteness)

    def _completed(self, grouping: Grouping, spread: Measure) -> Steps[Spread]:
        first = self.groups[grouping]
        if first.stop == KEYS:
            return spread(first)
        window = following(first, self._room(first.count * KEYS / first.stop))
        return spread(first) + (yield from self._ranges(grouping, window, spread))

    def _ranges(self, grouping: Grouping, window: Window, spread: Measure) -> Steps[Spread]:
        return over_ranges(self.problem.passes, partial(self.scorer.groups, grouping), window, spread)

    def _room(self, count: float | None) -> int:
        more = np.clip(WAITING / (1 + self.problem.rows / count), 1, MOST_ROOM) if count else 1
        return int(more * _room(self.problem) / (len(self.groups) if more > 1 else 1) ** 0.5)

    def _averaged(self, grouping: Grouping, earlier: Spread, draws: int, spread: Measure) -> Steps[Spread]:
        window = self.groups[grouping].window
        assert window.salt is not None
        reduction = self.scorer.groups(grouping, replace(window, salt=window.salt ^ draws))
        change = (
            spread((yield from read(uncounted(self.problem.passes, reduction)))).covariance
            - earlier.covariance
        )
        return replace(earlier, covariance=earlier.covariance + change / draws)

    def _weighted(self, grouping: Grouping, spread: Spread) -> Floats:
        """A stratum's factor is in its rows' scores already."""
        return (
            grouping.sign * (1 if self.scorer.strata else grouping.factor(spread.count)) * spread.covariance
        )

    def _of_rows(self, inverse: Floats) -> Steps[Floats]:
        if self.row_meat is None:
            return np.zeros_like(inverse)
        if (quick := sandwich(inverse, self.row_meat)) is not None:
            return quick
        reduction = self.scorer.row_units(_meat_weight(self.problem), inverse)
        return (yield from read(uncounted(self.problem.passes, reduction)))

    def _draws(self, sketched: list[Floats], covariance: Floats) -> float:
        """How many sketches bring the noise in every standard error within what is allowed."""
        variance = np.abs(self._variances(covariance))
        noise = sum(np.square(self._variances(part)) for part in sketched) / (2 * BUCKETS)
        return float(np.max(noise / (np.square(STD_ERROR_NOISE * variance) + 1e-300), initial=0))

    def _variances(self, covariance: Floats) -> Floats:
        """Of the reported coefficients that are finite."""
        model = self.problem.model
        jacobian = model.natural(self.scorer.theta)[1]
        jacobian = jacobian[~product(jacobian, model.flat).any(axis=1)]
        return np.asarray(np.einsum("kd,kd->k", jacobian @ covariance, jacobian))

    def _mended(self, covariance: Floats, inverse: Floats) -> tuple[Floats, Definiteness]:
        """Only two ways can be indefinite. That is left as it is in R, unless a variance is negative."""
        if len(self.scorer.clustering.clusters) < 2 or not (lack := negative_part(covariance, inverse)).any():
            return covariance, "semidefinite"
        return (
            (covariance + lack, "repaired")
            if (self._variances(covariance) < 0).any()
            else (covariance, "indefinite")
        )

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
    strata = None
    if clustering.strata:
        frequencies = model.matrix.design.variables.weights if _meat_weight(problem).power == 1 else None
        strata = yield from count_units(problem.passes, clustering, frequencies)
    scorer, room = Scorer(model, theta, sums, clustering, strata, select), _room(problem)
    exact = settings.method == "exact" or problem.resident
    window = Window(room) if exact else Window(min(room, COUNTED), salt=settings.seed)
    wanted = groupings(clustering)
    rows = at_once(None) if clustering.clusters else read(scorer.row_units(_meat_weight(problem)))
    steps: list[Steps[Any]] = [read(uncounted(problem.passes, scorer.totals())), rows]
    (packed, weight), row_meat, *groups = yield from together(
        steps + [read(scorer.groups(each, window)) for each in wanted]
    )
    totals = model.layout(sums).totals(packed)
    return ClusterSums(problem, scorer, totals, weight, dict(zip(wanted, groups, strict=True)), row_meat)


def _room(problem: Problem) -> int:
    return max(ROOM_VALUES // (problem.model.size + 4), BUCKETS)


def _meat_weight(problem: Problem) -> MeatWeight:
    return problem.errors.sums.meat or MeatWeight(1)
