"""Mixtures of regressions: y | x ~ sum_k p_k f(y; x'beta_k), with f the density of a component family.

`base` composes a mixture from any component, and `terms` does the same for its compiled derivatives.
"""

from subfit.families.mixture.base import Mixture
from subfit.families.mixture.normal import NormalMixture

__all__ = ["Mixture", "NormalMixture"]
