"""Derivatives against finite differences, and the model's sums against explicit Z matrices."""

import numpy as np
import pyarrow as pa
import pytest

from subfit.design.encoding.design import Variables, build_design
from subfit.design.encoding.loading import encode
from subfit.design.formula.parse import parse_formula
from subfit.families.mixture import NormalMixture
from subfit.inference.errors import Robust
from subfit.numerics.matrix import Matrix
from subfit.numerics.model import Model
from subfit.numerics.totals import GRADIENT
from subfit_io.formats import open_source
from tests.tables import LINKS, link

FAMILIES = [*LINKS, "mixture"]


def model_and_rows(name):
    random = np.random.default_rng(1)
    columns = {name: random.normal(size=300) for name in ("a", "b", "c")}
    columns |= {"g": random.integers(9, size=300), "h": random.integers(8, size=300), "w": random.random(300)}
    mixture = name == "mixture"
    columns["y"] = random.normal(size=300) if mixture else random.integers(4, size=300)
    source = open_source(pa.table(columns))
    keys = {} if mixture else {"shared": ["b", "C(g)"], "extra_terms": {1: ["I(a * a)"]}}
    formula = parse_formula("y ~ a + b + c + C(g) + C(h)", source.schema, **keys)
    family = NormalMixture(3, 1.5) if mixture else link(name, 4)
    variables = Variables(formula, type(family), "w")
    batch = next(source.blocks[0].batches(variables.columns, 1000))
    design = build_design(variables, variables.count(batch, complete=True), levels=None)
    model = Model(Matrix(design), family)
    theta = random.normal(size=model.size) * 0.1
    theta[:3] += [-3, 0, 3]
    return model, theta, encode(design, batch)[0]


def differences(function, theta, step=1e-5):
    return np.array(
        [(function(theta + e) - function(theta - e)) / (2 * step) for e in step * np.eye(len(theta))]
    )


@pytest.mark.parametrize("name", FAMILIES)
def test_gradient_information_and_meat(name):
    model, theta, rows = model_and_rows(name)
    totals = model.totals(theta, Robust().sums, rows)
    scores = differences(lambda t: model.derivatives(t, rows).log_density, theta)
    assert not totals.impossible
    np.testing.assert_allclose(totals.gradient, scores @ rows.weight, atol=1e-6)
    np.testing.assert_allclose(totals.meat, scores * rows.weight @ scores.T, atol=1e-5)
    second = differences(lambda t: model.totals(t, GRADIENT, rows).gradient, theta)
    np.testing.assert_allclose(totals.information, -second, atol=1e-5)
    assert not model.totals(theta, Robust().sums, rows[:0]).information.any()
    assert model.derivatives(theta, rows[:0]).matrices().shape == (0, *[model.family.predictors] * 2)


@pytest.mark.parametrize("name", FAMILIES)
def test_each_rows_covariance_of_eta(name):
    model, _, rows = model_and_rows(name)
    root = np.random.default_rng(2).normal(size=(model.size, model.size))
    along = model.eta_change(root, rows)
    expected = np.einsum("kin,kjn->nij", along, along)
    np.testing.assert_allclose(model.eta_covariance(root @ root.T, rows), expected, atol=1e-10)


def test_mixture_jacobian():
    model, theta, _ = model_and_rows("mixture")
    expected = differences(lambda t: model.natural(t)[0], theta).T
    np.testing.assert_allclose(model.natural(theta)[1], expected, atol=1e-8)
