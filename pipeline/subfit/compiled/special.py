"""Special functions, over whole rows of a tile: one with so long a body would not be inlined in a loop.

The polynomials are Chebyshev fits, by `mpmath.chebyfit`, with a relative error under 4e-16.
"""

import math

import numpy as np

from subfit.arrays import Floats
from subfit.compiled.elementary import log
from subfit.compiled.functions import compiled

HALF_LOG_TWO_PI = math.log(2 * math.pi) / 2
SHIFT = 8.0
"""From here on, seven terms of Stirling's series are exact to 1e-15."""
FACTORIAL_RESTS = np.array([math.lgamma(y + 1) - y * math.log(y + 1) + y + 1 for y in range(128)])

# fmt: off
HAZARD_EXCESS = np.array([
    -3.906712967328505e-08, 1.2092741813969258e-07, 2.840160156567987e-07, -1.3026750419347125e-06,
    -6.640976331250119e-07, 7.464075733573773e-06, -1.9553370535132873e-06, -3.10058340101023e-05,
    2.5961055667509984e-05, 0.0001043747773562374, -0.0001505119796174784, -0.0002890349979157957,
    0.0006655572509822367, 0.0005947679786218075, -0.002485806198287187, -0.00037356575928000895,
    0.007961413170404778, -0.004488592869381738, -0.020800454483315568, 0.031656527751079556,
    0.03370366766085787, -0.13822449149106505, 0.06751792792265662, 0.40195670380644866,
    -1.1822045015192792, 1.804857155915768,
])
"""(x + 4) (hazard - x), in (x - 4) / (x + 4)."""
ARCTANGENT = np.array([
    -1.93423475928923e-05, 0.00021423810738603946, -0.0011252544302234645, 0.003751138483965141,
    -0.00899108054265826, 0.01671959606350739, -0.02556862364437174, 0.03387126702700675,
    -0.040811247503178855, 0.04668745304848529, -0.052374234719188166, 0.058768281144872724,
    -0.06665764910689723, 0.07692198997458294, -0.09090899793217341, 0.11111110578002083,
    -0.14285714266926733, 0.1999999999964796, -0.333333333333307, 1.0,
])
"""atan(w) / w, in w^2, up to 1."""
# fmt: on


@compiled
def lost(whole: float, part: float) -> float:
    """With whole = 1 + part, log(whole) + lost(whole, part) is log1p(part) to full precision."""
    return (part - (whole - 1)) / whole if whole > 0.5 else 0.0


@compiled
def polynomial(coefficients: Floats, x: Floats, out: Floats) -> None:
    """An even number of coefficients, from the highest power down."""
    for i in range(len(x)):
        out[i] = 0
    for k in range(0, len(coefficients), 2):
        first, second = coefficients[k], coefficients[k + 1]
        for i in range(len(x)):
            out[i] = (out[i] * x[i] + first) * x[i] + second


@compiled
def normal_hazard_excess(x: Floats, out: Floats, scratch: Floats) -> None:
    """phi(x) / (1 - Phi(x)) - x, at |x|. Unlike erfc it neither underflows nor cancels: it is near 1 / x."""
    for i in range(len(x)):
        scratch[i] = 1 - 8 / (abs(x[i]) + 4)
    polynomial(HAZARD_EXCESS, scratch[: len(x)], out)
    for i in range(len(x)):
        out[i] /= abs(x[i]) + 4


@compiled
def arccotangent(x: Floats, out: Floats, scratch: Floats) -> None:
    """atan(1 / |x|)."""
    for i in range(len(x)):
        scratch[i] = min(x[i] * x[i], 1 / (x[i] * x[i]))
    polynomial(ARCTANGENT, scratch[: len(x)], out)
    for i in range(len(x)):
        size = abs(x[i])
        out[i] = out[i] / size if size > 1 else np.pi / 2 - out[i] * size


@compiled
def stirling(x: Floats, out: Floats) -> None:
    """Three rows: lgamma(x) - (x - 1/2) log x + x - log(2 pi) / 2, and its first two derivatives.

    A density of large counts needs this remainder, and not lgamma, digamma or trigamma, whose leading terms
    would cancel. A small x is raised by lgamma(x) = lgamma(x + 8) - log(x (x + 1) ... (x + 7)).
    """
    value, slope, bend = out[0], out[1], out[2]
    for i in range(len(x)):
        r = 1 / (x[i] + SHIFT * (x[i] < SHIFT))
        s = r * r
        a, b, c = 1 / 1188 - s * (691 / 360360 - s / 156), 1 / 132 - s * (691 / 32760 - s / 12), 5 / 66
        c -= s * (691 / 2730 - s * (7 / 6))
        value[i] = r * (1 / 12 - s * (1 / 360 - s * (1 / 1260 - s * (1 / 1680 - s * a))))
        slope[i] = -s * (1 / 12 - s * (1 / 120 - s * (1 / 252 - s * (1 / 240 - s * b))))
        bend[i] = r * s * (1 / 6 - s * (1 / 30 - s * (1 / 42 - s * (1 / 30 - s * c))))
    for i in range(len(x)):
        small, low = x[i] < SHIFT, min(x[i], SHIFT)
        high, w = low + SHIFT, low * (low + 7)  # the eight factors pair up as w, w + 6, w + 10 and w + 12
        a, b, c, d, per_low, per_high = 1 / w, 1 / (w + 6), 1 / (w + 10), 1 / (w + 12), 1 / low, 1 / high
        rise, total, square = log(high * per_low), a + b + c + d, (high * high) * (high * high)
        squares = (2 * low + 7) * (2 * low + 7) * (a * a + b * b + c * c + d * d) - 2 * total
        value[i] += small * ((low - 0.5) * rise + log(square * square * a * b * c * d) - SHIFT)
        slope[i] += small * (rise + (per_low - per_high) / 2 - (2 * low + 7) * total)
        bend[i] += small * (per_high * (1 + per_high / 2) - per_low * (1 + per_low / 2) + squares)


@compiled
def factorial_rest(y: Floats, out: Floats, scratch: Floats) -> None:
    """log y! - y log(y + 1) + y + 1, for any y >= 0. It takes three rows of scratch."""
    listed = 0
    for i in range(len(y)):
        listed += (y[i] < len(FACTORIAL_RESTS)) & (y[i] == np.floor(y[i]))
    if listed == len(y):
        for i in range(len(y)):
            out[i] = FACTORIAL_RESTS[np.uint32(y[i])]
        return
    for i in range(len(y)):
        out[i] = y[i] + 1
    stirling(out, scratch)
    for i in range(len(y)):
        out[i] = log(out[i]) / 2 + HALF_LOG_TWO_PI + scratch[0, i]
