"""Terms and their parts. A term is a product of parts: `np.log(x):g` has a numeric part and a factor."""

from dataclasses import dataclass
from functools import cached_property

from subfit.arrays import Label
from subfit.design.bases.base import Basis
from subfit.limits import MAX_TERM_PARTS, MAX_TERMS
from subfit_io.errors import JobError
from subfit_io.expressions.tree import Expression, columns_in, leaves


@dataclass(frozen=True)
class Order:
    """What a formula says of a factor's levels, with labels as typed."""

    levels: tuple[Label, ...] = ()
    base: Label | None = None
    place: int | None = None
    """The base's place among the levels, from 0, if `base` finds none."""
    ranked: bool = False


@dataclass(frozen=True)
class Part:
    name: str
    """As in the names of coefficients."""
    text: str
    """As in a formula."""
    expression: Expression
    factor: bool = False
    basis: Basis | None = None
    order: Order = Order()
    inner: str | None = None
    """The text inside a call such as `factor()`."""
    offset: bool = False
    """Whether its coefficient is fixed at 1."""

    @property
    def key(self) -> str:
        """What its labels are kept under: the column's name, or else the expression's text."""
        return self.expression if isinstance(self.expression, str) else self.inner or self.name

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(columns_in(self.expression)))

    @cached_property
    def numeric_columns(self) -> tuple[str, ...]:
        """Those that it reads as numbers, and not as labels, text or times."""
        found = () if self.factor and self.plain else leaves(self.expression)
        return tuple(dict.fromkeys(leaf for leaf in found if isinstance(leaf, str)))

    @property
    def plain(self) -> bool:
        """Whether this is a column as stored, with no arithmetic."""
        return isinstance(self.expression, str) and self.basis is None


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
