"""The pass: one compiled function from a batch's columns to its sums and its sampled rows.

For each tile it loads the columns, moves them to the working basis, forms eta = B X, has the family write
each row's terms, adds up their products with the columns, and draws rows by their rates. The family's step
is specialized on its functions, and compiled apart, so that the rest is compiled once. All else that differs
between models is in the `Program`'s tables.
"""

from collections.abc import Callable
from typing import NamedTuple

from subfit.arrays import Floats, Ints
from subfit.compiled import TILE, Call, compiled
from subfit.compiled.elementary import invoke, uniform
from subfit.design.encoding.tiles import Inputs, Kept, keep, load
from subfit.families import Terms
from subfit.numerics.leverage import Projection, bound, leverage_of, leverages
from subfit.numerics.panels import Linear, combine
from subfit.numerics.products import Strips, accumulate

MAX_RATE = 16.0
"""Rows at this rate stay certain even if a full reservoir thins the rest sixteenfold."""
MANY_CANDIDATES = TILE // 4
"""Past this many rows that may be drawn, the whole tile's leverages cost less than theirs one by one."""


class Places(NamedTuple):
    """Rows of the tile, in order. A *slot* is a predictor, or the part that all the regressions share."""

    expansion: int
    """The rows of the data that this one stands for, less one; so it is right if nothing loads it."""
    weight: int
    """The row's own, times the rows that it stands for."""
    meat_weight: int
    used: int
    log_density: int
    impossible: int
    crossed: int
    rate: int
    leverage: int
    curvature: int
    surprise: int
    eta: int
    score: int
    """These two have a row for each slot."""
    diagonal: int
    coupling: int
    shared: int
    """The curvature of each slot with the shared one."""
    scratch: int
    """For each step in turn."""


class Program(NamedTuple):
    places: Places
    recipes: Linear
    replaced: Ints
    """The rows of the tile that the recipes' outputs replace."""
    predictors: Linear
    shared: Linear
    strips: Strips
    meat_power: int
    given: bool = False
    """Whether the terms and their weights are loaded with the columns, and only their sums are wanted."""


class Sampling(NamedTuple):
    """The terms of the rate in `scoring`. With no `balance`, every usable row is kept."""

    projection: Projection
    balance: Floats
    floor: float
    per_leverage: float
    per_curvature: float
    per_surprise: float
    stream: int


@compiled
def sweep(
    inputs: Inputs,
    tile: Floats,
    tally: Floats,
    sums: Floats,
    kept: Kept,
    program: Program,
    sampling: Sampling,
    family: Call,
) -> int:
    at, count = program.places, 0
    for start in range(0, len(inputs.position), TILE):
        load(inputs, start, tile, tally)
        combine(program.recipes, program.recipes.coefficients[0], tile)
        for k in range(len(program.replaced)):
            old, new = tile[program.replaced[k]], tile[at.scratch + k]
            for i in range(TILE):
                old[i] = new[i]
        combine(program.predictors, program.predictors.coefficients[0], tile)
        if not program.given:
            invoke(family.entry, family.words.ctypes.data)
            _weigh(program, tile[inputs.weight_row], tile)
        combine(program.shared, program.shared.coefficients[0], tile)
        accumulate(program.strips, tile, sums)
        if len(sampling.balance):
            _draw(sampling, at, inputs.position[start : start + TILE], tile[inputs.weight_row], tile)
        if len(kept.rows):
            count = keep(tile[at.used], start, tile, kept, count)
    return count


@compiled
def write_terms(
    derivatives: Callable[[Terms, Floats], None],
    surprise: Callable[[Terms, Floats, Floats], None],
    settings: Floats,
    balance: Floats,
    tile: Floats,
    at: Places,
    response: int,
) -> int:
    """The family's step of `sweep`."""
    size = at.coupling - at.diagonal
    terms = Terms(
        tile[at.eta : at.eta + size],
        tile[response - 1],
        tile[response],
        tile[at.log_density],
        tile[at.score : at.score + size],
        tile[at.diagonal : at.coupling],
        tile[at.coupling : at.shared],
        tile[at.impossible],
        tile[at.crossed],
        tile[at.scratch :],
    )
    derivatives(terms, settings)
    if len(balance):
        surprise(terms, balance, tile[at.surprise])
    return 0


@compiled
def _weigh(program: Program, own: Floats, tile: Floats) -> None:
    at = program.places
    for i in range(TILE):
        w = own[i]
        expanded = w + w * tile[at.expansion, i]
        tile[at.weight, i], tile[at.used, i] = expanded, w > 0
        tile[at.meat_weight, i] = expanded * (w if program.meat_power > 1 else 1.0)


@compiled
def _draw(sampling: Sampling, at: Places, position: Ints, weight: Floats, tile: Floats) -> None:
    """Leaves `used` set for the rows that are drawn. Only those are sure to have their leverage and rate."""
    leverage, curvature, rate, drawn = tile[at.leverage], tile[at.curvature], tile[at.rate], tile[at.used]
    reach, chance = tile[at.scratch], tile[at.scratch + 1]
    bound(sampling.projection, tile, leverage)
    for i in range(TILE):
        curvature[i] = 0
    for j in range(len(sampling.balance)):
        scale, entry = sampling.balance[j], tile[at.diagonal + j]
        for i in range(TILE):
            curvature[i] += scale * abs(entry[i])
    for i in range(len(position)):
        chance[i] = uniform(sampling.stream, position[i])
    candidates = 0
    for i in range(TILE):
        surprise = sampling.per_surprise * tile[at.surprise, i]
        reach[i] = sampling.per_leverage + sampling.per_curvature * curvature[i] + surprise
        possible = (weight[i] > 0) & (chance[i] < weight[i] * (sampling.floor + leverage[i] * reach[i]))
        drawn[i], candidates = possible, candidates + possible
    if candidates > MANY_CANDIDATES:
        leverages(sampling.projection, tile, tile[at.scratch + 2 :], leverage)
    else:
        for i in range(TILE):
            if drawn[i]:
                leverage[i] = leverage_of(sampling.projection, tile, i, tile[at.scratch + 2])
    for i in range(TILE):
        rate[i] = min(weight[i] * (sampling.floor + leverage[i] * reach[i]), MAX_RATE)
        drawn[i] *= chance[i] < rate[i]
