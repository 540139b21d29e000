"""Numbers and tables as plain text."""

from collections.abc import Sequence
from html import escape
from unicodedata import combining, east_asian_width

Table = Sequence[Sequence[str]]
"""Rows of cells, the header first."""


class Shown(str):
    """A string that a prompt or a notebook shows as it would be printed."""

    def __repr__(self) -> str:
        return str(self)


def align(table: Table, text_columns: int) -> str:
    """Pad the first `text_columns` to the left and the others to the right."""
    rows = [[printable(cell) for cell in row] for row in table]
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])

    def padded(column: int, cell: str) -> str:
        space = " " * (widths[column] - _width(cell))
        return cell + space if column < text_columns else space + cell

    return "\n".join("  ".join(padded(*each) for each in enumerate(row)).rstrip() for row in rows)


def _width(text: str) -> int:
    """In a terminal's cells: two for an ideograph, and none for an accent."""
    return sum(1 + (east_asian_width(c) in ("W", "F")) for c in text if not combining(c))


def html_table(table: Table, text_columns: int) -> str:
    """What `align` shows, as HTML."""

    def line(tag: str, row: Sequence[str]) -> str:
        sides = ["left"] * text_columns + ["right"] * (len(row) - text_columns)
        cells = (
            f'<{tag} style="text-align:{s}">{escape(c)}</{tag}>' for s, c in zip(sides, row, strict=True)
        )
        return f"<tr>{''.join(cells)}</tr>"

    body = "".join(line("td", row) for row in table[1:])
    return f"<table><thead>{line('th', table[0])}</thead><tbody>{body}</tbody></table>"


def printable(text: str) -> str:
    """Spell out control characters, so that a label cannot steer the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def first_few(items: Sequence[str], separator: str = ", ", most: int = 10) -> str:
    return separator.join([*items[:most], *["..."] * (len(items) > most)])


def number(value: float | None, style: str = "#.5g") -> str:
    return "" if value is None else format(value, style).rstrip(".")


def p_text(p_value: float | None) -> str:
    return "<0.001" if p_value is not None and p_value < 0.001 else number(p_value, ".3f")
