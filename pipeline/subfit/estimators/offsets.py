"""An exposure that was given as an offset without its logarithm, under the log link."""

import numpy as np

from subfit.arrays import Floats
from subfit.design.encoding.rows import Rows
from subfit.design.formula.names import quote
from subfit.estimators.fit import Fit
from subfit.numerics.model import Model
from subfit_io.errors import DataError

WIDEST = 50.0
"""Logarithms that span more would be of exposures that differ by a factor of 5e21."""
CLEAR_GAIN = 25.0
"""A fall in the deviance, in dispersions, that is five standard errors from chance."""


def require_logged(model: Model, rows: Rows) -> None:
    if (name := _suspect(model, rows)) and (span := np.ptp(model.offset(rows))) > WIDEST:
        raise DataError(
            f"offset({name}) makes the mean proportional to exp({name}), but {name} spans {span:,.0f}, which "
            f"is too much for a logarithm. For an exposure, write offset(log({name})). To use it as it "
            f"stands, write offset(1 * {name}).",
            ("model", "formula"),
        )


def unlogged_offset(fit: Fit) -> tuple[str, str] | None:
    """A warning if the pilot clearly prefers the logarithm, even at slopes that were fitted without it."""
    model, rows, weight = fit.model, fit.problem.pilot.rows, fit.problem.pilot.weight
    if model.family.regressions > 1 or not (name := _suspect(model, rows)):
        return None
    mean, offset = np.average(rows.response, weights=weight), model.offset(rows)
    if mean <= 0 or not offset.all():
        return None

    def deviance(shift: Floats | float) -> float:
        eta = model.observed_eta(fit.theta, rows)
        eta[0] += shift
        eta[0] += np.log(mean) - model.family.typical_offset(eta[0], weight)
        with np.errstate(all="ignore"):
            each = model.family.deviance(eta, rows.response)
        return np.nan if each is None else float(np.average(each, weights=weight))

    if not deviance(0.0) > (1 + CLEAR_GAIN / len(rows)) * deviance(np.log(offset) - offset):
        return None
    return "unlogged_offset", (
        f"offset({name}) makes the mean proportional to exp({name}), but the data fit {name} itself far "
        f"better. For an exposure, write offset(log({name}))."
    )


def _suspect(model: Model, rows: Rows) -> str | None:
    """The one offset, if it is a column as stored that is never negative, and no slope could undo it."""
    formula = model.matrix.design.variables.formula
    if model.family.ratio in (None, "odds ratio") or len(formula.offsets) != 1 or not len(rows):
        return None
    [part], others = formula.offsets[0].parts, (part for term in formula.predictors for part in term.parts)
    if not part.plain or any(part.key in other.columns for other in others):
        return None
    return quote(part.key) if model.offset(rows).min() >= 0 else None
