"""A model rebuilt from its result's JSON alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from subfit.analysis.naming import listed_order, name_coefficients
from subfit.arrays import Floats
from subfit.design.encoding.design import Design
from subfit.document import Document
from subfit.document.limit import Combination, Limit
from subfit.job.planning import build_model, read_variables
from subfit.numerics.limit import LimitingModel
from subfit.numerics.model import Model
from subfit_io.errors import DataError

REGRESSION = "intercept", "slope"
"""The kinds of coefficient that are not a family's constants."""


@dataclass(frozen=True)
class Restored:
    model: Model
    """A limiting one, if the data were separated."""
    theta: Floats
    """On the model's working columns. An aliased coefficient is zero."""


def restore_design(document: Document) -> Design:
    record = document.design
    variables = read_variables(document.job, record.kinds)
    levels = {name: tuple(labels) for name, labels in record.factor_levels.items()}
    if levels.keys() != set(variables.formula.factor_columns):
        raise _damaged()
    return Design(variables, tuple(record.classes), levels)


def restore(document: Document) -> Restored:
    design, coefficients = restore_design(document), document.coefficients
    model, slopes = build_model(document.job, design), [c for c in coefficients if c.kind in REGRESSION]
    kinds = list(dict.fromkeys(kind for kind, _ in model.family.constants()))
    reported = np.array([c.estimate for kind in kinds for c in coefficients if c.kind == kind], dtype=float)
    family, constants = model.family.restored(reported)
    model = replace(model, family=family)
    names = name_coefficients(model, reported)
    order = [number for number in listed_order(names) if number < model.slopes]
    if [c.term for c in slopes] != [names[number]["term"] for number in order]:
        raise _damaged()
    theta = np.append(np.zeros(model.slopes), constants)
    theta[order] = [(c.estimate or 0.0) / family.coefficient_scale for c in slopes]
    try:
        if document.limit:
            return _limiting(model, document.limit)
    except (IndexError, ValueError):
        raise _damaged() from None
    if separated := [n for n, c in enumerate(slopes) if c.status == "separated"]:
        # Format 1 has no directions, so these coefficients may go either way.
        axes = np.eye(model.size)[:, separated]
        model = LimitingModel.of(model, axes, np.hstack([axes, -axes]))
    return Restored(model, theta)


def restore_covariance(document: Document) -> Floats:
    """Of the reported coefficients; for separated ones, of the limiting model's finite point."""
    covariance: Floats = np.nan_to_num(np.array(document.covariance, dtype=float))
    if document.limit:
        separated = [c.status == "separated" for c in document.coefficients]
        rows = np.array(document.limit.covariance).reshape(-1, len(covariance))
        covariance[separated], covariance[:, separated] = rows, rows.T
    return covariance


def _limiting(model: Model, limit: Limit) -> Restored:
    if limit.columns:
        change, noise = np.eye(model.matrix.width), np.zeros(model.matrix.width)
        replaced = [each.column for each in limit.columns]
        change[replaced] = _dense(limit.columns, len(change))
        noise[replaced] = [each.rounding for each in limit.columns]
        model = replace(model, matrix=replace(model.matrix, change=change, noise=noise))
    null_space, directions = (
        _dense(v, model.size).T / model.family.coefficient_scale for v in (limit.null_space, limit.directions)
    )
    point = np.reshape(limit.point, model.size) / model.family.coefficient_scale
    return Restored(LimitingModel.of(model, null_space, directions), point)


def _dense(combinations: Sequence[Combination], size: int) -> Floats:
    vectors = np.zeros((len(combinations), size))
    for vector, combination in zip(vectors, combinations, strict=True):
        vector[combination.index] = combination.value
    return vectors


def _damaged() -> DataError:
    return DataError("The result is damaged: its terms do not match its formula. Run its job again.")
