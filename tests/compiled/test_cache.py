"""Machine code is found again, never stale, and not needed on disk."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from subfit.compiled import cache
from subfit.families import FAMILIES

CALLEE = "from subfit.compiled import compiled\n@compiled\ndef step(x):\n    return x + {}\n"
CALLER = """
import sys
from callee import step
from subfit.compiled import compiled, run
@compiled
def twice(x):
    return step(step(x))
print(run(twice, 10), "numba" in sys.modules)
"""
FITS = """
import sys, subfit
from subfit.simulate import Simulation
for family in sys.argv[1:]:
    simulation = Simulation(family, rows=2000, covariates=1)
    subfit.fit(next(iter(simulation.tables())), **simulation.model(), method="two_step", sample_size=500)
print("numba" in sys.modules)
"""


@pytest.fixture
def call(tmp_path):
    (tmp_path / "callee.py").write_text(CALLEE.format(1))
    (tmp_path / "caller.py").write_text(CALLER)

    def called(folder=tmp_path / "cache"):
        command, variables = [sys.executable, "-B", tmp_path / "caller.py"], {"SUBFIT_CACHE_DIR": str(folder)}
        done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, check=True)
        answer, compiling = done.stdout.split()
        assert ("Compiling" in done.stderr) == (compiling == "True")
        return int(answer), compiling == "True"

    return called


def test_processes_share_the_code_until_it_is_damaged_or_a_source_changes(call, tmp_path):
    with ThreadPoolExecutor(3) as pool:
        assert {answer for answer, _ in pool.map(lambda _: call(), range(3))} == {12}
    assert call() == (12, False)
    (stored,) = (tmp_path / "cache").iterdir()
    stored.write_bytes(stored.read_bytes()[:-100])
    assert [call(), call()] == [(12, True), (12, False)]
    (tmp_path / "callee.py").write_text(CALLEE.format(2))
    assert call() == (14, True)


def test_with_nowhere_to_write_it_compiles_each_time(call, tmp_path):
    assert call(tmp_path / "callee.py" / "cache") == (12, True)


def test_a_read_only_install_uses_the_users_cache(monkeypatch, tmp_path):
    (tmp_path / "install").touch()
    monkeypatch.delenv("SUBFIT_CACHE_DIR", raising=False)
    monkeypatch.setattr(cache, "HERE", tmp_path / "install")
    monkeypatch.setattr(cache.platformdirs, "user_cache_path", lambda name: tmp_path / name)
    cache._store("code.o", b"code")
    assert (tmp_path / "subfit" / "code.o").read_bytes() == b"code"


def test_no_family_needs_numba_once_it_is_compiled():
    outputs = [subprocess.check_output([sys.executable, "-c", FITS, *FAMILIES]) for _ in range(2)]
    assert outputs[1].strip() == b"False"
