"""The choice of controls: a few scenarios whose values, row by row, nearly determine all the others'.

Setting a level or a number moves eta, and outcomes are smooth in eta. So the matrix of every scenario's
values on every row has a low rank, and a greedy choice of its rows (pivoted Gram-Schmidt) nearly spans it.
"""

from collections.abc import Sequence

import numpy as np

from subfit.analysis.averaging.counterfactuals import Counterfactuals, Sum
from subfit.analysis.averaging.estimates import OK, ROUNDING, UNDEFINED, Fitted
from subfit.analysis.averaging.questions import Average, Scenario
from subfit.analysis.averaging.sample import Drawn
from subfit.arrays import Floats, Ints
from subfit.execution.passes import add
from subfit.numerics.limit import VANISHED

TRIAL_ROWS, TRIAL_LINES = 1500, 4000
"""The choice looks at this many rows, and at this many outcomes of averages."""
MOST_CONTROLS = 40
RANK = 1e-7
"""Of values scaled to size 1, a combination that is smaller than this is left out as rounding."""


def choose_controls(
    fitted: Fitted, drawn: Drawn, averages: Sequence[Average], tolerance: float
) -> list[Scenario]:
    """So that each average's sampling error should come under `tolerance` standard errors.

    One is chosen even if the sample sees no need, since the first also shows the outliers.
    """
    uncertain, step = np.flatnonzero(drawn.part), len(averages) * fitted.plug_in.outcomes // TRIAL_LINES + 1
    largest = np.bincount(drawn.group[uncertain], drawn.rows.weight[uncertain]).argmax()
    members, trial = np.flatnonzero(drawn.group == largest), _spread(uncertain)
    tried = [*averages[:-1:step], averages[-1]]
    variances = _variances(fitted, drawn, _spread(members), tried)
    allowed = {each: tolerance**2 * len(members) * variance for each, variance in variances.items()}

    def values(averages: Sequence[Average]) -> Floats:
        tiles = [[*map(some.changes, averages)] for _, some in drawn.tiles(trial)]
        return np.nan_to_num(np.concatenate(tiles, axis=-1), posinf=0, neginf=0)

    if not allowed:
        return []
    tried = list(allowed)
    residuals, features = values(tried), np.ones((1, len(trial)))
    limits = np.array([*allowed.values()]) + ROUNDING * np.square(residuals).mean(axis=-1) + VANISHED**2
    controls: list[Scenario] = []
    while True:
        basis = orthonormal(features)[2]
        residuals -= residuals @ basis.T @ basis
        excess = (np.einsum("akn,akn->ak", residuals, residuals) / len(trial) / limits).max(axis=1)
        new = [scenario for scenario in tried[excess.argmax()].scenarios if scenario not in controls]
        if not ((excess.max() > 1 or not controls) and new and len(controls) < MOST_CONTROLS):
            return _in_order(controls, averages)
        controls += new
        features = np.vstack([features, *values([Average(scenario) for scenario in new])])


def control_values(control: Scenario, some: Counterfactuals) -> Floats:
    """(K, n). A control need only be some function of the row, so an open limit can count as zero."""
    values = some.values(control)
    return np.where(np.isnan(values), 0, values) if some.plug_in.model.flat.size else values


def orthonormal(features: Floats) -> tuple[Floats, Floats, Floats]:
    """The size of each of m features; T, (r, m); and T @ (features / size), whose rows are orthonormal."""
    size = np.linalg.norm(features, axis=1)
    size[size == 0] = 1
    right, values, left = np.linalg.svd((features / size[:, None]).T, full_matrices=False)
    kept = values > RANK
    return size, left[kept] / values[kept, None], right.T[kept]


def _variances(
    fitted: Fitted, drawn: Drawn, index: Ints, averages: Sequence[Average]
) -> dict[Average, Floats]:
    """Roughly, for the averages that are defined on these rows."""
    weight, variances = drawn.rows.weight[index].sum(keepdims=True), {}
    for turn in fitted.turns(averages, 1):
        sums = None
        for _, some in drawn.tiles(index):
            sums = add(sums, tuple(map(some.sum, turn)))
        for average, each in zip(turn, sums or (), strict=True):
            if UNDEFINED not in (estimate := fitted.estimate(average, Sum(*each), weight)).status:
                variances[average] = np.where(estimate.status == OK, estimate.variance, np.inf)[0]
    return variances


def _spread(index: Ints) -> Ints:
    return index[:: len(index) // TRIAL_ROWS or 1]


def _in_order(controls: list[Scenario], averages: Sequence[Average]) -> list[Scenario]:
    """Those with one setting come together, and share its work."""
    places = {each.setting: number for number, average in enumerate(averages) for each in average.scenarios}
    return sorted(controls, key=lambda scenario: places[scenario.setting])
