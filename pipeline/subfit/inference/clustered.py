"""Clustered and design-based covariances.

With U_g the sum of w_i u_i over cluster g, of G, and H the information, the covariance is H^-1 M H^-1 for

    one way     M = G / (G - 1) sum U_g U_g'                                  (Liang and Zeger)
    two ways    M = M(first) + M(second) - M(their intersections)             (Cameron, Gelbach and Miller)
    strata      M = sum over h of (G_h sum U_g U_g' - U_h U_h') / (G_h - 1)   (Binder)

where stratum h has G_h clusters and the total U_h. So each is a signed sum over *groupings* of the rows.

Away from the maximum the scores have a total T that is not zero. A Newton step would take from each cluster
about its share of the weight times T, so that much is taken from U_g.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, TypeVar

import numpy as np

from subfit.arrays import Floats, Ints, Mask
from subfit.inference.errors import Clustering
from subfit.numerics.groups import Groups
from subfit.numerics.model import Model

Count = TypeVar("Count", float, Floats)

ROUNDING = 1e-9
"""A sum under this share of its terms is zero."""


@dataclass(frozen=True)
class Grouping:
    columns: tuple[str, ...]
    kind: Literal["clusters", "intersections", "strata"] = "clusters"

    @property
    def sign(self) -> int:
        return 1 if self.kind == "clusters" else -1

    def factor(self, clusters: Count) -> Count:
        """For G clusters: in all, or in the stratum."""
        return 1 / (clusters - 1) if self.kind == "strata" else clusters / (clusters - 1)


def groupings(clustering: Clustering) -> list[Grouping]:
    """Those of the clusters come first. A row that is its own unit needs none."""
    clusters, strata = clustering.clusters, clustering.strata
    if strata:
        return [*(Grouping((name, strata)) for name in clusters), Grouping((strata,), "strata")]
    ways = [Grouping((name,)) for name in clusters]
    return ways if len(ways) == 1 else [*ways, Grouping(clusters, "intersections")]


@dataclass(frozen=True)
class Spread:
    """What is needed of one grouping, or of a range of its groups."""

    covariance: Floats
    """The sum of (H^-1 U_g)(H^-1 U_g)'."""
    count: int
    heaviest: float
    informed: Ints
    """The groups that have a score in each coefficient, and then in each term's base level."""

    @classmethod
    def of(cls, model: Model, projection: Floats, groups: Groups) -> "Spread":
        scores, bases = groups.whole[:, : model.slopes], _bases(model)
        in_base = np.abs(scores @ bases) > ROUNDING * (np.abs(scores) @ np.abs(bases))
        informed = np.append(np.count_nonzero(scores, axis=0), in_base.sum(axis=0))
        return cls(groups.square(projection), groups.count, groups.weights.max(initial=0), informed)

    def __add__(self, other: "Spread") -> "Spread":
        return Spread(
            self.covariance + other.covariance,
            self.count + other.count,
            max(self.heaviest, other.heaviest),
            self.informed + other.informed,
        )


def nested(model: Model, spreads: Mapping[Grouping, Spread]) -> Mask:
    """The slopes of a level that lies in one cluster, or that are measured against such a base.

    That cluster's score is zero at the maximum, so its own variation is missing from their errors.
    """
    bases, found = _bases(model), np.zeros(model.slopes, bool)
    for grouping, spread in spreads.items():
        if grouping.kind == "clusters":
            own, base = np.split(spread.informed == 1, [model.slopes])
            found |= own | bases[:, base].any(axis=1)
    return found


def _bases(model: Model) -> Floats:
    """(slopes, terms): the intercepts less a term's coefficients, which is its base level's indicator."""
    columns = model.matrix.design.columns
    terms = np.unique([column.term for column in columns], return_inverse=True)[1]
    own = terms[model.columns[: model.slopes], None]
    return np.asarray(1.0 * (own == terms[0]) - (own == np.unique(terms)))


def centred(inverse: Floats, total: Floats, weight: float) -> Floats:
    """(d, d + 1): from a group's scores and weight, to H^-1 (U_g - T w_g / w)."""
    return np.column_stack([inverse, -inverse @ total / weight])


def negative_part(covariance: Floats, inverse: Floats) -> Floats:
    """What must be added to make a covariance positive semi-definite. It is zero if that is only rounding.

    The eigenvalues are those relative to H^-1, so neither units nor the coding of factors matter.
    """
    used = np.flatnonzero(inverse.diagonal() > 0)
    scale = np.sqrt(inverse.diagonal()[used])
    model, ours = (each[np.ix_(used, used)] / scale / scale[:, None] for each in (inverse, covariance))
    values, vectors = np.linalg.eigh(model)
    firm = values > len(values) * np.finfo(float).eps * values.max(initial=0)
    root, vectors = np.sqrt(values[firm]), vectors[:, firm]
    values, axes = np.linalg.eigh((vectors / root).T @ ours @ (vectors / root))
    negative = values < -ROUNDING * np.abs(values).max(initial=0)
    factor = np.zeros((len(inverse), np.count_nonzero(negative)))
    factor[used] = scale[:, None] * (vectors * root) @ axes[:, negative] * np.sqrt(-values[negative])
    return factor @ factor.T
