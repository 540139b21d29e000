"""How well a fit predicts held-out rows, in one streamed pass. The definitions are scikit-learn's."""

from collections import Counter
from dataclasses import fields, replace
from functools import partial
from typing import Any

import numpy as np

from subfit.analysis.calibration import calibration_bins, calibration_sums
from subfit.analysis.evaluation import EvaluatedRows, Evaluation
from subfit.analysis.opening import Reading, require_as_fitted
from subfit.analysis.predictor import Predicted, Predictor, Unseen, faults, most_probable
from subfit.analysis.ranking import KEPT_SCORES, MAX_ERROR, Ranks, Scores, first_edges
from subfit.analysis.restore import Restored, restore
from subfit.arrays import Floats
from subfit.design.encoding.cells import Cells, label_numbers
from subfit.design.encoding.refusals import refuse
from subfit.design.encoding.rows import Rows
from subfit.document import Document
from subfit.estimators.reading import batch_rows
from subfit.execution.passes import Passes
from subfit.numerics.model import Model
from subfit_io.errors import DataError
from subfit_io.names import listing
from subfit_io.source import Batch, Source

__all__ = ["Evaluation", "evaluate"]

LEAST_PROBABILITY = float(np.finfo(float).eps)
"""scikit-learn's floor, without which one row that a limiting model rules out makes the log loss infinite."""
REFINEMENTS = 4
"""Further passes for the areas. Each narrows a crowded cell thousands of times."""
PILOT_BLOCKS, PILOT_ROWS = 6, 100_000

_Summary = tuple[Counter[str], tuple[float, float, float, Any], Floats, Ranks | None]
"""Counts of rows; sums of the weight, the log loss, the squared error, and the confusion or the deviance;
the calibration's sums; and the classes' scores."""


def evaluate(document: Document, reading: Reading, *, unseen: Unseen = "error") -> Evaluation:
    """See `Result.evaluate`."""
    with reading.open([document]) as source:
        restored = _reading(restore(document), source)
        model, variables = restored.model, restored.model.matrix.design.variables
        require_as_fitted(document, source, variables.columns)
        classes = model.matrix.design.classes
        predictor = Predictor(restored, unseen, observed=True, whole=not classes)
        with reading.passes(source, variables.columns) as passes:
            edges = _pilot_edges(passes, predictor) if classes else None
            counts, sums, calibration, ranks = _read(passes, "evaluate", predictor, edges)
            rows = _accounted(counts, source)
            areas, error = _areas(passes, predictor, ranks) if ranks else (np.empty(0), 0.0)
        source.inventory.verify()
    weight, log_loss, squares, last = sums
    own = (
        _of_classes(model, squares / weight, last, areas, error)
        if classes
        else {"deviance": float(last / weight), "rmse": float(np.sqrt(squares / weight))}
    )
    bins = calibration_bins(model, calibration)
    return Evaluation(rows, variables.weights, weight, log_loss / weight, _calibration=bins, **own)


def _reading(restored: Restored, source: Source) -> Restored:
    """The model that reads the fit's weights only if these data have them, and none of its clusters."""
    matrix = restored.model.matrix
    variables = matrix.design.variables
    weights = variables.weights if variables.weights in source.types else None
    design = replace(matrix.design, variables=replace(variables, weights=weights, required=()))
    return replace(restored, model=replace(restored.model, matrix=replace(matrix, design=design)))


def _read(passes: Passes, stage: str, predictor: Predictor, edges: Floats | None, **part: Any) -> _Summary:
    summarize, rows = partial(_summarize, predictor, edges), 2 * batch_rows(predictor.restored.model)
    return passes.fold(stage, summarize, batch_rows=rows, fan_in=2, **part)


def _pilot_edges(passes: Passes, predictor: Predictor) -> Floats:
    """Cells that suit the scores at the heads of a few blocks, which nearly always saves a second pass."""
    edges, sizes = first_edges(predictor.restored.model.matrix.design.shape.classes), passes.sizes
    if len(edges) * sizes.sum() <= KEPT_SCORES:
        return edges
    blocks = np.unique(np.linspace(0, len(sizes) - 1, PILOT_BLOCKS).round().astype(int)).tolist()
    head = min(PILOT_ROWS / sizes[blocks].sum(), 1.0)
    ranks = _read(passes, "pilot", predictor, edges, blocks=blocks, head=head)[3]
    return ranks.better_edges() if ranks else edges


def _areas(passes: Passes, predictor: Predictor, ranks: Ranks) -> tuple[Floats, float]:
    for _ in range(REFINEMENTS):
        if (found := ranks.areas())[1] <= MAX_ERROR:
            return found
        ranks = _read(passes, "auc", predictor, ranks.better_edges())[3] or ranks
    return ranks.areas()


def _summarize(predictor: Predictor, edges: Floats | None, batch: Batch) -> _Summary:
    model, ((rows, eta, zero_weight), unseen_class) = predictor.restored.model, _observed(predictor, batch)
    with np.errstate(all="ignore"):
        outcomes = model.outcomes(eta, rows)
    finite, crossing, separated = faults(model, rows, eta, outcomes)
    counts = Counter(
        zero_weight=zero_weight,
        unseen_class=unseen_class,
        crossing=int(np.count_nonzero(crossing)),
        separated=int(np.count_nonzero(separated)),
    )
    if not (sound := finite & ~crossing & ~separated).all():
        index = np.flatnonzero(sound)
        rows, eta, outcomes = rows[index], eta.take(index, axis=1), outcomes.take(index, axis=1)
    counts.update(used=len(rows), incomplete=batch.length - len(rows) - counts.total())
    if edges is None and model.flat.size:
        eta = model.observed_eta(predictor.restored.theta, rows)
    calibration, ranks = calibration_sums(model, eta, outcomes, rows), None
    if edges is None:
        sums: tuple[float, float, Any] = _number_sums(predictor.restored, eta, outcomes[0], rows)
    else:
        sums, skipped = _class_sums(outcomes, rows), len(outcomes) - len(edges)
        ranks = Ranks(edges, (Scores(outcomes[skipped:], rows.response - skipped, rows.weight.copy()),))
    return counts, (float(rows.weight.sum()), *sums), calibration, ranks


def _class_sums(shares: Floats, rows: Rows) -> tuple[float, float, Floats]:
    size, own = len(shares), np.take_along_axis(shares, rows.response[None], 0)[0]
    loss = -np.log(np.maximum(own, LEAST_PROBABILITY))
    squares = np.einsum("kn,kn->n", shares, shares) - 2 * own + 1
    confusion = np.bincount(rows.response * size + most_probable(shares)[0], rows.weight, size * size)
    return _total(loss, rows), _total(squares, rows), confusion.reshape(size, size).astype(float)


def _number_sums(restored: Restored, eta: Floats, mean: Floats, rows: Rows) -> tuple[float, float, float]:
    model, loss = restored.model, -restored.model.derivatives(restored.theta, rows).log_density
    with np.errstate(all="ignore"):  # under the identity link, a new row's mean may be one that cannot be
        deviance = model.family_on(rows).deviance(eta, rows.response)
    return (
        _total(loss, rows),
        _total(np.square(rows.response - mean), rows),
        _total(2 * loss if deviance is None else deviance, rows),
    )


def _total(values: Floats, rows: Rows) -> float:
    return float(np.einsum("n,n", values, rows.weight))


def _observed(predictor: Predictor, batch: Batch) -> tuple[Predicted, int]:
    """The rows that have a prediction and a response, and the number left out for their class."""
    if found := predictor(batch):
        return found, 0
    design, accepted = predictor.restored.model.matrix.design, predictor.accepted(batch)
    outcome, known = design.variables.outcome, accepted
    if design.classes:
        codes, labels = Cells(accepted, [outcome], drop=False).labels(outcome.key)
        strange = np.append(label_numbers(labels, design.labels[outcome.key]) < 0, False)[codes]
        if strange.any() and predictor.unseen == "error":
            row = int(strange.argmax())
            raise DataError(
                f"The response {outcome.name!r} is {labels[codes[row]]!r} at {accepted.where(row)}, a class "
                f"that the fit never saw: it knows {listing(design.classes)}. Fit again with rows of that "
                "class, or set unseen to null to leave such rows out."
            )
        known = accepted.narrowed(np.flatnonzero(~strange))
    return predictor(known) or refuse(design, known), accepted.length - known.length


def _accounted(counts: Counter[str], source: Source) -> EvaluatedRows:
    causes = {each.name: counts[each.name] for each in fields(EvaluatedRows)[1:]}
    causes["filtered"] = source.rows - counts.total()
    if not counts["used"]:
        found = ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in causes.items() if count)
        raise DataError(f"No rows are left to evaluate ({found}). Check the filter and the missing values.")
    return EvaluatedRows(source.rows, **causes)


def _of_classes(
    model: Model, squares: float, confusion: Floats, areas: Floats, error: float
) -> dict[str, Any]:
    """Two classes have one curve, and their squared errors are equal, so each counts once."""
    classes = model.matrix.design.classes
    known = areas[~np.isnan(areas)]
    each = [None if np.isnan(area) else float(area) for area in np.broadcast_to(areas, len(classes))]
    return {
        "auc": float(known.mean()) if known.size else None,
        "auc_error": error if known.size else None,
        "class_auc": dict(zip(classes, each, strict=True)),
        "brier": squares / (2 if len(classes) == 2 else 1),
        "accuracy": float(confusion.trace() / confusion.sum()),
        "_confusion": confusion,
    }
