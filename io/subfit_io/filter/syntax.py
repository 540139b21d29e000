"""Turn a filter's text into a tree of comparisons. Python's parser reads it, and nothing ever runs it."""

import ast
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from uuid import UUID

import pyarrow as pa

from subfit_io.columns import kind_of
from subfit_io.errors import DataError, JobError, SubfitError, about
from subfit_io.expressions.aliases import alias, quote, show, unaliased, undotted
from subfit_io.expressions.comparison import parse_expression
from subfit_io.expressions.conditions import Constant, Pair, Test
from subfit_io.expressions.dates import is_time
from subfit_io.expressions.r_operators import PERCENT_OPERATORS, check_precedence
from subfit_io.expressions.translate import Translator
from subfit_io.expressions.tree import COMPARISONS, Apply, columns_in
from subfit_io.filter.tree import Filter, Leaf, Logic, Node, unrankable
from subfit_io.names import unknown_column
from subfit_io.source import Source
from subfit_io.types import Label

MAX_FILTER_LENGTH = 100_000
MAX_FILTER_DEPTH = 32

_TOKEN = re.compile(
    r"""(?P<text>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')
    | `(?P<quoted>(?:[^`]|``)+)`
    | (?P<date>\d{4}-\d\d-\d\d(?:[T ]\d\d:[\d:.]+(?:Z|[-+][\d:]+)?)?)
    | (?P<number>\.?\d[\w.]*)
    | (?P<function>[^\W\d][\w.]*+(?=\s*\()|np\.\w+)
    | (?P<word>[^\W\d]\w*)
    | (?P<space>\s+)
    | \# | &&? | \|\|? | \^ | !(?!=) | %in% | %/?%""",
    re.VERBOSE,
)
_RESPELT = {word: word for word in ("and", "or", "not", "in")} | {"true": "True", "false": "False"}
_RESPELT |= {"&": "and", "&&": "and", "|": "or", "||": "or", "!": "not", "^": "**", **PERCENT_OPERATORS}


@about("data", "filter")
def parse_filter(text: str | None, table: Source) -> Filter | None:
    if text is None or not text.strip():
        return None
    if len(text) > MAX_FILTER_LENGTH:
        raise JobError(f"data.filter is longer than the limit of {MAX_FILTER_LENGTH:,} characters.")
    kinds = {name: "null" if pa.types.is_null(t) else kind_of(t) for name, t in table.types.items()}
    reader = _Reader(kinds, time_columns(table), table)
    try:
        tree = _syntax(text)
        if any(token[0] in PERCENT_OPERATORS for token in _TOKEN.finditer(text)):
            check_precedence(tree)
        root = reader.node(tree, 0)
    except (SyntaxError, ValueError, RecursionError, MemoryError):  # the last two mean deep nesting
        raise JobError(
            "data.filter is not understood. It may compare columns, constants and arithmetic on them with "
            '==, !=, <, <=, >, >= and in [...], joined by and, or, not: id % 10 < 8 and origin != "EWR". '
            "Put text in quotes, and column names with spaces or dots in backticks."
        ) from None
    except SubfitError as error:
        raise (DataError if isinstance(error, DataError) else JobError)(_about_filter(error)) from None
    return Filter(root, tuple(reader.used), tuple(sorted(reader.by_rank)))


def equals(column: str, label: Label) -> str:
    """The filter that keeps the rows with this label."""
    return f"{f'`{column}`' if column.lower() in _RESPELT else quote(column)} == {label!r}"


def both(*filters: str | None) -> str | None:
    """The filter that keeps what each of these does."""
    given = [text for text in filters if text and text.strip()]
    return " and ".join(f"({text})" if len(given) > 1 else text for text in given) or None


def alike(*filters: str | None) -> bool:
    """Whether these valid filters differ at most in spelling, as in their spaces, brackets and quotes."""
    return len({ast.dump(_syntax(text)) if text and text.strip() else None for text in filters}) == 1


def time_columns(table: Source) -> Mapping[str, str | None]:
    """The columns of dates and times, stored as such or as text, each with its zone."""
    stored = {name: getattr(type_, "tz", None) for name, type_ in table.types.items() if is_time(type_)}
    return {**stored, **table.times}


def _syntax(text: str) -> ast.expr:
    return parse_expression(_TOKEN.sub(_python, text).strip())


def _about_filter(error: SubfitError) -> str:
    return str(error) if str(error).startswith("data.filter") else f"data.filter: {error}"


def _python(token: re.Match[str]) -> str:
    if token[0] == "#":
        raise SyntaxError
    if token[0].lower() in _RESPELT:
        return f" {_RESPELT[token[0].lower()]} "
    if name := token["quoted"] or token["word"]:
        return f" {alias(name.replace('``', '`'))} "
    if token["function"]:
        return undotted(token[0])
    return " " if token["space"] else repr(token[0]) if token["date"] else token[0]


@dataclass(frozen=True)
class _Reader(Translator):
    table: Source
    used: dict[str, None] = field(default_factory=dict)
    by_rank: set[str] = field(default_factory=set)
    mismatch = DataError

    def node(self, tree: ast.expr, depth: int) -> Node:
        if depth > MAX_FILTER_DEPTH:
            raise JobError(f"data.filter is nested deeper than the limit of {MAX_FILTER_DEPTH}.")
        match tree:
            case ast.BoolOp(op, values):
                parts = tuple(self.node(value, depth + 1) for value in values)
                return Logic("and" if isinstance(op, ast.And) else "or", parts)
            case ast.UnaryOp(ast.Not() | ast.Invert(), operand):
                return Logic("not", (self.node(operand, depth + 1),))
            case ast.Compare(left, ops, rights) if len(ops) > 1:
                links = zip([left, *rights], ops, rights, strict=False)
                return Logic("and", tuple(self.node(ast.Compare(a, [op], [b]), depth) for a, op, b in links))
            case ast.Compare(left, [ast.NotIn()], rights):
                return Logic("not", (self.node(ast.Compare(left, [ast.In()], rights), depth),))
            case ast.Call(ast.Name(id="I"), [argument], []):
                return self.node(argument, depth + 1)
        condition = self.condition(tree)
        if not any(True for _ in columns_in(condition)):
            raise JobError(f"{show(tree)} uses no column.")
        if isinstance(condition, Test | Pair) or (
            isinstance(condition, Apply) and condition.function in COMPARISONS
        ):
            return Leaf(condition)
        return Leaf(Apply("eq", (condition, True)))

    def column(self, node: ast.Name) -> str:
        if (name := unaliased(node.id)) not in self.kinds:
            raise DataError(f"{unknown_column(name, self.kinds)} Text needs quotes.")
        if self.holds(name) == "other":
            self.table.require([name])
            type_ = self.table.types[name]
            raise DataError(f"data.filter cannot compare {name!r}, of type {type_}. Use another column.")
        self.used[name] = None
        return name

    def ranked(self, column: str) -> bool:
        """A declared order counts, as it does in pandas and Polars."""
        declared = self.table.categorical.get(column)
        if not (declared and declared.ordered):
            return False
        if not declared.listed:
            raise unrankable(column, "the files do not keep the order of its categories")
        self.by_rank.add(column)
        return True

    def label(self, column: str, value: Label) -> Constant:
        if not isinstance(self.table.types[column], pa.UuidType):
            return super().label(column, value)
        with suppress(ValueError):
            return str(UUID(str(value)))
        raise DataError(f"data.filter compares {column!r} with {value!r}, which is not a UUID in quotes.")
