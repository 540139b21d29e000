"""What the result calls each parameter, and the order in which it lists them."""

from typing import Any

from subfit.arrays import Floats
from subfit.numerics.model import Model


def name_coefficients(model: Model, constants: Floats) -> list[dict[str, Any]]:
    """The term, kind and category or component of each entry of `Model.natural`, given its constants."""
    design, family = model.matrix.design, model.family
    owners: list[dict[str, Any]] = [
        {family.owner: owner} for owner in family.owners(design.classes, constants)
    ]
    names: list[dict[str, Any]] = []
    for parameter in model.parameters[: model.slopes]:
        column = design.columns[parameter.column]
        name = {"term": column.name, "kind": "slope" if parameter.column else "intercept"}
        names.append({**name, **({} if column.shared else owners[parameter.predictors[0]])})
    return names + [{"term": kind, "kind": kind, **owners[k]} for kind, k in family.constants()]


def listed_order(names: list[dict[str, Any]]) -> list[int]:
    """As in the model, but with each component's parameters together."""
    return sorted(range(len(names)), key=lambda number: names[number].get("component") or 0)
