"""No output replaces an input, and a job's outputs appear together."""

# ruff: noqa: F811
from pathlib import Path

import pandas as pd
import pytest

import subfit
from tests.s3 import s3, s3_server  # noqa: F401

SAMPLED = {"method": "two_step", "sample_size": 500, "pilot_size": 300}


def fit(data, **keys):
    return subfit.fit(data, "y ~ x1", family="cumulative", **keys)


@pytest.mark.parametrize("data", ["d.parquet", "file://{}/d.parquet", "*.parquet", "links"])
@pytest.mark.parametrize("output", ["d.parquet", "file://{}/%64.parquet", "file:{}/d.parquet", "links/part"])
def test_no_spelling_overwrites_the_data(folder, data, output):
    (folder / "links").mkdir()
    (folder / "links/part").symlink_to(folder / "d.parquet")
    data, output, before = data.format(folder), output.format(folder), Path("d.parquet").read_bytes()
    result = fit("d.parquet")
    for write in [
        lambda: fit(data, output=output),
        lambda: fit(data, save_sample=output),
        lambda: result.predict(data, output=output),
        lambda: result.save(output),
        lambda: result.report(output),
    ]:
        with pytest.raises(subfit.JobError, match="would overwrite"):
            write()
    assert Path("d.parquet").read_bytes() == before


@pytest.mark.parametrize("data", ["links", "links/*/*", "links/**/*.parquet"])
@pytest.mark.parametrize("link", ["links/k=1", "links/k=1/d.parquet"])
def test_what_the_fit_read_through_a_link_is_protected_afterwards(folder, data, link):
    new = pd.read_parquet("d.parquet")
    Path("raw").mkdir()
    file = Path("d.parquet").rename("raw/d.parquet").resolve()
    Path(link).parent.mkdir(parents=True)
    Path(link).symlink_to(file if link.endswith(".parquet") else file.parent)
    result, before = fit(data), file.read_bytes()
    for write in [result.save, result.report, lambda output: result.predict(new, output=output)]:
        with pytest.raises(subfit.JobError, match="would overwrite"):
            write(file)
    assert file.read_bytes() == before
    assert result.predict(new, output="p.parquet").rows == len(new)


def test_an_output_cannot_join_the_data_through_a_linked_folder(folder):
    for name in ("raw", "links"):
        Path(name).mkdir()
    Path("d.parquet").rename("raw/d.parquet")
    Path("links/k=1").symlink_to("../raw")
    with pytest.raises(subfit.JobError, match="among the files"):
        fit("links", save_sample="raw/sample.parquet")


def test_synonyms_of_s3(folder, s3):
    url = s3.upload(folder / "d.parquet")
    for data, output in [(url, url.replace("s3:", "s3a:")), (s3.url.replace("s3:", "S3A:"), url)]:
        with pytest.raises(subfit.JobError, match="would overwrite"):
            fit(data, output=output)
    assert fit(url.replace("s3:", "s3a:")).document.rows.used == 2000


@pytest.mark.parametrize("earlier", [True, False])
@pytest.mark.parametrize("remote", [True, False])
def test_a_result_that_cannot_be_published_takes_its_sample_back(folder, s3, remote, earlier):
    keys = SAMPLED | {
        "output": f"{s3.url}/r.json",
        "save_sample": f"{s3.url if remote else folder}/s.parquet",
    }

    def everything():
        stored = {key: s3.client.get_object(Bucket=s3.name, Key=key)["Body"].read() for key in s3.stored()}
        return stored | {path: path.read_bytes() for path in folder.iterdir()}

    if earlier:
        fit("d.parquet", **keys)
    before = everything()
    assert len(before) == 1 + 2 * earlier
    s3.proxy.fault = lambda method, path: 403 if method in ("PUT", "POST") and "r.json" in path else None
    with pytest.raises(subfit.DataError, match=r"Cannot write .*r\.json"):
        fit("d.parquet", seed=1, **keys)
    assert everything() == before


def test_ctrl_c_between_the_two_outputs(folder, monkeypatch):
    keys = SAMPLED | {"output": "r.json", "save_sample": "s.parquet"}
    fit("d.parquet", **keys)
    before, replace = {path: path.read_bytes() for path in folder.iterdir()}, Path.replace

    def interrupted(draft, target):
        if target.name == "r.json":
            raise KeyboardInterrupt
        return replace(draft, target)

    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        fit("d.parquet", seed=1, **keys)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
