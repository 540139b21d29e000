"""Several fits' coefficients side by side, for a terminal, a page or a paper. Every cell is escaped."""

import re
from collections.abc import Callable, Sequence
from html import escape
from typing import Literal

from subfit.analysis.labels import coefficient_names, kind_of_errors, response_name
from subfit.analysis.restore import REGRESSION
from subfit.document import Coefficient, Document
from subfit.results.result import Result
from subfit.results.several import Several, by_name
from subfit.text import Shown, Table, align, html_table, number, printable
from subfit_io.errors import JobError

STARS = (0.05, 0.01, 0.001)
LEGEND = "Standard errors in parentheses. " + ", ".join(f"{'*' * n} p < {p}" for n, p in enumerate(STARS, 1))
_LATEX = {character: rf"\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
}


def table(results: Result | Several, format: Literal["text", "markdown", "html", "latex"] = "text") -> str:
    """A column for each fit: its estimates over their standard errors, and then what was fitted and how well.

    `results` is a list, or a dict whose keys head the columns.
    """
    if format not in _FORMATS:
        raise JobError(f"A table's format cannot be {format!r}. Choose one of {', '.join(_FORMATS)}.")
    named = by_name(results)
    documents = [result.document for result in named.values()]
    columns = [_column(document) for document in documents]
    body = [["term", *named]]
    for name in dict.fromkeys(name for column in columns for name in column):
        estimates, errors = zip(*(column.get(name, ("", "")) for column in columns), strict=True)
        body += [[name, *estimates], ["", *errors]]
    facts = [_facts(document) for document in documents]
    foot = [[heading, *(each[heading] for each in facts)] for heading in facts[0]]
    return Shown(_FORMATS[format](body, [row for row in foot if any(row[1:])]))


def _column(document: Document) -> dict[str, tuple[str, str]]:
    understated = document.clusters.understated if document.clusters else []
    pairs = zip(coefficient_names(document), document.coefficients, strict=True)
    # Nobody tests that a sigma or a proportion is zero.
    return {
        str(name): _cells(c, tested=c.kind in REGRESSION and c.term not in understated) for name, c in pairs
    }


def _cells(coefficient: Coefficient, *, tested: bool) -> tuple[str, str]:
    if coefficient.status != "ok":
        return coefficient.status, ""
    p_value = coefficient.p_value if tested else None
    stars = "*" * sum(p_value is not None and p_value < level for level in STARS)
    error = number(coefficient.std_error, "#.3g")
    return number(coefficient.estimate, "#.4g") + stars, error and f"({error})"


def _facts(document: Document) -> dict[str, str]:
    model, clusters = document.job.model, document.clusters.counts if document.clusters else {}
    return {
        "Response": response_name(document),
        "Family": model.family,
        "Link": model.link or "",
        "Reference": "" if model.reference is None else str(model.reference),
        "Positive favours": model.direction or "",
        "Weights": model.weights or "",
        "Standard errors": kind_of_errors(document),
        "Clusters": " and ".join(f"{count:,}" for count in clusters.values()),
        "Rows": f"{document.rows.used:,}",
        "Log-likelihood": number(document.log_likelihood, ",.1f"),
        "AIC": number(document.aic, ",.1f"),
        "BIC": number(document.bic, ",.1f"),
    }


def _text(body: Table, foot: Table) -> str:
    header, rule, *lines = align([*body, *foot], 1).split("\n")
    return "\n".join([header, rule, *lines[: -len(foot)], rule, *lines[-len(foot) :], "", LEGEND])


def _markdown(body: Table, foot: Table) -> str:
    def escaped(text: str) -> str:
        marked = re.sub(r"[\\`*_{}\[\]|~^$@]|:(?=//|\w+:)|(?<=www)\.", r"\\\g<0>", printable(text))
        return escape(marked, quote=False)

    header, *lines = (f"| {' | '.join(map(escaped, row))} |" for row in (*body, *foot))
    return "\n".join([header, "|:--|" + "--:|" * (len(body[0]) - 1), *lines, "", escaped(LEGEND)])


def _html(body: Table, foot: Table) -> str:
    # Jupyter would otherwise typeset whatever lies between two dollar signs in labels.
    content = f"{html_table([*body, *foot], 1)}<p>{escape(LEGEND)}</p>"
    return f'<div class="tex2jax_ignore mathjax_ignore">{content}</div>'


def _latex(body: Table, foot: Table) -> str:
    def escaped(text: str) -> str:
        plain = "".join(_LATEX.get(character, character) for character in printable(text))
        # After the end of a row, [ and * would be read as its options; and -- is a dash.
        return re.sub(r"^(?=\s*[\[*])|(?<=-)(?=-)", "{}", plain)

    def line(row: Sequence[str]) -> str:
        return " & ".join(map(escaped, row)) + r" \\"

    width, rule = len(body[0]), r"\hline"
    rows = [line(body[0]), rule, *map(line, body[1:]), rule, *map(line, foot)]
    legend = rf"\multicolumn{{{width}}}{{l}}{{\footnotesize {escaped(LEGEND)}}}"
    return "\n".join(
        [rf"\begin{{tabular}}{{l{'r' * (width - 1)}}}", rule, *rows, rule, legend, r"\end{tabular}"]
    )


_FORMATS: dict[str, Callable[[Table, Table], str]] = {
    "text": _text,
    "markdown": _markdown,
    "html": _html,
    "latex": _latex,
}
