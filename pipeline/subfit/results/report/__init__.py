"""A result as one self-contained HTML page. The template escapes every value, and draws its own plots."""

import math
from collections.abc import Iterable
from operator import attrgetter
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from subfit.analysis.contrasts import cut_points, ratios, term_tests
from subfit.analysis.naming import MEMBERSHIP
from subfit.analysis.restore import REGRESSION, restore
from subfit.document import Document
from subfit.document.effects import Effect
from subfit.results.display import group, notes, owner_heading
from subfit.results.report.curves import MOST_SERIES, figures, place
from subfit.results.report.folding import Folded, bases, large, large_terms
from subfit.results.report.plots import Axis, calibration_panels, forest, ratio_forest, sections
from subfit.text import number


def template(name: str) -> Template:
    environment = Environment(
        loader=PackageLoader("subfit.results.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(number=_number, p=_p_value, count="{:,.0f}".format, group=group)
    environment.filters.update(percent=_percent, place=place, ends=_ends)
    environment.globals.update(Axis=Axis, forest=forest, ratio_forest=ratio_forest, most_series=MOST_SERIES)
    return environment.get_template(name)


def render(document: Document) -> str:
    model, coefficients = restore(document).model, document.coefficients
    family, design, term = model.family, model.matrix.design, attrgetter("term")
    formula = design.variables.formula
    folds, slopes = large_terms(design), [c for c in coefficients if c.kind in ("slope", MEMBERSHIP)]
    factors = ratios(document) if family.ratio else []
    parts = [*coefficients, *(document.proportions or [])]
    constants = [c for c in parts if c.kind not in REGRESSION]
    changes = large({_change(effect): effect.column for effect in document.effects or []})
    return template("page.html").render(
        result=document,
        model=document.job.model,
        level=f"{100 * document.job.inference.level:g}%",
        notes=[note for note in notes(document) if not note.startswith("Warning")],
        closeness=_closeness(document),
        intercepts=[c for c in coefficients if c.kind == "intercept"],
        slopes=Folded.of(slopes, term, folds),
        family=family,
        owner=owner_heading(document),
        constants=sections(constants, group),
        segments=sections([c for c in parts if c.component and c.term not in folds], group),
        response="share of successes" if formula.trials else formula.response,
        trials=bool(formula.trials),
        figures=figures(document),
        ratios=Folded.of(factors, term, folds | bases(design)) if factors else None,
        contrasts={ratio.contrast for ratio in factors},
        cut_points=cut_points(document) if family.has_cut_points else [],
        term_tests=term_tests(document),
        effects=Folded.of(document.effects, _change, changes) if document.effects else None,
        free_slopes=sections(document.equal_slopes.slopes if document.equal_slopes else [], lambda s: s.term),
        calibration=calibration_panels(document.calibration or []),
    )


def _closeness(document: Document) -> dict[str, Any] | None:
    """The subsampling errors, in standard errors of the full-data fit."""
    distances = [
        (c.subsampling_error / math.sqrt(c.std_error**2 - c.subsampling_error**2), c)
        for c in document.coefficients
        if c.subsampling_error and c.std_error and c.std_error > c.subsampling_error
    ]
    if not distances:
        return None
    largest, worst = max(distances, key=lambda pair: pair[0])
    typical = math.sqrt(sum(distance**2 for distance, _ in distances) / len(distances))
    return {"largest": largest, "worst": worst, "typical": typical}


def _change(effect: Effect) -> str:
    return repr((effect.column, effect.level))


def _ends(lines: Iterable[Iterable[Any]]) -> list[float | None]:
    return [end for line in lines for row in line for end in (row.ci_low, row.ci_high)]


def _percent(share: float | None) -> str:
    return "" if share is None else f"{_number(100 * share, 3)}%"


def _number(value: float | None, digits: int = 4) -> str:
    large = value is not None and 10 ** (digits - 1) <= abs(value) < 1e12
    return number(value, ",.0f" if large else f"#.{digits}g").replace("-", "\N{MINUS SIGN}")


def _p_value(value: float | None) -> str:
    return "<0.001" if value is not None and value < 0.001 else number(value, ".3f")
