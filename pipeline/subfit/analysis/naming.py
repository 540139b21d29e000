"""What the result calls each parameter, and the order in which it lists them."""

from typing import Any

from subfit.arrays import Floats
from subfit.numerics.model import Model

MEMBERSHIP = "membership"
"""The kind of a coefficient of a mixture's proportions."""


def membership_name(name: str) -> str:
    """No formula has such a function, so it cannot be the name of a regression's column."""
    return f"{MEMBERSHIP}({name})"


def name_coefficients(model: Model, constants: Floats) -> list[dict[str, Any]]:
    """The term, kind and category or component of each entry of `Model.natural`, given its constants."""
    design, family = model.matrix.design, model.family
    owners: list[dict[str, Any]] = [
        {family.owner: owner} for owner in family.owners(design.classes, constants)
    ]
    compared = dict(zip(family.places("membership"), owners[1:], strict=False))
    names: list[dict[str, Any]] = []
    for parameter in model.parameters[: model.slopes]:
        column, predictor = design.columns[parameter.column], parameter.predictors[0]
        if predictor in compared:
            names.append({"term": membership_name(column.name), "kind": MEMBERSHIP, **compared[predictor]})
        else:
            name = {"term": column.name, "kind": "slope" if parameter.column else "intercept"}
            names.append({**name, **({} if column.shared else owners[predictor])})
    return names + [{"term": kind, "kind": kind, **owners[k]} for kind, k in family.constants()]


def listed_order(names: list[dict[str, Any]]) -> list[int]:
    """As in the model, but with each component's parameters together, and the membership's last."""
    return sorted(
        range(len(names)), key=lambda n: (names[n]["kind"] == MEMBERSHIP, names[n].get("component") or 0)
    )
