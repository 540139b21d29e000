"""What further components would add to a mixture's log-likelihood on all the rows, from one pass.

The smaller mixture is given some *probes*: components that each have one row's worth of proportion. With l
the log-likelihood, u_i a row's score and w_i its weight, a model can reach about

    l + g' J^-1 g / 2,  where g = sum_i w_i u_i and J = sum_i w_i u_i u_i'.

The difference of this with and without the probes is half of Neyman's C(alpha) statistic, for which the
pilot's fit is near enough to the maximum. If the probes have d parameters and nothing to find, it has mean
and variance d / 2. J stands in for the information, which is indefinite there.
"""

import numpy as np

from subfit.arrays import Floats
from subfit.design.encoding.tally import Tally
from subfit.estimators.mixture.maxima import LocalMaximum
from subfit.estimators.mixture.space import SearchSpace
from subfit.estimators.problem import Problem
from subfit.estimators.reading import totals_of
from subfit.execution.driver import Steps, together
from subfit.numerics.totals import MeatWeight, Sums, Totals

WIDER = 1.3
"""A probe's sigma, in its component's. Above the root of 2, its scores would have no finite variance."""


def forecast(
    space: SearchSpace, smaller: LocalMaximum, larger: LocalMaximum
) -> Steps[tuple[float, float, Tally]]:
    """The log-likelihood at the smaller mixture; and the probes' gain beyond chance, or else its noise."""
    point = space.point(smaller.problem, smaller.solution.theta)
    probes = _probes(space, point, space.point(larger.problem, larger.solution.theta))
    probed = space.sized(len(point) + len(probes))
    (without, tally), (within, _) = yield from together(
        [
            _totals(smaller.problem, smaller.solution.theta),
            _totals(probed, space.theta(probed, np.vstack([point, probes]))),
        ]
    )
    scale, chance = probed.rows_per_weight(tally), (probed.parameters - smaller.problem.parameters) / 2
    gain = scale * (_reach(within) - _reach(without)) - chance
    return without.value, max(gain, chance**0.5) / scale, tally


def _probes(space: SearchSpace, point: Floats, larger: Floats) -> Floats:
    """The larger mixture's components that are left when each of the point's has taken the one most like it.

    Those may be only the pilot's noise, so there is also a wider copy of each of the point's. Its scores
    respond to skew, heavy tails and wild values.
    """
    overlap = np.sqrt(space.whole.expect(point)[0]) @ np.sqrt(space.whole.expect(larger)[0]).T
    left = list(range(len(larger)))
    for shared in overlap[np.argsort(-point[:, -1])]:
        left.pop(shared[left].argmax())
    probes = np.vstack([point, larger[left]])
    probes[: len(point), -2] += np.log(WIDER)
    probes[:, -1] = -np.log(space.problem.rows)
    return probes


def _totals(problem: Problem, theta: Floats) -> Steps[tuple[Totals, Tally]]:
    return totals_of(problem.model, "exact", theta, Sums(meat=MeatWeight(1)))


def _reach(totals: Totals) -> float:
    assert totals.meat is not None
    size = np.sqrt(totals.meat.diagonal())
    size[size == 0] = 1
    gradient = totals.gradient / size
    return (
        totals.value + float(gradient @ np.linalg.lstsq(totals.meat / size / size[:, None], gradient)[0]) / 2
    )
