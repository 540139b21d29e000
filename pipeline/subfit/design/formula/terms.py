"""Terms and their parts. A term is a product of parts: `np.log(x):g` has a numeric part and a factor."""

import ast
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from subfit.arrays import Floats
from subfit.design.formula.expressions import Expression, columns_in, evaluate, show, translate
from subfit.design.formula.names import column_of, quote
from subfit.limits import MAX_TERM_PARTS, MAX_TERMS
from subfit_io.errors import JobError
from subfit_io.filter.comparison import parse_expression
from subfit_io.source import Kind

_MAX_DEGREE = 10


@dataclass(frozen=True)
class Spline:
    """A B-spline basis without its first function, which the intercept makes redundant."""

    breaks: tuple[float, ...]
    """The lower bound, the knots and the upper bound."""
    degree: int

    @property
    def width(self) -> int:
        return len(self.breaks) + self.degree - 2

    def basis(self, values: Floats, order: int = 0) -> Floats:
        """The basis or its derivative, (width, rows); NaN outside the bounds, and for the slope of steps."""
        from scipy.interpolate import BSpline

        knots = np.pad(self.breaks, self.degree, mode="edge")
        curves = BSpline(knots, np.eye(self.width + 1)[:, 1:], self.degree, extrapolate=False)
        return curves(values if order <= self.degree else values * np.nan, order).T


@dataclass(frozen=True)
class Part:
    name: str
    """As in the names of coefficients."""
    text: str
    """As in a formula."""
    expression: Expression
    factor: bool = False
    spline: Spline | None = None

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(columns_in(self.expression)))

    @property
    def plain(self) -> bool:
        """Whether this is a column as stored, with no arithmetic."""
        return isinstance(self.expression, str) and self.spline is None


@dataclass(frozen=True, eq=False)
class Term:
    """The intercept has no parts. `a:b` equals `b:a`."""

    parts: tuple[Part, ...]

    @property
    def name(self) -> str:
        return ":".join(part.name for part in self.parts) or "Intercept"

    @property
    def text(self) -> str:
        return ":".join(part.text for part in self.parts) or "1"

    def __mul__(self, other: "Term") -> "Term":
        return Term(tuple(dict.fromkeys(self.parts + other.parts)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Term) and set(self.parts) == set(other.parts)

    def __hash__(self) -> int:
        return hash(frozenset(self.parts))


INTERCEPT = Term(())


def read_part(code: str, schema: Mapping[str, Kind], factors: Collection[str]) -> Part:
    """The part for one piece of Python syntax whose columns are aliases."""
    node = parse_expression(code.strip())
    spline = None
    match node:
        case ast.Name(id=word):
            column = column_of(word, schema)
            return Part(column, quote(column), column, factor=schema[column] == "text" or column in factors)
        case ast.Call(ast.Name(id="C"), [ast.Name(id=word)], []):
            return Part(show(node), show(node), column_of(word, schema), factor=True)
        case ast.Call(ast.Name(id="C")):
            raise JobError(f"In {show(node)}, give C one column's name. Set its base level in model.factors.")
        case ast.Call(ast.Name(id="bs"), [argument, *_]):
            expression, spline = translate(argument, schema), _read_spline(node, schema)
        case _:
            expression = translate(node, schema)
    name = show(node)
    part = Part(name, name if isinstance(node, ast.Call) else f"{{{name}}}", expression, spline=spline)
    if not part.columns:
        raise JobError(f"The term {name} uses no column. Remove it: the intercept is the model's constant.")
    return part


def _read_spline(call: ast.Call, schema: Mapping[str, Kind]) -> Spline:
    def refusal(cause: str) -> JobError:
        return JobError(
            f"In {show(call)}, {cause}. Write it as bs(x, knots=[2, 5], lower_bound=0, upper_bound=10)."
        )

    def number(node: ast.expr) -> float:
        expression = translate(node, schema)
        for name in columns_in(expression):
            raise refusal(f"the knots, bounds and degree must be numbers, not the column {name!r}")
        return float(evaluate(expression, None))

    given = {keyword.arg: keyword.value for keyword in call.keywords}
    if "df" in given or len(call.args) > 1 or not {"lower_bound", "upper_bound"} <= given.keys():
        raise refusal("the knots and bounds would be learnt from the data, which are read in batches")
    if not given.keys() <= {"knots", "degree", "lower_bound", "upper_bound"}:
        raise refusal("only knots, degree, lower_bound and upper_bound can be set")
    knots = given.get("knots", ast.List([]))
    if not isinstance(knots, ast.List | ast.Tuple):
        raise refusal("knots must be a list")
    breaks = (number(given["lower_bound"]), *sorted(map(number, knots.elts)), number(given["upper_bound"]))
    if not all(-np.inf < left < right < np.inf for left, right in pairwise(breaks)):
        raise refusal("the knots must differ, and lie between a finite lower_bound and upper_bound")
    degree = number(given.get("degree", ast.Constant(3)))
    if degree not in range(_MAX_DEGREE + 1):
        raise refusal(f"degree must be a whole number from 0 to {_MAX_DEGREE}")
    return Spline(breaks, int(degree))


def check_size(terms: int, parts: int = 0) -> None:
    if parts > MAX_TERM_PARTS:
        raise JobError(
            f"The formula asks for an interaction of {parts:,} variables; the limit is {MAX_TERM_PARTS}. "
            "Keep to interactions of lower order."
        )
    if terms > MAX_TERMS + 1:
        raise JobError(
            f"The formula expands to more than {MAX_TERMS:,} terms, the limit. "
            "Name fewer columns or fewer interactions."
        )
