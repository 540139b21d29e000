"""One name for each coefficient, such as `age` or `age[late]`, for indexes, tables and hypotheses."""

from typing import NamedTuple

from subfit.arrays import Label
from subfit.document import Document


class Name(NamedTuple):
    term: str
    owner: Label | None
    """Its category or component; None if it serves them all, or there is only one category."""

    def __str__(self) -> str:
        return self.term if self.owner is None else f"{self.term}[{self.owner}]"


def coefficient_names(document: Document) -> list[Name]:
    """In the order of `coefficients`. A column that is called Intercept or sigma becomes Q("sigma")."""
    coefficients = document.coefficients
    reserved = {c.term for c in coefficients if c.kind != "slope"}
    several = len({c.category for c in coefficients} - {None}) > 1
    return [
        Name(
            f'Q("{c.term}")' if c.kind == "slope" and c.term in reserved else c.term,
            c.category if several else c.component,
        )
        for c in coefficients
    ]
