"""The search against plain EM from the generating classes, which no local maximum can mislead."""

import numpy as np
import pandas as pd
import pytest
from formulaic import model_matrix
from scipy.special import logsumexp
from scipy.stats import norm

import subfit

SUBSAMPLED = {"pilot_size": 4000, "sample_size": 12_000}


def fit(table, formula, components, **keys):
    return subfit.fit(table, formula, family="mixture", components=components, **keys).document


def codes(document):
    return [warning.code for warning in document.warnings]


def plain_em(table, formula, component):
    """The log-likelihood that textbook EM reaches from these classes."""
    y, x = (np.asarray(each, float) for each in model_matrix(formula, table))
    member, value = np.eye(component.max() + 1)[component], -np.inf
    while True:
        lines = np.hstack([np.linalg.solve(x.T * w @ x, x.T * w @ y) for w in member.T])
        residual = y - x @ lines
        sigma = np.sqrt((member * residual**2).sum(axis=0) / member.sum(axis=0))
        joint = norm.logpdf(residual, 0, sigma) + np.log(member.mean(axis=0))
        log_density = logsumexp(joint, axis=1, keepdims=True)
        member, before, value = np.exp(joint - log_density), value, log_density.sum()
        if value - before < 1e-4:
            return value


def shuffled_levels(rows, size, levels, *, slopes=False):
    """Each level has its own effect in each component, so the components' order differs between levels."""
    random = np.random.default_rng(rows + size)
    shares = np.arange(size + 1, 1, -1.0)
    component, x = random.choice(size, rows, p=shares / shares.sum()), random.standard_normal(rows)
    table = pd.DataFrame({"y": (1 + 0.5 * component) * x + random.standard_normal(rows), "x": x})
    for name, count in levels.items():
        level = random.integers(count, size=rows)
        table["y"] += random.normal(0, 4, (count, size))[level, component]
        table["y"] += slopes * random.normal(0, 1, (count, size))[level, component] * x
        table[name] = np.char.add("level", level.astype(str))
    return table, component


def two_lines(rows):
    random = np.random.default_rng(rows)
    x, second = random.standard_normal(rows), random.random(rows) < 0.3
    return pd.DataFrame({"y": np.where(second, 4 - x, x) + random.standard_normal(rows), "x": x})


@pytest.mark.parametrize(
    ("formula", "rows", "size", "levels", "keys"),
    [
        ("y ~ x + g", 4000, 2, {"g": 30}, {}),
        ("y ~ 0 + g + x", 3000, 3, {"g": 12}, {}),
        ("y ~ x + g", 1800, 4, {"g": 6}, {}),
        ("y ~ x + g + h", 3000, 2, {"g": 14, "h": 5}, {}),
        ("y ~ x + g * h", 3000, 2, {"g": 5, "h": 4}, {}),
        ("y ~ x * g", 3000, 2, {"g": 16}, {}),
        ("y ~ x + g", 40_000, 2, {"g": 20}, SUBSAMPLED),
    ],
)
def test_components_are_in_the_right_order_in_every_level(formula, rows, size, levels, keys):
    table, component = shuffled_levels(rows, size, levels, slopes="x * g" in formula)
    attainable = plain_em(table, formula, component)
    for seed in range(2):
        result = fit(table, formula, size, seed=seed, **keys)
        assert result.log_likelihood > attainable - 0.01 - 4 * (result.log_likelihood_error or 0)
        assert 1 < result.mixture.agreed <= result.mixture.starts - result.mixture.failed
        assert "search_unsure" not in codes(result)


def test_indicators_made_by_hand_are_levels_too():
    table, component = shuffled_levels(3000, 2, {"g": 14})
    table = pd.get_dummies(table, drop_first=True, dtype=float)
    formula = "y ~ " + " + ".join(table.columns[1:])
    assert fit(table, formula, 2).log_likelihood > plain_em(table, formula, component) - 0.01


@pytest.mark.parametrize("seed", range(3))
def test_small_clusters_beside_large_ones_are_all_found(seed):
    random = np.random.default_rng(0)
    component = np.repeat(np.arange(6), [900, 500, 25, 25, 25, 25])
    y = np.array([0, 9, 30, 34, -20, -24])[component] + random.normal(0, np.where(component < 2, 2, 0.5))
    table = pd.DataFrame({"y": y})
    result = fit(table, "y ~ 1", 6, seed=seed)
    assert result.log_likelihood > plain_em(table, "y ~ 1", component) - 0.01


def test_a_larger_size_never_scores_lower_alone_or_in_a_list():
    table = two_lines(300)
    listed = [row.log_likelihood for row in fit(table, "y ~ x", [1, 2, 3, 4]).mixture.selection]
    assert (np.diff(listed) > 0).all()
    assert [fit(table, "y ~ x", size).log_likelihood for size in (1, 2, 3, 4)] == pytest.approx(listed)


def test_sizes_that_drop_out_of_the_race_do_not_score_lower():
    result = fit(two_lines(100_000), "y ~ x", [2, 3, 4], **SUBSAMPLED)
    assert result.mixture.components == 2
    assert (np.diff([row.log_likelihood for row in result.mixture.selection]) >= 0).all()


def galaxies(last):
    random = np.random.default_rng(0)
    y = np.concatenate([random.normal(10, 0.4, 7), random.normal(21, 2.2, 72), last])
    return pd.DataFrame({"y": y}), np.repeat(np.arange(3), [7, 72, len(last)])


def test_a_cluster_with_just_enough_rows_is_a_component():
    table, component = galaxies([32, 33, 34.3])
    result = fit(table, "y ~ 1", 3)
    assert result.log_likelihood == pytest.approx(plain_em(table, "y ~ 1", component), abs=1e-3)
    assert not result.warnings


def test_a_higher_maximum_with_too_few_rows_is_passed_over_aloud():
    table, component = galaxies([40, 42])
    result = fit(table, "y ~ 1", 3)
    (warning,) = (each for each in result.warnings if each.code == "irregular_maximum")
    assert f"higher by {plain_em(table, 'y ~ 1', component) - result.log_likelihood:.1f} " in warning.message


def test_a_maximum_that_only_one_start_reached_is_reported_as_unsure():
    noise = np.random.default_rng(0).standard_t(5, (1000, 9))
    table = pd.DataFrame(noise, columns=["y", *(f"x{k}" for k in range(8))])
    result = fit(table, "y ~ .", 4, starts=4)
    assert result.mixture.agreed == 1
    assert result.mixture.starts > 4
    assert "search_unsure" in codes(result)


@pytest.mark.parametrize("seed", [0, 4])
def test_a_narrow_component_with_too_few_rows_in_the_first_sample_is_found(seed):
    random = np.random.default_rng(0)
    x, component = random.standard_normal((20_000, 5)), random.choice(3, 20_000, p=[0.69, 0.3, 0.01])
    height, slope, sigma = np.array([[0, 0, 1], [4, -1, 1], [-3, 0.3, 0.05]])[component].T
    table = pd.DataFrame(x).add_prefix("x")
    formula = "y ~ " + " + ".join(table)
    table["y"] = x.sum(axis=1) + height + slope * x[:, 0] + sigma * random.standard_normal(len(x))
    assert fit(table, formula, 3, seed=seed).log_likelihood > plain_em(table, formula, component) - 0.01


@pytest.mark.parametrize("seed", [0, 2])
def test_a_size_keeps_the_narrow_component_of_the_size_below(seed):
    random = np.random.default_rng(0)
    x, narrow = random.standard_normal((40_000, 5)), random.random(40_000) < 0.012
    table = pd.DataFrame(x).add_prefix("x")
    table["y"] = x.sum(axis=1) + np.where(narrow, -1, 0) + random.normal(0, np.where(narrow, 0.001, 1))
    result = fit(table, "y ~ .", [2, 3], seed=seed, pilot_size=8000, sample_size=12_000)
    assert [row.status for row in result.mixture.selection] == ["ok", "ok"]


def test_a_component_that_the_data_do_not_call_for_is_reported_as_unsure():
    assert "search_unsure" in codes(fit(two_lines(300), "y ~ x", 3))
    assert "search_unsure" not in codes(fit(two_lines(300), "y ~ x", [2, 3]))


def test_a_histogram_calls_for_the_components_that_its_counts_do():
    y = np.arange(-4, 8, 0.5)
    table = pd.DataFrame({"y": y, "n": np.rint(5000 * (norm.pdf(y) + 0.4 * norm.pdf(y, 3)))})
    assert "search_unsure" not in codes(fit(table[table.n > 0], "y ~ 1", 2, frequency_weights="n"))


def test_a_heap_with_a_few_rows_beside_it_is_a_point_mass():
    table = two_lines(2000)
    heap = np.where(np.arange(150) < 140, 2, 2 + np.linspace(-0.02, 0.02, 150))
    table.loc[:149, "y"] = heap
    result = fit(table, "y ~ x", 3)
    assert min(row.estimate for row in result.coefficients if row.kind == "sigma") > 0.05
    assert "point_mass" in codes(result)


def test_a_narrow_component_of_a_rounded_response_is_no_point_mass():
    random = np.random.default_rng(0)
    component = (random.random(2000) < 0.1).astype(int)
    table = pd.DataFrame({"y": np.round(random.normal(20 * component, np.where(component, 0.8, 30)))})
    assert fit(table, "y ~ 1", 2).log_likelihood == pytest.approx(
        plain_em(table, "y ~ 1", component), abs=0.01
    )


@pytest.mark.parametrize(("rows", "keys"), [(1500, {}), (40_000, SUBSAMPLED)])
def test_the_choice_of_size_is_free_of_the_survey_weights_unit(rows, keys):
    table, weight = two_lines(rows), np.random.default_rng(0).uniform(0.2, 1.8, rows)
    results = [
        fit(table.assign(w=weight * unit), "y ~ x", [1, 2, 3], sampling_weights="w", **keys)
        for unit in (1, 1e-6, 1e6)
    ]
    assert [each.mixture.components for each in results] == [2, 2, 2]
    assert [each.bic for each in results] == pytest.approx([results[0].bic] * 3, abs=0.5)
    assert [each.passes for each in results] == pytest.approx([results[0].passes] * 3, abs=1)


def test_the_search_does_not_depend_on_the_workers():
    table, _ = shuffled_levels(30_000, 2, {"g": 8})
    one, two = (fit(table, "y ~ x + g", 2, workers=workers, **SUBSAMPLED) for workers in (1, 2))
    assert (one.coefficients, one.mixture) == (two.coefficients, two.mixture)


def test_sizes_that_cannot_win_cost_no_passes():
    table = two_lines(100_000)
    few, many = (fit(table, "y ~ x", sizes, **SUBSAMPLED) for sizes in ([1, 2], [1, 2, 3, 4]))
    assert many.mixture.components == 2
    assert many.passes <= few.passes
    assert not many.warnings


def one_line(seed, freedom):
    random = np.random.default_rng(seed)
    x = random.standard_normal(150_000)
    return pd.DataFrame({"y": x + random.standard_t(freedom, len(x)), "x": x})


def test_a_larger_size_that_all_the_rows_call_for_is_not_lost_in_silence():
    table = one_line(0, 1e6)
    table.loc[::12_500, "y"] += 9 * (-1) ** np.arange(12)
    for seed in range(2):
        result = fit(table, "y ~ x", [1, 2], seed=seed, **SUBSAMPLED)
        assert result.mixture.components == 2 or "search_unsure" in codes(result)


@pytest.mark.parametrize("seed", range(3))
def test_a_component_that_only_all_the_rows_show_is_chosen(seed):
    result = fit(one_line(seed, 40), "y ~ x", [1, 2], seed=seed, **SUBSAMPLED)
    assert result.mixture.components == 2
