"""Column names inside formula text.

A column may be called anything, which Python's parser does not allow. So each name is first swapped for an
alias that spells it in hexadecimal, and swapped back in whatever users see.
"""

import keyword
import re
from collections.abc import Collection

from subfit_io.errors import JobError
from subfit_io.names import unknown_column

ALIAS = re.compile(r"\b_hex_((?:[0-9a-f]{2})*)_\b")
_TOKEN = re.compile(
    r"""
      "[^"]*" | '[^']*'
    | `(?P<quoted>(?:[^`]|``)*)`
    | (?P<word>[\w.]++) (?! \s*\( | \s*=[^=] )    # neither a function nor the name of an argument
    | [\w.]+
    """,
    re.VERBOSE,
)


def alias(column: str) -> str:
    return f"_hex_{column.encode().hex()}_"


def column_of(word: str, columns: Collection[str]) -> str:
    """The column that an alias stands for. Any other word is an unknown column."""
    if match := ALIAS.fullmatch(word):
        word = bytes.fromhex(match[1]).decode(errors="replace")
    return _known(word, columns)


def with_aliases(text: str, columns: Collection[str]) -> str:
    def swap(token: re.Match[str]) -> str:
        if token["quoted"] is not None:
            return alias(_known(token["quoted"].replace("``", "`"), columns))
        word = token["word"]
        return alias(word) if word in columns and word.strip("0123456789.") else token[0]

    # Two aliases that touched, as for `a`b, would read as one unknown name.
    return _TOKEN.sub(lambda token: swap(token) + " " * bool(_TOKEN.match(text, token.end())), text)


def words(text: str) -> set[str]:
    """Whatever in the text could be a column's name."""
    found = (token["word"] or token["quoted"] for token in _TOKEN.finditer(text))
    return {word.replace("``", "`") for word in found if word}


def without_aliases(text: str) -> str:
    return ALIAS.sub(lambda match: quote(bytes.fromhex(match[1]).decode(errors="replace")), text)


def quote(column: str) -> str:
    """A column's name as a formula must write it."""
    if column.isidentifier() and not keyword.iskeyword(column):
        return column
    return "`" + column.replace("`", "``") + "`"


def _known(name: str, columns: Collection[str]) -> str:
    if name not in columns:
        raise JobError(unknown_column(name, columns))
    return name
