"""Several fits of the same rows: their information criteria, and likelihood-ratio tests where those hold."""

import math
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc, fdtrc

from subfit.analysis.nesting import why_not_nested
from subfit.analysis.same_rows import Compared, require_same_rows
from subfit.document import Document
from subfit.results.display import PAGE_WIDTH
from subfit.results.result import Result
from subfit.results.several import FitSet, Several, by_group, by_name, name_of
from subfit.text import Table, align, first_few, number, p_text, printable
from subfit_io.errors import JobError, SubfitWarning

BEARABLE = 0.1
"""The error that a statistic bears, as a share of its null spread, or of its excess over its null mean."""
ROUNDING = 1e-10
"""The share of a log-likelihood by which a converged fit may miss the maximum."""
OVERDISPERSED = 1.25
"""A dispersion at which a 5% test of one coefficient rejects 8% of the time."""
CHANCE = 0.001
"""The level at which Pearson's statistic shows that the family's variance is too small."""
UNDERSTATED = 1.2
"""The factor by which an exact p-value must exceed that of chi-squared to be worth a note."""
WALD = 'For a Wald test, use the larger result\'s test() or tidy("term_tests").'
NUMBERS = ("log_likelihood", "parameters", "aic", "bic", "lr_statistic", "df", "p_value")


def compare(*results: Result | Several) -> pd.DataFrame:
    """A row for each fit, with a likelihood-ratio test against the row above.

    Give the results one by one, as a list, or as a dict or `Results` whose keys then label the rows. Where
    the test does not hold, `p_value` is NaN and `note` says why. Fits to different rows are an error.
    Sets with the same `by` are compared within each group.
    """
    given: Any = results[0] if len(results) == 1 else results
    given = list(given) if isinstance(given, Iterator) else given
    if groups := by_group(given):
        return _within_groups(groups)
    named = by_name(given)
    if len(named) < 2:
        failed = given.failed if isinstance(given, FitSet) else {}
        reasons = [f"{name} could not be fitted: {reason}" for name, reason in failed.items()]
        raise JobError(" ".join(["A comparison needs two results or more.", *reasons[:1]]))
    if any(isinstance(each, FitSet) for each in (given.values() if isinstance(given, Mapping) else given)):
        given = named
    return _frame(_compared(named), list(given) if isinstance(given, Mapping) else None)


def _within_groups(groups: Sequence[Mapping[Any, Result]]) -> pd.DataFrame:
    """Groups have rows of their own, so only the models of one group are set against each other."""
    apart = {"note": "Groups have different rows, so their likelihoods cannot be compared."}
    rows = [row | apart if len(fits) == 1 else row for fits in groups for row in _compared(by_name(fits))]
    return _frame(rows, pd.Index([key for fits in groups for key in fits]))


def _compared(named: Mapping[str, Result]) -> list[dict[str, Any]]:
    fits = [Compared(name, result.document, result._table) for name, result in named.items()]
    doubts = {(a.name, b.name): require_same_rows(a, b) for a, b in pairwise(fits)}
    rows = [_criteria(fits[0]) | {"note": ""}]
    for above, fit in pairwise(fits):
        test, notes = _ratio_test(above, fit)
        if doubt := doubts[above.name, fit.name]:
            notes.insert(0, f"Rows may differ: the counts agree, but {doubt}.")
            warnings.warn(f"Models {above.name} and {fit.name}. {notes[0]}", SubfitWarning, stacklevel=2)
        rows.append(_criteria(fit) | test | {"note": " ".join(notes)})
    return rows


def _frame(rows: list[dict[str, Any]], index: Any) -> pd.DataFrame:
    frame = pd.DataFrame(rows, index, ["formula", *NUMBERS, "note"])
    return frame.astype(dict.fromkeys(NUMBERS, float) | {"parameters": int})


def comparison_page(frame: pd.DataFrame) -> str:
    """What `compare` gave, as text with its notes in full."""
    table, notes = comparison_lines(frame)
    filled = [fill(printable(note), PAGE_WIDTH, subsequent_indent="  ") for note in notes]
    return "\n".join([align(table, 1), *[""] * bool(notes), *filled])


def comparison_lines(frame: pd.DataFrame) -> tuple[Table, list[str]]:
    """Its cells, and each of its notes once."""
    table = [["model", "log-likelihood", "parameters", "AIC", "BIC", "LR", "df", "p"]]
    styles, noted = (",.2f", ",d", ",.2f", ",.2f", ",.2f", ".0f"), defaultdict(list)
    for name, row in frame.astype(object).where(frame.notna(), None).iterrows():
        cells = (number(row[column], style) for column, style in zip(NUMBERS, styles, strict=False))
        table.append([name_of(name), *cells, p_text(row["p_value"])])
        if row["note"]:
            noted[row["note"]].append(name_of(name))
    return table, [f"{first_few(names)}: {note}" for note, names in noted.items()]


def _criteria(fit: Compared) -> dict[str, Any]:
    document = fit.document
    criteria = document.model_dump(include={"log_likelihood", "aic", "bic"})
    return {"formula": document.job.model.formula, "parameters": _parameters(fit), **criteria}


def _parameters(fit: Compared) -> int:
    return fit.model.size - sum(c.status == "aliased" for c in fit.document.coefficients)


def _ratio_test(*fits: Compared) -> tuple[dict[str, float], list[str]]:
    """The test's columns, if it holds, and what should be said of it. Either fit may be the smaller."""
    small, large = sorted(fits, key=_parameters)
    documents, df = (small.document, large.document), _parameters(large) - _parameters(small)
    low, high = (document.log_likelihood for document in documents)
    if low is None or high is None:
        return {}, ["No log-likelihood: a fit gives some rows a negative probability."]
    statistic, error = 2 * (high - low), math.hypot(*map(_deviance_error, documents))
    spread = math.sqrt(2 * max(df, 1))
    notes = [_why_no_test(small, large, df)]
    if error > BEARABLE * max(spread, abs(statistic) - df):
        notes.append(
            f"Too much subsampling error: the likelihood ratio and the gaps in AIC and BIC may be off by "
            f"{error:,.1f}. Fit again with method exact, or corrected with a smaller tolerance."
        )
    elif not notes[0] and statistic < -error - ROUNDING * abs(low):
        notes.append(
            "Not at its maximum: the larger model fits worse. Check its data, or give it more starts."
        )
    if any(notes):
        return {}, [note for note in notes if note]
    test = {"lr_statistic": (statistic := max(statistic, 0)), "df": df}
    rough = [f"Subsampled: the statistic may be off by {error:,.1f}."] * (error > BEARABLE * spread)
    if (dispersion := _overdispersion(large)) is None:
        p_value = float(chdtrc(df, statistic))
        return test | {"p_value": p_value}, rough + _cautions(documents) + _few_rows(large, statistic, df)
    return test, [
        f"Overdispersed: the response varies {dispersion:,.2f} times as much as the family allows, and the "
        f"statistic is about that many times too large for a p-value. {WALD}",
        *rough,
    ]


def _few_rows(large: Compared, statistic: float, df: int) -> list[str]:
    """Under least squares the ratio has an exact test, which is given if chi-squared is far from it."""
    if not (left := large.document.residual_df):
        return []
    rows = left + _parameters(large) - 1  # sigma takes no degree of freedom
    exact = float(fdtrc(df, left, np.expm1(statistic / rows) * left / df))
    far = exact > max(CHANCE, UNDERSTATED * chdtrc(df, statistic))
    return [f"Few rows: chi-squared makes the p-value too small. The F test gives {exact:.3f}."] * bool(far)


def _overdispersion(fit: Compared) -> float | None:
    """The dispersion, if it is large enough to matter and too large for chance."""
    dispersion, freedom = fit.document.dispersion or 0, fit.document.rows.used - _parameters(fit)
    return (
        dispersion if dispersion > OVERDISPERSED and chdtrc(freedom, dispersion * freedom) < CHANCE else None
    )


def _why_no_test(small: Compared, large: Compared, df: int) -> str | None:
    if reason := why_not_nested((small.document, small.model), (large.document, large.model)):
        return f"Not nested: {reason}. Go by AIC or BIC."
    if not df:
        return "Nothing to test: the models are the same."
    for job in (small.document.job, large.document.job):
        if job.model.sampling_weights or job.inference.design_columns:
            return f"Survey weights, clusters or strata: the likelihood ratio is not chi-squared. {WALD}"
    return None


def _cautions(documents: Sequence[Document]) -> list[str]:
    cautions = []
    if any(c.status == "separated" for document in documents for c in document.coefficients):
        cautions.append("Separated: the p-value is rough, since some coefficients are infinite.")
    if any(document.job.inference.errors == "robust" for document in documents):
        cautions.append("Not robust: this test trusts the model. The larger result's test() does not.")
    return cautions


def _deviance_error(document: Document) -> float:
    """How far twice the log-likelihood may be from twice its maximum.

    An estimate with covariance S around the maximum falls short by tr(H S) on average, with H the
    information. That is taken as the sum of each coefficient's subsampling variance over its full-data one.
    The noise in estimating the log-likelihood at the estimate comes on top.
    """
    shares = [((c.subsampling_error or 0) / c.std_error) ** 2 for c in document.coefficients if c.std_error]
    shortfall = sum(share / max(1 - share, ROUNDING) for share in shares)
    return shortfall + 2 * (document.log_likelihood_error or 0)
