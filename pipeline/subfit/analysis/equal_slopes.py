"""Whether an ordinal model's slopes are the same for all categories.

One Newton step from the fit estimates the model that shares no slope, and Wald tests compare its
slopes. When the fit shares them all, the overall test is Rao's score test in its efficient form, which
a small error in the fit does not disturb. When the fit shares none, the step is nil and the tests are
Wald's own. A term is tested with all other slopes free, as Brant does.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from subfit.arrays import Floats, Ints
from subfit.document.diagnostics import EqualSlopes, Slope, SlopeTest
from subfit.estimators.clusters.sandwich import cluster_sums
from subfit.estimators.exact import summed_by_row
from subfit.estimators.fit import Fit
from subfit.estimators.reading import totals_of
from subfit.execution.driver import Steps
from subfit.inference.covariance import Inference, infer
from subfit.inference.wald import wald
from subfit.limits import MAX_PARAMETERS
from subfit.numerics.limit import LimitingModel
from subfit.numerics.model import Model
from subfit.numerics.solver import Curvature
from subfit.numerics.totals import INFORMATION
from subfit_io.errors import JobError

Pairs = list[tuple[int, int]]
"""Of slopes that may be equal."""


def require_testable(model: Model) -> None:
    advice = "Remove equal_slopes from inference.extras."
    if model.family.regressions < 2:
        raise JobError(
            f"A response with two classes has one slope for each term, so none can differ. {advice}"
        )
    if not model.matrix.design.variables.formula.terms:
        raise JobError(f"The formula has no term whose slopes could be compared. {advice}")
    if (size := _unshared(model).size) > MAX_PARAMETERS:
        raise JobError(
            f"With no slope shared the model has {size:,} parameters, and the limit is {MAX_PARAMETERS:,}. "
            f"{advice}"
        )


def equal_slopes(fit: Fit) -> Steps[EqualSlopes]:
    problem, full, theta = fit.problem, _unshared(fit.model), fit.theta
    if fit.method == "two_step":
        # It ends many full-data standard errors from the maximum: too far for a single step.
        theta = theta + fit.inference.inverse @ (yield from problem.streamed(theta)).gradient
    parent = fit.model.index[[parameter.predictors[0] for parameter in full.parameters], full.columns]
    theta, aliased = theta[parent], fit.inference.aliased[parent]
    if isinstance(full, LimitingModel):
        full = replace(full, null_space=full.null_space[parent], directions=full.directions[parent])
    problem, by_cluster, reference = replace(problem, model=full), None, fit.inference.reference
    if problem.errors.clustering:
        by_cluster = yield from cluster_sums(problem, theta, INFORMATION)
        totals = by_cluster.totals
    else:
        totals, _ = yield from totals_of(full, "extras", theta, problem.errors.sums)
    assert totals.information is not None
    geometry = replace(problem.geometry, free=~aliased, scale=problem.geometry.scale[parent])
    curvature = Curvature.of(totals.information, geometry)
    stepped = theta + curvature.inverse @ totals.gradient
    if by_cluster:
        covariance = (yield from by_cluster.sandwich(curvature.inverse)).covariance
    elif (quick := problem.errors.covariance(curvature.inverse, totals.meat)) is not None:
        covariance = quick
    else:
        covariance = yield from summed_by_row(problem, theta, curvature.inverse)
    found = infer(full, geometry, aliased, stepped, curvature, covariance)
    jacobian = full.natural(stepped)[1]
    unknown = found.unmeasured | fit.inference.separated[parent] | bool(totals.impossible)

    def test(pairs: Pairs) -> dict[str, Any]:
        a, b = np.array([] if totals.impossible else pairs, dtype=int).reshape(-1, 2).T
        return wald(
            _measured(jacobian[a] - jacobian[b], curvature, geometry.scale), stepped, covariance, reference
        )

    return _compare(fit.model, full, replace(found, separated=unknown), test)


def _measured(contrasts: Floats, curvature: Curvature, scale: Floats) -> Floats:
    """A basis of their combinations that the flat directions leave alone, which no coding can change."""
    if not (curvature.flat.size and len(contrasts)):
        return contrasts
    basis = np.linalg.qr((contrasts / scale).T)[0].T * scale
    basis = np.linalg.svd(basis @ curvature.flat)[0].T @ basis
    firm = np.sum(basis @ curvature.inverse * basis, axis=1)
    return np.asarray(basis[np.square(basis @ curvature.flat).sum(axis=1) < firm])


def _unshared(model: Model) -> Model:
    design = model.matrix.design
    variables = replace(design.variables, formula=replace(design.variables.formula, shared=frozenset()))
    return replace(model, matrix=replace(model.matrix, design=replace(design, variables=variables)))


def _compare(
    fitted: Model, full: Model, stepped: Inference, test: Callable[[Pairs], dict[str, Any]]
) -> EqualSlopes:
    design, estimate, covariance = fitted.matrix.design, stepped.estimate, stepped.covariance
    slopes: list[Slope] = []
    terms: dict[tuple[str, bool], dict[str, Ints]] = {}  # the fitted slopes of each of a term's columns
    for column, numbers in zip(design.columns[1:], full.index.T[1:], strict=True):
        if column.categories is not None or column.offset:
            continue
        terms.setdefault((column.term, column.shared), {})[column.name] = numbers[~stepped.aliased[numbers]]
        for label, n in zip(design.classes[:-1], numbers, strict=True):
            value, error = (estimate[n], _error(covariance[n, n])) if stepped.ok[n] else (None, None)
            slopes.append(Slope(term=column.name, category=label, estimate=value, std_error=error))

    tests, every_pair = [], []
    for (term, shared), columns in terms.items():
        pairs = [(n, numbers[0]) for numbers in columns.values() for n in numbers[1:]]
        every_pair += pairs
        known = {name: numbers[stepped.ok[numbers]] for name, numbers in columns.items()}
        fields = test(pairs)
        if gaps := {name: np.ptp(estimate[numbers]) for name, numbers in known.items() if len(numbers) > 1}:
            widest = max(gaps, key=gaps.__getitem__)
            low, *_, high = sorted(known[widest], key=estimate.__getitem__)
            variance = covariance[low, low] - 2 * covariance[low, high] + covariance[high, high]
            fields.update(widest=widest, difference=gaps[widest], difference_error=_error(variance))
        tests.append(SlopeTest(term=term, shared=shared, **fields))
    return EqualSlopes(**test(every_pair), terms=tests, slopes=slopes)


def _error(variance: float) -> float | None:
    return variance**0.5 if variance >= 0 else None
