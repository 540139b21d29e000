"""Numbers and tables as plain text."""

from collections.abc import Sequence

Table = Sequence[Sequence[str]]
"""Rows of cells, the header first."""


def align(table: Table, text_columns: int) -> str:
    """Pad the first `text_columns` to the left and the others to the right."""
    rows = [[printable(cell) for cell in row] for row in table]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(
        "  ".join(
            cell.ljust(widths[i]) if i < text_columns else cell.rjust(widths[i]) for i, cell in enumerate(row)
        ).rstrip()
        for row in rows
    )


def printable(text: str) -> str:
    """Spell out control characters, so that a label cannot steer the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def first_few(items: Sequence[str], separator: str = ", ", most: int = 10) -> str:
    return separator.join([*items[:most], *["..."] * (len(items) > most)])


def number(value: float | None, style: str = "#.5g") -> str:
    return "" if value is None else format(value, style).rstrip(".")
