"""The design's derivatives in a data column, against differences."""

import numpy as np
import pytest

from subfit_io.expressions.functions import FUNCTIONS
from subfit_io.formats import open_source
from tests.design.support import design_of, encode, frame
from tests.support import assert_close

DATA = frame().assign(u=lambda f: 0.05 + f.x / 12)
STEPS = ["sign", "floor", "ceil", "trunc", "round"]
ARGUMENTS = {1: "u", 2: "u, 0.9 - u", 3: "u, 0.3 * u + 0.2, 1.1 - u"}
SMOOTH = [
    *(f"np.{name}({ARGUMENTS[count]})" for name, count in FUNCTIONS.items() if name not in [*STEPS, "where"]),
    *("np.where(z > 0, np.log(u * z), u)", "I(-u / (1 + u) - +u**0)", "u:np.log(u):a", "I(u * np.floor(z))"),
    "bs(np.log(u), knots=[-1], lower_bound=-4, upper_bound=0):z",
    *("scale(log(u)):a", "center(u)", "poly(u, 4)", "poly(sqrt(u), 3, raw=True):z", "bs(u, df=6):poly(u, 2)"),
    *("ns(u, df=4, Boundary.knots=[0.2, 0.6])", "bs(u, df=6, degree=5)", "u:I(a == 'p') + u:C(z > 0)"),
]


def rates(right):
    design = design_of(DATA, f"y ~ {right}")
    batch = next(open_source(DATA).blocks[0].batches(design.variables.columns, len(DATA)))
    return design, design.rates(batch, "u")


@pytest.mark.parametrize("right", SMOOTH)
def test_the_chain_rule(right):
    design, found = rates(right)
    below, above = (encode(design, DATA.assign(u=DATA.u + step))[0].dense for step in (-1e-7, 1e-7))
    assert_close(found, (above - below) / 2e-7, 1e-6)


@pytest.mark.parametrize(
    "right", [*(f"np.{name}(u)" for name in STEPS), "I(u > 0.5)", "np.where(u > 0.5, u, 0)"]
)
def test_a_jump_has_no_derivative(right):
    assert np.isnan(rates(right)[1][1]).all()


@pytest.mark.parametrize("right", ["C(u > 0.5)", "factor(floor(20 * u))", "bs(u, df=2, degree=0)"])
def test_nor_has_a_factor_of_an_expression_or_a_spline_of_steps(right):
    assert np.isnan(rates(right)[1]).any(axis=0).all()
