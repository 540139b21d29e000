"""What the result calls each parameter."""

from typing import Any

import numpy as np

from subfit.estimators.problem import Fit
from subfit.families import Categorical


def name_coefficients(fit: Fit) -> list[dict[str, Any]]:
    """The term, kind and category or component of each entry of `Model.natural`."""
    model = fit.model
    design, family = model.matrix.design, model.family
    # A mixture's proportions come last, and number its components.
    rank = (np.argsort(np.argsort(-fit.inference.estimate[-family.regressions :])) + 1).tolist()
    names: list[dict[str, Any]] = []
    for parameter in model.parameters[: model.slopes]:
        column, (predictor, *_) = design.columns[parameter.column], parameter.predictors
        name: dict[str, Any] = {"term": column.name, "kind": "slope" if parameter.column else "intercept"}
        if not isinstance(family, Categorical):
            name["component"] = rank[predictor]
        elif not column.shared:
            name["category"] = design.classes[family.targets[predictor]]
        names.append(name)
    return names + [{"term": kind, "kind": kind, "component": rank[k]} for kind, k in family.constants()]
