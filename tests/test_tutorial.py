"""The tutorial's steps run in order, and print what it shows."""

import re
import shlex

from click.testing import CliRunner

from subfit.cli.commands import cli
from tests.support import ROOT


def test_the_tutorial_runs_and_prints_what_it_shows(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").symlink_to(ROOT / "data")
    page, scope, printed = (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8"), {}, ""
    for language, block in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
        if language == "yaml":
            (tmp_path / "late.yaml").write_text(block)
        elif language == "sh":
            outcome = CliRunner().invoke(cli, shlex.split(block)[1:])
            assert outcome.exit_code == 0, outcome.stderr
            printed = outcome.stderr
        elif language == "python":
            exec(block, scope)
            printed = capsys.readouterr().out
        else:
            assert set(block.splitlines()) <= set(printed.splitlines()), printed
    assert "If every row had this hour, within each origin" in (tmp_path / "late.html").read_text("utf-8")
    assert len((tmp_path / "predictions.csv").read_text().splitlines()) == 1 + 33_678
