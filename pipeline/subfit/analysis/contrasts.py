"""Odds ratios, cut points and tests of whole terms. They need no pass over the data."""

import math
import sys
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from subfit.analysis.baseless import baseless
from subfit.analysis.naming import MEMBERSHIP, membership_name
from subfit.analysis.restore import infinite_directions, restore, restore_covariance, restore_design
from subfit.arrays import Floats, Label
from subfit.design.encoding.design import Design
from subfit.design.formula.terms import Part, Term
from subfit.document import Coefficient, Document
from subfit.document.base import Number, Record
from subfit.document.diagnostics import TermTest
from subfit.inference.wald import wald
from subfit.numerics.linear import normalized, null_space
from subfit_io.errors import JobError


class OddsRatio(Record):
    """The factor by which the odds of `contrast` grow with this `step` in the term, where `at` holds."""

    term: str
    step: str
    at: str
    category: Label | None
    component: int | None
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
    component: int | None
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
        if document.job.model.membership:
            return membership_ratios(document)
        table = '"rate_ratios"' if family.ratio else ""
        raise JobError(f"{family.title} has no odds ratios: its slopes are no log odds. Use tidy({table}).")
    return ratios(document) + membership_ratios(document)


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
    design, family, formula = model.matrix.design, model.family, model.matrix.design.variables.formula
    meanings = _meanings(
        design, [term for group in (formula.terms, *formula.extra_terms.values()) for term in group]
    )
    return [
        _ratio(c, *meanings[c.term], family.odds(c.category, design.classes) or "")
        for c in document.coefficients
        if c.kind == "slope"
    ]


def membership_ratios(document: Document) -> list[OddsRatio]:
    design = restore_design(document)
    meanings = {
        membership_name(name): each
        for name, each in _meanings(design, design.variables.formula.membership).items()
    }
    return [
        _ratio(c, *meanings[c.term], f"component {c.component} vs component 1")
        for c in document.coefficients
        if c.kind == MEMBERSHIP and c.term in meanings
    ]


def _ratio(c: Coefficient, step: str, at: str, contrast: str) -> OddsRatio:
    return OddsRatio(
        step=step,
        at=at,
        contrast=contrast,
        odds_ratio=_exp(c.estimate),
        ci_low=_exp(c.ci_low),
        ci_high=_exp(c.ci_high),
        **c.model_dump(include={"term", "category", "component", "p_value", "status"}),
    )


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
    infinite = infinite_directions(document, restored, jacobian)
    owners, members = {column.name: column.term for column in model.matrix.design.columns}, defaultdict(list)
    owners |= {membership_name(name): membership_name(term) for name, term in owners.items()}
    for number, coefficient in enumerate(document.coefficients):
        if coefficient.kind in ("slope", MEMBERSHIP) and coefficient.term != membership_name("Intercept"):
            members[owners[coefficient.term]].append(number)
    # Whether a factor's levels differ does not depend on its base. A term that is measured at the base does.
    unknown = baseless(model)[1][restored.order] | [c.status == "aliased" for c in document.coefficients]
    tests = []
    for term, numbers in members.items():
        known = [number for number in numbers if not unknown[number]]
        contrasts = finite_contrasts(infinite[known]).T @ jacobian[known]
        fields = wald(contrasts, restored.theta, covariance, document.reference)
        tests.append(TermTest(term=term, untested=len(numbers) - len(contrasts), **fields))
    return tests


def finite_contrasts(infinite: Floats) -> Floats:
    """A basis of the combinations of some coefficients that are orthogonal to these directions."""
    sizes: Floats = np.abs(infinite).max(axis=1, initial=0)
    sizes[sizes == 0] = 1
    return null_space(normalized(infinite / sizes[:, None]).T)[0] / sizes[:, None]


def _meanings(design: Design, terms: Sequence[Term]) -> dict[str, tuple[str, str]]:
    """Each column's step and conditions, in a predictor that has these terms."""
    steps = _steps(
        design, [*{part for term in (*terms, *design.variables.formula.offsets) for part in term.parts}]
    )
    return {
        name: (steps.get(name, "+1 in this column alone"), at)
        for name, at in _conditions(design, terms).items()
    }


def _steps(design: Design, parts: Sequence[Part]) -> dict[str, str]:
    """What a step of 1 means, for the columns that can move alone."""
    steps = {}
    for part in parts:
        if part.factor:
            base, *others = design.factor_levels[part.key]
            steps.update({f"{part.name}[T.{level}]": f"{level} vs {base}" for level in others})
        elif sum(bool({*part.columns} & {*other.columns}) for other in parts) == 1:
            steps[part.name] = "+1"
    return steps


def _conditions(design: Design, terms: Sequence[Term]) -> dict[str, str]:
    """For each column of a term that interacts, the values at which its interactions vanish."""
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
