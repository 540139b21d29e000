"""What every family supplies.

Row i's log-likelihood depends on the parameters only through q linear predictors, eta_i, which come in
named blocks. Arrays keep rows on the last axis: `eta` and `score` are (q, n). A family's K *outcomes* are
what it predicts: the classes' probabilities, or the mean of a number.

The defaults here suit a numeric response with one linear predictor.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from subfit.arrays import Floats, Ints, Label, Mask
from subfit.compiled import TILE, compiled

Keys = Mapping[str, Any]
Slopes = Callable[[Floats], Floats]
"""For m numbers, m rows of slopes for simulated covariates. Equal numbers give equal rows."""

SCRATCH = 14
"""`Terms.scratch` has this many rows more than eta."""
SATURATED = 100.0
"""A logit that is as good as infinite, and small enough to leave the others their digits."""


class Terms(NamedTuple):
    """A tile of rows. From the first three, a family writes the rest, which must be finite."""

    eta: Floats
    trials: Floats
    """Meaningless, unless the family has them."""
    response: Floats
    log_density: Floats
    score: Floats
    diagonal: Floats
    """Of the *curvature*, which is minus the second derivative of the log density in eta."""
    coupling: Floats
    """Its other entries, in the order of `Family.couplings`. It has no rows unless they are wanted."""
    impossible: Floats
    """1 where the response has no probability to speak of; the other terms are then placeholders."""
    crossed: Floats
    """1 where some other outcome has a negative one. Both flags stay 0 unless they are written."""
    scratch: Floats


@compiled
def squared_score(terms: Terms, balance: Floats, out: Floats) -> None:
    for i in range(TILE):
        out[i] = 0
    for j in range(len(balance)):
        scale = balance[j]
        for i in range(TILE):
            out[i] += scale * terms.score[j, i] * terms.score[j, i]


@dataclass(frozen=True)
class Block:
    """Linear predictors with one meaning and the same terms."""

    name: str
    size: int = 1
    terms: Literal["formula", "membership", "constant"] = "formula"
    """A membership predictor compares one regression with the first, and belongs to its owner."""


@dataclass(frozen=True)
class Required:
    """In place of a job key's default."""

    meaning: str


@dataclass(frozen=True)
class Example:
    """A model to simulate."""

    family: "Family"
    coefficients: Floats
    """One row for each regression, intercept first."""
    constants: Floats = field(default_factory=lambda: np.empty(0))
    """As reported."""
    keys: Keys = field(default_factory=dict)
    """What a job needs to fit it, besides the family and the formula."""
    membership: Floats = field(default_factory=lambda: np.empty((0, 1)))
    """As `coefficients`, for the first covariates."""
    trials: int | None = None


class Family(ABC):
    """A likelihood, with all else that depends on which one it is. Subclasses are frozen dataclasses."""

    # The job

    keys: ClassVar[Keys] = {}
    """The job's keys that only some families have, with this one's defaults."""
    categorical: ClassVar[bool] = False
    """Whether the response is a class, whose number is its place among the `outcomes`."""
    ordered: ClassVar[bool] = False
    """Whether the classes need an order."""
    support: ClassVar[str] = "a number"
    """What `supports` accepts, in words."""
    robust: ClassVar[bool] = False
    """Whether standard errors are robust by default, since data seldom have the variance that it gives."""

    @classmethod
    def variant(cls, keys: Keys) -> "type[Family]":
        """The family that these keys of `model` choose. `trials` is set for a response in cbind() too."""
        return cls

    @classmethod
    def build(cls, keys: Keys, classes: int) -> Self:
        """From the job's `model` section, in which `reference` has become a class's number.

        It raises a `JobError` for keys, or a number of classes, that the family cannot have.
        """
        return cls()

    @staticmethod
    def supports(response: Floats) -> Mask | None:
        """Which numeric responses are possible; None if all are."""
        return None

    def decided(self, labels: Sequence[Label]) -> Keys:
        """The keys whose defaults the data decided."""
        return {}

    # The likelihood

    search: ClassVar[str | None] = None
    """The function in `estimators`, as module:name, that finds a start if `start` will not do."""

    @property
    def concave(self) -> bool:
        """Whether the log density is concave in the regressions, and any maximum is the only one."""
        return True

    def scaled(self, response: NDArray[Any], weight: Floats) -> Self:
        """The same likelihood, in units that suit this pilot. To the solver, 1 is a large step in eta."""
        return self

    @property
    def blocks(self) -> tuple[Block, ...]:
        """In the order of eta. Those with the formula's terms come first."""
        return (Block("mean"),)

    @staticmethod
    @abstractmethod
    def derivatives(terms: Terms, settings: Floats) -> None:
        """The likelihood itself. It must be `@compiled`, so it gets `settings` in place of `self`."""

    @property
    def settings(self) -> tuple[float, ...]:
        return ()

    @property
    def couplings(self) -> list[tuple[int, int]]:
        """The entries (j, k), j < k, in which the curvature may be other than zero.

        A multiple of a regression's score is left out, since its sum over the rows is 0 at a maximum.
        """
        return list(combinations(range(self.predictors), 2))

    def start(self, response: NDArray[Any], weight: Floats, prior: float) -> Floats | None:
        """An eta, (q,), near the fit with no predictors. `prior` is one row's weight, to keep it finite."""
        return np.zeros(self.predictors)

    def positive_predictor(self, response: Floats) -> Floats | None:
        """If the first predictor must be positive, a value of it that suits each row."""
        return None

    def typical_offset(self, offset: Floats, weight: Floats) -> float:
        """The constant that is most like these offsets, for a start."""
        return float(np.average(offset, weights=weight))

    def with_trials(self, trials: Floats | None) -> Self:
        """For rows that have these, in the methods that take a response or draw one."""
        return self

    @property
    def sizes(self) -> Sequence[int]:
        """The numbers of regressions that its search may choose from."""
        return (self.regressions,)

    surprise = staticmethod(squared_score)
    """Compiled: writes the size of each row's score, given the inverse of each predictor's mean curvature."""

    def requirements(self) -> list[Floats]:
        """For each kind of response, an R: its probability never falls along z iff R z >= 0.

        R has full row rank, but that a row may come with its negative. A family whose estimates cannot be
        infinite has none.
        """
        return []

    def kinds(self, response: NDArray[Any]) -> Ints:
        """Each row's place in `requirements`. A class is a kind of its own."""
        return response

    @property
    def saturated(self) -> float:
        """A margin in a requirement that is as good as infinite."""
        return SATURATED

    ends: ClassVar[tuple[float, float]] = (np.nan, np.nan)
    """The limits of a number's mean as its regression falls, and as it rises; NaN for infinity."""

    @property
    def bounds(self) -> tuple[float, float]:
        """Between which the `outcomes` lie."""
        least, most = (0.0, 1.0) if self.categorical else (0.0, self.ends[1]) if self.ratio else self.ends
        return -np.inf if np.isnan(least) else least, np.inf if np.isnan(most) else most

    @property
    def open_limits(self) -> bool:
        """Whether a maximum may lie at infinity, though no `requirements` tell where.

        It is then followed until the information runs out, and a coefficient with none left is separated.
        """
        return False

    compares_neighbours: ClassVar[bool] = False
    """Whether each predictor sets a class against the next, and so changes its meaning if one is absent."""

    can_cross: ClassVar[bool] = False
    """Whether some eta gives an outcome a negative probability."""

    # Predictions

    @property
    def smooth_step(self) -> float:
        """A step in the regressions' eta over which `outcome_jacobian` is linear, to about 7 digits."""
        return 1e-7

    @abstractmethod
    def outcomes(self, eta: Floats) -> Floats:
        """(K, n)."""

    @abstractmethod
    def outcome_jacobian(self, eta: Floats, outcomes: Floats) -> Floats:
        """The derivative of each outcome in each predictor, (K, q, n)."""

    @abstractmethod
    def distribution(self, eta: Floats, response: NDArray[Any]) -> Floats:
        """P(Y <= response) for each row."""

    def below(self, eta: Floats, response: Floats) -> Floats:
        """P(Y < response) for a number. It differs from `distribution` if the number is discrete."""
        return self.distribution(eta, response)

    @abstractmethod
    def draw(self, eta: Floats, random: np.random.Generator) -> NDArray[Any]:
        """A response for each row."""

    def deviance(self, eta: Floats, response: Floats) -> Floats | None:
        """Each row's unit deviance, as R's families define it; None if this one has none."""
        return None

    def further_columns(self, *, observed: bool) -> dict[str, type]:
        """The name and type of each prediction beside the outcomes, with or without the rows' responses."""
        return {}

    def further(self, eta: Floats, response: Floats | None) -> list[NDArray[Any]]:
        """Their values. A row's response is NaN if it has none."""
        return []

    # What is reported

    advice: ClassVar[str] = "Try fewer terms."
    """What to try when there is no valid maximum."""
    owner: ClassVar[Literal["category", "component"]] = "category"
    """The field that tells apart one term's coefficients."""
    constants_title: ClassVar[str] = "Constants"
    shares: ClassVar[tuple[str, ...]] = ()
    """The kinds of constant that are parts of a whole, and are drawn as bars."""
    has_cut_points: ClassVar[bool] = False
    fixed_variance: ClassVar[bool] = False
    """Whether the mean decides the variance, so that the dispersion is a check of the model."""

    def pearson(self, eta: Floats, response: Floats) -> Floats:
        """Each row's squared residual over that variance."""
        raise NotImplementedError

    @property
    @abstractmethod
    def title(self) -> str: ...

    @property
    def ratio(self) -> str | None:
        """What exp(slope) is: an odds ratio, a rate ratio, a ratio of means, or nothing."""
        return None

    def degenerate(self, response: NDArray[Any]) -> bool:
        """Whether these responses are all one value, at which the likelihood has no maximum."""
        return False

    def doubt(self, response: NDArray[Any]) -> tuple[str, str] | None:
        """The code and message of a warning that these responses earn, though they can be fitted."""
        return None

    def boundary(self, constants: Floats, variances: Floats) -> tuple[str, str] | None:
        """Likewise, if these constant predictors are estimated where what they report is infinite."""
        return None

    def residual_df(self, rows: float, coefficients: int) -> float | None:
        """What variances that trust the model divide by in place of `rows`, if tests are then Student's."""
        return None

    def reported_gap(self, constants: Floats) -> float:
        """The log-likelihood that R reports less the maximum, for each unit of weight."""
        return 0.0

    @abstractmethod
    def equation(self, response: str, labels: Sequence[Label]) -> str:
        """The model, in words and symbols."""

    @property
    def coefficient_scale(self) -> float:
        """A reported coefficient, per unit of the one in eta."""
        return 1.0

    def owners(self, labels: Sequence[Label], constants: Floats) -> Sequence[Label | None]:
        """The `owner` of each regression, given the reported constants."""
        return [None] * self.regressions

    def odds(self, category: Label | None, labels: Sequence[Label]) -> str | None:
        """The outcomes whose odds a slope of this category multiplies; None if slopes are no log odds."""
        return None

    def constants(self) -> list[tuple[str, int]]:
        """The kind of each reported constant, and the regression that it belongs to."""
        return []

    def natural(self, constants: Floats) -> tuple[Floats, Floats]:
        """The reported constants, and their Jacobian in the constant predictors."""
        return constants, np.eye(len(constants))

    def restored(self, reported: Floats) -> tuple[Self, Floats]:
        """The family that reported these constants, and its constant predictors: `natural` reversed."""
        return self, reported

    # Simulation

    example_keys: ClassVar[tuple[str, ...]] = ()
    """The settings of `subfit.simulate.Simulation` that `example` reads."""

    @classmethod
    def example(cls, settings: Keys, slopes: Slopes) -> Example:
        """Intercepts of 0, and constants that are reported as 2."""
        family = cls.build({**cls.keys, "link": settings["link"]}, 0)
        rows, constants = (
            slopes(np.arange(1.0, family.regressions + 1)),
            np.full(len(family.constants()), 2.0),
        )
        return Example(family, np.column_stack([np.zeros(len(rows)), rows]), constants)

    # Derived from the above

    @property
    def predictors(self) -> int:
        return sum(block.size for block in self.blocks)

    @property
    def regressions(self) -> int:
        """How many predictors, from the first, have the formula's terms."""
        return len(self.places("formula"))

    def places(self, terms: str) -> list[int]:
        """The rows of eta in the blocks that have these terms."""
        kinds = (block.terms for block in self.blocks for _ in range(block.size))
        return [row for row, kind in enumerate(kinds) if kind == terms]

    @property
    def targets(self) -> Ints:
        """The number by which `extra_terms` knows each regression."""
        return np.arange(self.regressions)

    def split(self, eta: Floats) -> list[Floats]:
        """Each block's rows of eta. A constant block has one column, which broadcasts."""
        parts = np.split(eta, np.cumsum([block.size for block in self.blocks])[:-1])
        return [p[:, :1] if b.terms == "constant" else p for b, p in zip(self.blocks, parts, strict=True)]
