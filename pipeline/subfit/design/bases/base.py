"""What a basis is: a few functions of one number, which may have constants that are learnt from the data."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from subfit.arrays import Floats, Ints


@dataclass(frozen=True)
class Constants:
    """What one term learnt. `centers` and `scales` are for scale, center and poly; the rest, for splines."""

    centers: tuple[float, ...] = ()
    scales: tuple[float, ...] = ()
    knots: tuple[float, ...] = ()
    bounds: tuple[float, ...] = ()


class Basis(ABC):
    @property
    @abstractmethod
    def width(self) -> int: ...

    @property
    def suffixes(self) -> tuple[str, ...]:
        """What follows the term's name in each of its columns."""
        return tuple(f"[{number + 1}]" for number in range(self.width))

    @property
    def given(self) -> Constants | None:
        """The constants, if the formula leaves nothing to learn. Otherwise the next three methods serve."""
        return None

    def summarize(self, values: Floats, position: Ints) -> Any:
        """What `learn` needs of some finite values and their rows' positions. Summaries add with `+`."""
        raise NotImplementedError

    def learn(self, summary: Any) -> Constants:
        """Or a DataError, whose message goes on from the term's name."""
        raise NotImplementedError

    def suits(self, constants: Constants) -> bool:
        """Whether `learn` could have given them."""
        raise NotImplementedError

    @abstractmethod
    def fill(self, out: Floats, values: Floats, constants: Constants, *, slopes: bool = False) -> None:
        """Write the functions or their derivatives into `out`, of shape (width, rows)."""

    def refuses(self, value: float) -> bool:
        """Whether it lies beyond a bound at which the functions end."""
        return False
