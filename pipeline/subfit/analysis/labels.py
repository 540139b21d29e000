"""What indexes, tables and hypotheses call the parts of a result. A coefficient is `age` or `age[late]`."""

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


def response_name(document: Document) -> str:
    from subfit.analysis.restore import restore_design  # slow to import, and every Result imports this module

    return restore_design(document).variables.formula.response


def kind_of_errors(document: Document) -> str:
    inference = document.job.inference
    design = [f"by {' and '.join(inference.clusters)}"] if inference.clusters else []
    return ", ".join(design + [f"strata {inference.strata}"] * bool(inference.strata)) or inference.errors
