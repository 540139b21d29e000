"""From a fit with the errors of independent rows, to the same fit with clustered errors."""

from dataclasses import replace
from typing import Any

import numpy as np

from subfit.estimators.clusters.held import hold, on_batches
from subfit.estimators.clusters.sandwich import Clustered, ClusterSums, cluster_sums
from subfit.estimators.fit import Fit
from subfit.execution.driver import Steps, together
from subfit.inference.clustered import nested
from subfit.inference.covariance import Inference, infer
from subfit.numerics.model import Model
from subfit.numerics.solver import Curvature
from subfit.numerics.totals import GRADIENT, INFORMATION

COLLAPSED = 0.01
"""A variance under this share of that for independent rows is more likely an artefact than a gain."""


def with_clustered_errors(fitting: Steps[Fit], model: Model, *, small: bool) -> Steps[Fit]:
    """Data that are `small` are kept from the fit's first pass."""
    if not small:
        return (yield from _clustered((yield from fitting)))
    both: list[Steps[Any]] = [fitting, hold(model.matrix.design.variables.columns)]
    fit, batches = yield from together(both)
    return on_batches(batches, _clustered(fit))


def _clustered(fit: Fit) -> Steps[Fit]:
    """Noise in sampled information would count twice in a sandwich, so the pass sums that of all the rows."""
    problem, curvature = fit.problem, fit.inference.curvature
    sums = yield from cluster_sums(
        problem, fit.theta, GRADIENT if fit.method == "exact" else INFORMATION, fit.select
    )
    if sums.totals.information is not None and not sums.totals.impossible:
        whole = Curvature.of(sums.totals.information, problem.geometry)
        if not whole.indefinite and whole.flat.shape == curvature.flat.shape:
            curvature = replace(curvature, inverse=whole.inverse)
    found = yield from sums.sandwich(curvature.inverse)
    inference = infer(fit.model, problem.geometry, problem.aliased, fit.theta, curvature, found.covariance)
    record = _record(fit, sums, found) | {"understated": _understated(fit, inference, found)}
    return replace(fit, inference=replace(inference, df=found.df), details=fit.details | {"clusters": record})


def _record(fit: Fit, sums: ClusterSums, found: Clustered) -> dict[str, Any]:
    """Fields of `ClusterCounts`."""
    strata, ways = (
        sums.scorer.strata,
        {each.columns[0]: spread for each, spread in found.spreads.items() if each.kind == "clusters"},
    )
    return {
        "counts": {name: spread.count for name, spread in ways.items()},
        "largest_shares": {name: spread.heaviest / sums.weight for name, spread in ways.items()},
        "strata": len(strata.keys) if strata else None,
        "units": round(strata.units.sum()) if strata else None,
        "df": found.df,
        "sketch_error": found.sketch_error,
        "definiteness": found.definiteness,
    }


def _understated(fit: Fit, inference: Inference, found: Clustered) -> list[str]:
    model, slopes = fit.model, slice(fit.model.slopes)
    suspect = (inference.covariance.diagonal() < COLLAPSED * fit.inference.covariance.diagonal())[slopes]
    suspect |= nested(model, found.spreads)
    columns = np.unique(model.columns[slopes][suspect & inference.ok[slopes]])
    return [model.matrix.design.columns[column].name for column in columns]
