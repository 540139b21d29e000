"""Gaussian mixture regression (Lee, Schifano and Wang): y | x ~ sum_k p_k N(x'beta_k, sigma_k^2).

The 3K - 1 predictors are the K means, the K log standard deviations, and the logits of the first
K - 1 proportions against the last. Means and standard deviations are in multiples of `unit`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from subfit.arrays import Floats, Label
from subfit.compiled import TILE, compiled
from subfit.compiled.elementary import SAFE_EXPONENT, exp, log
from subfit.families.base import Block, Example, Family, Keys, Required, Slopes, Terms
from subfit.families.shares import example_shares
from subfit.limits import MAX_COMPONENTS, require_within

LOG_BOUND = SAFE_EXPONENT / 3
"""On the constants, so that a product of several is finite."""
ROOT_TWO_PI = (2 * np.pi) ** 0.5


@dataclass(frozen=True)
class Mixture(Family):
    components: int
    unit: float = 1.0
    choices: tuple[int, ...] = ()
    """The numbers of components to choose from, before the search has chosen."""

    title = "Gaussian mixture regression"
    keys: ClassVar[Keys] = {
        "components": Required("a number, or a list to choose from by BIC"),
        "starts": None,
    }
    concave = False
    search = "mixture.estimator:fit_mixture"
    smooth_step = 1.0  # the mean is linear in the regressions, which may be too large to feel a small step
    advice = "A component may be empty or have collapsed onto a few points. Try fewer components."
    owner = "component"
    constants_title = "Components"
    shares = ("proportion",)
    example_keys = ("components", "separation", "proportions")

    @classmethod
    def build(cls, keys: Keys, classes: int) -> Self:
        sizes = tuple(np.unique(keys["components"]).tolist())
        return cls(max(sizes), choices=sizes)

    @property
    def sizes(self) -> Sequence[int]:
        return self.choices or (self.components,)

    @property
    def blocks(self) -> tuple[Block, ...]:
        size = self.components
        return Block("mean", size), Block("log sigma", size, "constant"), Block("logit", size - 1, "constant")

    def unpack(self, constants: Floats) -> tuple[Floats, Floats]:
        """Standard deviations and proportions, along the first axis."""
        logs = np.concatenate([constants, np.zeros_like(constants[:1])])
        bounded = np.exp(np.clip(logs, -LOG_BOUND, LOG_BOUND))
        sigma, odds = bounded[: self.components], bounded[self.components :]
        return sigma, odds / odds.sum(axis=0)

    def _parts(self, eta: Floats) -> tuple[Floats, Floats, Floats]:
        """Means, standard deviations and proportions, which broadcast to (K, n)."""
        means, *constants = self.split(eta)
        return means, *self.unpack(np.concatenate(constants))

    def pack(self, sigma: Floats, proportion: Floats) -> Floats:
        constants: Floats = np.log(np.concatenate([sigma, proportion[:-1] / proportion[-1]]))
        return constants

    def posterior(
        self, means: Floats, sigma: Floats, proportion: Floats, response: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """Membership probabilities and standardized residuals, both (K, n), and the log density.

        Several mixtures may be stacked on leading axes. Each has one sigma and proportion a component.
        """
        return self._posterior(means, sigma[..., None], proportion[..., None], response)

    def _posterior(
        self, means: Floats, sigma: Floats, proportion: Floats, response: Floats
    ) -> tuple[Floats, Floats, Floats]:
        residual = response / self.unit - means
        residual *= 1 / sigma
        joint = np.square(residual)
        joint *= -0.5
        joint += np.log(proportion / (sigma * self.unit * ROOT_TWO_PI))
        largest = joint.max(axis=-2)
        joint -= largest[..., None, :]
        # The floor keeps products of memberships out of the slow, subnormal range.
        np.exp(np.maximum(joint, -SAFE_EXPONENT, out=joint), out=joint)
        total = joint.sum(axis=-2)
        joint *= 1 / total[..., None, :]
        return joint, residual, largest + np.log(total)

    @property
    def settings(self) -> tuple[float, ...]:
        return (self.unit,)

    @staticmethod
    @compiled
    def derivatives(terms: Terms, settings: Floats) -> None:
        """With memberships m and standardized residuals z, the scores are m z / sigma, m (z^2 - 1) and m - p.

        The curvature is u u' for the score u, less the memberships' mean of the same for each component
        alone, plus their mean of each component's own curvature.
        """
        size, score, pair = (len(terms.eta) + 1) // 3, terms.score, 0
        member, residual, constants = terms.scratch[3:], terms.scratch[3 + size :], terms.scratch[2]
        precision, proportion = constants[:size], constants[size:]
        _memberships(terms, settings[0], member, residual, precision, proportion)
        for a in range(size):
            per_sigma, p = precision[a], proportion[a]
            for i in range(TILE):
                m, z = member[a, i], residual[a, i]
                mean, scale = m * z * per_sigma, m * (z * z - 1)
                score[a, i], score[size + a, i] = mean, scale
                terms.diagonal[a, i] = mean * mean - scale * per_sigma * per_sigma
                terms.diagonal[size + a, i] = scale * (scale - z * z + 3) + 2 * m
            for i in range(TILE if a + 1 < size else 0):
                m = member[a, i]
                score[2 * size + a, i], terms.diagonal[2 * size + a, i] = m - p, p * (1 - p) - m * (1 - m)

        for j in range(len(score) if len(terms.coupling) else 0):
            for k in range(j + 1, len(score)):
                a, b, out = j % size, k % size, terms.coupling[pair]
                same, both, pair = 1.0 * (a == b), proportion[a] * proportion[b], pair + 1
                if j >= 2 * size:
                    for i in range(TILE):
                        out[i] = member[a, i] * member[b, i] - both
                elif k >= 2 * size:
                    for i in range(TILE):
                        out[i] = score[j, i] * (member[b, i] - same)
                else:
                    for i in range(TILE):
                        out[i] = score[j, i] * (score[k, i] + same * (3 - residual[a, i] * residual[a, i]))

    def start(self, response: Floats, weight: Floats, prior: float) -> None:
        """With no predictors the components would coincide, and no climb could part them."""

    def outcomes(self, eta: Floats) -> Floats:
        means, _, proportion = self._parts(eta)
        return np.asarray((proportion * means).sum(axis=0, keepdims=True) * self.unit)

    def outcome_jacobian(self, eta: Floats, outcomes: Floats) -> Floats:
        size, (means, _, proportion) = self.components, self._parts(eta)
        jacobian = np.zeros_like(eta)
        jacobian[:size], jacobian[2 * size :] = proportion, (proportion * (means - outcomes / self.unit))[:-1]
        return jacobian[None] * self.unit

    def distribution(self, eta: Floats, response: Floats) -> Floats:
        from scipy.special import ndtr

        means, sigma, proportion = self._parts(eta)
        return np.asarray((proportion * ndtr((response / self.unit - means) / sigma)).sum(axis=0))

    def draw(self, eta: Floats, random: np.random.Generator) -> Floats:
        (means, sigma, proportion), rows = self._parts(eta), np.arange(eta.shape[1])
        component = (proportion.cumsum(axis=0)[:-1] <= random.random(len(rows))).sum(axis=0)
        spread = np.broadcast_to(sigma, means.shape)
        return np.asarray(random.normal(means[component, rows], spread[component, rows]) * self.unit)

    @property
    def posterior_names(self) -> list[str]:
        return [f"posterior_{k + 1}" for k in range(self.components)]

    def posteriors(self, eta: Floats, response: Floats) -> Floats:
        return self._posterior(*self._parts(eta), response)[0]

    def equation(self, response: str, labels: Sequence[Label]) -> str:
        return (
            f"{response} given x is drawn from Normal(x'b_k, sigma_k^2) with probability proportion_k, "
            f"for the components k = 1..{self.components} in decreasing proportion."
        )

    @property
    def coefficient_scale(self) -> float:
        return self.unit

    def owners(self, labels: Sequence[Label], constants: Floats) -> list[int]:
        """The components are numbered from 1, by decreasing proportion."""
        numbers: list[int] = (np.argsort(np.argsort(-constants[self.components :], stable=True)) + 1).tolist()
        return numbers

    def constants(self) -> list[tuple[str, int]]:
        return [(kind, k) for kind in ("sigma", "proportion") for k in range(self.components)]

    def natural(self, constants: Floats) -> tuple[Floats, Floats]:
        sigma, proportion = self.unpack(constants)
        size = self.components
        jacobian = np.zeros((2 * size, 2 * size - 1))
        jacobian[:size, :size] = np.diag(sigma * self.unit)
        jacobian[size:, size:] = (np.diag(proportion) - np.outer(proportion, proportion))[:, :-1]
        return np.concatenate([sigma * self.unit, proportion]), jacobian

    def restored(self, reported: Floats) -> tuple[Self, Floats]:
        """`reported` has each component's sigma, and then each one's proportion."""
        sigma, proportion = np.split(reported, 2)
        return replace(self, components=len(sigma)), self.pack(sigma / self.unit, proportion)

    @classmethod
    def example(cls, settings: Keys, slopes: Slopes) -> Example:
        """Parallel lines, `separation` sigmas apart; or, for two with none given, those of the paper."""
        shares, gap = example_shares(settings, "components", 2, (1, MAX_COMPONENTS)), settings["separation"]
        require_within("separation", gap or 0, 0, 10**6)
        size = len(shares)
        lines = np.column_stack([(3.0 if gap is None else gap) * np.arange(size), slopes(np.ones(size))])
        if size == 2 and gap is None:
            lines = np.outer([1.0, 4.0], np.ones(lines.shape[1]))
            shares = np.array([0.8, 0.2]) if settings["proportions"] is None else shares
        return Example(cls(size), lines, np.append(np.ones(size), shares), {"components": size})


@compiled
def _memberships(
    terms: Terms, unit: float, member: Floats, residual: Floats, precision: Floats, proportion: Floats
) -> None:
    """Writes the log density and the last four arguments. `precision` is 1 / sigma."""
    size, largest, total, odds = len(precision), terms.scratch[0], terms.scratch[1], 0.0
    for a in range(size):
        precision[a] = exp(-min(max(terms.eta[size + a, 0], -LOG_BOUND), LOG_BOUND))
        proportion[a] = (
            exp(min(max(terms.eta[2 * size + a, 0], -LOG_BOUND), LOG_BOUND)) if a + 1 < size else 1.0
        )
        odds += proportion[a]
    for i in range(TILE):
        largest[i], total[i] = -np.inf, 0
    for a in range(size):
        proportion[a] /= odds
        per_unit, per_sigma, height = 1 / unit, precision[a], log(proportion[a] * precision[a])
        for i in range(TILE):
            z = (terms.response[i] * per_unit - terms.eta[a, i]) * per_sigma
            joint = height - z * z / 2
            residual[a, i], member[a, i], largest[i] = z, joint, max(largest[i], joint)
    for a in range(size):
        for i in range(TILE):
            share = exp(member[a, i] - largest[i])
            member[a, i], total[i] = share, total[i] + share
    scale = log(unit * ROOT_TWO_PI)
    for i in range(TILE):
        terms.log_density[i], total[i] = largest[i] + log(total[i]) - scale, 1 / total[i]
    for a in range(size):
        for i in range(TILE):
            member[a, i] *= total[i]
