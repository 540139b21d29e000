import distributed
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

import subfit
from subfit.cli.commands import cli
from subfit_io.storage.output import read_bytes
from tests.analysis.support import ordinal
from tests.s3 import s3, s3_server  # noqa: F401
from tests.servers import Servers

EXTRAS = ["effects", "equal_slopes", "influence", "calibration"]


def test_a_cluster_gives_the_same_extras_and_predictions(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = ordinal(300_000).assign(id=np.arange(300_000))
    frame.to_parquet("in.parquet", row_group_size=100_000)
    keys = {"formula": "y ~ x * flag", "family": "adjacent", "extras": EXTRAS, "sample_size": 10_000}
    local = subfit.fit("in.parquet", output="fit.json", **keys)
    expected = local.predict("in.parquet", keep=["id"], interval=True)
    with Servers(tmp_path) as servers:
        servers.start_worker()
        with distributed.Client(servers.address) as client:
            client.wait_for_workers(1, timeout=90)
            with distributed.get_task_stream() as tasks:
                assert local.predict(frame, keep=["id"])["predicted"].equals(expected["predicted"])
            assert tasks.data
        evaluation = local.evaluate("in.parquet", scheduler=servers.address)
        remote = subfit.fit("in.parquet", scheduler=servers.address, **keys)
        command = (
            f"predict fit.json in.parquet -o out.parquet --keep id --interval --scheduler {servers.address}"
        )
        assert CliRunner().invoke(cli, command).exit_code == 0
    assert pq.read_table("out.parquet").equals(expected)
    assert evaluation.to_dict() == local.evaluate("in.parquet").to_dict()
    assert all(getattr(remote.document, name) == getattr(local.document, name) for name in EXTRAS)


def test_predictions_go_to_a_url_but_not_over_their_input(s3):  # noqa: F811
    frame, url = ordinal(500), f"s3://{s3.name}/p.parquet"
    result = subfit.fit(frame, "y ~ x", family="baseline")
    result.predict(frame, keep=["x"], output=url)
    assert pq.read_table(pa.BufferReader(read_bytes(url))).equals(result.predict(frame, keep=["x"]))
    with pytest.raises(subfit.JobError, match="would overwrite"):
        result.predict(url, output=url)
