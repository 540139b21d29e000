import tempfile

import pytest


@pytest.fixture(autouse=True)
def scratch(tmp_path_factory, monkeypatch):
    """The temporary folder, under a name that SQL and globs would misread."""
    folder = tmp_path_factory.mktemp("tmp") / "it's [a]*"
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.fixture
def save(tmp_path):
    def save(text, name="d.csv"):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return save


@pytest.fixture
def small_segments(monkeypatch):
    monkeypatch.setattr("subfit_io.formats.csv.segments.SEGMENT_BYTES", 64)
