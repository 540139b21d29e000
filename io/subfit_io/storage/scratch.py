"""Temporary files that do not outlive the process, even when it is told to stop."""

import os
import shutil
import signal
import tempfile
import threading
import weakref
from contextlib import suppress
from pathlib import Path

_STOPS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
_owners: dict[Path, int] = {}
"""The process that made each one. A forked child inherits this, and must leave its parent's alone."""


class Scratch:
    """A file or folder that goes on `remove`, when this object is dropped, at exit, or on SIGTERM."""

    def __init__(self, path: Path) -> None:
        self.path = path
        _owners[path] = os.getpid()
        self._finalizer = weakref.finalize(self, _release, path)
        _swap_handlers(signal.SIG_DFL, _stop)

    def remove(self) -> None:
        self._finalizer()

    @classmethod
    def folder(cls) -> "Scratch":
        """A new one that only this user can enter."""
        return cls(Path(tempfile.mkdtemp(prefix="subfit-")))


def _swap_handlers(old: object, new: "signal._HANDLER") -> None:
    """A program's own handler is left in place. Only the main thread may set one."""
    if threading.current_thread() is threading.main_thread():
        for number in _STOPS:
            if signal.getsignal(number) is old:
                signal.signal(number, new)


def _release(path: Path) -> None:
    _remove(path)
    _owners.pop(path, None)
    if not _owners:
        _swap_handlers(_stop, signal.SIG_DFL)


def _remove(path: Path) -> None:
    if _owners.get(path) == os.getpid():
        with suppress(OSError):
            if path.is_dir():  # renamed first, so that no thread adds to it meanwhile
                shutil.rmtree(path.rename(f"{path}-gone"))
            else:
                path.unlink()


def _stop(number: int, _frame: object) -> None:
    """Clear up, then die as the signal asks."""
    for path in list(_owners):
        _remove(path)
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    os._exit(128 + number)  # a container's first process is deaf to the default
