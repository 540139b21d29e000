"""The pass: one compiled function from a batch's columns to its sums and its sampled rows.

For each tile it loads the columns, moves them to the working basis, forms eta = B X, has the family write
each row's terms, adds up their products with the columns, and draws rows by their rates. The family's
functions are arguments, so the code is specialized on them. All else that differs between models is in the
`Program`'s tables.
"""

from collections.abc import Callable
from typing import NamedTuple

from subfit.arrays import Floats, Ints
from subfit.compiled import TILE, compiled
from subfit.design.encoding.tiles import Inputs, Kept, keep, load
from subfit.families import Terms
from subfit.numerics.panels import Linear, combine
from subfit.numerics.products import Strips, accumulate

MAX_RATE = 16.0
"""Rows at this rate stay certain even if a full reservoir thins the rest sixteenfold."""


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


class Sampling(NamedTuple):
    """The terms of the rate in `scoring`. With no `balance`, every usable row is kept, or none."""

    projection: Linear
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
    derivatives: Callable[[Terms, Floats], None],
    surprise: Callable[[Terms, Floats, Floats], None],
    settings: Floats,
) -> int:
    at, own_weight, count = program.places, tile[inputs.weight_row], 0
    size = at.coupling - at.diagonal
    terms = Terms(
        tile[at.eta : at.eta + size],
        tile[inputs.weight_row - 1],
        tile[at.log_density],
        tile[at.score : at.score + size],
        tile[at.diagonal : at.coupling],
        tile[at.coupling : at.shared],
        tile[at.impossible],
        tile[at.crossed],
        tile[at.scratch :],
    )
    weight, meat_weight, used, rate = tile[at.weight], tile[at.meat_weight], tile[at.used], tile[at.rate]
    for start in range(0, len(inputs.position), TILE):
        load(inputs, start, tile, tally)
        combine(program.recipes, program.recipes.coefficients[0], tile)
        for k in range(len(program.replaced)):
            old, new = tile[program.replaced[k]], tile[at.scratch + k]
            for i in range(TILE):
                old[i] = new[i]
        combine(program.predictors, program.predictors.coefficients[0], tile)
        derivatives(terms, settings)
        combine(program.shared, program.shared.coefficients[0], tile)
        for i in range(TILE):
            w = own_weight[i]
            expanded = w + w * tile[at.expansion, i]
            weight[i], meat_weight[i], used[i] = (
                expanded,
                expanded * (w if program.meat_power > 1 else 1.0),
                w > 0,
            )
        accumulate(program.strips, tile, sums)
        if len(sampling.balance):
            surprise(terms, sampling.balance, tile[at.surprise])
            combine(sampling.projection, sampling.projection.coefficients[0], tile)
            _rate(sampling, at, own_weight, tile)
        if len(kept.rows):
            count = keep(
                inputs, start, sampling.stream, rate if len(sampling.balance) else used, tile, kept, count
            )
    return count


@compiled
def _rate(sampling: Sampling, at: Places, weight: Floats, tile: Floats) -> None:
    leverage, curvature, surprise, rate = (
        tile[at.leverage],
        tile[at.curvature],
        tile[at.surprise],
        tile[at.rate],
    )
    for i in range(TILE):
        leverage[i], curvature[i] = 0, 0
    for k in range(len(sampling.projection.outputs)):
        along = tile[at.scratch + k]
        for i in range(TILE):
            leverage[i] += along[i] * along[i]
    for j in range(len(sampling.balance)):
        scale, entry = sampling.balance[j], tile[at.diagonal + j]
        for i in range(TILE):
            curvature[i] += scale * abs(entry[i])
    for i in range(TILE):
        reach = (
            sampling.per_leverage
            + sampling.per_curvature * curvature[i]
            + sampling.per_surprise * surprise[i]
        )
        rate[i] = min(weight[i] * (sampling.floor + leverage[i] * reach), MAX_RATE)


@compiled
def sum_given(
    inputs: Inputs, tile: Floats, tally: Floats, sums: Floats, kept: Kept, shared: Linear, strips: Strips
) -> int:
    """The same sums, of terms that were computed elsewhere and are loaded with the columns."""
    for start in range(0, len(inputs.position), TILE):
        load(inputs, start, tile, tally)
        combine(shared, shared.coefficients[0], tile)
        accumulate(strips, tile, sums)
    return 0
