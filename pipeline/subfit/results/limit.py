"""Why the data are separated, in words."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

from subfit.arrays import Ints, Mask
from subfit.design.encoding.design import Design
from subfit.design.encoding.rows import Rows
from subfit.estimators.fit import Fit
from subfit.estimators.reading import Encoded, over_encoded
from subfit.execution.driver import Steps, read
from subfit.numerics.matrix import Matrix
from subfit.numerics.model import Model
from subfit.numerics.sampling import Sample
from subfit.text import first_few

Grouping = tuple[list[str], Ints]
"""The name of each level, and each row's level: -1 for a number other than 0 and 1."""
NUMBERS = "0", "above 0"
"""The classes into which a numeric response falls."""


def separation_causes(fit: Fit) -> Steps[str]:
    """The levels in which some class is impossible, and the classes that other predictors rule out."""
    model, problem, rows = fit.model, fit.problem, Sample.join(fit.witnesses).rows
    if not problem.resident:
        search = over_encoded(model, "separation", partial(_in_batch, model))
        exceptions = yield from read(replace(search, combine=partial(_in_both, model)))
        rows = Rows.join([rows, exceptions])
    design, rows = model.matrix.design, _classed(model, rows)
    impossible, outcomes = _impossible(model, rows), design.classes or NUMBERS
    unexplained, causes, response = impossible.copy(), [], design.variables.formula.response

    def never_is(classes: Mask, separator: str = " or ") -> str:
        labels = [str(outcomes[number]) for number in np.flatnonzero(classes)]
        return f"{response} is never {first_few(labels, separator)}"

    for names, level in _groupings(design, model.matrix.original(rows)):
        for number in np.unique(level[unexplained.any(axis=0)]) if level.min() >= 0 else ():
            never = np.asarray(impossible[:, level == number].all(axis=1))
            if unexplained[np.ix_(never, level == number)].any():
                causes.append(f"{never_is(never)} where {names[number]}")
                unexplained[np.ix_(never, level == number)] = False
    certain, told = [], _told(impossible).all(axis=1)
    for number in np.flatnonzero(unexplained.any(axis=1) & told):
        certain.append(str(outcomes[number]))
        unexplained[number], unexplained[:, rows.response == number] = False, False
    if certain and told.all():
        causes.append(f"they tell every row's {response} without error")
    elif certain:
        causes.append(
            f"they tell without error whether {response} is {first_few(certain, ', whether it is ')}"
        )
    if unexplained.any():
        rest = never_is(np.asarray(unexplained.any(axis=1)), ", or never ")
        causes.append(f"for some combinations of their values {rest}")
    return first_few(causes, "; ")


def _classed(model: Model, rows: Rows) -> Rows:
    return rows if model.family.categorical else replace(rows, response=(rows.response > 0) * 1)


def _impossible(model: Model, rows: Rows) -> Mask:
    """(classes, n). Never a row's own class, even if the fit left that row out."""
    each = np.arange(len(model.matrix.design.classes or NUMBERS))
    even = model.family.start(each, np.ones(len(each)), 0)  # so that only the limit can give a zero
    assert even is not None
    shares = model.outcomes(np.repeat(even[:, None], len(rows), axis=1), rows)
    if not model.family.categorical:  # a mean of 1/2, or its limit
        shares = np.vstack([1 - shares, shares])
    return np.asarray((shares <= 0) & (rows.response != each[:, None]))


def _told(impossible: Mask) -> Mask:
    """(classes, n): whether the limit says for certain if the row is of that class."""
    return np.asarray(impossible | (impossible.sum(axis=0) == len(impossible) - 1))


def _exceptions(model: Model, rows: Rows) -> Rows:
    """A few rows, of which no cause can be stated that is false of the others."""
    rows = _classed(model, rows)
    impossible, chosen = _impossible(model, rows), np.zeros(len(rows), bool)
    groupings = _groupings(model.matrix.design, model.matrix.original(rows))
    for level in (rows.response, *(level for _, level in groupings)):
        chosen[_one_of_each(2 * (level + 1) + impossible)] = True
    chosen[_one_of_each(_told(impossible) * 1)] = True
    return rows[chosen]


def _one_of_each(keys: Ints) -> Ints:
    """For each row of `keys`, a place of each number in it."""
    places = np.full((len(keys), keys.max(initial=0) + 1), -1)
    np.put_along_axis(places, keys, np.arange(keys.shape[1]), axis=1)
    return places[places >= 0]


def _in_batch(model: Model, encoded: Encoded) -> Rows:
    return _exceptions(model, encoded.rows)


def _in_both(model: Model, left: Rows, right: Rows) -> Rows:
    return _exceptions(model, Rows.join([left, right]))


def _groupings(design: Design, rows: Rows) -> Iterator[Grouping]:
    """Each factor and number that has a term of its own, and then each interaction of those."""
    rows, single = replace(rows, dense=rows.dense.round(6)), {}
    formula, matrix = design.variables.formula, Matrix(design)
    terms = dict.fromkeys(term for group in (formula.terms, *formula.extra_terms.values()) for term in group)
    for term in terms:
        (part, *others), own = term.parts, [column.term == term.name for column in design.columns]
        if others or part.basis:
            continue
        labels = design.factor_levels[part.key] if part.factor else (0, 1)
        level = matrix.times((np.cumsum(own) * own)[None] * 1.0, rows)[0] - (sum(own) == len(labels))
        level = np.where((level == level.round()) & (level >= 0) & (level < len(labels)), level, -1)
        name = part.key if part.factor else part.name
        single[part] = [f"{name} is {label}" for label in labels], level.astype(np.intp)
    yield from single.values()
    for term in terms:
        if len(term.parts) > 1 and all(part in single for part in term.parts):
            names, levels = zip(*(single[part] for part in term.parts), strict=True)
            cells = [" and ".join(cell) for cell in product(*names)]
            cell = np.ravel_multi_index(levels, tuple(map(len, names)), mode="clip")
            yield cells, np.where(np.min(levels, axis=0) < 0, -1, cell)
