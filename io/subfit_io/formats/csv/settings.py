"""The keys of `data.csv`."""

import codecs
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from subfit_io.errors import JobError


@dataclass(frozen=True)
class Settings:
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8"
    missing: Sequence[str] | None = None
    skip_rows: int | None = None
    text: Collection[str] = ()
    numbers: Collection[str] = ()

    def __post_init__(self) -> None:
        if self.delimiter in ("\\t", "tab"):  # as a shell or unquoted YAML leaves it
            object.__setattr__(self, "delimiter", "\t")
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n\0'):
            raise JobError(
                f"data.csv.delimiter is {self.delimiter!r}. Give one character, such as ';' or '\\t'.",
                key("delimiter"),
            )
        for name in set(self.text).intersection(self.numbers):
            raise JobError(f"{name!r} is in both data.csv.text and data.csv.numbers.", key("numbers"))
        try:
            "".encode(self.encoding)
        except (LookupError, ValueError):
            raise JobError(
                f"data.csv.encoding is {self.encoding!r}, which names no text encoding. Try utf-8, cp1252, "
                "latin-1 or utf-16.",
                key("encoding"),
            ) from None
        object.__setattr__(self, "encoding", codecs.lookup(self.encoding).name)

    @property
    def markers(self) -> Sequence[str]:
        """What means missing, besides an empty cell."""
        return ["NA"] if self.missing is None else self.missing


def key(name: str) -> tuple[str, ...]:
    return "data", "csv", name
