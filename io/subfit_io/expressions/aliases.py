"""Names that Python's parser cannot read.

A column may be called anything. So each name is first swapped for an alias that spells it in hexadecimal,
and swapped back in whatever users see. R's dotted names, such as `as.factor`, are treated likewise.
"""

import ast
import keyword
import re

_ALIAS = re.compile(r"\b_hex_((?:[0-9a-f]{2})*)_\b")
_DOTTED, _UNDOTTED = re.compile(r"\b(as|is|Boundary)\.(?=\w)"), re.compile(r"\b_(as|is|Boundary)_dot_")


def alias(column: str) -> str:
    return f"_hex_{column.encode(errors='surrogatepass').hex()}_"


def unaliased(word: str) -> str:
    """The column that an alias stands for. Any other word stands for itself."""
    match = _ALIAS.fullmatch(word)
    return bytes.fromhex(match[1]).decode(errors="replace") if match else word


def undotted(code: str) -> str:
    return _DOTTED.sub(r"_\1_dot_", code)


def without_aliases(text: str) -> str:
    return _ALIAS.sub(lambda match: quote(unaliased(match[0])), _UNDOTTED.sub(r"\1.", text))


def show(node: ast.AST) -> str:
    """The source of a syntax tree, with the standard spacing that coefficients are named by."""
    return without_aliases(ast.unparse(node))


def quote(column: str) -> str:
    """A column's name as a formula must write it."""
    if column.isidentifier() and not keyword.iskeyword(column):
        return column
    return "`" + column.replace("`", "``") + "`"
