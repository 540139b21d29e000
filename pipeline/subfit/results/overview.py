"""A set of fits at a glance: as a table, as text, and as warnings."""

from collections import defaultdict
from html import escape
from textwrap import fill
from typing import TYPE_CHECKING

from subfit.results.display import PAGE_WIDTH
from subfit.results.several import FitSet, name_of
from subfit.results.table import table
from subfit.text import Table, align, html_table, number, printable
from subfit_io.errors import JobError

if TYPE_CHECKING:
    import pandas as pd

SIDE_BY_SIDE = 6
"""The most fits whose coefficients a summary shows."""
MOST_LINES, MOST_NAMES = 100, 10


def stacked(results: FitSet, name: str) -> "pd.DataFrame":
    """A fit that has no such table is left out, unless none has."""
    from subfit.results.tidy import table_frame, table_rows, with_columns

    tables, refusal, by = [], None, results.document.by
    for member in results.document.fits:
        try:
            if member.result:
                tables.append((member, table_rows(member.result, name)))
        except JobError as error:
            refusal = refusal or error
    if refusal and not tables:
        raise refusal
    labels = [member for member, rows in tables for _ in rows]
    mixture = any(result.document.mixture for result in results.values())
    frame = table_frame(name, [row for _, rows in tables for row in rows], mixture=mixture)
    if named := results.document.fits[0].model is not None:
        frame.insert(0, "model", [member.model for member in labels], allow_duplicates=True)
    if by:
        frame = with_columns(frame, [], [{by: member.group} for member in labels])
    return frame.iloc[:, [1, 0, *range(2, frame.shape[1])]] if by and named and labels else frame


def fit_lines(results: FitSet) -> Table:
    named, by = results.document.fits[0].model is not None, results.document.by
    lines = [
        [
            "/".join(["model"] * named + [by or ""] * bool(by)),
            "method",
            "rows",
            "log-likelihood",
            "AIC",
            "BIC",
        ]
    ]
    for key, result in results.items():
        fit = result.document
        criteria = (number(value, ",.1f") for value in (fit.log_likelihood, fit.aic, fit.bic))
        lines.append([name_of(key), fit.method_used, f"{fit.rows.used:,}", *criteria])
    return lines


def cautions(results: FitSet) -> list[tuple[str, str]]:
    """Each kind of failure and warning once, with the fits that have it and the first one's message."""
    found = defaultdict(list)
    for key, reason in results.failed.items():
        found["failed", reason].append((name_of(key), reason))
    for key, result in results.items():
        for notice in result.document.warnings:
            found[notice.code, ""].append((name_of(key), notice.message))
    listed = []
    for (code, _), cases in found.items():
        names, (name, message) = [*dict.fromkeys(name for name, _ in cases)], cases[0]
        if code == "failed":
            listed.append((code, f"{_some(names)} could not be fitted. {message}"))
        else:
            also = (
                "Also in"
                if all(text == message for _, text in cases)
                else "Other warnings of this kind are in"
            )
            others = f" {also} {_some(names[1:])}." * (len(names) > 1)
            listed.append((code, f"In {name}: {message}{others}"))
    if rows := results.document.ungrouped:
        listed.append(
            ("ungrouped", f"{rows:,} rows have no value of {results.document.by}, and are in no fit.")
        )
    failures = [each for each in listed if each[0] == "failed"]
    more = [("failed", f"Others failed too: {len(results.failed):,} in all.")] * (len(failures) > 10)
    return [*failures[:10], *more, *listed[len(failures) :]]


def _some(names: list[str]) -> str:
    return ", ".join(names[:MOST_NAMES]) + f" and {len(names) - MOST_NAMES:,} more" * (
        len(names) > MOST_NAMES
    )


def overview_text(results: FitSet) -> str:
    top, bottom = (
        "\n".join(fill(printable(line), PAGE_WIDTH, subsequent_indent="  ") for line in part)
        for part in (_heading(results), _notes(results))
    )
    body = table(results) if len(results) <= SIDE_BY_SIDE else align(fit_lines(results)[: MOST_LINES + 1], 2)
    return "\n\n".join([top, body, bottom])


def overview_html(results: FitSet) -> str:
    top, bottom = (
        f"<p>{'<br>'.join(map(escape, part))}</p>" for part in (_heading(results), _notes(results))
    )
    few = len(results) <= SIDE_BY_SIDE
    body = table(results, "html") if few else html_table(fit_lines(results)[: MOST_LINES + 1], 2)
    return f'<div class="tex2jax_ignore mathjax_ignore">{top}{body}{bottom}</div>'


def _heading(results: FitSet) -> list[str]:
    document = results.document
    models = {each.model: each.result.job.model for each in document.fits if each.result}
    lines = [
        f"{f'In each {document.by}' if name is None else name}, {model.family} model: {model.formula[:200]}"
        for name, model in models.items()
    ]
    return lines[:MOST_LINES]


def _notes(results: FitSet) -> list[str]:
    document, fits = results.document, f"{len(results):,} fit{'s' * (len(results) > 1)}"
    shown = f", of which these are the first {MOST_LINES}" * (len(results) > MOST_LINES)
    return [
        f"{fits}{shown}; {document.passes:.2f} passes in all; {document.timings.get('total', 0):.2f} s",
        *(f"Warning ({code}): {message}" for code, message in cautions(results)),
    ]
