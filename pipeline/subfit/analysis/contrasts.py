"""Odds ratios, cut points and tests of whole terms. They need no pass over the data."""

import math
import sys
from collections import defaultdict
from itertools import pairwise

import numpy as np

from subfit.analysis.restore import restore, restore_covariance
from subfit.arrays import Floats, Label
from subfit.design.encoding.design import Design
from subfit.design.formula.terms import Part
from subfit.document import Document
from subfit.document.base import Number, Record
from subfit.document.diagnostics import TermTest
from subfit.inference.wald import wald
from subfit.numerics.linear import normalized, null_space, product
from subfit_io.errors import JobError


class OddsRatio(Record):
    """The factor by which the odds of `contrast` grow with this `step` in the term, where `at` holds."""

    term: str
    step: str
    at: str
    category: Label | None
    contrast: str
    odds_ratio: Number
    ci_low: Number
    ci_high: Number
    p_value: Number
    status: str


class RateRatio(Record):
    """The factor by which the mean grows with this `step` in the term, where `at` holds."""

    term: str
    step: str
    at: str
    rate_ratio: Number
    ci_low: Number
    ci_high: Number
    p_value: Number
    status: str


class CutPoint(Record):
    """The threshold between two classes on the latent scale."""

    cut: str
    estimate: Number
    std_error: Number
    ci_low: Number
    ci_high: Number
    status: str


def odds_ratios(document: Document) -> list[OddsRatio]:
    family = restore(document).model.family
    if family.odds(None, document.design.classes) is None:
        table = '"rate_ratios"' if family.ratio else ""
        raise JobError(f"{family.title} has no odds ratios: its slopes are no log odds. Use tidy({table}).")
    return ratios(document)


def rate_ratios(document: Document) -> list[RateRatio]:
    family = restore(document).model.family
    if not family.ratio or family.odds(None, document.design.classes):
        table = '"odds_ratios"' if family.ratio else ""
        raise JobError(f"{family.title} has no rate ratios, which need the log link. Use tidy({table}).")
    return [
        RateRatio(rate_ratio=r.odds_ratio, **r.model_dump(include={*RateRatio.model_fields}))
        for r in ratios(document)
    ]


def ratios(document: Document) -> list[OddsRatio]:
    """exp of each slope, whatever `Family.ratio` calls it."""
    model = restore(document).model
    design, family = model.matrix.design, model.family
    steps, conditions = _steps(design), _conditions(design)
    return [
        OddsRatio(
            term=c.term,
            step=steps.get(c.term, "+1 in this column alone"),
            at=conditions[c.term],
            category=c.category,
            contrast=family.odds(c.category, design.classes) or "",
            odds_ratio=_exp(c.estimate),
            ci_low=_exp(c.ci_low),
            ci_high=_exp(c.ci_high),
            p_value=c.p_value,
            status=c.status,
        )
        for c in document.coefficients
        if c.kind == "slope"
    ]


def cut_points(document: Document) -> list[CutPoint]:
    """The c_j in logit P(Y <= j) = c_j - x'b, as polr, clm and Stata print them."""
    family, classes = restore(document).model.family, document.design.classes
    if not family.has_cut_points:
        raise JobError("Only a cumulative model has cut points. For its intercepts, use tidy().")
    sign, cuts = int(family.coefficient_scale), []
    intercepts = (c for c in document.coefficients if c.kind == "intercept")
    for c, (below, above) in zip(intercepts, pairwise(classes), strict=False):
        estimate, *ends = (None if v is None else sign * v for v in (c.estimate, c.ci_low, c.ci_high))
        low, high = ends[::sign]
        numbers = {"estimate": estimate, "std_error": c.std_error, "ci_low": low, "ci_high": high}
        cuts.append(CutPoint(cut=f"{below}|{above}", status=c.status, **numbers))
    return cuts


def term_tests(document: Document) -> list[TermTest]:
    restored = restore(document)
    model, covariance = restored.model, restore_covariance(document, restored)
    jacobian = model.natural(restored.theta)[1][restored.order]
    infinite = product(jacobian, model.flat)
    owners, members = {column.name: column.term for column in model.matrix.design.columns}, defaultdict(list)
    for number, coefficient in enumerate(document.coefficients):
        if coefficient.kind == "slope":
            members[owners[coefficient.term]].append(number)
    tests = []
    for term, numbers in members.items():
        known = [number for number in numbers if document.coefficients[number].status != "aliased"]
        contrasts = finite_contrasts(infinite[known]).T @ jacobian[known]
        fields = wald(
            contrasts, restored.theta, covariance, document.clusters.df if document.clusters else None
        )
        tests.append(TermTest(term=term, untested=len(numbers) - len(contrasts), **fields))
    return tests


def finite_contrasts(infinite: Floats) -> Floats:
    """A basis of the combinations of some coefficients that are orthogonal to these directions."""
    sizes: Floats = np.abs(infinite).max(axis=1, initial=0)
    sizes[sizes == 0] = 1
    return null_space(normalized(infinite / sizes[:, None]).T)[0] / sizes[:, None]


def _steps(design: Design) -> dict[str, str]:
    """What a step of 1 means, for the columns that can move alone."""
    steps, parts = {}, design.variables.formula.parts
    for part in parts:
        if part.factor:
            base, *others = design.factor_levels[part.key]
            steps.update({f"{part.name}[T.{level}]": f"{level} vs {base}" for level in others})
        elif sum(bool({*part.columns} & {*other.columns}) for other in parts) == 1:
            steps[part.name] = "+1"
    return steps


def _conditions(design: Design) -> dict[str, str]:
    """For each column of a term that interacts, the values at which its interactions vanish."""
    formula = design.variables.formula
    terms = [term for group in (formula.terms, *formula.extra_terms.values()) for term in group]
    interactions = [term for term in terms if len(term.parts) > 1]

    def origin(part: Part) -> str:
        if part.factor:
            return f"{part.key} = {design.factor_levels[part.key][0]}"
        return f"{part.name} = 0"

    partners = {
        term.name: dict.fromkeys(
            origin(part)
            for wider in interactions
            if {*term.parts} < {*wider.parts}
            for part in wider.parts
            if part not in term.parts
        )
        for term in terms
    }
    return {column.name: ", ".join(partners.get(column.term, ())) for column in design.columns[1:]}


def _exp(value: float | None) -> float | None:
    return None if value is None or value > math.log(sys.float_info.max) else math.exp(value)
