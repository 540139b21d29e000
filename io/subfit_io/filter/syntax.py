"""Turn a filter's text into a tree of tests. Python's parser reads it, and nothing ever runs it."""

import ast
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo

import pyarrow as pa

from subfit_io.columns import kind_of
from subfit_io.errors import DataError, JobError
from subfit_io.filter.tree import Constant, Filter, Logic, Node, Pair, Test
from subfit_io.names import unknown_column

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


def parse_filter(text: str | None, types: Mapping[str, pa.DataType]) -> Filter | None:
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
        tree = ast.parse(_TOKEN.sub(python, text).strip(), mode="eval")
    except (SyntaxError, ValueError, RecursionError, MemoryError):  # the last two mean deep nesting
        raise _refusal() from None
    reader = _Reader({f"_{number}": name for name, number in names.items()}, types)
    return Filter(reader.node(tree.body, 0), tuple(names))


@dataclass(frozen=True)
class _Reader:
    """The allow-list: any syntax that these methods do not match is refused."""

    names: Mapping[str, str]
    types: Mapping[str, pa.DataType]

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
            return Test(column, comparison, (self.constant(right, column),))
        other = self.column(right)
        if self.holds(column) != self.holds(other):
            raise DataError(f"data.filter compares {column!r} with {other!r}, which is of another type.")
        return Pair(column, comparison, other)

    def column(self, tree: ast.expr) -> str:
        if not isinstance(tree, ast.Name) or tree.id not in self.names:
            raise _refusal()
        if (name := self.names[tree.id]) not in self.types:
            raise DataError(f"data.filter: {unknown_column(name, self.types)} Text needs quotes.")
        return name

    def holds(self, column: str) -> str:
        type_ = self.types[column]
        if pa.types.is_date(type_) or pa.types.is_timestamp(type_):
            return "time"
        if kind_of(type_) == "other":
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
        holds, type_ = self.holds(column), self.types[column]
        match holds, value:
            case ("number", int() | float()) | ("text", str()) | ("boolean", 0 | 1):
                return value
            case "time", str(text) if moment := _moment(text, type_):
                return moment
        if pa.types.is_null(type_):
            return value
        raise DataError(f"data.filter compares {column!r} with {value!r}, but it holds {_WANTED[holds]}.")


def _moment(text: str, type_: pa.DataType) -> datetime | None:
    """An ISO date or time. With no offset of its own, it is on the column's clock."""
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return None
    zone: tzinfo = pa.lib.string_to_tzinfo(type_.tz) if getattr(type_, "tz", None) else UTC
    if moment.tzinfo:
        return moment
    # Arrow gives a pytz zone where pytz is installed, and those go wrong under `replace`.
    local: datetime = zone.localize(moment) if hasattr(zone, "localize") else moment.replace(tzinfo=zone)
    return local
