"""Odds ratios and tests of whole terms. They need only the result."""

import math
import sys
from collections import defaultdict

import numpy as np

from subfit.analysis.restore import restore_design
from subfit.design.encoding.design import Design
from subfit.document import Document, Number, Part, WaldTest
from subfit.inference.wald import wald
from subfit.job.schema import Label
from subfit_io.errors import JobError


class OddsRatio(Part):
    """The factor by which the odds of `contrast` grow with this `step` in the term."""

    term: str
    step: str
    category: Label | None
    contrast: str
    odds_ratio: Number
    ci_low: Number
    ci_high: Number
    p_value: Number
    status: str


class TermTest(WaldTest):
    """Whether all of a term's coefficients are zero, but for the `untested` ones that have no estimate."""

    term: str
    untested: int


def odds_ratios(document: Document) -> list[OddsRatio]:
    if document.job.model.family == "mixture":
        raise JobError("A mixture has no odds ratios: its coefficients are changes in a mean. Use tidy().")
    steps = _steps(restore_design(document))
    return [
        OddsRatio(
            term=c.term,
            step=steps.get(c.term, "+1 in this column alone"),
            category=c.category,
            contrast=_contrast(document, c.category),
            odds_ratio=_exp(c.estimate),
            ci_low=_exp(c.ci_low),
            ci_high=_exp(c.ci_high),
            p_value=c.p_value,
            status=c.status,
        )
        for c in document.coefficients
        if c.kind == "slope"
    ]


def term_tests(document: Document) -> list[TermTest]:
    coefficients = document.coefficients
    owners = {column.name: column.term for column in restore_design(document).columns}
    members = defaultdict(list)
    for number, c in enumerate(coefficients):
        if c.kind == "slope":
            members[owners[c.term]].append(number)
    estimate = np.array([c.estimate for c in coefficients], dtype=float)
    covariance = np.array(document.covariance, dtype=float)
    tests = []
    for term, numbers in members.items():
        known = [number for number in numbers if coefficients[number].status == "ok"]
        fields = wald(estimate[known], covariance[np.ix_(known, known)])
        tests.append(TermTest(term=term, untested=len(numbers) - len(known), **fields))
    return tests


def _steps(design: Design) -> dict[str, str]:
    """What a step of 1 means, for the columns that stand for one variable."""
    steps = {}
    for part in design.variables.formula.parts:
        if part.factor:
            base, *others = design.factor_levels[part.columns[0]]
            steps.update({f"{part.name}[T.{level}]": f"{level} vs {base}" for level in others})
        elif not part.spline:
            steps[part.name] = "+1"
    return steps


def _contrast(document: Document, category: Label | None) -> str:
    """The two outcomes whose odds the coefficient multiplies."""
    model, classes = document.job.model, document.design.classes
    if model.family == "baseline":
        return f"{'each other category' if category is None else category} vs {model.reference}"
    if category is None:
        lower, higher = {
            "cumulative": ("lower levels", "higher levels"),
            "adjacent": ("each level", "the next level"),
            "continuation": ("each level", "all higher levels"),
        }[model.family]
    else:
        lower, higher = {
            "cumulative": (f"{category} or below", f"above {category}"),
            "adjacent": (str(category), str(classes[classes.index(category) + 1])),
            "continuation": (str(category), f"above {category}"),
        }[model.family]
    return f"{higher} vs {lower}" if model.direction == "higher" else f"{lower} vs {higher}"


def _exp(value: float | None) -> float | None:
    return None if value is None or value > math.log(sys.float_info.max) else math.exp(value)
