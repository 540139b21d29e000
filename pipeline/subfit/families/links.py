"""The links of probabilities. Each is the inverse of a distribution function F.

A link is written once, as its *tails*: six rows that hold log F and log(1 - F), each followed by the size of
its derivative (a hazard) and by minus its second derivative. Neither tail is found by subtraction from 1.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from subfit.arrays import Floats
from subfit.compiled import compiled, run
from subfit.compiled.elementary import SAFE_EXPONENT, exp, log
from subfit.compiled.special import HALF_LOG_TWO_PI, arccotangent, lost, normal_hazard_excess, polynomial
from subfit.families.base import SATURATED, Family, Keys
from subfit_io.errors import JobError
from subfit_io.names import nearest

NAMES = "logit", "probit", "cloglog", "loglog", "cauchit"
LOGIT, PROBIT, CLOGLOG, LOGLOG, CAUCHIT = range(len(NAMES))
LOWER, UPPER = 0, 3
"""The first row of each tail."""
HOPELESS = -1e9
"""A trial with a lower log probability is taken as impossible. Its score would swamp the other rows' digits,
and no maximum has one."""
GUMBEL_BOUND = 25.0
"""Beyond this the doubly exponential tail is hopeless, and is left constant."""
FARTHEST = 1e50
"""Likewise for the others, so that the squares of their terms are finite."""
GUMBEL_SERIES = np.array([(-1) ** k / math.factorial(k + 2) for k in range(13, -1, -1)])
"""(exp(-e) - 1 + e) / e^2, in e, up to 1/2."""
RISK_RATIOS = "For risk ratios, fit a response of 0 and 1 with family poisson, whose errors are robust."


def link_name(keys: Keys, names: Collection[str]) -> str:
    """The job's link, if it is one of these. The first is the default."""
    name: str = keys.get("link") or next(iter(names))
    if name not in names:
        advice = RISK_RATIOS if name == "log" else nearest(name, names)
        raise JobError(f"model.link cannot be {name!r} in this family. {advice}", ("model", "link"))
    return name


@dataclass(frozen=True)
class Link:
    number: int = LOGIT

    @classmethod
    def of(cls, keys: Keys) -> "Link":
        return cls(NAMES.index(link_name(keys, NAMES)))

    @property
    def name(self) -> str:
        return NAMES[self.number]

    def tails(self, eta: Floats) -> Floats:
        """(6, *eta.shape)."""
        out = np.empty((6, eta.size))
        run(_tails, float(self.number), np.ascontiguousarray(eta, float).ravel(), out)
        return out.reshape(6, *eta.shape)

    def shares(self, eta: Floats) -> tuple[Floats, Floats, Floats]:
        """F, 1 - F and the density."""
        if self.number == LOGIT:  # which is quicker with no logarithms
            odds = np.exp(np.minimum(-eta, SAFE_EXPONENT))
            below = 1 / (1 + odds)
            return below, (above := odds * below), below * above
        found = self.tails(eta)
        below, above = np.exp(found[LOWER]), np.exp(found[UPPER])
        return below, above, np.where(below < above, below * found[LOWER + 1], above * found[UPPER + 1])

    def quantile(self, below: Floats, above: Floats) -> Floats:
        """The eta at which F and 1 - F are in this proportion."""
        if self.number == LOGIT:
            return np.log(below / above)
        from scipy.special import ndtri

        share = below / (below + above)
        inverses = {
            PROBIT: ndtri(share),
            CLOGLOG: np.log(np.log1p(below / above)),
            LOGLOG: -np.log(np.log1p(above / below)),
            CAUCHIT: -1 / np.tan(np.pi * share),
        }
        return np.asarray(inverses[self.number])

    def written(self, event: str, other: str, given: str = "") -> str:
        """In an equation: the link of P(`event`) as against `other`. Together they are `given`."""
        if self.number == LOGIT:
            return f"log(P({event}) / P({other}))"
        return f"{self.name}(P({event}{given and f' | {given}'}))"


@dataclass(frozen=True)
class Linked(Family):
    """What a family owes to its link."""

    link: Link = field(default_factory=Link, kw_only=True)

    @property
    def concave(self) -> bool:
        """Whether the logarithms of F and 1 - F are."""
        return self.link.number != CAUCHIT

    @property
    def ratio(self) -> str | None:
        return "odds ratio" if self.link.number == LOGIT else None

    @property
    def saturated(self) -> float:
        """An eta at which 1 - F is about exp(-SATURATED), or less."""
        return math.exp(SATURATED) if self.link.number == CAUCHIT else SATURATED


@compiled
def tails(link: float, x: Floats, out: Floats) -> None:
    if link in (CLOGLOG, LOGLOG):
        lower, upper = (out[:UPPER], out[UPPER:]) if link == CLOGLOG else (out[UPPER:], out[:UPPER])
        _gumbel(1.0 if link == CLOGLOG else -1.0, x, lower, upper)
        return
    # The others are symmetric, and write the lower tail at -|x|.
    log_share, hazard, bend = out[0], out[1], out[2]
    if link == PROBIT:
        normal_hazard_excess(x, bend, hazard)
        for i in range(len(x)):
            size = min(abs(x[i]), FARTHEST)
            h = size + bend[i]
            log_share[i], hazard[i], bend[i] = -size * size / 2 - HALF_LOG_TWO_PI - log(h), h, h * bend[i]
    elif link == CAUCHIT:
        arccotangent(x, bend, hazard)
        for i in range(len(x)):
            size, angle = min(abs(x[i]), FARTHEST), max(bend[i], 1 / FARTHEST)
            h = 1 / ((1 + size * size) * angle)
            log_share[i], hazard[i], bend[i] = log(angle * (1 / np.pi)), h, h * h * (1 - 2 * size * angle)
    else:
        for i in range(len(x)):
            odds = exp(-abs(x[i]))
            h = 1 / (1 + odds)
            log_share[i], hazard[i], bend[i] = log(h) - abs(x[i]), h, odds * h * h
    _mirror(x, out)


@compiled
def _mirror(x: Floats, out: Floats) -> None:
    """Both tails from the smaller. Each has c = h (h - d), with d the slope of the log density its way."""
    for i in range(len(x)):
        small, h, c = out[0, i], out[1, i], out[2, i]
        share = exp(small)
        large, other = log(1 - share) + lost(1 - share, -share), h * share / (1 - share)
        turn = other * (other + h - c / h)
        flip = x[i] > 0
        out[0, i], out[1, i], out[2, i] = large if flip else small, other if flip else h, turn if flip else c
        out[3, i], out[4, i], out[5, i] = small if flip else large, h if flip else other, c if flip else turn


@compiled
def _gumbel(sign: float, x: Floats, lower: Floats, upper: Floats) -> None:
    """1 - F = exp(-e), with e = exp(sign x). For a small e, F = e (1 - e k) with k a series."""
    log_share, hazard, bend, series = lower[0], lower[1], lower[2], upper[0]
    for i in range(len(x)):
        e = exp(min(sign * x[i], GUMBEL_BOUND))
        log_share[i], hazard[i], bend[i] = max(sign * x[i], -FARTHEST), e, min(e, 0.5)
    polynomial(GUMBEL_SERIES, bend, series)
    for i in range(len(x)):
        log_e, e, k = log_share[i], hazard[i], series[i]
        small, above = e < 0.5, exp(-e)
        part = -e * k if small else -above
        whole = 1 + part
        h = above / whole * (1.0 if small else e)
        log_share[i] = log(whole) + lost(whole, part) + (log_e if small else 0.0)
        hazard[i], bend[i], series[i] = h, h * (-part / whole if small else h + e - 1), -e
    for i in range(len(x)):
        upper[1, i] = upper[2, i] = -series[i]


@compiled
def _tails(link: float, x: Floats, out: Floats) -> int:
    tails(link, x, out)
    return 0
