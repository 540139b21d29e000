"""A family that subfit does not have, in one class. The contract's tests register it."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import pdtr

from subfit.compiled import TILE, compiled
from subfit.compiled.elementary import exp
from subfit.families import Family


@dataclass(frozen=True)
class Poisson(Family):
    title = "Poisson regression"
    support = "a count"

    @staticmethod
    def supports(response):
        return (response >= 0) & (response % 1 == 0)

    @staticmethod
    @compiled
    def derivatives(terms, settings):
        for i in range(TILE):
            count, mean = terms.response[i], exp(terms.eta[0, i])
            terms.log_density[i] = count * terms.eta[0, i] - mean - math.lgamma(count + 1)
            terms.score[0, i], terms.diagonal[0, i] = count - mean, mean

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
