"""Clustered errors on data that are streamed: in ranges, in sketches, from subsamples, and on a cluster."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import subfit
from subfit.estimators.clusters import sandwich, strata
from subfit.numerics.groups import BUCKETS, Groups, Window, _buckets
from subfit.numerics.keys import salted
from tests.execution.test_cluster import answer
from tests.inference.support import assert_errors, clustered, logistic_covariance, warned
from tests.inference.test_clusters import fit
from tests.servers import Servers
from tests.support import assert_close, column

ROWS = 300_000
CORRECTED = {"method": "corrected", "sample_size": 20_000}
DESIGNS = {
    "few": {"clusters": ["few"]},
    "many": {"clusters": ["cluster"]},
    "third": {"clusters": ["third"]},
    "two_way": {"clusters": ["cluster", "few"]},
    "strata": {"clusters": ["cluster"], "strata": "region"},
    "by_response": {"clusters": ["cluster"], "strata": "mostly"},
    "rows": {"clusters": [], "strata": "few"},
}


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(1)
    frame = clustered(rng.integers(ROWS // 2, size=ROWS))
    cluster = frame.cluster
    return frame.assign(
        few=(cluster % 20).astype(str),
        third=cluster * (cluster % 3 > 0),
        region=rng.integers(3, size=ROWS),
        mostly=frame.y ^ (rng.random(ROWS) < 0.1),
    )


@pytest.fixture(scope="module")
def path(frame, tmp_path_factory):
    path = tmp_path_factory.mktemp("clusters") / "rows.parquet"
    pq.write_table(pa.table(frame), path, row_group_size=100_000)
    return path


@pytest.mark.parametrize("name", DESIGNS)
def test_exact_is_exact_in_little_room_and_corrected_is_close(frame, path, name, monkeypatch):
    truth, corrected = logistic_covariance(frame, **DESIGNS[name]), fit(path, **DESIGNS[name], **CORRECTED)
    assert corrected.document.method_used == "corrected"
    assert_errors(corrected, truth, 0.03 if corrected.document.clusters.sketch_error else 0.005)
    monkeypatch.setattr(sandwich, "ROOM_VALUES", 0)
    monkeypatch.setattr(strata, "ROOM", 50_000)
    exact = fit(path, **DESIGNS[name], max_passes=9)
    assert_errors(exact, truth, 1e-6)
    for label, count in exact.document.clusters.counts.items():
        assert count == len(frame[[label, DESIGNS[name].get("strata", label)]].drop_duplicates())
        assert corrected.document.clusters.counts[label] == pytest.approx(count, rel=0.025)


@pytest.mark.parametrize("name", ["few", "many", "third"])
def test_corrected_takes_one_more_pass_and_keeps_its_estimates(path, name):
    ours, plain = fit(path, **DESIGNS[name], **CORRECTED), fit(path, clusters=[], **CORRECTED)
    assert ours.document.passes == pytest.approx(plain.document.passes + 1, abs=0.2)
    assert (ours.document.clusters.sketch_error is None) == (name == "few")
    assert_close(column(ours, "estimate"), column(plain, "estimate"), 1e-12)


def test_rows_in_memory_need_no_more_passes(frame):
    small = frame[:2000]
    assert (
        fit(small, clusters="few", strata="region").document.passes <= fit(small, clusters=[]).document.passes
    )


@pytest.mark.parametrize("name", ["few", "third"])
def test_two_step_adds_its_subsampling_part(frame, path, name):
    result = fit(path, **DESIGNS[name], method="two_step", sample_size=10_000)
    own = np.array(result.document.covariance) - result.document.subsampling_covariance
    truth = np.sqrt(logistic_covariance(frame, **DESIGNS[name]).diagonal())
    assert (column(result, "subsampling_error") > 2 * truth).all()
    assert_close(np.sqrt(own.diagonal()), truth, 0.05 * truth)


def test_rows_that_two_step_leaves_out_have_no_score(frame):
    frame = frame[:50_000]
    wild = frame.copy()
    wild.loc[:2, ["x", "y"]] = 300, 0
    result = fit(wild, method="two_step", sample_size=10_000, max_influence=0.5)
    own = np.array(result.document.covariance) - result.document.subsampling_covariance
    truth = logistic_covariance(frame[3:], clusters=["cluster"]).diagonal()
    assert result.document.left_out.count == 3
    assert_close(own.diagonal(), truth, 0.05 * truth)


def test_large_groups_that_share_a_bucket_do_not_mix():
    window, keys = Window(1000, salt=0), salted(np.arange(5 * BUCKETS), 1)
    buckets = _buckets(keys, window)[0]
    sums = np.ones((len(keys), 1))
    sums[np.flatnonzero(buckets == np.bincount(buckets).argmax())[:2]] = 1e4

    def summary(part):
        def fill(values, rows, signs):
            np.add.at(values, rows, signs[:, None] * sums[part])

        return Groups.of(window, keys[part], sums[part, 0], 1, fill)

    found = summary(slice(BUCKETS)) + summary(slice(BUCKETS, None))
    assert found.square(np.eye(1)).item() == pytest.approx(np.square(sums).sum(), rel=0.002)


def test_any_number_of_workers_and_a_dask_cluster_give_the_same_digits(path, tmp_path):
    keys = {"family": "baseline", "clusters": "cluster", "strata": "few", **CORRECTED}
    local = answer(subfit.fit(path, "y ~ x", **keys, workers=1))
    assert answer(subfit.fit(path, "y ~ x", **keys, workers=3)) == local
    with Servers(tmp_path) as servers:
        servers.start_worker()
        assert answer(subfit.fit(path, "y ~ x", **keys, scheduler=servers.address)) == local


def test_a_sketch_is_repeated_while_cancellation_makes_it_noisy(frame, path, monkeypatch):
    """Strata that follow the response take most of the intercept's variance."""
    monkeypatch.setattr(sandwich, "ROOM_VALUES", 0)
    keys = DESIGNS["by_response"] | CORRECTED
    repeated = fit(path, **keys)
    assert 0 < repeated.document.clusters.sketch_error <= 0.01 and not warned(repeated)
    assert_errors(repeated, logistic_covariance(frame, **DESIGNS["by_response"]), 0.03)
    monkeypatch.setattr(sandwich, "MOST_DRAWS", 1)
    assert list(warned(fit(path, **keys))) == ["noisy_errors"]


def test_a_factor_that_is_also_a_way_of_clustering_costs_no_more_passes(path):
    keys = {"formula": "y ~ x + few", "clusters": ["cluster", "few"], **CORRECTED}
    result = fit(path, **keys)
    assert result.document.passes < fit(path, **keys | {"clusters": []}).document.passes + 1.2
    assert len(result.document.clusters.understated) == 20
