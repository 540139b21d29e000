"""The calls that make a factor or a basis, as R and patsy spell them; and those that subfit lacks."""

import ast
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np

from subfit.arrays import Label
from subfit.design.bases.base import Basis
from subfit.design.bases.polynomials import Orthogonal, Powers, Scaled
from subfit.design.bases.splines import Spline
from subfit.design.formula.arguments import Arguments
from subfit.design.formula.terms import Order
from subfit.limits import MAX_DEGREE, MAX_PARAMETERS
from subfit_io.errors import JobError
from subfit_io.expressions.aliases import show
from subfit_io.expressions.conditions import Test
from subfit_io.expressions.times import read_time
from subfit_io.expressions.translate import Translator

_INSTEAD = {
    "s te ti t2 lo pspline": "Penalized smooths are not supported. Use a regression spline: ns(x, df=5).",
    "cr cs rcs": "The natural cubic spline here is ns(x, df=5).",
    "cc": "Cyclic splines are not supported. Use sin(2*pi*x/24) + cos(2*pi*x/24), with your own period.",
    "cut qcut findInterval digitize ntile": (
        "Binning is not supported. Use factor(x // 10) for bins of one width, factor((x > 30) + (x > 50)) "
        "for your own, or a spline such as ns(x, df=4)."
    ),
    "standardize": "Write scale(x), whose deviation divides by n - 1, as in R.",
    "interaction": "Write a:b.",
    "polym": "Write poly(a, 2) * poly(b, 2).",
    "strata": "Conditional likelihoods are not supported. Use factor(g), for an intercept in each stratum.",
    "cluster": "Name the column in inference.clusters.",
    "Surv": "Survival models are not supported. For time in a few periods, use the continuation family.",
    "offset": "An offset must be a term of its own, as in y ~ x + offset(log(exposure)).",
    "cbind": "It can only be a binomial's whole response, as in cbind(successes, failures) ~ x.",
}
_ADVICE = {name: advice for names, advice in _INSTEAD.items() for name in names.split()}


class FormulaTranslator(Translator):
    def test(self, column: str, comparison: str, values: Sequence[Label]) -> Test:
        """Text that is ranked against a date must itself be dates."""
        ranks = self.holds(column) == "text" and comparison not in ("eq", "ne")
        if ranks and isinstance(values[0], str) and (moment := read_time(values[0])):
            return Test(column, comparison, (moment,))
        return super().test(column, comparison, values)

    def function(self, call: ast.Call) -> str:
        if (name := show(call.func)) in FACTORS or name in BASES:
            raise JobError(
                f"{show(call)} must stand alone or in an interaction, and not inside another function. "
                + (
                    "Use the column itself."
                    if name in FACTORS
                    else "For powers, use poly(x, 2); otherwise write the numbers in, as in I((x - 50) / 10)."
                )
            )
        if advice := _ADVICE.get(name.rpartition(".")[2]):
            raise JobError(f"A formula cannot call {show(call)}. {advice}")
        return super().function(call)


def read_factor(node: ast.expr, translator: Translator) -> tuple[ast.expr, Order]:
    """What is made a factor, and what the calls around it say of its levels."""
    if not (isinstance(node, ast.Call) and (name := show(node.func)) in FACTORS):
        return node, Order()
    arguments = Arguments.of(node, translator, *FACTORS[name])
    inner, order = read_factor(arguments.given["x"], translator)
    if levels := tuple(arguments.labels("levels")):
        order = Order(levels)
    if arguments.flag("ordered", default="ordered" in name):
        order = replace(order, ranked=True)
    if "contrast" in arguments.given:
        order = _treatment(arguments, order)
    if "ref" in arguments.given:
        match arguments.labels("ref"):
            case [int() as place] if not isinstance(place, bool):  # in R, a number is a place
                order = replace(order, base=None, place=place - 1 if place > 0 else MAX_PARAMETERS)
            case [label]:
                order = replace(order, base=label, place=None)
            case _:
                raise arguments.refusal("ref must be one level")
    return inner, order


def _treatment(outer: Arguments, order: Order) -> Order:
    node = outer.given["contrast"]
    call = node if isinstance(node, ast.Call) else ast.Call(node, [], [])
    if show(call.func) not in ("Treatment", "contr.treatment"):
        raise outer.refusal("only treatment contrasts are supported, and any others give the same fit")
    arguments = Arguments.of(call, outer.translator, outer.example, "reference/base")
    match arguments.labels("reference"):
        case []:
            return order
        case [label]:  # in patsy, a number that is no level is a place
            place = label if type(label) is int and show(call.func) == "Treatment" else None
            return replace(order, base=label, place=place)
    raise arguments.refusal("the reference must be one level")


def _scale(call: ast.Call, translator: Translator) -> tuple[ast.expr, Basis]:
    arguments = Arguments.of(call, translator, "scale(x) or I((x - 50) / 10)", "x center scale")
    flags = (arguments.flag(name, default=True) for name in ("center", "scale"))
    return arguments.given["x"], Scaled(*flags)


def _center(call: ast.Call, translator: Translator) -> tuple[ast.expr, Basis]:
    return Arguments.of(call, translator, "center(x)", "x").given["x"], Scaled(centered=True, scaled=False)


def _poly(call: ast.Call, translator: Translator) -> tuple[ast.expr, Basis]:
    arguments = Arguments.of(call, translator, "poly(x, 3)", "x degree", "raw")
    degree = arguments.whole("degree", 1, 1, MAX_DEGREE)
    return arguments.given["x"], (Powers if arguments.flag("raw", default=False) else Orthogonal)(degree)


def _spline(call: ast.Call, translator: Translator, *, natural: bool) -> tuple[ast.expr, Basis]:
    name = show(call.func)
    arguments = Arguments.of(
        call,
        translator,
        f"{name}(x, df=5) or {name}(x, knots=[2, 5], lower_bound=0, upper_bound=10)",
        f"x df knots {'' if natural else 'degree'} intercept/include_intercept",
        "lower_bound upper_bound Boundary.knots",
    )
    bounds = [arguments.number("lower_bound", -np.inf), arguments.number("upper_bound", np.inf)]
    ends = bool(np.isfinite(bounds).any())
    if "Boundary.knots" in arguments.given:
        bounds = sorted(arguments.numbers("Boundary.knots"))
        if ends or len(bounds) != 2:
            raise arguments.refusal("give two bounds, in one way")
    knots = tuple(sorted(arguments.numbers("knots")))
    if not all(left < right for left, right in pairwise([bounds[0], *knots, bounds[1]])):
        raise arguments.refusal("the knots must differ, and lie between the lower and the upper bound")
    degree, intercept = (
        arguments.whole("degree", 3, 0, MAX_DEGREE),
        arguments.flag("intercept", default=False),
    )
    spline = Spline(degree, natural, intercept, knots, (bounds[0], bounds[1]), ends and not natural)
    if "knots" not in arguments.given:
        df = arguments.whole("df", spline.width, spline.width, MAX_PARAMETERS)
        spline = replace(spline, knots=df - spline.width or ())
    elif arguments.number("df", spline.width) != spline.width:
        raise arguments.refusal(f"these knots make df {spline.width}")
    return arguments.given["x"], spline


_R_FACTOR = 'factor(g) or factor(g, levels=["b", "a"])', "x levels", "ordered"
FACTORS = {
    "C": ('C(g) or C(g, Treatment("b"))', "x contrast/contrasts/contr levels", ""),
    "relevel": ('relevel(g, ref="b")', "x ref", ""),
    **dict.fromkeys(["factor", "as.factor", "ordered", "as.ordered"], _R_FACTOR),
}
"""For each function: an example, its parameters, and those that must be named."""
BASES: dict[str, Callable[[ast.Call, Translator], tuple[ast.expr, Basis]]] = {
    "scale": _scale,
    "center": _center,
    "poly": _poly,
    "bs": partial(_spline, natural=False),
    "ns": partial(_spline, natural=True),
}
"""Each gives what the basis is of, and the basis."""
