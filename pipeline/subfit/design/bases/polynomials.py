"""R's `scale` and `poly`."""

from dataclasses import dataclass

import numpy as np

from subfit.arrays import Floats, Ints
from subfit.design.bases.base import Basis, Constants
from subfit.design.bases.summaries import Quadrature
from subfit_io.errors import DataError

RANK_TOLERANCE, ROUNDING = 1e-7, 1e-14
"""A polynomial has vanished if its scale is within these shares of the values' deviation and their mean."""


@dataclass(frozen=True)
class Scaled(Basis):
    """(x - c) / s. If it is scaled, s^2 is the sum of (x - c)^2 over n - 1."""

    centered: bool
    scaled: bool

    @property
    def width(self) -> int:
        return 1

    @property
    def suffixes(self) -> tuple[str, ...]:
        return ("",)

    def summarize(self, values: Floats, position: Ints) -> Quadrature:
        return Quadrature.of(values, np.ones(len(values)), 2)

    def learn(self, summary: Quadrature) -> Constants:
        (mean, _), (root, deviation) = summary.recurrence()
        if self.scaled and deviation <= ROUNDING * abs(mean) and (self.centered or not mean):
            raise DataError(f"has no scale: every value is {mean:.12g}. Remove the term.")
        center = mean if self.centered else 0.0
        scale = np.hypot(deviation, mean - center) * root / np.sqrt(max(root**2 - 1, 1))
        return Constants(centers=(float(center),), scales=(float(scale) if self.scaled else 1.0,))

    def suits(self, constants: Constants) -> bool:
        return len(constants.centers) == len(constants.scales) == 1

    def fill(self, out: Floats, values: Floats, constants: Constants, *, slopes: bool = False) -> None:
        if slopes:
            out[0] = 1
        else:
            np.subtract(values, constants.centers[0], out=out[0])
        out *= np.reciprocal(constants.scales[0])


@dataclass(frozen=True)
class Orthogonal(Basis):
    """The polynomials p_1 to p_degree of `Quadrature.recurrence`. Over the data, each has length 1."""

    degree: int

    @property
    def width(self) -> int:
        return self.degree

    def summarize(self, values: Floats, position: Ints) -> Quadrature:
        return Quadrature.of(values, np.ones(len(values)), self.degree + 1)

    def learn(self, summary: Quadrature) -> Constants:
        centers, scales = summary.recurrence()
        if scales[1:].min() <= RANK_TOLERANCE * scales[1] + ROUNDING * abs(centers[0]):
            raise DataError(
                f"needs at least {self.degree + 1} different values, not too far apart. Lower the degree."
            )
        return Constants(centers=tuple(centers[:-1].tolist()), scales=tuple(scales.tolist()))

    def suits(self, constants: Constants) -> bool:
        return len(constants.centers) == len(constants.scales) - 1 == self.degree

    def fill(self, out: Floats, values: Floats, constants: Constants, *, slopes: bool = False) -> None:
        centers, scales = constants.centers, np.array(constants.scales)
        first, spare = 1 / scales[0], np.empty(len(values))

        def recur(rows: Floats, start: float, added: list[Floats | float]) -> list[Floats | float]:
            found: list[Floats | float] = [start]
            for k, row in enumerate(rows):
                np.subtract(values, centers[k], out=row)
                row *= found[k]
                if k:
                    row -= np.multiply(found[k - 1], scales[k], out=spare)
                if added:
                    row += added[k]
                row *= 1 / scales[k + 1]
                found.append(row)
            return found

        polynomials = recur(np.empty_like(out) if slopes else out, first, [])
        if slopes:
            recur(out, 0.0, polynomials)  # the product rule adds p_k to the same recurrence


@dataclass(frozen=True)
class Powers(Basis):
    """x to x^degree."""

    degree: int

    @property
    def width(self) -> int:
        return self.degree

    @property
    def given(self) -> Constants:
        return Constants()

    def fill(self, out: Floats, values: Floats, constants: Constants, *, slopes: bool = False) -> None:
        out[0] = 1 if slopes else values
        for k in range(1, self.degree):
            np.multiply(out[k - 1], values, out=out[k])
        if slopes:
            out *= np.arange(1, self.degree + 1)[:, None]
