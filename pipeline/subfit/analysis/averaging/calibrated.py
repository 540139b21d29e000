"""Many averages for the price of a few: the regression estimator of survey sampling.

Every row gives its values c_i under the controls, whose totals are thus exact. A sample's weights w_i then
become the nearest v_i that reproduce those totals, and each average is taken on the sample alone. Its error
is only that of the residuals e_i, from the regression of its values on the controls:

    sampling variance = sum of (v_i e_i / (1 - h_i))^2,    h_i the row's leverage in that regression.

That is added to the average's variance. The gradient g is sampled too, which would inflate g'Vg. So the
sample is calibrated in two halves, and with their difference 2 delta, g'Vg - delta'V delta is unbiased.
An average that these checks leave in doubt is taken from every row instead.
"""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial

import numpy as np

from subfit.analysis.averaging.controls import control_values, orthonormal
from subfit.analysis.averaging.counterfactuals import Counterfactuals, PlugIn, Sum
from subfit.analysis.averaging.estimates import OK, ROUNDING, UNDEFINED, Estimate, Fitted
from subfit.analysis.averaging.exact import Answer, Reader, from_every_row
from subfit.analysis.averaging.outliers import Fences, Outliers
from subfit.analysis.averaging.questions import Average, Scenario
from subfit.analysis.averaging.sample import Drawn
from subfit.arrays import Floats, Ints
from subfit.execution.driver import Steps
from subfit.numerics.geometry import typical_size

UNMATCHED = 1e-5
"""A control's total that the weights miss by this share shows rows unlike any in the sample."""
LEAST_ROWS = 100
"""A half with fewer cannot judge its own error."""
GRADIENT_BIAS, GRADIENT_NOISE = 0.25, 2.5
"""The most that delta'V delta may be, as a share of the variance; and that share for g'V delta, which is one
draw of the standard error's relative noise, times the root of the rows that a group is to give."""


@dataclass(frozen=True)
class _Part:
    """A group's certain rows, or a half of the others."""

    index: Ints
    weight: Floats
    projection: Floats
    """P, (r, n). For values y, c = P y are their coefficients on the controls' orthonormal basis."""
    basis: Floats
    """B, (r, n), so that e = y - B'c."""
    emphasis: Floats
    """(v / (1 - h))^2."""


def delicate(plug_in: PlugIn, average: Average) -> bool:
    """Whether a few rows could decide it, through a function of their own values.

    The slope of np.log(x) is largest on the few smallest x, and that of np.sqrt(x) is undefined if one is 0.
    """
    given = {name for name, _ in average.scenario.setting}
    changed = given.union(filter(None, [average.scenario.slope]))
    parts = (part for run in plug_in.runs_of(list(changed)) for part in run.parts if not part.plain)
    return any(changed.intersection(part.columns) and not given.issuperset(part.columns) for part in parts)


def from_sample(
    fitted: Fitted,
    reader: Reader,
    drawn: Drawn,
    controls: Sequence[Scenario],
    averages: Sequence[Average],
    tolerance: float,
    pool: Executor,
) -> Steps[Answer]:
    fences = Fences.of(drawn, controls[:1], len(reader.groups))
    (totals, outliers), weight = yield from reader.read(partial(_totals_and_outliers, controls, fences))
    drawn = Drawn.of(reader, drawn.size, outliers.replacing(drawn, fences))
    totals = np.column_stack([weight, totals])
    groups = [_calibrate(drawn, controls, number, own) for number, own in enumerate(totals)]
    estimates: dict[Average, Estimate] = {}
    if None not in groups:
        model = fitted.plug_in.model
        scale = typical_size(model.matrix, model.matrix.working(drawn.rows))[model.columns]
        judge = _Judge(fitted, weight, tolerance, drawn.size, scale)
        parts = [part for group in groups for part in group or ()]
        for turn in fitted.turns(averages, len(weight)):
            found = list(pool.map(partial(_sums, drawn, turn), parts))
            for average, each in zip(turn, zip(*found, strict=True), strict=True):
                if estimate := judge(average, each):
                    estimates[average] = estimate
    doubtful = [average for average in averages if average not in estimates]
    return estimates | (yield from from_every_row(fitted, reader, doubtful))[0], weight


def _totals_and_outliers(
    controls: Sequence[Scenario], fences: Fences, some: Counterfactuals
) -> tuple[Floats, Outliers]:
    """The totals are (G, controls times K)."""
    outliers = fences.outliers(some)  # first, so that the first control finds its outcomes at hand
    totals = [some.groups.sums(control_values(control, some), some.rows.weight) for control in controls]
    return np.hstack([np.empty((some.groups.count, 0)), *totals]), outliers


def _calibrate(drawn: Drawn, controls: Sequence[Scenario], group: int, totals: Floats) -> list[_Part] | None:
    """The group's three parts; None if its sample cannot stand for it. `totals` starts with its weight."""

    def features(index: Ints) -> Floats:
        tiles = [
            np.vstack([np.ones(len(some.rows)), *(control_values(control, some) for control in controls)])
            for _, some in drawn.tiles(index)
        ]
        return np.hstack([np.empty((len(totals), 0)), *tiles])

    def as_drawn(index: Ints) -> _Part:
        none = np.empty((0, len(index)))
        return _Part(index, drawn.rows.weight[index], none, none, np.zeros(len(index)))

    if not np.isfinite(totals).all():
        return None
    certain, *halves = (np.flatnonzero((drawn.group == group) & (drawn.part == part)) for part in range(3))
    parts = [as_drawn(certain)]
    rest = totals - features(certain) @ parts[0].weight
    if not any(map(len, halves)) and rest[0] <= 1e-12 * totals[0]:
        return parts + [as_drawn(half) for half in halves]
    for half in halves:
        if len(half) < LEAST_ROWS:
            return None
        values, root = features(half), np.sqrt(drawn.rows.weight[half])
        size, change, basis = orthonormal(values * root)
        weight, leverage = root * (change @ (rest / size) @ basis), np.square(basis).sum(axis=0)
        missed = np.abs(values @ weight - rest) > UNMATCHED * (
            np.abs(values) @ np.abs(weight) + np.abs(totals)
        )
        if missed.any() or leverage.max() > 1 - 1e-12:
            return None
        parts.append(_Part(half, weight, basis * root, basis / root, np.square(weight / (1 - leverage))))
    return parts


def _sums(drawn: Drawn, averages: Sequence[Average], part: _Part) -> list[tuple[Sum, Floats]]:
    """Each average's sum over the part, and the sampling variance of its K values.

    With u the emphasis, the sum of u e^2 is y'uy - 2 c'Buy + c'BuB'c, which needs one tile of y at a time.
    """
    plug_in, rank = drawn.plug_in, len(part.basis)
    shape, emphasized = (len(averages), plug_in.outcomes), part.basis * part.emphasis
    totals, moved = (
        np.zeros((*shape, 1 + plug_in.model.size)),
        np.zeros((shape[0], plug_in.model.matrix.width), bool),
    )
    squares, products, factors = (
        np.zeros(shape),
        np.zeros((*shape, 2 * rank)),
        np.vstack([part.projection, emphasized]),
    )
    with np.errstate(invalid="ignore"):  # of an undefined average
        for tile, some in drawn.tiles(part.index, part.weight):
            for number, average in enumerate(averages):
                (total, columns), values = some.sum(average), some.changes(average)
                totals[number] += total[0]
                moved[number] |= columns
                squares[number] += np.square(values) @ part.emphasis[tile]
                products[number] += values @ factors[:, tile].T
        c, cross = products[..., :rank], products[..., rank:]
        variances = (1 - ROUNDING) * squares + ((c @ (emphasized @ part.basis.T) - 2 * cross) * c).sum(
            axis=-1
        )
    return [(Sum(*sums), variance) for *sums, variance in zip(totals, moved, variances.clip(0), strict=True)]


@dataclass(frozen=True)
class _Judge:
    fitted: Fitted
    weight: Floats
    tolerance: float
    size: int
    scale: Floats

    def __call__(self, average: Average, parts: Sequence[tuple[Sum, Floats]]) -> Estimate | None:
        """From each group's three parts in turn; None if it is in doubt."""
        sums, variances = zip(*parts, strict=True)
        totals, moved = (np.array(each) for each in zip(*sums, strict=True))
        certain, first, second = (totals[part::3] for part in range(3))
        fitted, weight = self.fitted, np.where(self.weight > 0, self.weight, 1)[:, None]
        total = certain + (first + second) / 2
        estimate = fitted.estimate(
            average, Sum(total, np.asarray(moved.any(axis=0))), self.weight, self.scale
        )
        if UNDEFINED in estimate.status:
            return estimate
        delta = (first - second)[..., 1:] / 2 / weight[..., None]
        bias, noise = fitted.product(delta, delta), fitted.product(total[..., 1:] / weight[..., None], delta)
        sampling = np.reshape(variances, (len(weight), 3, -1)).sum(axis=1) / np.square(2 * weight)
        variance = estimate.variance - bias
        sound = (
            (sampling <= self.tolerance**2 * variance)
            & (bias <= GRADIENT_BIAS * variance)
            & (np.abs(noise) <= GRADIENT_NOISE / self.size**0.5 * variance)
        )
        return (
            estimate._replace(variance=variance + sampling)
            if (sound | (estimate.status != OK)).all()
            else None
        )
