"""A model rebuilt from its result's JSON alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from subfit.analysis.naming import MEMBERSHIP, listed_order, name_coefficients
from subfit.arrays import Floats
from subfit.design.bases.base import Constants
from subfit.design.encoding.design import Design
from subfit.document import Document
from subfit.document.design import DesignRecord
from subfit.document.working import Combination, Limit, Replacement
from subfit.job.planning import build_model, read_variables
from subfit.numerics.limit import LimitingModel
from subfit.numerics.linear import product
from subfit.numerics.model import Model
from subfit_io.columns import kind_of
from subfit_io.errors import DataError
from subfit_io.source import Source

REGRESSION = "intercept", "slope", MEMBERSHIP
"""The kinds of coefficient that are not a family's constants."""


@dataclass(frozen=True)
class Restored:
    model: Model
    """A limiting one, if the data were separated."""
    theta: Floats
    """On the model's working columns. An aliased coefficient is zero."""
    order: list[int]
    """For each of the result's coefficients, its entry of `Model.natural`."""


def record_design(design: Design, source: Source) -> DesignRecord:
    variables, outcome = design.variables, design.variables.outcome
    if outcome.plain:
        response_type = str(source.arrow_type(outcome.key))
    else:
        types = {type(label) for label in design.classes}
        small = types == {int} and all(abs(int(label)) < 2**63 for label in design.classes)
        response_type = "bool" if types == {bool} else "int64" if small else "double"
    return DesignRecord(
        classes=list(design.classes),
        factor_levels={name: list(levels) for name, levels in design.factor_levels.items()},
        kinds={name: kind_of(source.types[name]) for name in variables.columns},
        response_type=response_type,
        constants=dict(design.constants),
        absent={name: list(labels) for name, labels in design.absent.items()},
        times={name: zone for name, zone in variables.formula.times.items() if name in variables.columns},
    )


def restore_design(document: Document) -> Design:
    record = document.design
    variables = read_variables(document.job, record.kinds, times=record.times)
    levels = {name: tuple(labels) for name, labels in record.factor_levels.items()}
    if levels.keys() != variables.formula.factors.keys():
        raise _damaged()
    for part in variables.formula.learners:
        if not (part.basis and part.basis.suits(record.constants.get(part.name, Constants()))):
            raise _damaged()
    absent = {name: tuple(labels) for name, labels in record.absent.items()}
    return Design(variables, tuple(record.classes), levels, record.constants, absent)


def restore(document: Document) -> Restored:
    design, coefficients, working = restore_design(document), document.coefficients, document.working
    job = (
        document.job.replace("model", components=document.mixture.components)
        if document.mixture
        else document.job
    )
    model, slopes = build_model(job, design), [c for c in coefficients if c.kind in REGRESSION]
    kinds = list(dict.fromkeys(kind for kind, _ in model.family.constants()))
    reported = np.array([c.estimate for kind in kinds for c in coefficients if c.kind == kind], dtype=float)
    family, constants = model.family.restored(reported)
    model = replace(model, family=family)
    names = name_coefficients(model, reported)
    order = listed_order(names)
    if [c.term for c in coefficients] != [names[number]["term"] for number in order]:
        raise _damaged()
    try:
        point = np.reshape(
            working.point if working else [c.estimate or 0.0 for c in coefficients], len(order)
        )
        theta = np.append(point[np.argsort(order)[: model.slopes]] / model.scales, constants)
        model = _in_columns(model, working.columns) if working and working.columns else model
        if document.limit:
            return Restored(_limiting(model, document.limit), theta, order)
    except (IndexError, ValueError):
        raise _damaged() from None
    separated = [n for n, c in enumerate(slopes) if c.status == "separated"]
    if separated and not family.open_limits:
        # Format 1 has no directions, so these coefficients may go either way.
        axes = np.eye(model.size)[:, separated]
        model = LimitingModel.of(model, axes, np.hstack([axes, -axes]))
    return Restored(model, theta, order)


def restore_covariance(document: Document, restored: Restored) -> Floats:
    """Of `restored.theta`. On the working columns it keeps the digits that the reported one can lose."""
    model, covariance = restored.model, np.nan_to_num(np.array(document.covariance, dtype=float))
    if working := document.working:
        rows = np.reshape(working.covariance, (-1, len(covariance)))
        covariance[working.rows], covariance[:, working.rows] = rows, rows.T
    place, slopes = np.argsort(restored.order), model.slopes
    undo = np.linalg.pinv(model.family.natural(restored.theta[slopes:])[1])

    def undone(matrix: Floats) -> Floats:
        return np.vstack([matrix[place[:slopes]] / model.scales[:, None], undo @ matrix[place[slopes:]]])

    return undone(undone(covariance).T)


def infinite_directions(document: Document, restored: Restored, jacobian: Floats) -> Floats:
    """Those in which the listed coefficients, which have this Jacobian, are infinite, (k, f)."""
    if not restored.model.family.open_limits:
        return product(jacobian, restored.model.flat)
    return np.eye(len(jacobian))[:, [c.status == "separated" for c in document.coefficients]]


def _in_columns(model: Model, columns: Sequence[Replacement]) -> Model:
    change, noise = np.eye(model.matrix.width), np.zeros(model.matrix.width)
    replaced = [each.column for each in columns]
    change[replaced], noise[replaced] = _dense(columns, len(change)), [each.rounding for each in columns]
    return replace(model, matrix=replace(model.matrix, change=change, noise=noise))


def _limiting(model: Model, limit: Limit) -> Model:
    null_space, directions = (
        _dense(v, model.size).T / model.family.coefficient_scale for v in (limit.null_space, limit.directions)
    )
    return LimitingModel.of(model, null_space, directions)


def _dense(combinations: Sequence[Combination], size: int) -> Floats:
    vectors = np.zeros((len(combinations), size))
    for vector, combination in zip(vectors, combinations, strict=True):
        vector[combination.index] = combination.value
    return vectors


def _damaged() -> DataError:
    return DataError("The result is damaged: its terms do not match its formula. Run its job again.")
