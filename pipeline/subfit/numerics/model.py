"""A family joined to a design: parameters to linear predictors, and per-row derivatives to sums.

eta_i = Z_i theta. Z_i is never built: theta fills a (q, p) matrix B with eta = B X, so the gradient
sum Z_i' s_i and the information sum Z_i' W_i Z_i are matrix products. Everything here is a sum
over rows, never a mean. theta is on the working scale; `natural` gives the user's.
"""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import cast

import numpy as np

from subfit.arrays import Floats, Ints, Mask
from subfit.compiled import Packed
from subfit.design.encoding.rows import Rows
from subfit.families import Family
from subfit.numerics.derivatives import Derivatives, Entries
from subfit.numerics.kernel import Sampling
from subfit.numerics.layout import KEEP_ALL, Layout
from subfit.numerics.matrix import Matrix
from subfit.numerics.panels import EMPTY, Panel, panels_of
from subfit.numerics.sweep import Sweep
from subfit.numerics.totals import GRADIENT, INFORMATION, MeatWeight, Sums, Totals

TILE_VALUES = 1 << 19
"""Numbers that stay in cache between two products."""
CHEAP_INFORMATION = 4.0
"""At up to this cost in gradients, summing the information in a pass is cheaper than the passes it saves."""
SCATTER_COST = 8
"""Adding a number to its level's cell takes as long as this many products in a vector."""


@dataclass(frozen=True)
class Parameter:
    """One design column's coefficient in these predictors."""

    column: int
    predictors: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Model:
    matrix: Matrix
    family: Family

    @cached_property
    def _sets(self) -> list[tuple[tuple[int, ...], ...]]:
        """For each design column, the predictors of each of its parameters."""
        design, family = self.matrix.design, self.family
        regressions = range(family.regressions)
        targets, logits = family.targets, tuple((j,) for j in family.places("membership"))
        sets: list[tuple[tuple[int, ...], ...]] = [
            ()
            if column.offset or not column.regressor
            else (tuple(regressions),)
            if column.shared
            else tuple(
                (j,) for j in regressions if column.categories is None or targets[j] in column.categories
            )
            for column in design.columns
        ]
        constants = tuple((j,) for j in family.places("constant"))
        sets[0] = (sets[0] if design.variables.formula.intercept else ()) + constants
        return [own + logits * column.membership for own, column in zip(sets, design.columns, strict=True)]

    @cached_property
    def parameters(self) -> list[Parameter]:
        """Coefficients in the order of the design's columns, then the family's constants."""
        listed = [Parameter(column, each) for column, sets in enumerate(self._sets) for each in sets]
        constants = self.family.places("constant")
        return sorted(listed, key=lambda parameter: parameter.predictors[0] in constants)

    @property
    def size(self) -> int:
        return len(self.parameters)

    @cached_property
    def slopes(self) -> int:
        """How many parameters, from the first, are regression coefficients."""
        return self.size - len(self.family.places("constant"))

    @cached_property
    def scales(self) -> Floats:
        """For each of those, the reported coefficient per unit of it."""
        formula = self.membership[: self.slopes, : self.family.regressions].any(axis=1)
        return np.where(formula, self.family.coefficient_scale, 1.0)

    @cached_property
    def columns(self) -> Ints:
        return np.array([parameter.column for parameter in self.parameters], dtype=int)

    @cached_property
    def index(self) -> Ints:
        """The parameter in each cell of B; `size` where the cell is always zero."""
        index = np.full((self.family.predictors, self.matrix.width), self.size)
        for number, parameter in enumerate(self.parameters):
            index[list(parameter.predictors), parameter.column] = number
        return index

    @cached_property
    def membership(self) -> Floats:
        """(d, q): 1 where the parameter enters the predictor."""
        member: Floats = (self.index[:, self.columns] == np.arange(self.size)).T.astype(float)
        return member

    @cached_property
    def _panels(self) -> list[Panel]:
        size = self.family.predictors
        index = np.full((size + 1, self.matrix.width), EMPTY)
        for number, parameter in enumerate(self.parameters):
            first, *others = parameter.predictors
            index[size if others else first, parameter.column] = number
        return panels_of(self.matrix.design, index)

    @cached_property
    def _offsets(self) -> list[Panel]:
        rows, slots = self.matrix.design.offsets, self.family.blocks[0].size
        return [Panel(0, row, False, np.full((slots, 1), self.size)) for row in range(rows.start, rows.stop)]

    @cached_property
    def _layouts(self) -> dict[Hashable, Layout]:
        return {}

    def layout(self, sums: Sums | None, couplings: Iterable[tuple[int, int]] = ()) -> Layout:
        """For taking these sums, or none. Unless given, the couplings are those that the sums need."""
        key = sums, tuple(couplings)
        if key not in self._layouts:
            family, shape = self.family, self.matrix.design.shape
            pairs = key[1] or (family.couplings if sums and sums.information else ())
            self._layouts[key] = Layout(
                shape,
                self.matrix.design.variables.family,
                np.array(family.settings, float),
                self._panels,
                family.predictors,
                family.regressions,
                pairs,
                sums,
                self.size,
                self._offsets,
            )
        return self._layouts[key]

    def coefficients(self, theta: Floats) -> Floats:
        """B, (q, p). Further axes of theta follow."""
        return np.concatenate([theta, np.zeros((1, *theta.shape[1:]))])[self.index]

    def linear_predictor(self, theta: Floats, rows: Rows) -> Floats:
        """eta at a point, (q, n); or (k, q, n) at the k columns of a (d, k) theta.

        Callers may rely on its being affine in theta, and no more. A direction needs `eta_change`.
        """
        eta = self.eta_change(theta, rows)
        if self.matrix.design.variables.formula.offsets:
            eta[..., : self.family.blocks[0].size, :] += self.offset(rows) / self.family.coefficient_scale
        return eta

    def offset(self, rows: Rows) -> Floats:
        """Each row's, on the scale of the reported coefficients. It enters the family's first block."""
        return np.asarray(rows.dense[self.matrix.design.offsets].sum(axis=0))

    def family_on(self, rows: Rows) -> Family:
        """The family, ready for these rows' responses."""
        return self.family.with_trials(rows.trials)

    def observed_eta(self, theta: Floats, rows: Rows) -> Floats:
        """The eta at which each row's own response is scored. A limiting model moves it."""
        return self.linear_predictor(theta, rows)

    def eta_change(self, direction: Floats, rows: Rows) -> Floats:
        """Z_i direction, the derivative of `linear_predictor`, in the same shapes."""
        stacked = np.moveaxis(self.coefficients(direction), (0, 1), (-2, -1))
        flat = self.matrix.times(stacked.reshape(-1, self.matrix.width), rows)
        return flat.reshape(*stacked.shape[:-1], len(rows))

    def sweep(self, theta: Floats, layout: Layout, sampling: Packed[Sampling] = KEEP_ALL) -> Sweep:
        """The kernel, ready to run at theta on any rows."""
        predictors = layout.affine.at(np.append(theta, 1 / self.family.coefficient_scale))
        return Sweep(self.matrix, layout, layout.program.replace(predictors=predictors), sampling)

    def totals(self, theta: Floats, sums: Sums, rows: Rows) -> Totals:
        layout = self.layout(sums)
        return layout.totals(self.sweep(theta, layout).rows(rows).sums)

    def derivatives(self, theta: Floats, rows: Rows) -> Derivatives:
        def curvature() -> Entries:
            layout = self.layout(None, self.family.couplings)
            places = layout.curvature_rows
            return dict(zip(places, self.sweep(theta, layout).per_row(rows, places.values()), strict=True))

        layout, size = self.layout(None), self.family.predictors
        at = layout.places
        wanted = [at.log_density, *range(at.score, at.score + size), *range(at.diagonal, at.coupling)]
        found = self.sweep(theta, layout).per_row(rows, wanted)
        return Derivatives(found[0], found[1 : size + 1], np.abs(found[size + 1 :]), curvature)

    def outcomes(self, eta: Floats, rows: Rows) -> Floats:
        """What is predicted, (K, n)."""
        return self.family.outcomes(eta)

    def outcome_jacobian(self, eta: Floats, outcomes: Floats, rows: Rows) -> Floats:
        """The derivatives of the outcomes in eta, (K, q, n)."""
        return self.family.outcome_jacobian(eta, outcomes)

    @property
    def flat(self) -> Floats:
        """(d, f): the directions in which the estimate is infinite. Only a limiting model has any."""
        return np.empty((self.size, 0))

    @property
    def unlimited(self) -> "Model":
        return self

    @cached_property
    def can_cross(self) -> bool:
        """Whether some rows could give a class that they do not have a negative probability."""
        shared = all(column.shared or column.offset for column in self.matrix.design.columns[1:])
        return self.family.can_cross and self.family.predictors > 1 and not shared

    def gradient(self, score: Floats, rows: Rows) -> Floats:
        """The sum of Z_i' s_i."""
        layout = self.layout(GRADIENT)
        given = {layout.places.score: score, layout.places.weight: np.ones(len(rows))}
        return layout.sum_given(given, rows).gradient

    def row_gradients(self, score: Floats, rows: Rows) -> Floats:
        """Each row's Z_i' s_i, (d, n). Keep d n small."""
        gradients: Floats = self.membership @ score
        gradients *= self.matrix.expanded(rows)[self.columns]
        return gradients

    def mapped_gradients(self, matrix: Floats, score: Floats, rows: Rows) -> Iterator[tuple[slice, Floats]]:
        """matrix Z_i' s_i for every row, a tile of rows at a time."""
        step = TILE_VALUES // self.size + 1
        for tile in (slice(start, start + step) for start in range(0, len(rows), step)):
            yield tile, matrix @ self.row_gradients(score[:, tile], rows[tile])

    def eta_covariance(self, covariance: Floats, rows: Rows) -> Floats:
        """Each row's Z_i V Z_i', (n, q, q)."""
        dense, size, padded = self.matrix.design.dense, self.family.predictors, np.pad(covariance, (0, 1))
        # A row has one column of each coded term, so it is enough to look up the cells that they select.
        runs = zip(self.matrix.design.coded, rows.codes, strict=True)
        coded = [
            np.where(codes > 0, self.index[:, run.start - 1 + codes], self.size).T for run, codes in runs
        ]
        found = np.zeros((len(rows), size, size))
        for j, own in enumerate(self.index[:, dense]):
            block = padded[own][:, self.index[:, dense]].reshape(len(dense), -1)
            found[:, j] += np.einsum(
                "nkp,pn->nk", (rows.dense.T @ block).reshape(len(rows), size, len(dense)), rows.dense
            )
            for looked_up in coded:
                mixed = np.einsum("pnk,pn->nk", padded[own][:, looked_up], rows.dense)
                found[:, j] += mixed
                found[:, :, j] += mixed
        for left, right in product(coded, repeat=2):
            found += padded[left[:, :, None], right[:, None, :]]
        return found

    def projected(self, directions: Floats, score: Floats, rows: Rows) -> Floats:
        """Each row's Z_i' s_i along the k columns of `directions`, (k, n). Keep n k q small."""
        along: Floats = np.einsum("kjn,jn->kn", self.eta_change(directions, rows), score)
        return along

    def square(self, entries: Entries, rows: Rows) -> Floats:
        """The sum of Z_i' W_i Z_i, where W_i has these entries."""
        return self.layout(INFORMATION, (pair for pair in entries if pair[0] < pair[1])).square(entries, rows)

    def information(self, theta: Floats, weight: Floats, rows: Rows) -> Floats:
        """With these weights in place of the rows' own."""
        return cast(Floats, self.totals(theta, INFORMATION, replace(rows, weight=weight)).information)

    def outer(self, score: Floats, weight: Floats, rows: Rows) -> Floats:
        """The sum of weight_i u_i u_i', with u_i = Z_i' s_i."""
        layout = self.layout(Sums(meat=MeatWeight(1)))
        given = {layout.places.score: score, layout.places.meat_weight: weight}
        return cast(Floats, layout.sum_given(given, rows).meat)

    def lift(self, gram: Floats, inner: Floats | None = None) -> Floats:
        """The sum of Z_i' W Z_i from the sum of x_i x_i', for one W: `inner`, or else the identity."""
        left = self.membership if inner is None else self.membership @ inner
        lifted: Floats = gram[np.ix_(self.columns, self.columns)] * (left @ self.membership.T)
        return lifted

    @cached_property
    def information_cost(self) -> float:
        """Roughly how many gradients the information costs."""
        width, predictors = len(self.matrix.design.dense), self.family.predictors
        products = sum(panel.index.size**2 / 2 for panel in self._panels if not panel.coded)
        coded = sum(len(panel.slots) for panel in self._panels if panel.coded)
        scattered = coded * sum(
            len(panel.slots) if panel.coded else panel.index.size for panel in self._panels
        )
        return 2 + (products + SCATTER_COST * scattered) / (8 * predictors * width + 1500)

    @property
    def cheap_information(self) -> bool:
        return self.information_cost <= CHEAP_INFORMATION

    def natural(self, theta: Floats) -> tuple[Floats, Floats]:
        """The reported coefficients, then the family's reported constants; and their Jacobian."""
        slopes = self.slopes
        constants, inner = self.family.natural(theta[slopes:])
        jacobian = np.zeros((slopes + len(constants), self.size))
        jacobian[slopes:, slopes:] = inner
        linear = np.eye(slopes)
        if self.matrix.change is not None:
            columns = self.columns[:slopes]
            first = [parameter.predictors[0] for parameter in self.parameters[:slopes]]
            linear = (self.matrix.change[np.ix_(columns, columns)] * self.membership[:slopes, first]).T
        jacobian[:slopes, :slopes] = linear * self.scales
        return np.concatenate([jacobian[:slopes] @ theta, constants]), jacobian

    def spans(self) -> Mask:
        """[k, l]: column l's parameters can absorb any multiple of l that is added to column k."""
        distinct = {sets: number for number, sets in enumerate(dict.fromkeys(self._sets))}

        def absorbs(theirs: tuple[tuple[int, ...], ...], ours: tuple[tuple[int, ...], ...]) -> bool:
            return all(each in theirs or all((j,) in theirs for j in each) for each in ours)

        table = np.array([[absorbs(theirs, ours) for theirs in distinct] for ours in distinct])
        kinds = [distinct[sets] for sets in self._sets]
        return table[np.ix_(kinds, kinds)]
