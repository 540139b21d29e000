"""Gaussian mixture regression (Lee, Schifano and Wang): y | x ~ sum_k p_k N(x'beta_k, sigma_k^2).

The 3K - 1 predictors are the K means, the K log standard deviations, and the logits of the first
K - 1 proportions against the last. Means and standard deviations are in multiples of `unit`.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from subfit.arrays import Floats
from subfit.families.base import SAFE_EXPONENT, Derivatives, Family


@dataclass(frozen=True)
class Mixture(Family):
    components: int
    unit: float = 1.0
    concave: ClassVar[bool] = False
    advice = "A component may be empty or have collapsed onto a few points. Try fewer components."

    @property
    def regressions(self) -> int:
        return self.components

    @property
    def predictors(self) -> int:
        return 3 * self.components - 1

    def unpack(self, constants: Floats) -> tuple[Floats, Floats]:
        """Standard deviations and proportions."""
        bounded = np.exp(np.clip(np.append(constants, 0), -SAFE_EXPONENT / 3, SAFE_EXPONENT / 3))
        sigma, odds = bounded[: self.components], bounded[self.components :]
        return sigma, odds / odds.sum()

    def pack(self, sigma: Floats, proportion: Floats) -> Floats:
        constants: Floats = np.log(np.concatenate([sigma, proportion[:-1] / proportion[-1]]))
        return constants

    def posterior(
        self, means: Floats, sigma: Floats, proportion: Floats, response: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """Membership probabilities and standardized residuals, both (K, n), and the log density.

        Several mixtures may be stacked on leading axes.
        """
        residual = response / self.unit - means
        residual *= 1 / sigma[..., None]
        joint = np.square(residual)
        joint *= -0.5
        joint += np.log(proportion / (sigma * self.unit * np.sqrt(2 * np.pi)))[..., None]
        largest = joint.max(axis=-2)
        joint -= largest[..., None, :]
        # The floor keeps products of memberships out of the slow, subnormal range.
        np.exp(np.maximum(joint, -SAFE_EXPONENT, out=joint), out=joint)
        total = joint.sum(axis=-2)
        joint *= 1 / total[..., None, :]
        return joint, residual, largest + np.log(total)

    def derivatives(self, eta: Floats, response: Floats) -> Derivatives:
        size = self.components
        sigma, proportion = self.unpack(eta[size:, :1].sum(axis=1))
        member, residual, log_density = self.posterior(eta[:size], sigma, proportion, response)
        squared = np.square(residual)
        score = np.empty_like(eta)
        np.multiply(member, residual / sigma[:, None], out=score[:size])
        np.multiply(member, squared - 1, out=score[size : 2 * size])
        np.subtract(member[:-1], proportion[:-1, None], out=score[2 * size :])

        def curvature(j: int, k: int) -> Floats:
            (first, a), (second, b) = divmod(j, size), divmod(k, size)  # 0 mean, 1 log sigma, 2 logit
            if first == 2:
                entry = proportion[a] * ((a == b) - proportion[b]) - member[a] * ((a == b) - member[b])
            elif second == 2:
                entry = score[j] * (member[b] - (a == b))
            elif a != b:
                entry = score[j] * score[k]
            elif second == 0:
                entry = score[j] ** 2 - score[size + a] / sigma[a] ** 2
            elif first == 0:
                entry = score[j] * (score[k] - squared[a] + 3)
            else:
                entry = score[j] * (score[j] - squared[a] + 3) + 2 * member[a]
            return np.asarray(entry)

        return Derivatives(log_density, score, curvature)

    def constants(self) -> list[tuple[str, int]]:
        return [(kind, k) for kind in ("sigma", "proportion") for k in range(self.components)]

    def natural(self, constants: Floats) -> tuple[Floats, Floats]:
        sigma, proportion = self.unpack(constants)
        size = self.components
        jacobian = np.zeros((2 * size, 2 * size - 1))
        jacobian[:size, :size] = np.diag(sigma * self.unit)
        jacobian[size:, size:] = (np.diag(proportion) - np.outer(proportion, proportion))[:, :-1]
        return np.concatenate([sigma * self.unit, proportion]), jacobian
