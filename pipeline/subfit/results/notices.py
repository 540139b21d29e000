"""The warnings that any fit can earn."""

from subfit.document import Coefficient, Notice
from subfit.estimators.fit import Fit
from subfit.results.limit import separation_causes
from subfit.text import first_few

MUCH_MISSING = 0.1
"""The share of incomplete rows above which the others may well describe another population."""


def notices(fit: Fit, coefficients: list[Coefficient]) -> list[Notice]:
    found = [
        _aliased(coefficients),
        _separated(fit, coefficients),
        _nearly_separated(fit),
        _crossing(fit),
        _missing(fit),
        _shares(fit),
    ]
    return [notice for notice in found if notice]


def _terms(coefficients: list[Coefficient], status: str) -> list[str]:
    return list(dict.fromkeys(each.term for each in coefficients if each.status == status))


def _aliased(coefficients: list[Coefficient]) -> Notice | None:
    if not (terms := _terms(coefficients, "aliased")):
        return None
    message = f"These terms repeat earlier terms, so they are left out of the fit: {first_few(terms)}."
    return Notice(code="aliased", message=message, terms=terms)


def _separated(fit: Fit, coefficients: list[Coefficient]) -> Notice | None:
    if not (terms := _terms(coefficients, "separated")):
        return None
    message = (
        f"The predictors separate the classes: {separation_causes(fit)}. These terms have coefficients with "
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
        f"{len(shares)} values was fitted as a class. To model a share of successes, give each row twice, "
        "as a success and as a failure, with their counts as frequency_weights."
    )
    return Notice(code="proportion_response", message=message)
