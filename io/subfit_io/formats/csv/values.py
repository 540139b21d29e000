"""From one segment's cells of a column to its values. Every cell has a say in the type."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from subfit_io.columns import arrow, strings, unpack
from subfit_io.formats.csv.settings import Settings

TIMES = (pa.date32(), *(pa.timestamp(unit, zone) for unit in ("us", "ns") for zone in (None, "UTC")))
_TRIAL = 16  # cells on which a type is tried first, since a cast that fails is slow
_MANY_WORDS = 1_000  # a column that starts with so many different words is text, and not worth a dictionary
_SWAP_MARKS = bytes.maketrans(b",.", b".,")
_NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf|infinity)$"
_LIKE_A_NUMBER = (
    r"(?i)^[-+\x{2212}(]?\p{Sc}?\s?[-\x{2212}]?"
    r"((\p{Nd}+|\d{1,3}([,.]\d\d)*([,.'_\x{2019}\p{Zs}]\d{3})+)([.,]\p{Nd}*)?|[.,]\d+|nan|inf|infinity)"
    r"(e[-+]?\d+)?\p{Zs}?[%\p{Sc}]?[-)]?$"
)
"""As people write them too: 1,5 and 1,234.5 and $12 and (3) and 40%."""
_WITH_A_UNIT = r"^[<>~'=\"\x{2264}\x{2265}]{0,2} ?[-+]?\d[\d.,]* ?\D{0,10}$"
_MANY_AMOUNTS = 20  # fewer, such as "3 months" and "6 months", are a likely factor
_ISO_SPELLINGS = {r"^(\d{4})/(\d\d)/": r"\1-\2-", " UTC$": "Z"}
_LIKE_A_DATE = (
    r"(?i)^(\d{1,4}[-/.]\d\d?[-/.]\d{1,4}"
    r"|(\d\d?\.?[- ]?)?(jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)[a-z]*\.?[- ]?(\d\d?,? )?(\d\d){1,2})"
    r"([ T,].*)?$"
)


@dataclass(frozen=True)
class Census:
    """What the cells were."""

    type: pa.DataType
    numbers: int = 0
    """Cells that are like a number."""
    words: int = 0
    """Other cells with a value."""
    distinct_numbers: int = 0
    """At most."""
    distinct_words: int = 0
    odd: tuple[int, str] | None = None
    """The first cell, with its row, that keeps this from being a column of numbers."""
    code: str | None = None
    """A cell of digits that a number would not keep, for its leading zero or its length."""
    date: str | None = None
    """A cell that is like a date, in a column of text."""
    amount: str | None = None
    """A cell such as 5 kg, in a column of text that has many like it."""
    shifted: bool = False
    """Whether its times had offsets from UTC."""
    grouped: bool = False
    """Whether its points could be thousands separators."""
    quoted: bool = False
    """Whether its nulls include markers in quotes, which text would keep."""


def read_values(cells: pa.Array, settings: Settings, *, text: bool, codes: bool) -> tuple[pa.Array, Census]:
    """With `text`, nothing else is tried. With `codes`, digits that a number would not keep stay text."""
    if cells.null_count == len(cells) and not text:
        return pa.nulls(len(cells)), Census(pa.null())
    if not text and (typed := _typed(cells, settings, codes=codes)):
        return typed
    start = cells[:_MANY_WORDS].dictionary_encode()
    if len(start.dictionary) == _MANY_WORDS:
        census = Census(pa.string()) if text else _count(start, settings)
        if text or (
            census.words > census.numbers and not _typed(_trimmed(start.dictionary, settings), settings)
        ):
            return _trimmed(cells, settings), replace(census, words=0 if text else len(cells))
    encoded = cells.dictionary_encode()
    if not (entries := _trimmed(encoded.dictionary, settings)).equals(encoded.dictionary):
        encoded = entries.dictionary_encode().take(encoded.indices)
    if text:
        return encoded, Census(pa.string())
    # Except among words, a marker means missing even in quotes.
    entries = encoded.dictionary
    marked = pc.is_in(entries, strings(settings.markers))
    if not marked.false_count:
        return pa.nulls(len(cells)), Census(pa.null(), quoted=bool(len(entries)))
    if _typed(entries.filter(pc.invert(marked)), settings):
        unmarked = pc.if_else(marked, pa.nulls(len(entries), entries.type), entries)
        if typed := _typed(unmarked.take(encoded.indices), settings, codes=codes):
            return typed
    return encoded, _count(encoded, settings)


def _typed(cells: pa.Array, settings: Settings, *, codes: bool = True) -> tuple[pa.Array, Census] | None:
    trial, filled = _trial(cells), len(cells) - cells.null_count
    for type_ in (pa.int64(), pa.float64(), pa.bool_(), *TIMES):
        with suppress(pa.ArrowInvalid):
            _cast(trial, type_, settings)
            values = _cast(cells, type_, settings)
            if type_ not in (pa.int64(), pa.float64()):
                odd = _first(cells, cells.is_valid())
                shifted = bool(getattr(type_, "tz", None)) and not _all_match(cells, r"(Z|UTC|[-+][0:]+)$")
                return values, Census(type_, words=filled, distinct_words=2, odd=odd, shifted=shifted)
            if codes and (code := _code(cells, values)):
                return cells, Census(pa.string(), filled, distinct_numbers=filled, code=code)
            grouped = type_ == pa.float64() and _all_match(cells, r"^-?\d{1,3}(\.\d{3})*$")
            return _unmarked(values, settings), Census(
                type_, filled, distinct_numbers=filled, grouped=grouped
            )
    return None


def _cast(cells: pa.Array, type_: pa.DataType, settings: Settings) -> pa.Array:
    """Arrow's cast, after respelling what it does not take."""
    if type_ == pa.float64():
        cells = _with_points(cells, settings)
    elif type_ in TIMES:
        for pattern, spelling in _ISO_SPELLINGS.items():
            if pc.match_substring_regex(_trial(cells), pattern).true_count:
                cells = pc.replace_substring_regex(cells, pattern, spelling)
    return cells.cast(type_)


def _trial(cells: pa.Array) -> pa.Array:
    return (cells.drop_null() if cells[:_TRIAL].null_count == _TRIAL else cells)[:_TRIAL]


def _unmarked(values: pa.Array, settings: Settings) -> pa.Array:
    """A marker that is a number counts in any spelling: pandas writes -999 among fractions as -999.0."""
    for marker in settings.missing or ():
        with suppress(pa.ArrowInvalid):
            same = pc.equal(values, _cast(strings([marker]), values.type, settings)[0])
            values = pc.if_else(same, pa.nulls(len(values), values.type), values)
    return values


def _with_points(cells: pa.Array, settings: Settings) -> pa.Array:
    """Decimal commas become points; and points become commas, so that 1.234 is then no number."""
    validity, offsets, data = cells.buffers()
    if settings.decimal != "," or data is None:
        return cells
    end = np.frombuffer(offsets, np.int32)[cells.offset + len(cells)]
    swapped = pa.py_buffer(data[:end].to_pybytes().translate(_SWAP_MARKS))
    return pa.Array.from_buffers(cells.type, len(cells), [validity, offsets, swapped], offset=cells.offset)


def _code(cells: pa.Array, values: pa.Array) -> str | None:
    if values.type == pa.int64():
        _, offsets, data = cells.buffers()
        starts = np.frombuffer(offsets, np.int32)[cells.offset :][: len(cells) + 1]
        long = np.flatnonzero(np.diff(starts) > 1)
        padded = long[np.frombuffer(data, np.uint8)[starts[long]] == ord("0")]
        return str(cells[padded[0]].as_py()) if len(padded) else None
    if _all_match(cells, r"^-?\d+$"):  # too long for an integer
        return str(cells[pc.index(pc.binary_length(cells), pc.max(pc.binary_length(cells))).as_py()].as_py())
    return None


def _all_match(cells: pa.Array, pattern: str) -> bool:
    return not any(pc.match_substring_regex(each, pattern).false_count for each in (cells[:_TRIAL], cells))


def _trimmed(raw: pa.Array, settings: Settings) -> pa.Array:
    """Without the spaces around each cell. They hid any marker of a missing value from DuckDB.

    A line end inside a cell becomes LF, so that a label is the same from every system.
    """
    entries = pc.utf8_trim_whitespace(raw)
    if (data := entries.buffers()[2]) and b"\r" in data.to_pybytes():
        entries = pc.replace_substring_regex(entries, r"\r\n?", "\n")
    length = pc.binary_length(entries)
    gaps = pc.invert(length.cast(pa.bool_()))
    if settings.missing:  # DuckDB takes no marker that holds the delimiter
        gaps = pc.or_(gaps, pc.is_in(entries, strings(settings.missing)))
    elif (padded := pc.not_equal(length, pc.binary_length(raw))).true_count:
        gaps = pc.or_(gaps, pc.and_(padded, pc.is_in(entries, strings(settings.markers))))
    return pc.if_else(gaps, pa.nulls(len(raw), raw.type), entries) if gaps.true_count else entries


def _count(encoded: pa.DictionaryArray, settings: Settings) -> Census:
    entries, filled = encoded.dictionary, len(encoded) - encoded.null_count
    like = pc.match_substring_regex(entries, _LIKE_A_NUMBER)
    numbers, odd = 0, np.ones(len(entries), np.bool_)
    if like.true_count:
        numbers = like.take(encoded.indices).true_count
        odd = ~unpack(pc.match_substring_regex(_with_points(entries, settings), _NUMBER))[0]
        odd &= ~unpack(pc.is_in(entries, strings(settings.markers)))[0]
    first = _first(encoded, arrow(odd, pa.bool_()).take(encoded.indices))
    dates = entries[:_TRIAL].filter(pc.match_substring_regex(entries[:_TRIAL], _LIKE_A_DATE)).to_pylist()
    counts = (numbers, filled - numbers, like.true_count, like.false_count)
    amounts = len(entries) >= _MANY_AMOUNTS and _all_match(entries, _WITH_A_UNIT) and first
    return Census(
        pa.string(),
        *counts,
        odd=first,
        date=dates[0] if dates else None,
        amount=amounts[1] if amounts else None,
    )


def _first(cells: pa.Array, chosen: pa.Array) -> tuple[int, str] | None:
    flags, present = unpack(chosen)
    row = int((flags if present is None else flags.astype(bool) & present).argmax())
    return (row, str(cells[row].as_py())) if chosen.true_count else None
