"""Gaussian components (Lee, Schifano and Wang): N(x'beta_k, sigma_k^2), in multiples of `unit`."""

from dataclasses import replace

import numpy as np

from subfit.arrays import Floats
from subfit.compiled.elementary import SAFE_EXPONENT
from subfit.families.base import Example, Family, Keys, Slopes
from subfit.families.gaussian import Gaussian
from subfit.families.mixture.base import Mixture
from subfit.families.mixture.counts import BinomialMixture, PoissonMixture
from subfit.families.mixture.terms import LOG_BOUND, normal_terms
from subfit_io.errors import JobError
from subfit_io.names import nearest

ROOT_TWO_PI = (2 * np.pi) ** 0.5


class NormalMixture(Mixture):
    title = "Gaussian mixture regression"
    written = "Normal(x'b_k, sigma_k^2)"
    advice = "A component may be empty or have collapsed onto a few points. Try fewer components."
    has_sigma = True
    example_gap = 3.0
    component = Gaussian.build(Gaussian.keys, 0)
    derivatives = staticmethod(normal_terms)

    @classmethod
    def variant(cls, keys: Keys) -> type[Family]:
        variants: dict[str, type[Family]] = {
            "gaussian": cls,
            "poisson": PoissonMixture,
            "binomial": BinomialMixture,
        }
        name, key = keys.get("component_family") or "gaussian", ("model", "component_family")
        if name not in variants:
            raise JobError(f"model.component_family cannot be {name!r}. {nearest(name, variants)}", key)
        if keys.get("trials") and name != "binomial":
            raise JobError("A response that counts successes needs model.component_family: binomial.", key)
        if name == "binomial" and not keys.get("trials", True):
            raise JobError(
                "Binomial components need model.trials, or cbind(successes, failures) as the response. With "
                "one trial a row they are not identified in general, since a mixture of coins is a coin. To "
                "rest on the shape of the logistic curve alone, write cbind(y, 1 - y).",
                key,
            )
        return variants[name]

    @property
    def settings(self) -> tuple[float, ...]:
        return *super().settings, self.unit

    @property
    def smooth_step(self) -> float:
        """With fixed proportions the mean is linear in eta, which may be too large to feel a small step."""
        return 1e-6 if self.membership else 1.0

    def linked(self, response: Floats, shift: Floats | float = 0.5) -> Floats:
        return response

    def log_densities(self, own: Floats, response: Floats) -> Floats:
        log_sigma = own[1, :, :1].clip(-LOG_BOUND, LOG_BOUND)
        return np.asarray(-0.5 * np.square((response / self.unit - own[0]) * np.exp(-log_sigma)) - log_sigma)

    @classmethod
    def example(cls, settings: Keys, slopes: Slopes) -> Example:
        """Two components with no `separation` or `membership` are those of the paper."""
        example = super().example(settings, slopes)
        if len(example.coefficients) != 2 or settings["separation"] is not None or settings["membership"]:
            return example
        lines = np.outer([1.0, 4.0], np.ones(example.coefficients.shape[1]))
        constants = np.array([1, 1, 0.8, 0.2]) if settings["proportions"] is None else example.constants
        return replace(example, coefficients=lines, constants=constants)


def posterior(
    means: Floats, sigma: Floats, proportion: Floats, response: Floats
) -> tuple[Floats, Floats, Floats]:
    """Membership probabilities and standardized residuals, both (K, n), and the log density.

    This serves the search, which stacks many mixtures on leading axes. Each has one sigma and proportion a
    component.
    """
    residual = response - means
    residual *= 1 / sigma[..., None]
    joint = np.square(residual)
    joint *= -0.5
    joint += np.log(proportion / (sigma * ROOT_TWO_PI))[..., None]
    largest = joint.max(axis=-2)
    joint -= largest[..., None, :]
    np.exp(np.maximum(joint, -SAFE_EXPONENT, out=joint), out=joint)
    total = joint.sum(axis=-2)
    joint *= 1 / total[..., None, :]
    return joint, residual, largest + np.log(total)
