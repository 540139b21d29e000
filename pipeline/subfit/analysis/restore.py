"""A model rebuilt from its result's JSON alone."""

from dataclasses import dataclass

import numpy as np

from subfit.arrays import Floats, Mask
from subfit.design.encoding.design import Design
from subfit.document import Document
from subfit.families import Mixture
from subfit.job.planning import build_model, read_variables
from subfit.numerics.model import Model
from subfit_io.errors import DataError


@dataclass(frozen=True)
class Restored:
    model: Model
    theta: Floats
    """On the data's own columns. A coefficient with no estimate is zero."""
    separated: Mask
    """The design's columns that have a separated coefficient."""


def restore_design(document: Document) -> Design:
    record = document.design
    variables = read_variables(document.job, record.kinds)
    levels = {name: tuple(labels) for name, labels in record.factor_levels.items()}
    if levels.keys() != set(variables.formula.factor_columns):
        raise _damaged()
    return Design(variables, tuple(record.classes), levels)


def restore(document: Document) -> Restored:
    design, coefficients = restore_design(document), document.coefficients
    sigma, proportion = (
        np.array([c.estimate for c in coefficients if c.kind == kind], dtype=float)
        for kind in ("sigma", "proportion")
    )
    model = build_model(document.job.replace("model", components=len(sigma) or None), design)
    slopes = [c for c in coefficients if c.kind in ("intercept", "slope")]
    # The result lists a mixture by component, and the model by column.
    order = np.arange(model.slopes)
    theta = np.zeros(model.size)
    if isinstance(model.family, Mixture):
        order = np.argsort(model.membership[: model.slopes].argmax(axis=1), kind="stable")
        theta[model.slopes :] = model.family.pack(sigma, proportion)
    columns = model.columns[order]
    if [c.term for c in slopes] != [design.columns[column].name for column in columns]:
        raise _damaged()
    theta[order] = [(c.estimate or 0.0) / model.unit for c in slopes]
    separated = np.zeros(model.matrix.width, bool)
    separated[columns[[c.status == "separated" for c in slopes]]] = True
    return Restored(model, theta, separated)


def _damaged() -> DataError:
    return DataError("The result is damaged: its terms do not match its formula. Run its job again.")
