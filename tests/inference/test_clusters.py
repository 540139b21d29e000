"""Clustered and design-based errors, against R's sandwich and survey, and against their definitions."""

import json
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import subfit
from subfit.analysis.restore import restore
from subfit.inference.reference import Reference
from subfit.inference.wald import wald
from subfit_io.errors import DataError
from subfit_io.formats import open_source
from tests.analysis.support import mixed, ordinal
from tests.inference.support import assert_errors, clustered, flights, logistic_covariance, meat, warned
from tests.numerics.test_model import differences
from tests.support import DELAYS, assert_close, column

ANSWERS = json.loads(Path(__file__).with_name("answers.json").read_text())
TERMS = "hour + np.log(distance) + origin"
SURVEY = {"clusters": "month", "strata": "origin", "sampling_weights": "weight"}
ROWS = {"strata": "month", "sampling_weights": "weight"}
DESIGNS = {
    "one_way": {"clusters": "carrier"},
    "two_way": {"clusters": ["distance", "month"]},
    "indefinite": {"clusters": ["distance", "count"]},
    "filtered": {"clusters": "month", "filter": "month > 5"},
    "frequencies": {"clusters": "carrier", "frequency_weights": "count"},
    "weighted": {"clusters": "carrier", "sampling_weights": "weight"},
    "strata": SURVEY,
    "domain": SURVEY | {"filter": "month > 5"},
    "rows": ROWS,
    "rows_domain": ROWS | {"filter": "hour > 17 and month > 1"},
    "rows_frequencies": {"strata": "month", "frequency_weights": "count"},
}


def fit(data, formula="y ~ x", **keys):
    return subfit.fit(
        data, formula, **{"family": "baseline", "clusters": "cluster", "method": "exact"} | keys
    )


def fit_late(data, **keys):
    return fit(data, f"late ~ {TERMS}", **{"clusters": []} | keys)


def assert_covariance(result, truth, within=1e-6):
    spread = np.sqrt(np.diagonal(truth))
    assert_close(result.document.covariance, truth, within * np.outer(spread, spread))


@pytest.mark.parametrize("name", DESIGNS)
def test_the_covariance_is_that_of_r(name):
    assert_covariance(fit_late(flights(), **DESIGNS[name]), ANSWERS[name])


def test_an_ordinal_model_has_the_errors_of_clm():
    result = fit(flights(), f"delay ~ {TERMS}", family="cumulative", levels=DELAYS, clusters="carrier")
    assert_errors(result, ANSWERS["ordinal"], 1e-6)


@pytest.mark.parametrize(("suffix", "design"), [("", DESIGNS["one_way"]), ("_rows", ROWS | {"clusters": []})])
@pytest.mark.parametrize(
    ("family", "formula"),
    [
        ("poisson", "hour ~ origin + month + offset(np.log(distance))"),
        ("binomial", "cbind(month, 12 - month + count) ~ origin + hour"),
        ("gaussian", "np.log(distance) ~ origin + hour"),
    ],
)
def test_counts_and_amounts_have_the_errors_of_r(family, formula, suffix, design):
    truth = np.sqrt(np.diagonal(ANSWERS[family + suffix]))
    found = column(fit(flights(), formula, family=family, **design), "std_error")
    assert_close(found[: len(truth)], truth, 1e-6 * truth)


def test_a_domain_counts_the_clusters_of_partitions_that_it_rules_out(tmp_path):
    flights().to_parquet(tmp_path / "d", partition_cols=["month"])
    result = fit_late(tmp_path / "d", **DESIGNS["domain"])
    assert_covariance(result, ANSWERS["domain"])
    found = result.document.clusters
    assert (found.counts, found.strata, found.units, found.df) == ({"month": 20}, 3, 36, 19)
    assert "clustered by month (20 clusters), stratified by origin (3 strata, 36" in str(result.summary())


@pytest.mark.parametrize(
    "keys",
    [
        {"family": "baseline"},
        {"family": "cumulative", "shared": ["g", "z"]},
        {"family": "adjacent", "shared": ["x"], "extra_terms": {1: ["I(z * z)"]}},
        {"family": "continuation", "shared": "all"},
        {"family": "negative_binomial", "formula": "I(y * y) ~ x + g"},
        {"family": "gamma", "formula": "I(y + z) ~ x + g"},
        {"family": "mixture", "components": 2, "formula": "y ~ x + flag", "starts": 4},
    ],
    ids=lambda keys: keys["family"],
)
def test_each_family_against_finite_differences(keys):
    frame = mixed(900).assign(y=lambda f: f.y / 100) if "components" in keys else ordinal(900)
    frame = frame.assign(cluster=np.arange(900) % 70)
    result = fit(frame, **{"formula": "y ~ x + z + g"} | keys)
    restored, source = restore(result.document), open_source(frame)
    model, theta = restored.model, restored.theta
    rows = model.matrix.encode(next(source.blocks[0].batches(list(frame), 900)))[0]

    def scores(at):
        return differences(lambda t: model.derivatives(t, rows).log_density, at, 1e-4).T

    bread = model.natural(theta)[1] @ np.linalg.inv(differences(lambda t: scores(t).sum(axis=0), theta, 1e-4))
    truth = np.sqrt(np.diagonal(bread @ meat(scores(theta), frame, ["cluster"]) @ bread.T))
    assert_close(np.sort(column(result, "std_error")), np.sort(truth), 1e-4 * np.sort(truth))


@pytest.mark.parametrize("keys", [{}, {"method": "corrected", "sample_size": 3000}])
def test_a_separated_model_has_the_errors_of_its_limit(keys):
    frame = clustered(np.arange(20_000) % 200).assign(sure=np.arange(20_000) < 300)
    result = fit(frame.assign(y=frame.y | frame.sure), "y ~ x + sure", **keys)
    truth = np.sqrt(logistic_covariance(frame[~frame.sure], clusters=["cluster"]).diagonal())
    assert result.document.coefficients[2].status == "separated"
    assert_close(column(result, "std_error")[:2], truth, (0.003 if keys else 1e-6) * truth)


@pytest.mark.parametrize(
    ("label", "first", "second"),
    [
        (lambda n: f"a rather long label, {n}", pa.string(), pa.dictionary(pa.int32(), pa.string())),
        (lambda n: "\0" * n, pa.large_string(), pa.string()),
        (lambda n: 2**62 + n, pa.int64(), pa.int64()),
        (lambda n: n - 20, pa.int8(), pa.float64()),
        (lambda n: n / 4, pa.float32(), pa.float64()),
        (lambda n: Decimal(10**20 + n), pa.decimal128(25, 0), pa.decimal128(30, 2)),
        (lambda n: date(2000 + n, 1, 1), pa.date32(), pa.date32()),
        (lambda n: datetime(2000, 1, 1, 0, n), pa.timestamp("ms"), pa.timestamp("ns")),
        (lambda n: UUID(int=n).bytes, pa.uuid(), pa.uuid()),
    ],
)
def test_labels_match_by_value_between_files(label, first, second, tmp_path):
    frame = clustered(np.random.default_rng(0).integers(40, size=1000))
    for name, part, type_ in ("a", frame[:500], first), ("b", frame[500:], second):
        labels = pa.array([*map(label, part.cluster.tolist()[:-1]), None], type_)
        table = pa.table({"y": part.y, "x": part.x, "cluster": labels})
        pq.write_table(table, tmp_path / f"{name}.parquet")
    result = fit(tmp_path)
    assert result.document.clusters.counts == {"cluster": 40}
    assert result.document.rows.missing_by_column == {"cluster": 2}
    assert_covariance(result, logistic_covariance(frame.drop([499, 999]), clusters=["cluster"]))


def test_negative_zero_is_zero_and_nan_is_missing():
    frame = clustered(np.arange(600) % 6)
    result = fit(frame.assign(cluster=np.array([0.0, -0.0, np.nan, 1, 2, 3])[frame.cluster]))
    assert (result.document.clusters.counts, result.document.rows.missing) == ({"cluster": 4}, 100)


def test_the_label_may_be_a_saved_index(tmp_path):
    frame = clustered(np.arange(600) % 40)
    frame.set_index("cluster").to_parquet(tmp_path / "d.parquet")
    assert_covariance(fit(tmp_path / "d.parquet"), logistic_covariance(frame, clusters=["cluster"]))


def test_a_date_may_be_both_a_label_and_a_term():
    frame = clustered(np.arange(600) % 40)
    dated = frame.assign(cluster=pd.to_datetime(frame.cluster, unit="D"))
    truth = logistic_covariance(frame, ["x", "cluster"], clusters=["cluster"])
    assert_covariance(fit(dated, "y ~ x + days(cluster)"), truth)


def test_one_cluster_is_an_error_that_names_it():
    frame = clustered(np.arange(600) % 7).assign(region=lambda f: np.where(f.cluster == 6, "north", "south"))
    with pytest.raises(DataError, match="the same 'cluster'"):
        fit(frame, filter="cluster == 3")
    with pytest.raises(DataError, match="region = 'north' has only one cluster"):
        fit(frame, strata="region")
    with pytest.raises(DataError, match="region = 'north' has only one row"):
        fit(frame.drop(frame.index[frame.cluster == 6][1:]), strata="region", clusters=[])
    assert fit(frame, strata="region", filter="region == 'south'").document.clusters.df == 5


def test_few_clusters_and_a_dominant_one_earn_warnings():
    index = np.arange(3000)
    assert list(warned(fit(clustered(index % 100)))) == []
    assert list(warned(fit(clustered(index % 20)))) == ["few_clusters"]
    found = warned(fit(clustered(index % 100 * (index >= 1000))))
    assert list(found) == ["dominant_cluster"] and "holds 34%" in found["dominant_cluster"].message


@pytest.mark.parametrize("keys", [{}, {"method": "two_step", "sample_size": 3000}])
def test_a_level_that_lies_in_one_cluster_is_named(keys):
    frame = clustered(np.arange(12_000) % 40)
    frame = frame.assign(alone=frame.cluster == 0, others=frame.cluster > 0, half=frame.cluster < 20)

    def understated(formula):
        return fit(frame, formula, **keys).document.clusters.understated

    assert understated("y ~ x + half") == []
    assert understated("y ~ x + alone") == ["alone"]
    assert understated("y ~ x + others") == ["Intercept", "others"]
    result = fit(frame, "y ~ x + C(cluster)", **keys)
    assert len(terms := warned(result)["understated_errors"].terms) == 40 and "x" not in terms


def test_a_test_that_the_clusters_cannot_support_has_no_statistic():
    frame = ordinal(2000).assign(cluster=np.arange(2000) % 6)
    for keys in {}, {"method": "two_step", "sample_size": 500}:
        tests = fit(frame, "y ~ x + g", family="cumulative", **keys).tidy("term_tests").set_index("term")
        assert tests.df.tolist() == [1, 7] and tests.p_value.isna().tolist() == [False, True]
    assert (
        wald(np.eye(2), np.ones(2), np.array([[1.0, 2], [2, 1]]), Reference(10, clustered=True))["statistic"]
        is None
    )


def test_negative_variances_are_repaired_whatever_the_units():
    frame = ordinal(2000).assign(a=np.arange(2000) % 3, b=np.arange(2000) % 4, y=lambda f: f.y > 1)
    columns = pd.concat([frame, pd.get_dummies(frame.g, dtype=float, prefix="g")], axis=1)
    raw = logistic_covariance(columns, ["x", *(f"g_{k}" for k in "bcdefgh")], clusters=["a", "b"])
    result, scaled = (fit(frame.assign(x=frame.x * k), "y ~ x + g", clusters=["a", "b"]) for k in (1, 1e6))
    covariance = np.array(result.document.covariance)
    assert raw.diagonal().min() < 0 < covariance.diagonal().min()
    assert min(np.linalg.eigvalsh(each)[0] for each in (covariance, covariance - raw)) > -1e-9
    assert_close(column(scaled, "z"), column(result, "z"), 1e-6)
    assert "set to zero" in warned(result)["indefinite_covariance"].message
    assert fit_late(flights(), **DESIGNS["indefinite"]).document.clusters.definiteness == "indefinite"


def test_later_questions_see_through_copies_of_the_rows():
    """Three copies of each row, clustered by the row, say no more than the rows with robust errors."""
    frame = ordinal(1500).assign(cluster=np.arange(1500))
    keys = {
        "formula": "y ~ x + g",
        "family": "cumulative",
        "extras": ["effects", "equal_slopes", "influence"],
    }
    copies, robust = fit(pd.concat([frame] * 3), **keys), fit(frame, **keys, clusters=[], errors="robust")
    for table, field, within in [
        ("term_tests", "statistic", 0.001),
        ("effects", "std_error", 0.001),
        ("equal_slopes", "statistic", 0.03),  # only the clustered scores are centred
    ]:
        truth = robust.tidy(table)[field]
        assert_close(copies.tidy(table)[field], truth, within * truth)
    largest = [each.document.influence[0].influence for each in (copies, robust)]
    assert 3 * largest[0] == pytest.approx(largest[1], rel=0.001)


def test_intervals_cover():
    """The standard deviation of the share is under 0.01. Errors for independent rows cover 0.6 here."""
    cluster, covered = np.arange(2000) % 100, []
    for seed in range(250):
        result = fit(clustered(cluster, seed))
        covered.append((column(result, "ci_low") < [0.3, 0.5]) & (column(result, "ci_high") > [0.3, 0.5]))
    assert 0.925 <= np.mean(covered) <= 0.975


def test_clustered_errors_allow_for_overdispersion():
    random = np.random.default_rng(0)
    rows = {"y": random.negative_binomial(1, 0.1, 500), "x": random.random(500), "g": np.arange(500) % 50}
    result = subfit.fit(rows, "y ~ x", family="poisson", clusters="g")
    assert result.document.dispersion > 5 and not warned(result)


def test_a_hypothesis_about_an_understated_term_gets_a_warning():
    rows = ordinal(600).assign(firm=lambda frame: frame.index % 5)
    result = subfit.fit(rows, "y ~ x + C(firm)", family="cumulative", clusters="firm")
    with pytest.warns(subfit.SubfitWarning, match="far too small"):
        result.test("C(firm)[T.1] = C(firm)[T.2]")
