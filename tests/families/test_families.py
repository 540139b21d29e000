"""Derivatives against finite differences, and the model's sums against explicit Z matrices."""

import numpy as np
import pyarrow as pa
import pytest

from subfit.design.encoding.design import Variables, build_design
from subfit.design.formula.parse import parse_formula
from subfit.families import LINKS, Mixture, categorical
from subfit.numerics.matrix import Matrix
from subfit.numerics.model import Model
from subfit_io.formats import open_source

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
    variables = Variables(formula, not mixture, "w")
    batch = next(source.blocks[0].batches(variables.columns, 1000))
    design = build_design(variables, variables.count(batch, complete=True), levels=None, ordinal=False)
    model = Model(Matrix(design), Mixture(3, 1.5) if mixture else categorical(name, 4, 2))
    theta = random.normal(size=model.size) * 0.1
    theta[:3] += [-3, 0, 3]
    return model, theta, design.encode(batch)[0]


def differences(function, theta, step=1e-5):
    return np.array(
        [(function(theta + e) - function(theta - e)) / (2 * step) for e in step * np.eye(len(theta))]
    )


@pytest.mark.parametrize("name", FAMILIES)
def test_gradient_information_and_meat(name):
    model, theta, rows = model_and_rows(name)
    totals, _ = model.evaluate(theta, rows, squares=2)
    scores = differences(lambda t: model.derivatives(t, rows).log_density, theta)
    assert not totals.impossible
    np.testing.assert_allclose(totals.gradient, scores @ rows.weight, atol=1e-6)
    np.testing.assert_allclose(totals.squares[1], scores * rows.weight @ scores.T, atol=1e-5)
    second = differences(lambda t: model.evaluate(t, rows)[0].gradient, theta)
    np.testing.assert_allclose(totals.squares[0], -second, atol=1e-5)


@pytest.mark.parametrize("name", FAMILIES)
def test_each_rows_covariance_of_eta(name):
    model, _, rows = model_and_rows(name)
    root = np.random.default_rng(2).normal(size=(model.size, model.size))
    along = model.eta(root, rows)
    expected = np.einsum("kin,kjn->nij", along, along)
    np.testing.assert_allclose(model.eta_covariance(root @ root.T, rows), expected, atol=1e-10)


def test_mixture_jacobian():
    model, theta, _ = model_and_rows("mixture")
    expected = differences(lambda t: model.natural(t)[0], theta).T
    np.testing.assert_allclose(model.natural(theta)[1], expected, atol=1e-8)


@pytest.mark.parametrize("name", LINKS)
def test_probabilities_logits_and_density_agree(name):
    family, shares = categorical(name, 4, 1), np.array([0.1, 0.2, 0.3, 0.4])
    eta = np.repeat(family.logits(shares)[:, None], 4, axis=1)
    np.testing.assert_allclose(family.probabilities(eta)[:, 0], shares)
    np.testing.assert_allclose(family.derivatives(eta, np.arange(4)).log_density, np.log(shares))


@pytest.mark.parametrize("name", LINKS)
@pytest.mark.parametrize("size", [150.0, 1e4])
def test_huge_predictors_stay_finite_and_exact(name, size):
    with np.errstate(over="raise", invalid="raise", divide="raise"):
        terms = categorical(name, 2).derivatives(
            np.array([[size, size, -size, -size]]), np.array([0, 1, 0, 1])
        )
        np.testing.assert_allclose(terms.log_density, [0, -size, -size, 0], atol=1e-12)
        np.testing.assert_allclose(terms.score[0], [0, -1, 1, 0], atol=1e-12)
        np.testing.assert_allclose(terms.curvature(0, 0), 0, atol=1e-12)
