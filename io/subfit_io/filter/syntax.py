"""Turn a filter's text into a tree of tests. Python's parser reads it, and nothing ever runs it."""

import ast
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from uuid import UUID

import pyarrow as pa

from subfit_io.columns import kind_of
from subfit_io.errors import DataError, JobError, about
from subfit_io.filter.comparison import parse_expression
from subfit_io.filter.times import localized, read_time
from subfit_io.filter.tree import Constant, Filter, Logic, Node, Pair, Test, unrankable
from subfit_io.names import unknown_column
from subfit_io.source import Source

MAX_FILTER_LENGTH = 100_000
MAX_FILTER_DEPTH = 32

_TOKEN = re.compile(
    r"""(?P<text>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')
    | `(?P<quoted>[^`]+)`
    | (?P<date>\d{4}-\d\d-\d\d(?:[T ]\d\d:[\d:.]+(?:Z|[-+][\d:]+)?)?)
    | (?P<number>\.?\d[\w.]*)
    | (?P<word>[^\W\d]\w*)
    | (?P<space>\s+)
    | (?P<comment>\#)""",
    re.VERBOSE,
)
_KEYWORDS = {"and": "and", "or": "or", "not": "not", "in": "in", "true": "True", "false": "False"}
_COMPARISONS = {ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"}
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
_WANTED = {
    "number": "numbers: compare it with a number",
    "boolean": "Booleans: compare it with true or false",
    "text": "text: compare it with text in quotes",
    "time": 'dates or times: compare it with an ISO date such as "2024-01-31"',
}


def _refusal() -> JobError:
    return JobError(
        "data.filter is not understood. It may compare columns and constants with ==, !=, <, <=, >, >= and "
        'in [...], joined by and, or, not: month <= 6 and origin != "EWR". Put text in quotes, and column '
        "names with spaces or dots in backticks."
    )


@about("data", "filter")
def parse_filter(text: str | None, table: Source) -> Filter | None:
    if text is None or not text.strip():
        return None
    if len(text) > MAX_FILTER_LENGTH:
        raise JobError(f"data.filter is longer than the limit of {MAX_FILTER_LENGTH:,} characters.")
    names: dict[str, int] = {}

    def python(token: re.Match[str]) -> str:
        """Every name becomes a number, since Python would reserve some and respell others."""
        if token["comment"]:
            raise _refusal()
        if token["word"] and token["word"].lower() in _KEYWORDS:
            return _KEYWORDS[token["word"].lower()]
        if name := token["quoted"] or token["word"]:
            return f" _{names.setdefault(name, len(names))} "
        return " " if token["space"] else repr(token[0]) if token["date"] else token[0]

    try:
        tree = parse_expression(_TOKEN.sub(python, text).strip())
    except (SyntaxError, ValueError, RecursionError, MemoryError):  # the last two mean deep nesting
        raise _refusal() from None
    reader = _Reader({f"_{number}": name for name, number in names.items()}, table)
    root = reader.node(tree, 0)
    return Filter(root, tuple(names), tuple(sorted(reader.by_rank)))


@dataclass(frozen=True)
class _Reader:
    """The allow-list: any syntax that these methods do not match is refused."""

    names: Mapping[str, str]
    table: Source
    by_rank: set[str] = field(default_factory=set)

    def node(self, tree: ast.expr, depth: int) -> Node:
        if depth > MAX_FILTER_DEPTH:
            raise JobError(f"data.filter is nested deeper than the limit of {MAX_FILTER_DEPTH}.")
        match tree:
            case ast.BoolOp(op, values):
                parts = tuple(self.node(value, depth + 1) for value in values)
                return Logic("and" if isinstance(op, ast.And) else "or", parts)
            case ast.UnaryOp(ast.Not(), operand):
                return Logic("not", (self.node(operand, depth + 1),))
            case ast.Compare(left, ops, rights):
                return Logic("and", tuple(map(self.comparison, [left, *rights], ops, rights)))
            case ast.Name() if self.holds(self.column(tree)) == "boolean":
                return Test(self.column(tree), "eq", (True,))
        raise _refusal()

    def comparison(self, left: ast.expr, op: ast.cmpop, right: ast.expr) -> Node:
        if isinstance(op, ast.In | ast.NotIn) and isinstance(right, ast.List | ast.Tuple):
            column = self.column(left)
            test = Test(column, "eq", tuple(self.constant(item, column) for item in right.elts))
            return test if isinstance(op, ast.In) else Logic("not", (test,))
        if (comparison := _COMPARISONS.get(type(op))) is None:
            raise _refusal()
        if not isinstance(left, ast.Name):
            left, comparison, right = right, _MIRRORED.get(comparison, comparison), left
        column = self.column(left)
        if not isinstance(right, ast.Name):
            return Test(column, comparison, (self.constant(right, column),), self.ranked(column, comparison))
        other = self.column(right)
        if self.holds(column) != self.holds(other):
            raise DataError(f"data.filter compares {column!r} with {other!r}, which is of another type.")
        if self.ranked(column, comparison) or self.ranked(other, comparison):
            raise DataError(
                f"data.filter cannot rank {column!r} against {other!r}. Compare each with a category."
            )
        return Pair(column, comparison, other, self.holds(column))

    def ranked(self, column: str, comparison: str) -> bool:
        """Whether the comparison goes by a declared order, as it does in pandas and Polars."""
        declared = self.table.categorical.get(column)
        if not (declared and declared.ordered and comparison in _MIRRORED and self.holds(column) == "text"):
            return False
        if not declared.listed:
            raise unrankable(column, "the files do not keep the order of its categories")
        self.by_rank.add(column)
        return True

    def column(self, tree: ast.expr) -> str:
        if not isinstance(tree, ast.Name) or tree.id not in self.names:
            raise _refusal()
        if (name := self.names[tree.id]) not in self.table.types:
            raise DataError(f"data.filter: {unknown_column(name, self.table.types)} Text needs quotes.")
        return name

    def holds(self, column: str) -> str:
        type_ = self.table.types[column]
        if column in self.table.times or pa.types.is_date(type_) or pa.types.is_timestamp(type_):
            return "time"
        if kind_of(type_) == "other":
            self.table.require([column])
            raise DataError(f"data.filter cannot compare {column!r}, of type {type_}. Use another column.")
        return kind_of(type_)

    def constant(self, tree: ast.expr, column: str) -> Constant:
        value: str | float
        match tree:
            case ast.Constant(str() | int() | float() as written):
                value = written
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, ast.Constant(int() | float() as size)):
                value = -size if isinstance(sign, ast.USub) else size
            case _:
                raise _refusal()
        if isinstance(value, int) and abs(value) > sys.float_info.max:
            raise _refusal()
        holds, type_ = self.holds(column), self.table.types[column]
        if isinstance(type_, pa.UuidType):
            with suppress(ValueError):
                return str(UUID(str(value)))
            raise DataError(f"data.filter compares {column!r} with {value!r}, which is not a UUID in quotes.")
        match holds, value:
            case ("number", int() | float()) | ("text", str()) | ("boolean", 0 | 1):
                return value
            case "time", str(text) if moment := read_time(text):
                zone = self.table.times.get(column)
                return localized(moment, zone) if zone else moment
        if pa.types.is_null(type_):
            return value
        raise DataError(f"data.filter compares {column!r} with {value!r}, but it holds {_WANTED[holds]}.")
