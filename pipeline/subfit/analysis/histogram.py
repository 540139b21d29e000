"""The distribution of a numeric response, from rows that the fit already holds."""

import numpy as np

from subfit.document.outcome import Histogram
from subfit.estimators.fit import Fit

BINS = 30
TAIL = 0.005
"""The edges leave out this share of the rows at each end, so that a wild value does not set the scale."""


def histogram(fit: Fit) -> Histogram | None:
    """None for classes, which the result counts."""
    if fit.model.family.categorical:
        return None
    pilot = fit.problem.pilot
    values = pilot.rows.response
    ranked, cut = np.sort(values), int(TAIL * len(values))
    low, high = ranked[cut], ranked[-1 - cut]
    if low == high or (values == values.round()).all():
        width = np.ceil((high - low + 1) / BINS)
        edges = low - 0.5 + width * np.arange((high - low) // width + 2)
    else:
        edges = np.linspace(low, np.nextafter(high, np.inf), BINS + 1)
    weights = np.bincount(np.searchsorted(edges, values, "right"), pilot.weight, len(edges) + 1)
    return Histogram(rows=len(values), edges=edges.tolist(), shares=(weights / weights.sum()).tolist())
