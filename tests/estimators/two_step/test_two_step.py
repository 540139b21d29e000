"""The papers' estimator against direct calculations in memory, and against the exact fit."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.linalg import hadamard
from scipy.optimize import brentq
from scipy.special import softmax
from scipy.stats import norm

import subfit
from subfit.design.encoding.rows import Rows
from subfit.estimators.two_step import criteria, outliers
from subfit.estimators.two_step.hadamard import transform
from subfit.estimators.two_step.schemes import SCORED_DRAW, Replacement, draws, first_arrivals
from subfit.execution.driver import drive, together
from subfit.execution.opening import open_scheduler
from subfit.numerics.sampling import Sample, generator, uniforms
from subfit_io.errors import FitError, JobError
from tests.support import assert_same, column
from tests.tables import assert_matches, classes_for, clean, fit, saved

CRITERIA = ["uniform", "mv", "mvc", "mv_beta", "fmv_rs", "fmv_rp"]
ROWS, PILOT = 6000, 500


def two_step(data, formula="y ~ a + b + g", **keys):
    return fit(data, formula, "two_step", **{"sample_size": 2000, "pilot_size": PILOT, **keys})


def codes(result):
    return [warning.code for warning in result.document.warnings]


def mixed(rows=ROWS):
    random = np.random.default_rng(1)
    a = random.normal(size=rows)
    y = np.where(random.random(rows) < 0.7, 10 + 5 * a, 60 - 20 * a) + 4 * random.normal(size=rows)
    return {"y": y, "a": a}


@pytest.fixture
def seen(monkeypatch):
    """The `Information` of each fit, which holds its problem and its pilot estimate."""
    found = []

    def record(*arguments):
        found.append(criteria.InverseInformation(*arguments))
        return found[-1]

    monkeypatch.setattr("subfit.estimators.two_step.estimator.InverseInformation", record)
    return found


def pilot_estimate(information):
    return information.problem.model.natural(information.anchor)[0]


def softmax_terms(theta, x, y):
    """Every row's score and information, with class 0 as the reference and parameters by column."""
    chance = softmax(np.column_stack([np.zeros(len(y)), x @ theta.reshape(-1, 2)]), axis=1)[:, 1:]
    score = np.einsum("np,nj->npj", x, (y[:, None] == [1, 2]) - chance).reshape(len(y), -1)
    curvature = chance[:, :, None] * (np.eye(2) - chance[:, None, :])
    return score, np.einsum("np,nq,njk->npjqk", x, x, curvature).reshape(len(y), len(theta), -1)


def optimal(h, size, share):
    """Theorem 2 with a uniform share, by a root search over all the scores at once."""
    floor = share * size / len(h)
    multiplier = brentq(lambda c: np.minimum(1, c * h + floor).sum() - size, 0, 1 / h.min(), xtol=1e-300)
    return np.minimum(1, multiplier * h + floor)


@pytest.fixture(scope="module")
def heavy(tmp_path_factory):
    """Heavy tails, a column that is straightened inside, weights, and many batches."""
    random = np.random.default_rng(0)
    a, b = random.standard_t(3, ROWS), random.normal(size=ROWS)
    columns = {"y": classes_for(a - b, "baseline"), "a": a, "b": 100 + b, "w": random.integers(1, 4, ROWS)}
    folder = tmp_path_factory.mktemp("heavy")
    for number in range(12):
        pq.write_table(pa.table(columns).slice(500 * number, 500), folder / f"{number:02}.parquet")
    return folder, columns, np.column_stack([np.ones(ROWS), a, columns["b"]])


@pytest.mark.parametrize(
    ("criterion", "size", "share"),
    [("mv", 2500, 0.0), ("mv", 2500, 0.2), ("mv", 300, 0.2), ("mvc", 4000, 0.1), ("uniform", 900, 0.2)],
)
def test_poisson_sample_and_variance_match_a_direct_calculation(
    heavy, seen, tmp_path, criterion, size, share
):
    path, columns, x = heavy
    y, w = columns["y"], columns["w"]
    keys = {"criterion": criterion, "sample_size": size, "uniform_share": share, "sampling_weights": "w"}
    result = two_step(path, "y ~ a + b", family="baseline", save_sample=tmp_path / "s.parquet", **keys)

    score, information = softmax_terms(pilot_estimate(seen[0]), x, y)
    inverse = np.linalg.inv(np.tensordot(w, information, 1))
    along = {"mv": score @ inverse, "mvc": score, "uniform": np.ones((ROWS, 1))}[criterion]
    second = optimal(w * np.linalg.norm(along, axis=1), size, share)
    assert size < 1000 or (second == 1).sum() > 100, "the threshold should bind"
    drawn = uniforms(0, SCORED_DRAW, np.arange(ROWS)) < second
    rows = np.flatnonzero(drawn | (uniforms(0, 0, np.arange(ROWS)) < PILOT / ROWS))
    p = (1 - (1 - second) * (1 - PILOT / ROWS))[rows]

    sample = pq.read_table(tmp_path / "s.parquet")
    assert result.document.sample.size == drawn.sum()
    np.testing.assert_array_equal(sample["row_number"], rows)
    np.testing.assert_allclose(sample["probability"], p, rtol=1e-6)
    for name, values in columns.items():
        np.testing.assert_array_equal(sample[name], values[rows])

    score, information = softmax_terms(column(result, "estimate"), x[rows], y[rows])
    inverse = np.linalg.inv(np.tensordot(w[rows] / p, information, 1))
    moves = score @ inverse * w[rows, None]
    noise, full = moves.T * ((1 - p) / p**2) @ moves, moves.T / p @ moves
    np.testing.assert_allclose(1 / p @ moves / column(result, "std_error"), 0, atol=1e-5)
    np.testing.assert_allclose(result.document.subsampling_covariance, noise, rtol=1e-3)
    np.testing.assert_allclose(result.document.covariance, noise + full, rtol=1e-3)


@pytest.mark.parametrize("criterion", ["mv", "mvc", "mv_beta"])
def test_mixture_probabilities_are_in_the_papers_parameters(seen, tmp_path, criterion):
    data, path = mixed(), tmp_path / "s.parquet"
    keys = {"criterion": criterion, "sampling": "replacement", "save_sample": path, "starts": 2}
    two_step(data, "y ~ a", family="mixture", components=2, **keys)

    def log_density(theta):
        means = theta[:2] + np.outer(data["a"], theta[2:4])
        return np.log(norm.pdf(data["y"][:, None], means, theta[4:6]) @ [theta[6], 1 - theta[6]])

    def slope(function, theta):
        return np.stack([function(theta + d) - function(theta - d) for d in 1e-4 * np.eye(7)], -1) / 2e-4

    # The information is differentiated in log sigma and logit p, and carried over by the Jacobian.
    def natural(working):
        return np.concatenate([working[:4], np.exp(working[4:6]), 1 / (1 + np.exp(-working[6:]))])

    theta = pilot_estimate(seen[0])[:-1]
    working = np.concatenate([theta[:4], np.log(theta[4:6]), np.log(theta[6:] / (1 - theta[6:]))])
    hessian = slope(lambda at: slope(lambda w: log_density(natural(w)).sum(), at), working)
    jacobian, score = slope(natural, working), slope(log_density, theta)
    moves = score @ jacobian @ np.linalg.inv(hessian) @ jacobian.T
    h = np.linalg.norm({"mv": moves, "mvc": score, "mv_beta": moves[:, :4]}[criterion], axis=1)

    sample = pq.read_table(path)
    chance = sample["probability"].to_numpy() / len(sample)
    second = ~np.isclose(chance, 1 / ROWS, rtol=1e-12, atol=0)
    expected = (0.8 * h / h.sum() + 0.2 / ROWS)[sample["row_number"]]
    assert second.sum() == 2000
    np.testing.assert_allclose(chance[second], expected[second], rtol=2e-3)


def numbered(count):
    return Rows(
        np.ones((1, count)), np.empty((0, count), int), np.zeros(count), np.ones(count), np.arange(count)
    )


@pytest.mark.parametrize("size", [4, 30])
def test_draws_with_replacement_are_multinomial(size):
    score, rows, repeats = np.array([0.1, 5, 1, 0.5, 2, 12, 0.3, 3, 1, 1]), numbered(10), 1500
    counts = np.zeros((repeats, 10))
    for seed in range(repeats):
        left, right = (first_arrivals(rows[at], score[at], score[at], size, seed, 1) for at in np.s_[:3, 3:])
        counts[seed] = np.bincount(
            draws(left + right, generator(seed, 2), by_score=True).rows.position, None, 10
        )
    p = score / score.sum()
    assert (counts.sum(axis=1) == size).all()
    np.testing.assert_allclose(
        (counts.mean(axis=0) - size * p) / np.sqrt(size * p * (1 - p) / repeats), 0, atol=4
    )
    np.testing.assert_allclose(np.cov(counts.T) / size, np.diag(p) - np.outer(p, p), atol=0.03)


def test_replacement_mixes_in_the_uniform_share():
    score, rows, scheme = np.array([1e-200, 1, 3]), numbered(3), Replacement(60_000, 3, 0.3, 0)
    drawn = scheme.close(scheme.collect(rows, score), Sample(rows[:0], np.empty(0)), np.empty(0))
    np.testing.assert_allclose(
        np.bincount(drawn.sample.rows.position) / 60_000, [0.1, 0.275, 0.625], atol=0.01
    )


@pytest.mark.parametrize("length", [1, 2, 16, 512])
def test_transform_is_the_hadamard_matrix(length):
    values = np.random.default_rng(0).normal(size=(3, length)).astype(np.float32)
    np.testing.assert_allclose(transform(values), values @ hadamard(length) / length**0.5, atol=1e-5)


@pytest.mark.parametrize("family", ["baseline", "cumulative", "adjacent", "continuation", "mixture"])
def test_sketches_estimate_the_information(seen, family):
    if family == "mixture":
        two_step(mixed(30_000), "y ~ a", family=family, components=2, starts=2, pilot_size=5000)
    else:
        two_step(
            clean(30_000, family) | {"w": np.arange(30_000) % 3 + 1}, family=family, frequency_weights="w"
        )
    with open_scheduler(None, 1) as seen[0].problem.passes.scheduler:
        routes = [seen[0].sampled(), seen[0].projected(), seen[0].streamed()]
        *inverses, streamed = drive(seen[0].problem.passes, together(routes))
    for inverse in inverses:
        ratios = np.linalg.eigvals(np.linalg.solve(streamed, inverse)).real
        assert 1e-3 < np.abs(ratios - 1).max() < 0.25


@pytest.mark.parametrize("sampling", ["poisson", "replacement"])
@pytest.mark.parametrize("family", ["baseline", "cumulative", "adjacent", "continuation", "mixture"])
def test_every_criterion_is_near_the_exact_fit(family, sampling):
    data, keys = clean(20_000, family if family != "mixture" else "baseline"), {"family": family}
    if family == "mixture":
        data, keys = mixed(20_000), keys | {"components": 2, "starts": 2}
    truth = fit(data, "y ~ .", **keys)
    for criterion in CRITERIA:
        result = two_step(data, "y ~ .", criterion=criterion, sampling=sampling, projection_dim=4, **keys)
        assert_matches(result, truth, "two_step")
        assert codes(result) == []
        full = np.sqrt(column(result, "std_error") ** 2 - column(result, "subsampling_error") ** 2)
        np.testing.assert_allclose(full, column(truth, "std_error"), rtol=0.15)


@pytest.mark.parametrize("sampling", ["poisson", "replacement"])
def test_sample_does_not_depend_on_chunks_or_workers(tmp_path, sampling):
    data, samples = clean(230_000), []
    sources = [data, saved(data, tmp_path / "a.parquet", 7001), saved(data, tmp_path / "b.parquet")]
    for workers, source in enumerate(sources, 1):
        two_step(source, sampling=sampling, workers=workers, save_sample=tmp_path / "s.parquet")
        samples.append(pq.read_table(tmp_path / "s.parquet"))
    for other in samples[1:]:
        assert other.drop_columns("probability").equals(samples[0].drop_columns("probability"))
        np.testing.assert_allclose(other["probability"], samples[0]["probability"], rtol=1e-9)


def test_a_sample_of_every_row_is_the_exact_fit():
    data = clean(1500)
    result, truth = two_step(data), fit(data)
    assert_same(result, truth)
    assert result.document.log_likelihood == pytest.approx(truth.document.log_likelihood)
    assert result.document.job.estimator.sketch_rows == 5000
    with pytest.raises(JobError, match="sample_size"):
        two_step(data, sampling="replacement", sample_size=10**12)


def test_log_likelihood_is_of_all_rows_at_the_estimate():
    data = clean(40_000, "baseline")
    result = two_step(data, "y ~ a + b", family="baseline")
    x = np.column_stack([np.ones(40_000), data["a"], data["b"]])
    chance = softmax(
        np.column_stack([np.zeros(40_000), x @ column(result, "estimate").reshape(3, 2)]), axis=1
    )
    gap = result.document.log_likelihood - np.log(chance[np.arange(40_000), data["y"]]).sum()
    assert abs(gap) < 4 * result.document.log_likelihood_error < 200


def test_crossing_is_counted_on_all_rows():
    data = clean(20_000)
    data["y"] = np.where((data["a"] > 2) & (data["y"] == 1), 0, data["y"])
    data["a"][:25], data["y"][:25] = 200, 0
    data["a"][25:50], data["y"][25:50] = -200, 2
    result = two_step(data, "y ~ a + b", shared=["b"], direction="lower")
    first, second, slope, other, _ = column(result, "estimate")
    assert result.document.rows.crossing == np.sum(first + slope * data["a"] > second + other * data["a"]) > 0


@pytest.fixture(scope="module")
def rare():
    """A level of 24 rows, none of them in the pilot; and a column that repeats another."""
    data = clean(100_000)
    data["g"][np.flatnonzero(uniforms(0, 0, np.arange(100_000)) > 0.5)[:24]] = "z"
    return data | {"copy": 3 * data["a"]}


@pytest.mark.parametrize("criterion", ["mv", "fmv_rs", "fmv_rp"])
@pytest.mark.parametrize("formula", ["y ~ a + g + copy", "y ~ a + I(1 - one)", "y ~ a + I(1e-9 * one)"])
def test_what_only_the_pilot_lacks_is_estimated(rare, criterion, formula):
    data = rare | {"one": (rare["g"] == "z") * 1.0}
    result, truth = two_step(data, formula, criterion=criterion), fit(data, formula)
    assert_matches(result, truth, "two_step")
    assert codes(result) == ["aliased"] * ("copy" in formula)


def test_a_subsample_that_misses_a_level_is_blamed(rare):
    with pytest.raises(FitError, match=r"subsample is too small.*sample_size"):
        two_step(rare, criterion="uniform", sample_size=300)


def test_a_term_decided_by_a_few_rows_is_named():
    data = clean(20_000)
    rows = np.arange(20_000)
    sampled = (uniforms(0, 0, rows) < PILOT / 20_000) | (uniforms(0, SCORED_DRAW, rows) < 2000 / 20_000)
    ones = [*np.flatnonzero(sampled & (data["y"] == 1))[:2], *np.flatnonzero(~sampled)[:20]]
    data["one"] = np.isin(rows, ones) * 1.0
    (warning,) = two_step(data, "y ~ a + one", criterion="uniform").document.warnings
    assert warning.code == "thin_sample"
    assert ": one." in warning.message


def test_separation_is_reported_only_if_all_rows_have_it():
    data = clean(30_000, "baseline")
    data["y"] = np.where((data["g"] == "w") & (data["y"] == 2), 1, data["y"])
    result = two_step(data, family="baseline")
    assert_matches(result, fit(data, family="baseline"), "two_step")
    assert codes(result) == ["separated"]

    data["y"][np.flatnonzero((data["g"] == "w") & (uniforms(0, 0, np.arange(30_000)) > 0.5))[:3]] = 2
    assert_matches(two_step(data, family="baseline"), fit(data, family="baseline"), "two_step")
    with pytest.raises(FitError, match="subsample is too small"):
        two_step(data, family="baseline", criterion="uniform", sample_size=200)


@pytest.mark.parametrize("sampling", ["poisson", "replacement"])
def test_a_far_out_row_with_no_score_at_the_pilot_estimate_still_counts(sampling):
    data = clean(30_000)
    data["y"] = classes_for(0.03 * data["a"] - 0.5 * data["b"])
    data["a"][np.flatnonzero(data["y"] == 2)[:3]] = 9999
    truth, ordinary = fit(data), fit(data, filter="a != 9999")
    for seed in range(24):
        assert_matches(two_step(data, sampling=sampling, seed=seed), truth, "two_step", ordinary)


def test_max_influence_lists_the_outliers_even_those_in_the_pilot(tmp_path, monkeypatch):
    monkeypatch.setattr(outliers, "LISTED", 15)
    data = clean(30_000)
    truth = fit(data)
    assert two_step(data, max_influence=1).document.left_out.count == 0
    in_pilot = uniforms(0, 0, np.arange(30_000)) < PILOT / 30_000
    planted = [
        *np.flatnonzero((data["y"] == 0) & in_pilot)[:2],
        *np.flatnonzero((data["y"] == 0) & ~in_pilot)[:18],
    ]
    data["a"][planted] = -np.linspace(400, 800, 20)
    path = saved(data, tmp_path / "data.parquet", 4000)

    result = two_step(path, max_influence=1, save_sample=tmp_path / "s.parquet")
    assert_matches(result, truth, "two_step")
    left_out = result.document.left_out
    assert (left_out.count, codes(result)) == (20, ["left_out"])
    assert [(row.file, row.row) for row in left_out.rows] == [(str(path), row) for row in planted[:4:-1]]
    assert not np.isin(pq.read_table(tmp_path / "s.parquet")["row_number"], planted).any()
    with pytest.raises(AssertionError):
        assert_matches(two_step(path), truth, "two_step")


def test_saved_sample_of_corrected_numbers_rows_before_the_filter(tmp_path):
    data, path = clean(60_000), tmp_path / "s.parquet"
    data["probability"] = np.where(np.arange(60_000) % 7, data.pop("b"), np.nan)
    keys = {
        "formula": "y ~ a + probability + g",
        "method": "corrected",
        "save_sample": path,
        "filter": "a < 1",
    }
    result = fit(data, **keys)
    sample = pq.read_table(path)
    assert len(sample) == result.document.sample.size > 0
    for name, values in data.items():
        np.testing.assert_array_equal(sample[name].to_pylist(), values[sample["row_number"]])
    assert np.sum(1 / sample["_probability"].to_numpy()) == pytest.approx(result.document.rows.used, rel=0.05)

    result = subfit.fit(pa.table(data), family="cumulative", **keys)
    assert (result.document.method_used, codes(result)) == ("exact", ["missing_rows", "no_sample"])
    assert pq.read_table(path).shape == (0, 6)
