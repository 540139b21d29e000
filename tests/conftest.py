import pytest
from click.testing import CliRunner

from subfit.cli.commands import cli
from subfit.simulate import Simulation, write


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A working directory that holds d.parquet: 2,000 rows of y, x1 and x2, with three classes."""
    write(Simulation("cumulative", 2000, 2), tmp_path / "d.parquet")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def command():
    return lambda *arguments: CliRunner().invoke(cli, list(map(str, arguments)))
