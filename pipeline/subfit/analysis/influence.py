"""The rows that are most influential at the estimate."""

from dataclasses import replace
from functools import partial

import numpy as np

from subfit.analysis.naming import name_coefficients
from subfit.arrays import Floats
from subfit.document.diagnostics import RowInfluence
from subfit.estimators.fit import Fit
from subfit.estimators.reading import Encoded, over_encoded
from subfit.execution.driver import Steps, read
from subfit.inference.influence import Influence
from subfit.numerics.model import Model

LISTED = 20


def influence(fit: Fit) -> Steps[list[RowInfluence]]:
    model, inference = fit.model, fit.inference
    known = np.flatnonzero(inference.ok & (inference.covariance.diagonal() > 0))
    if not known.size:
        return []
    errors = np.sqrt(inference.covariance.diagonal()[known])
    work = partial(_largest, model, fit.theta, inference.bread[known] / errors[:, None])
    found = yield from read(
        replace(over_encoded(model, "extras", work), combine=partial(Influence.merged, count=LISTED))
    )
    names, listed = name_coefficients(model, inference.estimate[model.slopes :]), []
    for row, move, k in zip(
        found.listing(fit.problem.passes.source), found.move, found.coefficient, strict=True
    ):
        name = {key: value for key, value in names[known[k]].items() if key != "kind"}
        listed.append(RowInfluence(**row, **name, change=move * errors[k]))
    return listed


def _largest(model: Model, theta: Floats, bread: Floats, encoded: Encoded) -> Influence:
    return Influence.of(model, theta, bread, encoded.rows).largest(LISTED)
