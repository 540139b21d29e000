"""The likelihoods. A family is one module, and one line of this registry."""

from subfit.families.adjacent import Adjacent
from subfit.families.base import Block, Family, Terms
from subfit.families.baseline import Baseline
from subfit.families.binomial import Binomial
from subfit.families.continuation import Continuation
from subfit.families.cumulative import Cumulative
from subfit.families.gamma import Gamma
from subfit.families.gaussian import Gaussian
from subfit.families.mixture import NormalMixture
from subfit.families.negative_binomial import NegativeBinomial
from subfit.families.poisson import Poisson

__all__ = ["FAMILIES", "Block", "Family", "Terms"]

FAMILIES: dict[str, type[Family]] = {
    "baseline": Baseline,
    "cumulative": Cumulative,
    "adjacent": Adjacent,
    "continuation": Continuation,
    "mixture": NormalMixture,
    "binomial": Binomial,
    "poisson": Poisson,
    "negative_binomial": NegativeBinomial,
    "gamma": Gamma,
    "gaussian": Gaussian,
}
"""By the name that `model.family` gives. The job's checks, its schema and the command's choices read it."""
