"""Every example in the manual runs: each page in order, in a folder that has the clone's data and jobs.

| Block | Is |
|---|---|
| python | Run, with the names that the page has defined so far |
| sh | Run a line at a time |
| yaml | Run as a job, and kept if it starts with `# NAME.yaml`. Sections that it lacks come from FIRST_JOB |
| text | Part of what the block before it printed |

Lines that install, or start Dask's servers, are left out. A benchmark only shows its help, and a simulation
is made small. The examples' addresses are replaced by those of local servers.
"""

import io
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack, redirect_stdout
from pathlib import Path

import pytest
from click.testing import CliRunner
from ruamel.yaml import YAML

from subfit.cli.commands import cli
from tests.s3 import s3, s3_server  # noqa: F401
from tests.servers import Servers
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)
LEFT_OUT = re.compile(r"\b(pip|apt-get) install |^dask (scheduler|worker) ")
FIRST_JOB = YAML().load(BLOCK.findall(PAGES[0].read_text("utf-8").split("## A first fit")[1])[0][1])


def run_python(block, scope):
    with redirect_stdout(io.StringIO()) as printed:
        exec(block, scope)
    return printed.getvalue()


def run_job(block):
    if named := re.match(r"# (\S+\.yaml)\n", block):
        path = Path(named[1])
        assert not path.exists() or YAML().load(path) == YAML().load(block)
        path.write_text(block, "utf-8")
    else:
        YAML().dump({**FIRST_JOB, "output": None, **YAML().load(block)}, path := Path("example.yaml"))
    return run_subfit(["run", str(path)]).output


def run_subfit(arguments):
    outcome = CliRunner().invoke(cli, arguments, catch_exceptions=False)
    assert outcome.exit_code == 0, outcome.output
    return outcome


def run_line(line, monkeypatch):
    if LEFT_OUT.search(line):
        return ""
    match shlex.split(re.sub(r"--rows \S+", "--rows 5000", line), comments=True):
        case []:
            return ""
        case ["export", *settings]:
            for setting in settings:
                monkeypatch.setenv(*setting.split("=", 1))
            return ""
        case ["subfit", *arguments, ">", path]:
            outcome = run_subfit(arguments)
            Path(path).write_text(outcome.stdout, "utf-8")
            return outcome.stderr
        case ["subfit", *arguments]:
            return run_subfit(arguments).output
        case ["python", "-m", module, *arguments] if module.startswith("benchmarks"):
            monkeypatch.setattr(sys, "argv", [module, *arguments, "--help"])
            with pytest.raises(SystemExit, match=r"^0$"):
                runpy.run_module(module, run_name="__main__")
            return ""
        case _:
            path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
            return subprocess.check_output(line, shell=True, env=os.environ | {"PATH": path}, text=True)


def local_addresses(examples, request, stack):
    """Start the servers that the examples name, and give the address that replaces each of theirs."""
    addresses = {}
    if "s3://" in examples:
        bucket = request.getfixturevalue("s3")
        bucket.upload(ROOT / "data")
        addresses |= {"s3://bucket": bucket.url, "http://127.0.0.1:9000": os.environ["AWS_ENDPOINT_URL"]}
    if "tcp://" in examples:
        servers = stack.enter_context(Servers(request.getfixturevalue("tmp_path")))
        servers.start_worker(**{name: value for name, value in os.environ.items() if name.startswith("AWS_")})
        addresses |= dict.fromkeys(["tcp://scheduler.example:8786", "tcp://127.0.0.1:8786"], servers.address)
    return addresses


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch, request):
    blocks = BLOCK.findall(page.read_text("utf-8"))
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "data", "data")
    shutil.copytree(ROOT / "configs", "configs")
    Path("docs").mkdir()
    with ExitStack() as stack:
        addresses = local_addresses("".join(block for _, block in blocks), request, stack)

        def localized(text):
            """An address that has no local server is a KeyError."""
            return re.sub(r"\w+://[\w.:-]+", lambda found: addresses[found[0]], text)

        if cluster := addresses.get("tcp://127.0.0.1:8786"):
            job = Path("configs/cluster.yaml")
            job.write_text(job.read_text("utf-8").replace("tcp://127.0.0.1:8786", cluster), "utf-8")
        scope, printed = {}, ""
        for language, block in blocks:
            match language:
                case "python":
                    printed = run_python(localized(block), scope)
                case "yaml":
                    printed = run_job(localized(block))
                case "sh":
                    lines = localized(block).replace("\\\n", "").splitlines()
                    printed = "".join(run_line(line.strip(), monkeypatch) for line in lines)
                case _:
                    assert language == "text", f"Mark this block as python, sh, yaml or text:\n{block}"
                    assert set(block.splitlines()) <= set(printed.splitlines()), printed
    if page.name == "tutorial.md":
        assert "If every row had this hour, within each origin" in Path("late.html").read_text("utf-8")
        assert len(Path("predictions.csv").read_text("utf-8").splitlines()) == 1 + 33_678


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", BLOCK.sub("", page.read_text("utf-8"))):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", BLOCK.sub("", target.read_text("utf-8")), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], (
                link
            )
