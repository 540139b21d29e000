"""A result as one self-contained HTML page. The template escapes every value, and draws its own plots."""

import math
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from subfit.analysis.contrasts import cut_points, odds_ratios, term_tests
from subfit.analysis.restore import restore
from subfit.document import Document
from subfit.results.display import group, notes, owner_heading
from subfit.results.report.plots import calibration_panels, forest, sections
from subfit.text import number


def render(document: Document) -> str:
    environment = Environment(
        loader=PackageLoader("subfit.results.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(number=_number, p=_p_value, count="{:,.0f}".format, group=group)
    family = restore(document).model.family
    slopes = [c for c in document.coefficients if c.kind in ("intercept", "slope")]
    plotted = forest([c for c in slopes if c.kind == "slope"])
    return environment.get_template("page.html").render(
        result=document,
        model=document.job.model,
        level=f"{100 * document.job.inference.level:g}%",
        notes=[note for note in notes(document) if not note.startswith("Warning")],
        closeness=_closeness(document),
        intercepts=[c for c in slopes if c.kind == "intercept"],
        slopes=plotted,
        family=family,
        owner=owner_heading(document),
        constants=sections([c for c in document.coefficients if c.kind not in ("intercept", "slope")], group),
        odds_ratios=odds_ratios(document) if family.odds(None, document.design.classes) else [],
        cut_points=cut_points(document) if family.has_cut_points else [],
        term_tests=term_tests(document),
        effects=sections(document.effects or [], lambda effect: (effect.column, effect.level)),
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


def _number(value: float | None, digits: int = 4) -> str:
    large = value is not None and 10 ** (digits - 1) <= abs(value) < 1e12
    return number(value, ",.0f" if large else f"#.{digits}g").replace("-", "\N{MINUS SIGN}")


def _p_value(value: float | None) -> str:
    return "<0.001" if value is not None and value < 0.001 else number(value, ".3f")
