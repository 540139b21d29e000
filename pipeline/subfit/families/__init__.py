"""The likelihoods: per-row log densities and derivatives on NumPy arrays, and nothing else."""

from subfit.families.adjacent import Adjacent
from subfit.families.base import Categorical, Derivatives, Family
from subfit.families.baseline import Baseline
from subfit.families.continuation import Continuation
from subfit.families.cumulative import Cumulative
from subfit.families.mixture import Mixture

__all__ = ["LINKS", "Categorical", "Derivatives", "Family", "Mixture", "categorical"]

LINKS: dict[str, type[Categorical]] = {
    "baseline": Baseline,
    "cumulative": Cumulative,
    "adjacent": Adjacent,
    "continuation": Continuation,
}


def categorical(name: str, classes: int, reference: int = -1) -> Categorical:
    return LINKS[name](classes, reference)
