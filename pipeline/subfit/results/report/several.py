"""A set of fits as one HTML page: the fits in a table, and each coefficient across them."""

from collections import defaultdict

from subfit.analysis.labels import coefficient_names
from subfit.document import Coefficient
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
        models={each.model: each.result for each in document.fits if each.result},
        cautions=cautions(results),
        fits=fit_lines(results),
        comparison=comparison,
        notes=notes,
        terms={name: (_extremes(own), len(own)) for name, own in lines.items()},
        in_view=max(IN_VIEW // len(results), 2),
    )


def _comparison(results: FitSet) -> tuple[Table, list[str]]:
    if len({each.model for each in results.document.fits if each.result}) < 2:
        return [], []
    try:
        return comparison_lines(compare(results))
    except DataError as error:
        return [], [str(error)]


def _extremes(lines: list[tuple[str, Coefficient]]) -> list[tuple[str, Coefficient]]:
    if len(lines) <= MOST_FITS:
        return lines
    ranked = sorted(
        (line for line in lines if line[1].estimate is not None), key=lambda line: line[1].estimate or 0
    )
    return ranked if len(ranked) <= MOST_FITS else ranked[: MOST_FITS // 2] + ranked[-MOST_FITS // 2 :]
