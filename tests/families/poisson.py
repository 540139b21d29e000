"""A family that subfit does not have, in one class. The contract's tests register it."""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln, pdtr

from subfit.families import Derivatives, Family


@dataclass(frozen=True)
class Poisson(Family):
    title = "Poisson regression"
    support = "a count"

    @staticmethod
    def supports(response):
        return (response >= 0) & (response % 1 == 0)

    def derivatives(self, eta, response):
        mean = self.outcomes(eta)
        log_density = (response * eta - mean)[0] - gammaln(response + 1)
        return Derivatives(log_density, response - mean, lambda j, k: mean[0])

    def start(self, response, weight, prior):
        return np.log([(response @ weight + prior) / weight.sum()])

    def outcomes(self, eta):
        return np.exp(np.minimum(eta, 300))

    def outcome_jacobian(self, eta, outcomes):
        return outcomes[None]

    def distribution(self, eta, response):
        return pdtr(response, self.outcomes(eta)[0])

    def draw(self, eta, random):
        return random.poisson(self.outcomes(eta)[0])

    def equation(self, response, labels):
        return f"{response} given x is Poisson with the mean exp(x'b)."
