"""The number of sampling units in each stratum.

They are counted in the whole design, as R's survey counts them. So a unit counts even if the filter, missing
values or zero weights leave it no row.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from subfit.arrays import Floats, Ints
from subfit.estimators.clusters.ranges import over_ranges
from subfit.execution.driver import Reduction, Steps
from subfit.execution.passes import Passes
from subfit.inference.errors import Clustering, Errors
from subfit.numerics.groups import Groups, Window
from subfit.numerics.keys import distinct, joined, label_keys
from subfit_io.source import Batch

ROOM = 1 << 20
BATCH_ROWS = 1 << 18


@dataclass(frozen=True)
class Strata:
    keys: Ints
    units: Floats

    @classmethod
    def of(cls, keys: Ints, units: Floats) -> "Strata":
        """From entries whose keys may repeat."""
        numbers, first = distinct(keys)
        return cls(keys[first], np.asarray(np.bincount(numbers, units), float))

    def __add__(self, other: "Strata") -> "Strata":
        return Strata.of(np.append(self.keys, other.keys), np.append(self.units, other.units))

    def units_of(self, keys: Ints) -> Floats:
        numbers = distinct(np.append(self.keys, keys))[0][len(self.keys) :]
        return self.units[numbers]


def count_units(passes: Passes, errors: Errors, weights: str | None) -> Steps[Strata]:
    """With no clusters each row is a unit, or as many as its weight if that is a frequency."""
    clustering, meat = errors.clustering, errors.sums.meat
    assert clustering
    weights = None if clustering.clusters or (meat and meat.power != 1) else weights
    columns = [*clustering.columns, *([weights] if weights else [])]

    def reduction(window: Window) -> Reduction[Groups]:
        return Reduction("strata", partial(_units, clustering, weights, window), columns, BATCH_ROWS)

    def by_stratum(groups: Groups) -> Strata:
        return Strata.of(groups.parents, np.ones(len(groups.keys)) if clustering.clusters else groups.weights)

    return over_ranges(passes, reduction, Window(ROOM), by_stratum)


def _units(clustering: Clustering, weights: str | None, window: Window, batch: Batch) -> Groups:
    batch, labelled = replace(batch, kept=None), np.ones(batch.scanned, bool)
    for name in clustering.columns:
        if (gaps := batch.missing(name)) is not None:
            labelled &= ~gaps
    *clusters, strata = (label_keys(batch, name)[labelled] for name in clustering.columns)
    counts = np.fmax(batch.numbers(weights)[labelled], 0.0) if weights else np.ones(len(strata))
    keys = joined(strata, *clusters) if clusters else strata
    return Groups.of(window, keys, counts, 0, lambda *_: None, strata)
