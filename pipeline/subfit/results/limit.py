"""A limiting model, written up: its record in the result, and the warning that names its causes."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from subfit.arrays import Floats, Ints, Mask
from subfit.design.encoding.design import Design
from subfit.design.encoding.rows import Rows
from subfit.document import Combination, Limit, Replacement
from subfit.estimators.fit import Fit
from subfit.numerics.limit import LimitingModel
from subfit.numerics.matrix import Matrix
from subfit.numerics.sampling import Sample
from subfit.text import first_few

Grouping = tuple[list[str], Ints]
"""The name of each level, and each row's level."""


def record_limit(fit: Fit, covariance: Floats) -> Limit | None:
    model = fit.model
    if not isinstance(model, LimitingModel):
        return None
    (changed, recipes), noise = model.matrix.recipes, np.broadcast_to(model.matrix.noise, model.matrix.width)
    replaced = zip(model.matrix.design.dense[changed].tolist(), _combinations(recipes), strict=True)
    return Limit(
        columns=[Replacement(column=k, rounding=noise[k], **vars(recipe)) for k, recipe in replaced],
        point=(fit.theta * model.family.coefficient_scale).tolist(),
        null_space=_combinations(model.null_space.T * model.family.coefficient_scale),
        directions=_combinations(model.directions.T * model.family.coefficient_scale),
        covariance=covariance[fit.inference.separated].tolist(),
    )


def _combinations(vectors: Floats) -> list[Combination]:
    return [Combination(index=np.flatnonzero(v).tolist(), value=v[v != 0].tolist()) for v in vectors]


def separation_causes(fit: Fit) -> str:
    """The levels in which some class is impossible, and the classes that other predictors rule out."""
    model, rows = fit.model, Sample.join(fit.witnesses).rows
    design = model.matrix.design
    each = np.arange(len(design.classes))
    even = model.family.start(each, np.ones(len(each)), 0)  # so that only the limit can give a zero
    assert even is not None
    impossible = model.outcomes(np.repeat(even[:, None], len(rows), axis=1), rows) == 0
    unexplained, causes, response = impossible.copy(), [], design.variables.formula.response

    def never_is(classes: Mask) -> str:
        labels = [str(design.classes[number]) for number in np.flatnonzero(classes)]
        return f"{response} is never {first_few(labels, ' or ')}"

    for names, level in _groupings(design, model.matrix.original(rows)):
        for number in np.unique(level[unexplained.any(axis=0)]):
            never = impossible[:, level == number].all(axis=1)
            if unexplained[np.ix_(never, level == number)].any():
                causes.append(f"{never_is(never)} where {names[number]}")
                unexplained[np.ix_(never, level == number)] = False
    certain = []
    for number in np.flatnonzero(unexplained.any(axis=1)):
        own = rows.response == number
        if impossible[number, ~own].all() and (impossible[:, own].sum(axis=0) == len(impossible) - 1).all():
            certain.append(str(design.classes[number]))
            unexplained[number], unexplained[:, own] = False, False
    if certain:
        causes.append(f"they tell without error whether {response} is {first_few(certain, ' or ')}")
    if unexplained.any():
        causes.append(f"{never_is(unexplained.any(axis=1))} for some combinations of their values")
    return first_few(causes, "; ")


def _groupings(design: Design, rows: Rows) -> Iterator[Grouping]:
    """Each factor and 0/1 column that has a term of its own, and then each interaction of those."""
    rows, single = replace(rows, dense=rows.dense.round(6)), {}
    formula, matrix = design.variables.formula, Matrix(design)
    terms = dict.fromkeys(term for group in (formula.terms, *formula.extra_terms.values()) for term in group)
    for term in terms:
        (part, *others), own = term.parts, [column.term == term.name for column in design.columns]
        if others or part.spline:
            continue
        labels = design.factor_levels[part.columns[0]] if part.factor else (0, 1)
        level = matrix.times((np.cumsum(own) * own)[None] * 1.0, rows)[0] - (sum(own) == len(labels))
        if np.isin(level, range(len(labels))).all():
            name = part.columns[0] if part.factor else part.name
            single[part] = [f"{name} is {label}" for label in labels], level.astype(np.intp)
    yield from single.values()
    for term in terms:
        if len(term.parts) > 1 and all(part in single for part in term.parts):
            names, levels = zip(*(single[part] for part in term.parts), strict=True)
            cells = [" and ".join(cell) for cell in product(*names)]
            yield cells, np.asarray(np.ravel_multi_index(levels, tuple(map(len, names))))
