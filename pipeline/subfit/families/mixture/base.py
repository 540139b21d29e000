"""What a mixture is, whatever its components.

The predictors are the K components' regressions; each one's own constants, if it has any; and K - 1 logits of
the proportions. Constant logits are against the last component, and the components are numbered afterwards.
With `membership` the logits have terms, and are against the first; the components are then kept in order.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from subfit.arrays import Floats, Label
from subfit.compiled.elementary import SAFE_EXPONENT
from subfit.families.base import Block, Example, Family, Keys, Required, Slopes
from subfit.families.mixture.terms import LOG_BOUND
from subfit.families.shares import example_shares
from subfit.limits import MAX_COMPONENTS, require_within


@dataclass(frozen=True)
class Mixture(Family):
    components: int
    unit: float = 1.0
    """Of the response, if the components measure it in one."""
    choices: tuple[int, ...] = ()
    """The numbers of components to choose from, before the search has chosen."""
    membership: bool = False

    keys: ClassVar[Keys] = {
        "components": Required("a number, or a list to choose from by BIC"),
        "component_family": "gaussian",
        "membership": None,
        "shared": "none",
        "trials": None,
        "starts": None,
    }
    concave = False
    search = "mixture.estimator:fit_mixture"
    owner = "component"
    constants_title = "Components"
    shares = ("proportion",)
    example_keys = ("components", "separation", "proportions", "component_family", "membership")

    has_sigma: ClassVar[bool] = False
    written: ClassVar[str]
    """Component k's distribution, in an equation."""
    example_gap: ClassVar[float]
    """Between the intercepts of simulated components."""

    @classmethod
    def build(cls, keys: Keys, classes: int) -> Self:
        sizes = tuple(np.unique(keys["components"]).tolist())
        return cls(max(sizes), choices=sizes, membership=bool(keys.get("membership")))

    # What a component family supplies

    @property
    @abstractmethod
    def component(self) -> Family:
        """One component by itself, on the scale of this eta."""

    @abstractmethod
    def linked(self, response: Floats, shift: Floats | float = 0.5) -> Floats:
        """The response on the scale of x'b. A count moves in from its bounds by a `shift` within (0, 1)."""

    @abstractmethod
    def log_densities(self, own: Floats, response: Floats) -> Floats:
        """Each component's, (K, n), from its `own` predictors; but for a term that they share."""

    def fitting_terms(self, means: Floats, response: Floats) -> tuple[Floats, Floats]:
        """Each component's score and curvature in its regression, both (K, n), as if any sigma were 1."""
        eta = means.reshape(1, -1)
        slope = self.component.outcome_jacobian(eta, fitted := self.component.outcomes(eta))[0, 0]
        return response / self.unit - fitted.reshape(means.shape), slope.reshape(means.shape)

    # The composition

    @property
    def sizes(self) -> Sequence[int]:
        return self.choices or (self.components,)

    @property
    def blocks(self) -> tuple[Block, ...]:
        size = self.components
        logits = Block("logit", size - 1, "membership" if self.membership else "constant")
        return Block("mean", size), *[Block("log sigma", size, "constant")] * self.has_sigma, logits

    @property
    def open_limits(self) -> bool:
        """A proportion may vanish in some rows, and so may a count's mean."""
        return self.membership or not self.has_sigma

    @property
    def settings(self) -> tuple[float, ...]:
        return self.components, self.membership

    @property
    def logits(self) -> slice:
        """Their rows of eta."""
        return slice(self.components * (1 + self.has_sigma), self.predictors)

    @property
    def compared(self) -> slice:
        """The components that have one."""
        return slice(int(self.membership), self.components - 1 + self.membership)

    def own(self, eta: Floats) -> Floats:
        """Each component's predictors, (1 or 2, K, n)."""
        return eta[: self.logits.start].reshape(1 + self.has_sigma, self.components, -1)

    def priors(self, logits: Floats) -> Floats:
        """The proportions, along the first axis."""
        return _normalized(self._with_base(logits))

    def posteriors(self, eta: Floats, response: Floats) -> Floats:
        """(K, n)."""
        return _normalized(self._with_base(eta[self.logits]) + self.log_densities(self.own(eta), response))

    def _with_base(self, logits: Floats) -> Floats:
        logs = np.zeros((self.components, *logits.shape[1:]))
        logs[self.compared] = logits
        return logs

    def _parts(self, eta: Floats) -> tuple[Floats, Floats]:
        """The priors and the components' means, which broadcast to (K, n)."""
        means = self.component.outcomes(eta[: self.components].reshape(1, -1)) * self.unit
        return self.priors(self.split(eta)[-1]), means.reshape(self.components, -1)

    def degenerate(self, response: Floats) -> bool:
        """With a sigma, the search says so itself."""
        return not self.has_sigma and self.component.degenerate(response)

    def start(self, response: Floats, weight: Floats, prior: float) -> None:
        """With no predictors the components would coincide, and no climb could part them."""

    # Predictions

    def outcomes(self, eta: Floats) -> Floats:
        prior, means = self._parts(eta)
        return np.asarray((prior * means).sum(axis=0, keepdims=True))

    def outcome_jacobian(self, eta: Floats, outcomes: Floats) -> Floats:
        (prior, means), size, jacobian = self._parts(eta), self.components, np.zeros_like(eta)
        slopes = self.component.outcome_jacobian(eta[:size].reshape(1, -1), means.reshape(1, -1))[0, 0]
        jacobian[:size] = prior * slopes.reshape(means.shape) * self.unit
        jacobian[self.logits] = (prior * (means - outcomes))[self.compared]
        return jacobian[None]

    def distribution(self, eta: Floats, response: Floats) -> Floats:
        each = [
            self.component.distribution(own, response / self.unit) for own in self.own(eta).swapaxes(0, 1)
        ]
        return np.asarray((self.priors(self.split(eta)[-1]) * each).sum(axis=0))

    def below(self, eta: Floats, response: Floats) -> Floats:
        each = [self.component.below(own, response / self.unit) for own in self.own(eta).swapaxes(0, 1)]
        return np.asarray((self.priors(self.split(eta)[-1]) * each).sum(axis=0))

    def draw(self, eta: Floats, random: np.random.Generator) -> NDArray[Any]:
        prior, rows = self.priors(self.split(eta)[-1]), np.arange(eta.shape[1])
        chosen = (prior.cumsum(axis=0)[:-1] <= random.random(len(rows))).sum(axis=0)
        return np.asarray(self.component.draw(self.own(eta)[:, chosen, rows], random) * self.unit)

    def further_columns(self, *, observed: bool) -> dict[str, type]:
        def each(name: str) -> dict[str, type]:
            return {f"{name}_{k + 1}": float for k in range(self.components)}

        return (each("posterior") if observed else {}) | {"component": int} | each("prior") | each("mean")

    def further(self, eta: Floats, response: Floats | None) -> list[NDArray[Any]]:
        """`component` is the most probable one: after the response, where there is one."""
        prior, means = np.broadcast_arrays(*self._parts(eta))
        if response is None:
            return [prior.argmax(axis=0) + 1, *prior, *means]
        posterior = self.posteriors(eta, response)
        return [*posterior, np.where(np.isnan(response), prior, posterior).argmax(axis=0) + 1, *prior, *means]

    # What is reported

    @property
    def ratio(self) -> str | None:
        return self.component.ratio

    def odds(self, category: Label | None, labels: Sequence[Label]) -> str | None:
        return self.component.odds(category, labels)

    def equation(self, response: str, labels: Sequence[Label]) -> str:
        start = f"{response} given x is drawn from {self.written} with probability"
        numbers = f"for the components k = 1..{self.components} in decreasing"
        if not self.membership:
            return f"{start} proportion_k, {numbers} proportion."
        return (
            f"{start} p_k, {numbers} average proportion.\n"
            "log(p_k / p_1) = z'g_k, for the membership terms z. Component 1 is the base."
        )

    @property
    def coefficient_scale(self) -> float:
        return self.unit

    def owners(self, labels: Sequence[Label], constants: Floats) -> list[int]:
        """The components are numbered from 1, by decreasing proportion."""
        size = self.components
        order = np.arange(size) if self.membership else np.argsort(-constants[-size:], stable=True)
        numbers: list[int] = (np.argsort(order) + 1).tolist()
        return numbers

    def constants(self) -> list[tuple[str, int]]:
        kinds = ["sigma"] * self.has_sigma + ["proportion"] * (not self.membership)
        return [(kind, k) for kind in kinds for k in range(self.components)]

    def natural(self, constants: Floats) -> tuple[Floats, Floats]:
        log_sigma, logits = np.split(
            constants.clip(-LOG_BOUND, LOG_BOUND), [self.components * self.has_sigma]
        )
        sigma, proportion = (
            self.unit * np.exp(log_sigma),
            np.empty(0) if self.membership else self.priors(logits),
        )
        jacobian, count = np.zeros((len(sigma) + len(proportion), len(constants))), len(sigma)
        jacobian[:count, :count] = np.diag(sigma)
        jacobian[count:, count:] = (np.diag(proportion) - np.outer(proportion, proportion))[:, :-1]
        return np.concatenate([sigma, proportion]), jacobian

    def restored(self, reported: Floats) -> tuple[Self, Floats]:
        """Beside logits that vary, the means need a unit in which a small step is small for both."""
        sigma, proportion = np.split(reported, [self.components * self.has_sigma])
        unit = float(sigma.max()) if self.membership and self.has_sigma else self.unit
        return replace(self, unit=unit), np.log(np.append(sigma / unit, proportion[:-1] / proportion[-1:]))

    @classmethod
    def example(cls, settings: Keys, slopes: Slopes) -> Example:
        """Parallel regressions, `separation` apart. The first covariates, if any, move the membership."""
        shares, gap = example_shares(settings, "components", 2, (1, MAX_COMPONENTS)), settings["separation"]
        require_within("separation", gap or 0, 0, 10**6 if cls.has_sigma else 20 / len(shares))
        size, count = len(shares), settings["membership"] or 0
        require_within("membership", count, 0, settings["covariates"])
        heights = (cls.example_gap if gap is None else gap) * np.arange(size)
        lines, sigmas = np.column_stack([heights, slopes(np.ones(size))]), np.ones(size * cls.has_sigma)
        keys = {"components": size} | (
            {} if cls.has_sigma else {"component_family": settings["component_family"]}
        )
        if not count:
            return Example(cls(size), lines, np.append(sigmas, shares), keys)
        shares, leanings = -np.sort(-shares), slopes(np.arange(2.0, size + 1)) / 2
        logits = np.column_stack([np.log(shares[1:] / shares[0]), leanings])[:, : count + 1]
        keys["membership"] = " + ".join(f"x{k + 1}" for k in range(count))
        return Example(cls(size, membership=True), lines, sigmas, keys, logits)


def _normalized(logs: Floats) -> Floats:
    """The floor keeps products of shares out of the slow, subnormal range."""
    shares = np.exp(np.maximum(logs - logs.max(axis=0), -SAFE_EXPONENT))
    return np.asarray(shares / shares.sum(axis=0))
