"""A result as plain text and as a notebook's HTML. Both show the same cells."""

from collections.abc import Mapping
from html import escape
from textwrap import fill
from typing import Any

from subfit.analysis.contrasts import CutPoint, cut_points
from subfit.document import Coefficient, Document
from subfit.document.clusters import ClusterCounts
from subfit.document.diagnostics import RowInfluence
from subfit.families import FAMILIES
from subfit.text import Table, align, html_table, number, p_text, printable

PAGE_WIDTH = 100


def summary_text(document: Document) -> str:
    return _page(document, _tables(document))


def comparison_text(document: Document, truth: Mapping[tuple[str, Any], float]) -> str:
    """The summary of a fit to simulated data, with each true value beside its estimate."""
    table = [["term", "category", "truth", "estimate", "std error"]]
    for c in document.coefficients:
        values = (truth[c.term, c.category], c.estimate, c.std_error)
        table.append([c.term, group(c), *(number(value, ".4f") for value in values)])
    return _page(document, [(table, 2)])


def summary_html(document: Document) -> str:
    heading, footing = (
        f"<p>{'<br>'.join(map(escape, lines))}</p>" for lines in (_heading(document), notes(document))
    )
    tables = "".join(html_table(*table) for table in _tables(document))
    # Jupyter would otherwise typeset whatever lies between two dollar signs in labels.
    return f'<div class="tex2jax_ignore mathjax_ignore">{heading}{tables}{footing}</div>'


def group(coefficient: Coefficient | RowInfluence) -> str:
    """The component or category that a coefficient belongs to."""
    owner = coefficient.component or coefficient.category
    return "(all)" if owner is None else str(owner)


def owner_heading(document: Document) -> str | None:
    """What tells apart one term's coefficients; None if each term has only one, as with a single mean."""
    owned = any(c.component is not None or c.category is not None for c in document.coefficients)
    return FAMILIES[document.job.model.family].owner if owned else None


def _page(document: Document, tables: list[tuple[Table, int]]) -> str:
    heading, footing = (
        "\n".join(fill(printable(line), PAGE_WIDTH, subsequent_indent="  ") for line in lines)
        for lines in (_heading(document), notes(document))
    )
    return "\n\n".join([heading, *(align(*table) for table in tables), footing])


def _heading(document: Document) -> list[str]:
    model = document.job.model
    formula = model.formula if len(model.formula) <= 200 else f"{model.formula[:200]} ..."
    return [f"{model.family} model: {formula}", *document.equation.splitlines()]


def _tables(document: Document) -> list[tuple[Table, int]]:
    """Each table, with its number of text columns."""
    job = document.job
    level = f"{100 * job.inference.level:g}%"
    family = FAMILIES[job.model.family]
    owner = owner_heading(document)
    names = ["term", owner] if owner else ["term"]
    header = ["estimate", "std error", document.reference.letter, "p", f"{level} low", f"{level} high"]
    rows = [[c.term, group(c)][: len(names)] + _cells(c) for c in document.coefficients]
    tables: list[tuple[Table, int]] = [([names + header, *rows], len(names))]
    if family.has_cut_points and (cuts := cut_points(document)):
        rows = [
            [c.cut, _estimate(c), number(c.std_error, "#.3g"), number(c.ci_low), number(c.ci_high)]
            for c in cuts
        ]
        tables.append(([["cut point", *header[:2], *header[4:]], *rows], 1))
    if document.proportions:
        rows = [[group(c), *_cells(c)[:2], *_cells(c)[4:]] for c in document.proportions]
        tables.append(([["component", "average proportion", header[1], *header[4:]], *rows], 1))
    if document.mixture and len(document.mixture.selection) > 1:
        sizes = [
            [
                f"{size.components}{' (chosen)' if size.chosen else ''}",
                number(size.log_likelihood, ",.1f") or size.status.replace("_", " "),
                number(size.bic, ",.1f"),
            ]
            for size in document.mixture.selection
        ]
        tables.append(([["components", "log-likelihood", "BIC"], *sizes], 1))
    return tables


def _cells(c: Coefficient) -> list[str]:
    test = number(c.std_error, "#.3g"), number(c.z, ".2f"), p_text(c.p_value)
    return [_estimate(c), *test, number(c.ci_low), number(c.ci_high)]


def _estimate(c: Coefficient | CutPoint) -> str:
    return number(c.estimate) if c.status == "ok" else c.status


def notes(document: Document) -> list[str]:
    rows, used = document.rows, document.method_used
    dropped = {"filtered out": rows.filtered, "with missing values": rows.missing}
    causes = "".join(f"; {count:,} {cause}" for cause, count in dropped.items() if count)
    method = used if used == "exact" else f"{used}, on a subsample of {document.sample.size:,} rows"
    seconds = f"; {document.timings['total']:.2f} s" if "total" in document.timings else ""
    notes = [f"Rows: {rows.used:,} used{causes}", f"Method: {method}; {document.passes:.2f} passes{seconds}"]
    noise = max(
        ((c.subsampling_error or 0) / c.std_error for c in document.coefficients if c.std_error), default=0
    )
    if noise:
        notes.append(f"Subsampling error: standard deviation {noise:.2g} standard errors, in the worst term")
    if document.clusters:
        notes.append(f"Standard errors: {_design(document, document.clusters)}")
    elif document.job.inference.errors == "robust":
        notes.append("Standard errors: robust")
    if document.dispersion is not None:
        notes.append(
            f"Dispersion: {document.dispersion:.4g} (Pearson's; 1 if the family's variance is right)"
        )
    if document.log_likelihood is not None:
        error = f" +/- {document.log_likelihood_error:.2g}" if document.log_likelihood_error else ""
        criteria = f"AIC {number(document.aic, ',.1f')}; BIC {number(document.bic, ',.1f')}"
        notes.append(f"Log-likelihood: {document.log_likelihood:,.1f}{error}; {criteria}")
    if search := document.mixture:
        notes.append(f"Starts: {search.agreed} of {search.starts} agreed; {search.failed} failed")
    return notes + [f"Warning ({notice.code}): {notice.message}" for notice in document.warnings]


def _design(document: Document, clusters: ClusterCounts) -> str:
    def counted(count: int) -> str:
        return f"about {count:,}" if clusters.sketch_error is not None and count > 10_000 else f"{count:,}"

    ways = " and ".join(f"{name} ({counted(count)} clusters)" for name, count in clusters.counts.items())
    parts = [f"clustered by {ways}"] if ways else []
    if clusters.strata:
        counts = f"{clusters.strata:,} strata, {clusters.units:,} sampling units"
        parts.append(f"stratified by {document.job.inference.strata} ({counts})")
    return f"{', '.join(parts)}; t on {counted(clusters.df)} df"
