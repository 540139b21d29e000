"""What every registered family must do. So must each of its links."""

from itertools import combinations

import jsonschema
import numpy as np
import pyarrow.parquet as pq
import pytest
import statsmodels.api as sm

import subfit
from subfit.document import json_schema
from subfit.families import FAMILIES
from subfit.families.links import NAMES
from subfit.simulate import Simulation, write
from tests.families.terms import derivatives
from tests.support import assert_close, column
from tests.tables import METHODS, assert_matches

ROWS = 100_000
LINKED = [(name, link) for name in ("binomial", "cumulative", "continuation") for link in NAMES[1:]]
MODELS = [*((name, None) for name in FAMILIES), *LINKED, ("gamma", "identity"), ("gaussian", "log")]


@pytest.fixture(params=MODELS, ids=lambda model: "-".join(filter(None, model)))
def model(request):
    return dict(zip(("family", "link"), request.param, strict=True))


@pytest.fixture
def point(model):
    """A family, an eta of one row, and many responses drawn there."""
    example = Simulation(**model, covariates=1).example()
    family, constants = example.family.restored(example.constants)
    eta = np.append(example.coefficients @ [1, 0.3], constants)[:, None]
    return family, eta, family.draw(np.repeat(eta, ROWS, axis=1), np.random.default_rng(0))


def differences(function, eta):
    steps = 1e-5 * np.eye(len(eta))[..., None]
    return np.array([(function(eta + step) - function(eta - step)) / 2e-5 for step in steps])


def test_the_derivatives_are_those_of_the_log_density_and_outcomes(point):
    family, eta, drawn = point
    eta, response = np.repeat(eta, 50, axis=1), drawn[:50].astype(np.intp if family.categorical else float)
    terms = derivatives(family, eta, response)
    assert_close(
        terms.score, differences(lambda at: derivatives(family, at, response).log_density, eta), 1e-7
    )
    second = differences(lambda at: derivatives(family, at, response).score, eta)
    for j, k in set(combinations(range(len(eta)), 2)) - set(family.couplings):
        multiple = second[j, k] @ terms.score[j] / (terms.score[j] @ terms.score[j] or 1)
        second[j, k] = second[k, j] = second[j, k] - multiple * terms.score[j]
    assert_close(terms.curvature, -second.transpose(2, 0, 1), 1e-6)
    jacobian = family.outcome_jacobian(eta, family.outcomes(eta))
    assert_close(jacobian, differences(family.outcomes, eta).swapaxes(0, 1), 1e-7)
    if family.concave:
        assert (
            np.linalg.eigvalsh(terms.curvature[:, : family.regressions, : family.regressions]).min() > -1e-12
        )


def test_draws_follow_the_density_the_outcomes_and_the_distribution(point):
    family, eta, drawn = point
    response, etas = drawn.astype(np.intp if family.categorical else float), np.repeat(eta, ROWS, axis=1)
    assert family.supports(response) is None or family.supports(response).all()
    score = derivatives(family, etas, response).score
    assert_close(score.mean(axis=1), np.zeros(len(eta)), 4 * score.std(axis=1) / ROWS**0.5)
    outcomes = family.outcomes(eta)[:, 0]
    observed = response == np.arange(len(outcomes))[:, None] if family.categorical else response[None]
    assert_close(observed.mean(axis=1), outcomes, 4 * observed.std(axis=1) / ROWS**0.5)
    below = (response <= response[:20, None]).mean(axis=1)
    assert_close(family.distribution(etas[:, :20], response[:20]), below, 2 / ROWS**0.5)


def test_extreme_predictors_are_ordinary_input(point):
    family, eta, drawn = point
    response = drawn[:50].astype(np.intp if family.categorical else float)
    for shift in (-1e4, 1e4):
        far = np.repeat(eta, 50, axis=1) + shift * (np.arange(len(eta)) < family.regressions)[:, None]
        terms = derivatives(family, far, response)
        assert all(np.isfinite(each).all() for each in (terms.log_density, terms.score, terms.curvature))


def test_the_constants_come_back_from_their_reported_form(point):
    family, eta, _ = point
    constants = eta[family.regressions :]
    reported, jacobian = family.natural(constants[:, 0])
    assert len(reported) == len(family.constants())
    assert family.restored(reported)[1] == pytest.approx(constants[:, 0])
    slopes = differences(lambda at: family.natural(at[:, 0])[0], constants)
    assert jacobian.T.ravel() == pytest.approx(slopes.ravel(), abs=1e-8)


def test_the_requirements_say_which_way_each_class_gains(point):
    family, eta, drawn = point
    moves = np.random.default_rng(1).normal(size=(len(eta), 300))
    moves[family.regressions :] = 0
    for kind, requirements in enumerate(family.requirements()):
        y = drawn[family.kinds(drawn) == kind][0]
        if family.categorical:
            assert np.linalg.matrix_rank(requirements) == len(requirements)
            kept = family.outcomes(eta + 1e4 * moves)[y] >= family.outcomes(eta)[y]
        else:
            far, near = (derivatives(family, eta + size * moves, np.full(300, 1.0 * y)) for size in (1e4, 0))
            kept = far.log_density >= near.log_density
        assert (kept == (requirements @ moves >= 0).all(axis=0)).all()
    assert family.requirements() or not family.categorical


def test_it_simulates_fits_by_every_method_predicts_and_reports(model, tmp_path):
    simulation = Simulation(**model, rows=40_000, covariates=2)
    write(simulation, path := tmp_path / "data.parquet")
    keys = simulation.model() | {"extras": ["effects", "influence", "calibration"]}
    truth = subfit.fit(path, **keys, method="exact", output=tmp_path / "fit.json")
    true_values = simulation.truth()
    expected = [true_values.pop((c.term, c.component or c.category)) for c in truth.document.coefficients]
    assert not true_values
    assert_close(column(truth, "estimate"), expected, 4 * column(truth, "std_error"))
    for method in set(METHODS) - {"exact"}:
        assert_matches(subfit.fit(path, **keys, method=method, sample_size=8000), truth, method)

    jsonschema.validate(truth.to_dict(), json_schema())
    saved, y = subfit.load(tmp_path / "fit.json"), pq.read_table(path)["y"].to_numpy()
    classes = saved.document.design.classes
    observed = {f"p_{label}": y == label for label in classes} or {"mean": y}
    predicted = saved.predict(path)
    for outcome, values in observed.items():
        assert_close(np.mean(predicted[outcome]), values.mean(), 4 * values.std() / len(y) ** 0.5)
    saved.report(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert all(
        text in page for text in (simulation.example().family.title, "Calibration", "marginal effects")
    )
    assert saved.document.equation.split()[0] in saved.summary()


def test_a_simulation_gives_statsmodels_answer_through_the_command(command, tmp_path):
    path, job = tmp_path / "counts.parquet", tmp_path / "job.yaml"
    job.write_bytes(command("simulate", path, "--family", "poisson", "--rows", 5000).stdout_bytes)
    result, frame = subfit.run(job), pq.read_table(path).to_pandas()
    glm = sm.GLM(frame.y, sm.add_constant(frame.drop(columns="y")), sm.families.Poisson())
    theirs = glm.fit(tol=1e-12, cov_type="HC0")
    assert_close(column(result, "estimate"), theirs.params, 1e-4 * theirs.bse)
    assert_close(column(result, "std_error"), theirs.bse, 1e-4 * theirs.bse)
    assert result.document.log_likelihood == pytest.approx(theirs.llf)
