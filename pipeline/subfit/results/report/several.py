"""A set of fits as one HTML page: the fits in a table, and each coefficient across them."""

from collections import defaultdict

from subfit.analysis.labels import coefficient_names
from subfit.document import Coefficient, Document
from subfit.results.comparison import compare, comparison_lines
from subfit.results.overview import cautions, fit_lines
from subfit.results.report import template
from subfit.results.several import FitSet, name_of
from subfit.text import Table
from subfit_io.errors import DataError

MOST_FITS = 100
"""Of more, a coefficient shows only the lowest and the highest."""
IN_VIEW = 150
"""Lines of coefficients, after which the others are folded away."""


def render_set(results: FitSet) -> str:
    document = results.document
    lines: dict[str, list[tuple[str, Coefficient]]] = defaultdict(list)
    for key, result in results.items():
        for name, coefficient in zip(
            coefficient_names(result.document), result.document.coefficients, strict=True
        ):
            lines[str(name)].append((name_of(key), coefficient))
    comparison, notes = _comparison(results)
    return template("set.html").render(
        document=document,
        results=results,
        models=_fullest(results),
        cautions=cautions(results),
        fits=fit_lines(results),
        comparison=comparison,
        notes=notes,
        terms={name: _extremes(own) for name, own in lines.items()},
        in_view=max(IN_VIEW // len(results), 2),
    )


def _fullest(results: FitSet) -> dict[str | None, Document]:
    """For each model, a fit with the most classes, since its equation lists them."""
    fits = defaultdict(list)
    for each in results.document.fits:
        if each.result:
            fits[each.model].append(each.result)
    return {name: max(own, key=lambda fit: len(fit.design.classes)) for name, own in fits.items()}


def _comparison(results: FitSet) -> tuple[Table, list[str]]:
    if len({each.model for each in results.document.fits if each.result}) < 2:
        return [], []
    try:
        return comparison_lines(compare(results))
    except DataError as error:
        return [], [str(error)]


def _extremes(lines: list[tuple[str, Coefficient]]) -> tuple[list[tuple[str, Coefficient]], str]:
    """The lines to show, and which they are if some are left out."""
    if len(lines) <= MOST_FITS:
        return lines, ""
    ranked = sorted(
        (line for line in lines if line[1].estimate is not None), key=lambda line: line[1].estimate or 0
    )
    if len(ranked) <= MOST_FITS:
        return ranked, f": {len(ranked)} of {len(lines):,} fits have an estimate"
    return ranked[: MOST_FITS // 2] + ranked[
        -MOST_FITS // 2 :
    ], f": the lowest and highest of {len(ranked):,}"
