"""The record of a mixture's search."""

from typing import Literal

from subfit.document.base import Number, Record


class Candidate(Record):
    """One mixture size that was tried."""

    components: int
    status: Literal["ok", "no_regular_maximum"]
    log_likelihood: Number = None
    log_likelihood_error: Number = None
    parameters: int
    bic: Number = None
    chosen: bool


class MixtureSearch(Record):
    """The chosen size, and how many starts reached its maximum or failed."""

    components: int
    starts: int
    agreed: int
    failed: int
    selection: list[Candidate]
