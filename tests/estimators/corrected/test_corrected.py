"""`corrected` against `exact`: on random models, in its own error estimate, and on any number of workers."""

import numpy as np
import pyarrow as pa
import pytest

import subfit
from subfit.estimators.corrected.assessment import allowance
from subfit.simulate import Simulation
from tests.support import FLIGHTS, assert_same, column
from tests.tables import LINKS, assert_matches, classes_for, clean, fit, saved


def random_model(seed):
    """A table and job keys, with an aliased column or a separated level now and then."""
    random = np.random.default_rng([seed, 7])
    rows, classes, family = (
        int(random.integers(30_000, 80_000)),
        int(random.integers(2, 6)),
        list(LINKS)[seed % 4],
    )
    shares = random.dirichlet(np.full(random.integers(2, 12), 1.0))
    data = {
        "a": random.standard_t(random.choice([2, 30]), rows),
        "b": random.lognormal(0, random.uniform(0.1, 1.5), rows),
        "flag": random.random(rows) < 10 ** random.uniform(-2.5, -0.3),
        "g": random.choice(len(shares), rows, p=shares).astype(str),
        "w": random.poisson(2, rows),
    }
    cuts = np.linspace(-1.5, 1.5, classes + 1)[1:-1] * (1 if family == "cumulative" else 0.5)
    index = random.normal(0, 0.4, 3) @ [data["a"], np.log(data["b"]), data["flag"]]
    data["y"] = classes_for(index, family, cuts, seed)
    terms = [
        "a",
        random.choice(["b", "np.log(b)"]),
        "flag",
        "g",
        *(["a:flag"] if random.random() < 0.3 else []),
    ]
    if random.random() < 0.3:
        data["c"] = 2 * data["a"] - data["flag"]
        terms.append("c")
    if random.random() < 0.3:
        some = random.choice(rows, random.choice([5, 3000]))
        data["g"][some], data["y"][some] = "z", random.choice([0, classes - 1])
    shared = [str(term) for term in terms if random.random() < (0.8 if family == "cumulative" else 0.4)]
    data["a"][random.random(rows) < random.choice([0, 0.05])] = np.nan
    data["a"] = data["a"] * 10 ** random.uniform(-4, 4)
    keys = {"family": family, "formula": "y ~ " + " + ".join(terms), "shared": shared or "none"}
    keys |= {"frequency_weights": "w"} if random.random() < 0.3 else {}
    keys |= {"errors": "robust"} if random.random() < 0.3 else {}
    table = pa.table(data)
    return (table.sort_by(str(random.choice(["y", "g"]))) if random.random() < 0.3 else table), keys


def test_random_models():
    methods, statuses = [], set()
    for seed in range(60):
        table, keys = random_model(seed)
        try:
            truth = fit(table, **keys)
        except subfit.FitError:
            with pytest.raises(subfit.FitError):
                fit(table, method="corrected", sample_size=10_000, seed=seed, **keys)
            continue
        result = fit(table, method="corrected", sample_size=10_000, seed=seed, **keys)
        assert_same(result, truth, within=0.2, errors=0.03)
        methods.append(result.to_dict()["method_used"])
        statuses |= {c["status"] for c in result.to_dict()["coefficients"]}
    assert methods.count("corrected") >= 50
    assert statuses == {"ok", "aliased", "separated"}


@pytest.mark.parametrize("seed", range(4))
def test_one_wild_value_does_not_leak_into_other_robust_errors(seed):
    data = clean(300_000, "baseline")
    data["y"] = data["y"] > 0
    data["a"][200_000], data["y"][200_000] = -20_000, False
    keys = {"family": "baseline", "errors": "robust"}
    assert_matches(fit(data, method="corrected", seed=seed, **keys), fit(data, **keys), "corrected")


def check_heavy_tailed_mixture(seed):
    random = np.random.default_rng([seed, 8])
    x, second = random.normal(size=(2, 100_000)), random.random(100_000) < 0.35
    noise = random.standard_t([3, 4, 5][seed % 3], 100_000)
    data = {"y": np.where(second, 8 - x[0], x[0] + x[1]) + noise, "a": x[0], "b": x[1]}
    keys = {"family": "mixture", "components": 2, "errors": "robust", "formula": "y ~ a + b", "seed": seed}
    result = fit(data, method="corrected", **keys)
    assert_same(result, fit(data, **keys), within=0.2, errors=0.03)
    return [result.document.method_used]


@pytest.mark.parametrize("seed", range(3))
def test_robust_errors_of_a_mixture_with_heavy_tails(seed):
    assert check_heavy_tailed_mixture(seed) == ["corrected"]


@pytest.mark.parametrize("seed", [0, 1, [0, 0], [0, 1], [0, 101]])
def test_our_streams_are_none_that_made_the_data(seed):
    random = np.random.default_rng(seed)
    u, x = random.random(100_000), random.normal(size=100_000)
    data = {"y": u < 1 / (1 + np.exp(-x)), "x": x}
    keys = {"formula": "y ~ x", "family": "baseline", "seed": seed if isinstance(seed, int) else 0}
    assert_matches(fit(data, method="two_step", sample_size=3000, **keys), fit(data, **keys), "two_step")


@pytest.fixture(scope="module")
def many_blocks(tmp_path_factory):
    return saved(clean(2_000_000), tmp_path_factory.mktemp("blocks") / "data.parquet")


@pytest.mark.parametrize("waves", [False, True])
def test_subsampling_error_is_the_real_spread(waves, many_blocks):
    data, runs = (many_blocks, 25) if waves else (pa.table(clean()), 100)
    truth = fit(data)
    fits = [fit(data, method="corrected", tolerance=1, pilot_size=3000, seed=seed) for seed in range(runs)]
    assert all(each.to_dict()["passes"] < 1.9 for each in fits)
    z = [
        (column(each, "estimate") - column(truth, "estimate")) / column(each, "subsampling_error")
        for each in fits
    ]
    assert np.sqrt(np.mean(np.square(z))) == pytest.approx(1, abs=0.2)
    documents = [each.to_dict() for each in fits]
    gaps = [
        (d["log_likelihood"] - truth.to_dict()["log_likelihood"]) / d["log_likelihood_error"]
        for d in documents
    ]
    assert np.sqrt(np.mean(np.square(gaps))) == pytest.approx(1, abs=0.35)


def test_log_likelihood_error_is_the_real_one_when_the_information_was_summed():
    keys = {"formula": "delay ~ hour + origin + C(month)", "family": "baseline", "filter": "month <= 6"}
    truth = fit(FLIGHTS, **keys).llf
    fits = [fit(FLIGHTS, method="corrected", sample_size=10_000, seed=seed, **keys) for seed in range(12)]
    gaps = [(each.llf - truth) / each.document.log_likelihood_error for each in fits]
    assert np.sqrt(np.mean(np.square(gaps))) == pytest.approx(1, abs=0.5)


@pytest.mark.parametrize("method", ["corrected", "exact", "two_step"])
def test_workers_do_not_change_the_answer(method, many_blocks):
    one, two = (fit(many_blocks, method=method, seed=4, workers=workers).to_dict() for workers in (1, 2))
    assert one["coefficients"] == two["coefficients"]


@pytest.mark.parametrize("keys", [{}, {"method": "exact"}, {"sample_size": 30_000}])
def test_the_written_job_repeats_the_answer(keys, many_blocks):
    first = subfit.fit(many_blocks, "y ~ .", family="baseline", **keys).to_dict()
    assert subfit.run(first["job"]).to_dict()["coefficients"] == first["coefficients"]


def test_the_default_takes_about_one_pass():
    simulation = Simulation("baseline", rows=5_000_000, covariates=10, float32=True)
    document = subfit.fit(pa.concat_tables(simulation.tables()), **simulation.model()).to_dict()
    assert document["method_used"] == "corrected"
    assert document["passes"] < 1.3
    assert all(c["subsampling_error"] <= 0.05 * c["std_error"] for c in document["coefficients"])


@pytest.mark.parametrize("coefficients", [5, 150, 1000, 3000])
def test_the_worst_of_many_coefficients_stays_within_four_tolerances(coefficients):
    errors = np.random.default_rng(0).normal(0, 0.05 / allowance(coefficients), (1000, coefficients))
    assert np.mean(np.abs(errors).max(axis=1) > 0.2) < 0.02
