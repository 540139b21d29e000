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

from subfit.arrays import Label
from subfit.design.encoding.design import Design
from subfit.design.formula.terms import Part
from subfit.document import Document
from subfit.families import FAMILIES
from subfit.numerics.linear import TIE
from subfit.numerics.model import Model

_TERM_KEYS = {"formula", "factors", "shared", "extra_terms", "levels", "reference", "direction", "components"}
"""The keys of `model` in which nested models may differ."""
_SHARED = ("shared",)
"""In a scope, beside the labels of the categories that have a coefficient of their own."""


class _Basis(NamedTuple):
    """One part's columns."""

    part: Part
    levels: tuple[Label, ...]
    """Of a factor, the base first."""


Product = frozenset[_Basis]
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
    spanned, free = _products(wider), _free(wider)
    for each, (term, scope) in _products(model).items():
        # Against another reference, only the slope of a category that is neither reference stays what it was.
        kept = _free(model) == free or scope <= free - {_SHARED}
        if not _lies_in(each, scope if kept else free, spanned):
            held = _lies_in(each, frozenset(), spanned)
            return f"the larger {'has fewer separate slopes for' if held else 'lacks'} {term}"
    return None


def _settings(document: Document) -> dict[str, object]:
    """With the defaults of keys that are newer than the result."""
    model = document.job.model
    defaults = FAMILIES[model.family].keys
    return {key: value or defaults.get(key) for key, value in model if key not in _TERM_KEYS}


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
    for run, categories in design._runs.items():
        scope = frozenset([_SHARED]) if run.term in formula.shared else free
        if categories is not None:
            scope = frozenset(owners[number] for number in categories)
        # The indicators of all of a factor's levels span its contrasts and the constant.
        choices = [
            [_basis(part, design)] + [None] * (part.factor and not reduced)
            for part, reduced in zip(run.parts, run.reduced, strict=True)
        ]
        for each in _multiplied(choices):
            terms.setdefault(each, run.term.name)
            scopes[each] |= scope
    # The shared slope is the sum of the categories' own, so all of these but one give that one too.
    return {each: (terms[each], free if len(free - scope) <= 1 else scope) for each, scope in scopes.items()}


def _basis(part: Part, design: Design) -> _Basis:
    """Without its spelling, so that g and C(g) are one."""
    bare = Part("", "", part.expression, part.factor, part.spline)
    return _Basis(bare, design.factor_levels[part.columns[0]] if part.factor else ())


def _multiplied(choices: list[list[_Basis | None]]) -> Iterator[Product]:
    return (frozenset(filter(None, choice)) for choice in product(*choices))


def _lies_in(each: Product, scope: Scope, spanned: dict[Product, tuple[str, Scope]]) -> bool:
    """Part by part: as it is, or inside a wider part together with the constant."""

    def held(needed: Product) -> bool:
        return needed in spanned and scope <= spanned[needed][1]

    if held(each):
        return True
    for wider in (wider for wider in spanned if len(wider) <= len(each) and held(wider)):
        choices: list[list[_Basis | None]] = []
        for basis in each:
            home = basis if basis in wider else next((b for b in wider if _within(basis, b)), None)
            choices.append([home] if home in (basis, None) else [home, None])
        homes = {choice[0] for choice in choices}
        if None not in homes and len(homes) == len(each) and all(map(held, _multiplied(choices))):
            return True
    return False


def _within(basis: _Basis, wider: _Basis) -> bool:
    """Whether its columns are combinations of the wider one's and the constant."""
    part, other = basis.part, wider.part
    if other.factor:
        # A factor can be any function of what it is a factor of.
        return part.expression == other.expression or (other.plain and part.columns == other.columns)
    if part.factor or part.expression != other.expression or other.spline is None:
        return False
    breaks = np.union1d(other.spline.breaks, part.spline.breaks if part.spline else ())
    grid = np.unique(np.linspace(breaks[:-1], breaks[1:], 25))
    columns = part.spline.basis(grid) if part.spline else (grid[None] - grid.mean())
    span = np.vstack([np.ones_like(grid), other.spline.basis(grid)])
    both = np.isfinite(columns).all(axis=0) & np.isfinite(span).all(axis=0)
    columns, span = columns[:, both].T, span[:, both].T
    left = columns - span @ np.linalg.lstsq(span, columns)[0]
    return bool(both.any() and np.abs(left).max() <= TIE * np.abs(columns).max())
