"""Holds BLAS to one thread while fits run, since their tasks already fill the cores.

Most builds have one limit for the whole process, so the first holder sets it and the last restores it.
threadpoolctl lets only the thread that set such a limit change it, so a thread of its own does both.
Builds on OpenMP have a limit for each thread instead, so every holder also sets its own.
"""

import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import Any

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_holders = 0
_restore = ExitStack()


@contextmanager
def one_thread() -> Iterator[None]:
    global _holders
    with _lock:
        # A Dask nanny starts its worker with one BLAS thread, which spares each task a keeper.
        if not _holders and any(each["num_threads"] != 1 for each in _libraries(len(sys.modules)).info()):
            keeper = _restore.enter_context(ThreadPoolExecutor(1, "subfit-blas"))
            limit = ExitStack()
            _restore.callback(keeper.submit, limit.close)
            keeper.submit(lambda: limit.enter_context(limit_this_thread())).result()
        _holders += 1
    try:
        with limit_this_thread():
            yield
    finally:
        with _lock:
            _holders -= 1
            if not _holders:
                _restore.close()


def limit_this_thread() -> Any:
    """Call it only while `one_thread` is held. As a context manager, the result undoes it."""
    return _libraries(len(sys.modules)).limit(limits=1)


@lru_cache(maxsize=1)
def _libraries(modules: int) -> Any:
    """The search is slow, and only an import can add a library."""
    return ThreadpoolController().select(user_api="blas")
