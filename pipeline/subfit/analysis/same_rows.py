"""Whether two fits' likelihoods are of the same observations, so that they can be compared at all."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from subfit.analysis.restore import restore
from subfit.design.encoding.design import Variables
from subfit.design.formula.names import quote
from subfit.document import Document
from subfit.numerics.model import Model
from subfit.text import first_few
from subfit_io.errors import DataError
from subfit_io.filter.syntax import alike
from subfit_io.formats import open_source

DIGEST_ROWS = 1 << 17
SUM_ROUNDING = 1e-9
"""Sums of the same weights differ by less than this share, in whatever order they were added."""
SINGLE_ROUNDING = 1e-6
"""A value and its copy in single precision differ by less than this share."""


@dataclass(frozen=True)
class Compared:
    """One of the fits."""

    name: str
    document: Document
    table: object
    """Its rows, if they were given in memory and it has not been saved and loaded since."""

    @cached_property
    def model(self) -> Model:
        return restore(self.document).model

    @property
    def variables(self) -> Variables:
        return self.model.matrix.design.variables


def require_same_rows(a: Compared, b: Compared) -> str | None:
    """Raise if the observations differ. Return a doubt, in words, if the results cannot tell."""
    for what, ours, theirs in zip(_OBSERVED, _observed(a), _observed(b), strict=True):
        if ours != theirs:
            raise _incomparable(a, b, f"differ in their {what}: {ours} and {theirs}")
    ours, theirs = a.document.rows, b.document.rows
    if ours.used != theirs.used:
        cause = f"were fitted to different rows: {ours.used:,} and {theirs.used:,} of them"
        raise _incomparable(a, b, cause, _about_gaps(a, b))
    counts = [sorted(each.class_counts.values()) for each in (ours, theirs) if each.class_counts]
    if (counts[1:] and counts[0] != counts[1]) or _relabelled(ours.class_counts, theirs.class_counts):
        raise _incomparable(
            a, b, "were fitted to different rows: their classes' counts differ", _about_gaps(a, b)
        )
    if not math.isclose(ours.weight_sum, theirs.weight_sum, rel_tol=SUM_ROUNDING):
        raise _incomparable(a, b, "were fitted to different rows: their weights have different sums")
    if _ranges_differ(a.document, b.document):
        raise _incomparable(a, b, "were fitted to different rows: their responses differ", _about_gaps(a, b))
    if _left_out(a) != _left_out(b):
        raise _incomparable(a, b, "were fitted to different rows: max_influence left out different ones")
    if (doubt := _doubt(a, b)) is None or a.table is None or b.table is None:
        return doubt
    response = a.variables.formula.outcome.columns
    common = sorted({*a.variables.columns} & {*b.variables.columns})
    if _digest(a, common) == _digest(b, common):
        return None
    if _digest(a, response) != _digest(b, response):
        raise _incomparable(a, b, "were fitted to different rows: their responses differ", _about_gaps(a, b))
    return "their tables differ in a column that both use"


_OBSERVED = ("response", "kind of likelihood", "trials", "frequency_weights", "sampling_weights")


def _observed(fit: Compared) -> tuple[object, ...]:
    family, model, outcome = fit.model.family, fit.document.job.model, fit.variables.formula.outcome
    eta, one = np.zeros((family.predictors, 1)), np.ones(1)
    discrete = family.categorical or (family.below(eta, one) < family.distribution(eta, one)).item()
    response = outcome.columns[0] if outcome.plain else outcome.name
    kind = "probabilities" if discrete else "densities"
    return response, kind, model.trials, model.frequency_weights, model.sampling_weights


def _relabelled(ours: dict[str, int], theirs: dict[str, int]) -> bool:
    """Labels may differ in type, as 1 and 1.0 do, so only those that both have are matched."""
    return any(ours[label] != theirs[label] for label in ours.keys() & theirs.keys())


def _ranges_differ(*documents: Document) -> bool:
    """By histograms that hold every row. They catch a table whose response was edited between the fits."""
    ends = [(h.edges[0], h.edges[-1]) for d in documents if (h := d.histogram) and h.rows == d.rows.used]
    return len(ends) > 1 and not np.allclose(ends[0], ends[1], rtol=SINGLE_ROUNDING, atol=0)


def _left_out(fit: Compared) -> tuple[int, set[int]]:
    left_out = fit.document.left_out
    return (left_out.count, {row.position for row in left_out.rows}) if left_out else (0, set())


def _doubt(a: Compared, b: Compared) -> str | None:
    """The counts agree. Then the rows do, if one fit's are among the other's."""
    ours, theirs = a.document, b.document
    if ours.files and theirs.files:
        if ours.files.fingerprint != theirs.files.fingerprint:
            return "they read different files, or different versions of them"
    elif a.table is not None or b.table is not None or not ours.job.data.path:
        if a.table is None or a.table is not b.table:
            return "they were not given one and the same table"
    elif ours.job.data.path != theirs.job.data.path:
        return "they read different paths"
    if not alike(ours.job.data.filter, theirs.job.data.filter):
        return "they have different filters"
    if ours.job.data.csv != theirs.job.data.csv:
        return "they differ in data.csv"
    gaps, others = ours.rows.missing_by_column.keys(), theirs.rows.missing_by_column.keys()
    return None if gaps <= others or others <= gaps else "they dropped rows for gaps in different columns"


def _digest(fit: Compared, columns: Sequence[str]) -> int:
    """A sum of hashes of these columns' values, over the rows of the fit in any order."""
    import pandas as pd

    total, data, used = 0, fit.document.job.data, fit.variables.columns
    with open_source(fit.table, data.filter, **data.options()) as source:
        for batch in (batch for block in source.blocks for batch in block.batches(used, DIGEST_ROWS)):
            complete, frame = np.ones(batch.length, bool), pd.DataFrame()
            for gaps in map(batch.missing, used):
                complete &= True if gaps is None else ~gaps
            for name in columns:
                number = source.schema[name] in ("number", "boolean")
                frame[name] = batch.numbers(name).astype(float) if number else batch.arrow(name).to_pandas()
            total += int(pd.util.hash_pandas_object(frame[complete], index=False).to_numpy().sum())
    return total % 2**64


def _about_gaps(a: Compared, b: Compared) -> str:
    ours, theirs = (fit.document.rows.missing_by_column.keys() for fit in (a, b))
    if not (columns := sorted(ours ^ theirs)):
        return "Fit both to the same data, with the same filter."
    wanted = first_few([f"{quote(name)} == {quote(name)}" for name in columns], " and ")
    return f"Only one drops the rows that lack {first_few(columns)}. Give both the filter: {wanted}"


def _incomparable(
    a: Compared, b: Compared, cause: str, advice: str = "Make that the same in both."
) -> DataError:
    return DataError(
        f"Models {a.name} and {b.name} {cause}, so their likelihoods cannot be compared. {advice}"
    )
