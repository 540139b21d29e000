"""Columns' names and quoted text inside a formula, put in forms that nothing later can misread."""

import re
from collections.abc import Collection

from subfit_io.errors import JobError
from subfit_io.expressions.aliases import alias, quote
from subfit_io.names import unknown_column

__all__ = ["quote", "sides", "with_aliases", "words"]

_TOKEN = re.compile(
    r"""
      (?P<text> "(?:[^"\\]|\\.)*" | '(?:[^'\\]|\\.)*' )
    | `(?P<quoted>(?:[^`]|``)*)`
    | Q\(\s* (?P<mark>["']) (?P<patsy>(?:(?!(?P=mark)).)*) (?P=mark) \s*\)
    | (?P<package> (?:splines|stats|base):: )
    | (?P<word>[\w.]++) (?! \s*\( | \s*=[^=] )    # neither a function nor the name of an argument
    | [\w.]+
    """,
    re.VERBOSE,
)
_PUNCTUATION = re.compile(r"\\\w|\\?([\\'\"])|(\W)")


def with_aliases(text: str, columns: Collection[str]) -> str:
    """Columns become aliases, and the spaces and punctuation in quoted text become escapes."""

    def swap(token: re.Match[str]) -> str:
        if token["package"]:
            return ""
        if token["text"]:
            return f"'{_PUNCTUATION.sub(_escaped, token['text'][1:-1])}'"
        if (name := _quoted(token)) is not None:
            return alias(_known(name, columns))
        word = token["word"]
        return alias(word) if word in columns and word.strip("0123456789.") else token[0]

    # Two aliases that touched, as for `a`b, would read as one unknown name.
    return _TOKEN.sub(lambda token: swap(token) + " " * bool(_TOKEN.match(text, token.end())), text)


def sides(text: str) -> list[str]:
    """The text before and after the first ~ that is outside names, quotes and brackets."""
    depth = 0
    for sign in re.finditer(r"[][(){}~]", _TOKEN.sub(lambda token: " " * len(token[0]), text)):
        if sign[0] == "~" and depth <= 0:
            return [text[: sign.start()], text[sign.end() :]]
        depth += (sign[0] in "([{") - (sign[0] in ")]}")
    return [text]


def words(text: str) -> set[str]:
    """Whatever in the text could be a column's name."""
    return {word for token in _TOKEN.finditer(text) if (word := token["word"] or _quoted(token))}


def _quoted(token: re.Match[str]) -> str | None:
    return token["patsy"] if token["quoted"] is None else token["quoted"].replace("``", "`")


def _escaped(found: re.Match[str]) -> str:
    sign = found[1] or found[2]
    return f"\\U{ord(sign):08x}" if sign else found[0]


def _known(name: str, columns: Collection[str]) -> str:
    if name not in columns:
        raise JobError(unknown_column(name, columns))
    return name
