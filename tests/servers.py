"""A Dask scheduler and workers as real processes, started by their own commands and bound to loopback."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from tests.support import ROOT

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def eventually(condition, seconds=90):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


class Servers:
    """The workers have no nanny, so nothing limits their BLAS for them, and a killed one stays dead."""

    def __init__(self, folder):
        self.folder, self.processes = Path(folder), []
        self.log = self.folder / "cluster.log"

    def __enter__(self):
        contact = self.folder / "scheduler.json"
        self.scheduler = self._start("scheduler", "--port", "0", "--scheduler-file", contact)
        try:
            eventually(lambda: contact.exists() and contact.read_text().endswith("}"))
        except BaseException:
            self.__exit__()
            raise
        self.address = json.loads(contact.read_text())["address"]
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
            process.wait()

    def start_worker(self, threads=1, **environment):
        options = ["--no-nanny", "--nthreads", str(threads), "--local-directory", self.folder]
        return self._start("worker", self.address, *options, **environment)

    def _start(self, *arguments, **environment):
        command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK]
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
        path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        ours = {"PYTHONPATH": path, "AWS_EC2_METADATA_DISABLED": "true", "OPENBLAS_NUM_THREADS": "2"}
        with self.log.open("a") as log:
            process = subprocess.Popen(
                command, cwd=self.folder, env=inherited | ours | environment, stdout=log, stderr=log
            )
        self.processes.append(process)
        return process
