"""The warnings that any fit can earn."""

from collections.abc import Iterator

from subfit.design.encoding.design import Design
from subfit.document import Coefficient, Notice
from subfit.document.clusters import ClusterCounts
from subfit.estimators.corrected.assessment import STD_ERROR_NOISE
from subfit.estimators.fit import Fit
from subfit.execution.driver import Steps
from subfit.results.limit import separation_causes
from subfit.text import first_few

MUCH_MISSING = 0.1
"""The share of incomplete rows above which the others may well describe another population."""
FEW_DEGREES = 30
"""With fewer degrees of freedom, t intervals hold only if the clusters are much alike."""
DOMINANT_SHARE, DOMINANT_SIZE = 0.1, 3
"""A cluster dominates if it has this share of the weight, and this many times the mean."""


def notices(fit: Fit, coefficients: list[Coefficient]) -> Steps[list[Notice]]:
    found = [
        _absent(fit.model.matrix.design, coefficients),
        _aliased(coefficients),
        (yield from _separated(fit, coefficients)),
        _nearly_separated(fit),
        _crossing(fit),
        _missing(fit),
        _shares(fit),
        *(_of_clusters(ClusterCounts(**record)) if (record := fit.details.get("clusters")) else ()),
    ]
    return [notice for notice in found if notice]


def _terms(coefficients: list[Coefficient], status: str) -> list[str]:
    return list(dict.fromkeys(each.term for each in coefficients if each.status == status))


def _absent(design: Design, coefficients: list[Coefficient]) -> Notice | None:
    if not design.absent:
        return None
    lacks = first_few(
        [f"{name} is {first_few([*map(str, labels)], ' or ')}" for name, labels in design.absent.items()],
        "; ",
    )
    message = f"This group has no usable row where {lacks}."
    if terms := _terms(coefficients, "no_base"):
        message += (
            f" That includes a base level, without which these terms have no estimate: {first_few(terms)}. "
            "Choose a base that every group has, in model.factors."
        )
    return Notice(code="absent_levels", message=message, terms=terms)


def _aliased(coefficients: list[Coefficient]) -> Notice | None:
    if not (terms := _terms(coefficients, "aliased")):
        return None
    message = f"These terms repeat earlier terms, so they are left out of the fit: {first_few(terms)}."
    return Notice(code="aliased", message=message, terms=terms)


def _separated(fit: Fit, coefficients: list[Coefficient]) -> Steps[Notice | None]:
    terms = _terms(coefficients, "separated")
    if terms and fit.model.family.open_limits:
        infinite = [
            f"{c.term} in component {c.component}" if c.component else c.term
            for c in coefficients
            if c.status == "separated"
        ]
        message = (
            "The likelihood is highest where some component's proportion or mean reaches its bound, in some "
            "rows or in all: as when a level never occurs in a component, or a component holds only zeros. "
            f"These coefficients have no finite estimate: {first_few(infinite)}. All else is that of "
            "the limit. A component's mean says nothing in rows where its proportion is 0."
        )
        return Notice(code="separated", message=message, terms=terms)
    if not (fit.model.flat.size and terms):
        return None
    what = "classes" if fit.model.family.categorical else "responses"
    causes = yield from separation_causes(fit)
    message = (
        f"The predictors separate the {what}: {causes}. These terms have coefficients with "
        f"no finite estimate: {first_few(terms)}. All else, predictions included, is that of the limiting "
        "model, in which those outcomes have probability 0."
    )
    return Notice(code="separated", message=message, terms=terms)


def _nearly_separated(fit: Fit) -> Notice | None:
    model, inference = fit.model, fit.inference
    columns = model.columns[: model.slopes][(inference.unmeasured & inference.ok)[: model.slopes]]
    if not (columns.size and model.family.requirements()):
        return None
    terms = list(dict.fromkeys(model.matrix.design.columns[column].name for column in columns))
    message = (
        "The predictors all but separate the classes, so these terms have coefficients about which the data "
        f"say next to nothing: {first_few(terms)}. Their standard errors are lower bounds."
    )
    return Notice(code="nearly_separated", message=message, terms=terms)


def _crossing(fit: Fit) -> Notice | None:
    message = (
        f"The cumulative curves cross on {fit.crossed:,} rows, where some category has a negative "
        "probability and predictions are null. Use shared slopes (model.shared) or another link."
    )
    return Notice(code="crossing", message=message) if fit.crossed else None


def _missing(fit: Fit) -> Notice | None:
    tally = fit.tally
    if tally.missing_share <= MUCH_MISSING:
        return None
    message = (
        f"{tally.missing_share:.1%} of the rows were left out because they lack a value "
        f"({tally.missing_listed}). The fit describes the complete rows, which may differ from the others."
    )
    return Notice(code="missing_rows", message=message)


def _shares(fit: Fit) -> Notice | None:
    design = fit.model.matrix.design
    shares = [label for label in design.classes if not isinstance(label, str) and 0 <= label <= 1]
    if len(shares) < max(len(design.classes), 3):
        return None
    message = (
        f"The response {design.variables.formula.response} looks like a proportion, and each of its "
        f"{len(shares)} values was fitted as a class. To model a share of successes, fit their "
        "number with the family binomial and model.trials."
    )
    return Notice(code="proportion_response", message=message)


def _of_clusters(clusters: ClusterCounts) -> Iterator[Notice]:
    if clusters.df < FEW_DEGREES:
        message = (
            f"The clusters and strata leave only {clusters.df} degrees of freedom. Intervals and tests "
            "allow for that by t and F, but can still be too narrow if the clusters differ much in size or "
            "in their predictors."
        )
        yield Notice(code="few_clusters", message=message)
    for name, share in clusters.largest_shares.items():
        if share > max(DOMINANT_SHARE, DOMINANT_SIZE / clusters.counts[name]):
            message = (
                f"One of the {clusters.counts[name]:,} clusters of {name!r} holds {share:.0%} of the data. "
                "The standard errors are as unreliable as with few clusters, and tend to be too small."
            )
            yield Notice(code="dominant_cluster", message=message)
    if (clusters.sketch_error or 0) > STD_ERROR_NOISE:
        message = (
            "The clusters were sketched, and some variances are small differences of large parts. Their "
            f"standard errors have a noise of up to {clusters.sketch_error:.1%}. Use method: exact."
        )
        yield Notice(code="noisy_errors", message=message)
    if terms := clusters.understated:
        message = (
            f"The clustered standard errors of these terms are probably far too small: {first_few(terms)}. "
            "A level that lies in a single cluster or stratum has no variation between clusters to measure. "
            "Use such terms only as controls, and do not test them."
        )
        yield Notice(code="understated_errors", message=message, terms=terms)
    if clusters.definiteness != "semidefinite":
        outcome = (
            "Some variances were negative, so its negative eigenvalues were set to zero"
            if clusters.definiteness == "repaired"
            else "The coefficients' variances are positive, but some contrasts and joint tests have none"
        )
        message = (
            f"The two-way covariance is not positive semi-definite. {outcome}. If one column has few "
            "clusters, consider making it a factor of the model and clustering by the other."
        )
        yield Notice(code="indefinite_covariance", message=message)
