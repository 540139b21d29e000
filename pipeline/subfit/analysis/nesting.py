"""Whether one model is a special case of another, so that their likelihood ratio is chi-squared.

It is decided from the formulas, and errs only towards "no". A design spans a sum of *products*, each of some
numeric parts and some factors' contrasts; the intercept is the empty one. Each product has a *scope*: how its
coefficients may differ between categories. A model lies in another if each of its products does, in its
scope.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from subfit.arrays import Floats, Label
from subfit.design.bases.base import Basis, Constants
from subfit.design.encoding.coding import Run
from subfit.design.encoding.design import Design
from subfit.design.formula.terms import Part
from subfit.document import Document
from subfit.families import FAMILIES
from subfit.numerics.linear import TIE, normalized
from subfit.numerics.model import Model
from subfit_io.expressions.tree import Apply, Expression, columns_in

POINTS = 25
"""Between two knots: more than any polynomial there has coefficients."""
_TERM_KEYS = {"formula", "factors", "shared", "extra_terms", "membership"}
_TERM_KEYS |= {"levels", "reference", "direction", "components"}
"""The keys of `model` in which nested models may differ."""
_SHARED = ("shared",)
"""In a scope, beside the labels of the categories that have a coefficient of their own."""
_MEMBERSHIP = frozenset([("membership",)])
"""The scope of a mixture's proportions."""


class _Piece(NamedTuple):
    """One part's columns, without its spelling, so that g and C(g) are one."""

    expression: Expression
    levels: tuple[Label, ...]
    """Of a factor, the base first."""
    basis: Basis | None
    constants: Constants


Product = frozenset[_Piece]
Scope = frozenset[object]


def why_not_nested(small: tuple[Document, Model], large: tuple[Document, Model]) -> str | None:
    """The reason, in words; or None if the first is a special case of the second."""
    (ours, model), (theirs, wider) = small, large
    settings, others = _settings(ours), _settings(theirs)
    if key := next((key for key in settings if settings[key] != others[key]), None):
        return f"they differ in model.{key} ({settings[key]} and {others[key]})"
    if model.family.predictors != wider.family.predictors:
        return "they have different numbers of components, for which the ratio is not chi-squared"
    if model.family.ordered and ours.design.classes != theirs.design.classes:
        return "they order the response's levels differently"
    if _free(model) != _free(wider) and ours.job.model.link not in (None, "logit"):
        return "they have different references, which under this link are different models"
    if _offsets(model) != _offsets(wider):
        return "they have different offsets"
    spanned, free = _products(wider), _free(wider)
    for each, (term, scope) in _products(model).items():
        # Against another reference, only the slope of a category that is neither reference stays what it was.
        kept = _free(model) == free or scope <= free - {_SHARED}
        if not _lies_in(each, scope if kept else free, spanned):
            held = _lies_in(each, frozenset(), spanned)
            return f"the larger {'has fewer separate slopes for' if held else 'lacks'} {term}"
    spanned = _membership_products(wider)
    for each, (term, scope) in _membership_products(model).items():
        if not _lies_in(each, scope, spanned):
            return f"the larger's membership lacks {term}"
    return None


def _settings(document: Document) -> dict[str, object]:
    """With the defaults of keys that are newer than the result."""
    model = document.job.model
    defaults = FAMILIES[model.family].keys
    return {key: value or defaults.get(key) for key, value in model if key not in _TERM_KEYS}


def _offsets(model: Model) -> set[Expression]:
    return {term.parts[0].expression for term in model.matrix.design.variables.formula.offsets}


def _owners(model: Model) -> dict[int, object]:
    classes = model.matrix.design.classes
    return {target: classes[target] if classes else target for target in model.family.targets.tolist()}


def _free(model: Model) -> Scope:
    return frozenset([_SHARED, *_owners(model).values()])


def _products(model: Model) -> dict[Product, tuple[str, Scope]]:
    """Each product that the design spans, with the term that brings it and its scope."""
    design, owners, free = model.matrix.design, _owners(model), _free(model)
    formula = design.variables.formula
    terms: dict[Product, str] = {frozenset(): "an intercept"} if formula.intercept else {}
    scopes: dict[Product, Scope] = defaultdict(frozenset, dict.fromkeys(terms, free))
    for run, categories in design.regression_runs.items():
        scope = frozenset([_SHARED]) if run.term in formula.shared else free
        if categories is not None:
            scope = frozenset(owners[number] for number in categories)
        for each in _spanned_by(run, design):
            terms.setdefault(each, run.term.name)
            scopes[each] |= scope
    # The shared slope is the sum of the categories' own, so all of these but one give that one too.
    return {each: (terms[each], free if len(free - scope) <= 1 else scope) for each, scope in scopes.items()}


def _membership_products(model: Model) -> dict[Product, tuple[str, Scope]]:
    design = model.matrix.design
    terms = {each: run.term.name for run in design.membership_runs for each in _spanned_by(run, design)}
    terms[frozenset()] = "an intercept"
    return {each: (term, _MEMBERSHIP) for each, term in terms.items()}


def _spanned_by(run: Run, design: Design) -> Iterator[Product]:
    """The indicators of all of a factor's levels span its contrasts and the constant."""
    return _multiplied(
        [
            [_piece(part, constants, design)] + [None] * (part.factor and not reduced)
            for part, reduced, constants in zip(run.parts, run.reduced, run.constants, strict=True)
        ]
    )


def _piece(part: Part, constants: Constants, design: Design) -> _Piece:
    return _Piece(
        part.expression, design.factor_levels[part.key] if part.factor else (), part.basis, constants
    )


def _multiplied(choices: list[list[_Piece | None]]) -> Iterator[Product]:
    return (frozenset(filter(None, choice)) for choice in product(*choices))


def _lies_in(each: Product, scope: Scope, spanned: dict[Product, tuple[str, Scope]]) -> bool:
    """Part by part: as it is, or inside a wider part together with the constant."""

    def held(needed: Product) -> bool:
        return needed in spanned and scope <= spanned[needed][1]

    if held(each):
        return True
    for wider in (wider for wider in spanned if len(wider) <= len(each) and held(wider)):
        choices: list[list[_Piece | None]] = []
        for piece in each:
            home = (
                piece if piece in wider else next((other for other in wider if _within(piece, other)), None)
            )
            choices.append([home] if home in (piece, None) else [home, None])
        homes = {choice[0] for choice in choices}
        if None not in homes and len(homes) == len(each) and all(map(held, _multiplied(choices))):
            return True
    return False


def _within(piece: _Piece, wider: _Piece) -> bool:
    """Whether its columns are combinations of the wider one's and the constant."""
    if wider.levels:  # a factor can be any function of what it is a factor of
        return piece.expression == wider.expression or {*columns_in(piece.expression)} == {wider.expression}
    power = 1
    match piece.expression:
        case Apply("power", (base, int(exponent))) if base == wider.expression and not piece.basis:
            power = exponent
        case expression if expression != wider.expression:
            return False
    if piece.levels or power < 1:
        return False
    # All are polynomials between their knots, so some points in each stretch settle it.
    grid = _grid(piece.constants, wider.constants)
    columns, span = _columns(piece, grid), _columns(wider, grid)
    both = np.isfinite(columns).all(axis=1) & np.isfinite(span).all(axis=1)
    if not both.any() or max(columns.shape[1], power) > span.shape[1]:
        return False
    columns, span = (normalized(each - each.mean(axis=0)) for each in (columns[both] ** power, span[both]))
    return bool(np.abs(columns - span @ np.linalg.lstsq(span, columns)[0]).max() <= TIE)


def _grid(*learnt: Constants) -> Floats:
    """Points between all the knots, and a little beyond the bounds."""
    breaks = [place for each in learnt for place in (*each.knots, *each.bounds, *each.centers)] or [0.0]
    reach = np.ptp(breaks) / 10 or max((each.scales[-1] for each in learnt if each.scales), default=1.0)
    ends = np.unique([min(breaks) - reach, *breaks, max(breaks) + reach])
    return np.linspace(ends[:-1], ends[1:], POINTS).ravel()


def _columns(piece: _Piece, values: Floats) -> Floats:
    """(values, width)."""
    if piece.basis is None:
        return values[:, None]
    piece.basis.fill(out := np.empty((piece.basis.width, len(values))), values, piece.constants)
    return out.T
