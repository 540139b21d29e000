"""The same answers, and clear failures, on a real scheduler and real worker processes."""

import os
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import dask
import dask.array as da
import dask.dataframe as dd
import distributed
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from dask.system import CPU_COUNT

import subfit
from subfit.cli.commands import cli
from subfit.execution.opening import open_scheduler
from subfit.execution.passes import Passes
from subfit.execution.progress import silent
from subfit.simulate import Simulation, write
from tests.execution.test_passes import blas_threads, numbered
from tests.s3 import KEY_ID, SECRET, s3, s3_server  # noqa: F401
from tests.servers import Servers, eventually
from tests.support import assert_same

ROWS = 400_000
MODEL = {"formula": "y ~ x1 + x2", "family": "cumulative"}
CORRECTED = MODEL | {"sample_size": 20_000}


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    with Servers(tmp_path_factory.mktemp("cluster")) as servers:
        for _ in range(2):
            servers.start_worker()
        yield servers


@pytest.fixture(scope="module")
def observer(servers):
    with distributed.Client(servers.address, set_as_default=False) as client:
        client.wait_for_workers(2, timeout=90)
        yield client


@pytest.fixture
def address(servers, observer):
    """Whatever a test does, it leaves no task, data or client of ours on the cluster."""
    yield servers.address
    eventually(lambda: not observer.run_on_scheduler(leftovers))
    eventually(lambda: not any(observer.run(lambda dask_worker: len(dask_worker.data)).values()))


@pytest.fixture
def active(address, observer):
    with distributed.Client(address) as client:
        yield client
        assert distributed.default_client() is client and client.status == "running"
        eventually(lambda: not observer.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)))


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "rows.parquet"
    write(Simulation("cumulative", ROWS, covariates=2), path, silent)
    pq.write_table(pq.read_table(path), path, row_group_size=100_000)
    return path


@pytest.fixture(scope="module")
def local(table):
    return subfit.fit(table, **CORRECTED)


def leftovers(dask_scheduler):
    return [*map(str, dask_scheduler.tasks), *(name for name in dask_scheduler.clients if "subfit" in name)]


def tasks_run(client):
    return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


def answer(result):
    return {key: value for key, value in result.to_dict().items() if key not in ("job", "timings")}


def fold(address, summarize, blocks, progress=silent):
    with open_scheduler(address, 1) as scheduler:
        return Passes(numbered(blocks), ["x"], scheduler, progress).fold("test", summarize, batch_rows=10)


def impatient(seconds=1):
    return dask.config.set({"distributed.comm.timeouts.connect": f"{seconds}s"})


@pytest.mark.parametrize(
    "keys",
    [
        CORRECTED,
        MODEL | {"method": "exact"},
        CORRECTED | {"method": "two_step"},
        CORRECTED | {"method": "two_step", "sampling": "replacement", "criterion": "mvc"},
        CORRECTED | {"extras": ["effects", "equal_slopes", "influence", "calibration"]},
    ],
    ids=["corrected", "exact", "two_step", "replacement", "extras"],
)
def test_each_method_gives_the_local_answer_to_the_last_digit(address, observer, table, keys):
    events, before = [], tasks_run(observer)
    result = subfit.fit(table, **keys, scheduler=address, progress=lambda *event: events.append(event))
    assert answer(result) == answer(subfit.fit(table, **keys))
    assert result.document.method_used == keys.get("method", "corrected")
    assert tasks_run(observer) > before + 8
    assert events[0] == ("levels", 0, 4) and ("levels", 4, 4) in events
    with pytest.raises(ValueError, match="No clients"):
        distributed.default_client()


def test_a_mixture_gives_the_local_answer(address, tmp_path):
    write(Simulation("mixture", 300_000, covariates=1), tmp_path / "m.parquet", silent)
    keys = {"family": "mixture", "components": 2, "sample_size": 20_000, "starts": 2}
    fit = partial(subfit.fit, tmp_path / "m.parquet", "y ~ x1", **keys)
    assert answer(fit(scheduler=address)) == answer(fit())


def test_prediction_runs_on_the_active_client(address, observer, table, local):
    expected, before = local.predict(table), tasks_run(observer)
    with distributed.Client(address):
        assert local.predict(table).equals(expected)
    assert tasks_run(observer) >= before + 4


def test_an_active_client_is_used_and_stays_the_default(local, active, table):
    before = tasks_run(active)
    assert answer(subfit.fit(table, **CORRECTED)) == answer(local)
    assert tasks_run(active) > before
    subfit.fit(table, **CORRECTED, scheduler=active.scheduler.address)


def test_a_fit_inside_a_task_uses_its_own_threads(local, active, table):
    assert active.submit(lambda: answer(subfit.fit(table, **CORRECTED))).result(90) == answer(local)


@pytest.mark.parametrize("kind", ["lazy frame", "persisted frame", "persisted array", "table"])
def test_the_users_own_data(active, table, kind):
    keys = MODEL | {"method": "exact"}
    expected = subfit.fit(table, **keys)
    if kind == "table":
        data = pq.read_table(table)
    elif kind == "persisted array":
        data = da.from_array(pq.read_table(table).to_pandas().to_records(index=False), 100_000).persist()
    else:
        data = dd.read_parquet(table, split_row_groups=True)
        data = data.persist() if kind == "persisted frame" else data
    assert_same(subfit.fit(data, **keys), expected)
    assert len(data) == ROWS


def test_a_frame_is_counted_on_the_jobs_scheduler(address, table):
    def elsewhere(part, driver=os.getpid()):  # noqa: B008 (the driver's, on purpose)
        assert os.getpid() != driver
        return part

    frame = dd.read_parquet(table)
    frame = frame.map_partitions(elsewhere, meta=frame._meta)
    result = subfit.fit(frame, **MODEL, scheduler=address)
    assert result.to_dict()["rows"]["used"] == len(result.predict(frame, scheduler=address)) == ROWS


def test_a_worker_uses_one_blas_thread_only_during_our_tasks(address, observer):
    assert set(fold(address, lambda batch: blas_threads(), 4)) == {1}
    assert {n for threads in observer.run(blas_threads).values() for n in threads} == {min(2, CPU_COUNT)}


def test_an_error_in_a_task_arrives_as_itself(address, tmp_path):
    frame = {"y": np.arange(1000) % 2, "x": np.where(np.arange(1000) == 17, np.inf, 1.0)}
    pq.write_table(pa.table(frame), tmp_path / "bad.parquet")
    messages = set()
    for scheduler in (None, address):
        with pytest.raises(subfit.DataError, match="row 17") as caught:
            subfit.fit(tmp_path / "bad.parquet", "y ~ x", family="baseline", scheduler=scheduler)
        messages.add(str(caught.value))
    assert len(messages) == 1


def test_an_error_survives_a_cause_that_cannot_be_pickled(address):
    def fail(batch):
        raise subfit.NetworkError("the store is down") from OSError(sys.stdin)

    with pytest.raises(subfit.NetworkError, match="the store is down"):
        fold(address, fail, 3)


def test_ctrl_c_cancels_the_rest_of_a_pass(active):
    def interrupt(stage, done, total):
        if done:
            raise KeyboardInterrupt

    before = tasks_run(active)
    with pytest.raises(KeyboardInterrupt) as caught:  # held, as a notebook holds its last traceback
        fold(None, lambda batch: time.sleep(0.1), 300, interrupt)
    eventually(lambda: not any(active.processing().values()))
    assert caught.traceback and tasks_run(active) - before < 500  # of which 300 only hold the table


def test_a_path_that_the_workers_cannot_see(address, table, tmp_path):
    link = tmp_path / "rows.parquet"
    link.symlink_to(table)
    with pytest.raises(subfit.DataError, match=r"A worker cannot see .*rows\.parquet"):
        subfit.fit(link, **MODEL, scheduler=address, progress=lambda *_: link.unlink(missing_ok=True))


@pytest.mark.parametrize("suffix", ["parquet", "zarr"])
def test_a_job_from_and_to_s3(address, observer, servers, s3, tmp_path, suffix):  # noqa: F811
    def set_environment(settings):
        import s3fs

        os.environ.update(settings)
        s3fs.S3FileSystem.clear_instance_cache()

    path = tmp_path / f"rows.{suffix}"
    write(Simulation("cumulative", 300_000, covariates=2), path, silent)
    observer.run(set_environment, {k: v for k, v in os.environ.items() if k.startswith(("AWS_", "no_proxy"))})
    url, output = s3.upload(path), f"{s3.url}/result.json"
    subfit.fit(url, **CORRECTED, scheduler=address, output=output)
    saved = subfit.load(output)
    local = answer(subfit.fit(path, **CORRECTED))
    local["files"]["fingerprint"] = saved.document.files.fingerprint  # a copy has tags of its own
    assert answer(saved) == local

    def deny(*_):
        s3.proxy.fault = lambda method, path: 403

    with pytest.raises(subfit.DataError, match="access is denied") as caught:
        subfit.fit(url, **CORRECTED, scheduler=address, progress=deny)
    for text in (saved.to_json(), str(caught.value), servers.log.read_text()):
        assert SECRET not in text and KEY_ID not in text


def test_a_worker_killed_and_one_added_in_mid_pass(address, observer, servers, table, tmp_path):
    """After the scan of levels, one chunk waits at a gate that opens once its worker has been replaced."""
    gate, frame = tmp_path / "gate", dd.read_parquet(table, split_row_groups=True)

    def wait(chunk, partition_info=None):
        while partition_info["number"] == 2 and gate.exists():
            (tmp_path / f"{os.getpid()}.waiting").touch()
            time.sleep(0.02)
        return chunk

    def close_gate(stage, done, total):
        if stage != "levels" and not any(tmp_path.iterdir()):
            gate.touch()

    def replace_worker():
        try:
            pid = int(eventually(lambda: next(tmp_path.glob("*.waiting"), None)).stem)
            next(process for process in servers.processes if process.pid == pid).kill()
            eventually(lambda: len(observer.nthreads()) == 1)
            servers.start_worker()
            observer.wait_for_workers(2, timeout=90)
        finally:
            gate.unlink()

    gated = frame.map_partitions(wait, meta=frame._meta)
    with ThreadPoolExecutor(1) as pool:
        replaced = pool.submit(replace_worker)
        result = subfit.fit(gated, **CORRECTED, scheduler=address, progress=close_gate)
        replaced.result()
    assert answer(result) == answer(subfit.fit(frame, **CORRECTED))


@contextmanager
def third_worker(servers, observer, **environment):
    others, worker = set(observer.nthreads()), servers.start_worker(**environment)
    try:
        yield eventually(lambda: set(observer.nthreads()) - others).pop()
    finally:
        worker.kill()
        eventually(lambda: len(observer.nthreads()) == 2)


def test_a_worker_that_lacks_subfit(address, observer, servers, table, tmp_path):
    (tmp_path / "subfit.py").write_text("raise ModuleNotFoundError")
    with (
        third_worker(servers, observer, PYTHONPATH=str(tmp_path)) as worker,
        pytest.raises(subfit.JobError, match=f"worker at {worker} cannot import subfit"),
    ):
        subfit.fit(table, **MODEL, scheduler=address)


def test_a_worker_of_another_version_that_joins_late(address, observer, servers):
    with open_scheduler(address, 1) as scheduler, third_worker(servers, observer) as worker:
        observer.run(lambda: setattr(subfit, "__version__", "0.0.1"), workers=[worker])
        with pytest.raises(subfit.JobError, match=f"worker at {worker} has subfit 0.0.1"):
            Passes(numbered(1), ["x"], scheduler, silent).fold("test", id, batch_rows=1)


def test_a_cluster_with_no_workers_or_that_loses_them_or_its_scheduler(table, tmp_path):
    with Servers(tmp_path) as servers, impatient():
        with pytest.raises(subfit.NetworkError, match="no workers for 1 s"):
            subfit.fit(table, **MODEL, scheduler=servers.address)
        frame, result = dd.read_parquet(table), subfit.fit(table, **MODEL)
        with distributed.Client(servers.address):
            for use in (partial(subfit.fit, **MODEL), result.predict):
                with pytest.raises(subfit.NetworkError, match="no workers for 1 s"):
                    use(frame)
        worker = servers.start_worker()
        with distributed.Client(servers.address, set_as_default=False) as client:
            client.wait_for_workers(1, timeout=90)
        with pytest.raises(subfit.NetworkError, match="no workers for 1 s"):
            fold(
                servers.address, lambda batch: time.sleep(0.1), 200, lambda _, done, n: done and worker.kill()
            )
        with pytest.raises(subfit.NetworkError, match="connection to the Dask scheduler was lost"):
            subfit.fit(
                table, **MODEL, scheduler=servers.address, progress=lambda *_: servers.scheduler.kill()
            )


def test_an_unreachable_scheduler_is_worth_a_retry(table, tmp_path):
    with socket.socket() as closed, impatient():
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        job = f"data: {{path: {table}}}\nmodel: {MODEL}\ncompute: {{scheduler: '{address}'}}"
        (tmp_path / "job.yaml").write_text(job)
        outcome = CliRunner().invoke(cli, ["run", str(tmp_path / "job.yaml")])
    assert outcome.exit_code == 4 and f"No Dask scheduler answered at {address}" in outcome.stderr


@pytest.mark.parametrize(
    "typed", ["nonsense://127.0.0.1:1", "127.0.0.1:port", "tcp://me:hunter2@127.0.0.1:1"]
)
def test_a_malformed_address_is_a_bad_job(table, typed):
    with pytest.raises(subfit.JobError, match=r"compute\.scheduler") as caught:
        subfit.fit(table, **MODEL, scheduler=typed)
    assert "hunter2" not in str(caught.value)


def test_without_distributed_only_a_scheduler_is_refused(table, local, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert answer(subfit.fit(table, **CORRECTED)) == answer(local)
    with pytest.raises(subfit.JobError, match="pip install distributed"):
        subfit.fit(table, **MODEL, scheduler="tcp://127.0.0.1:1")
