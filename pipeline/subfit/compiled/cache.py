"""Machine code, kept on disk.

numba's own cache would do without this, but it misses changes to functions in other files, and loading from
it takes half a second in every process. Object code needs only llvmlite to load.
"""

import hashlib
import logging
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any
from uuid import uuid4

import llvmlite
import platformdirs
from llvmlite import binding as llvm

from subfit.compiled.functions import Function, Kind, globals_of, reachable

ENTRY = "subfit_entry"
HERE = Path(__file__).parent
CHECKSUM_BYTES = 32


def machine_code(call: Kind, functions: Sequence[Function]) -> tuple[int, object]:
    """The address of a call's entry point, and what must be kept for as long as it is used."""
    functions = reachable(functions)
    name = f"{functions[0].__name__}-{_fingerprint(call, functions)}.o"
    for folder in folders():
        with suppress(OSError, RuntimeError):  # it is absent, or cannot be linked
            stored = (folder / name).read_bytes()
            if hashlib.sha256(stored[CHECKSUM_BYTES:]).digest() == stored[:CHECKSUM_BYTES]:
                return _link(stored[CHECKSUM_BYTES:])
    _announce()
    from subfit.compiled.build import build

    built, code = build(call, functions, _processor(), ENTRY)
    try:
        linked = _link(code)  # numba's own copy could round otherwise than the one that other processes load
    except RuntimeError:  # it needs numba's library, as code that can raise an error does
        return built.address, built
    _store(name, hashlib.sha256(code).digest() + code)
    return linked


def folders() -> list[Path]:
    """Beside the package's own byte code; or, if that is read-only, in the user's cache."""
    if chosen := os.environ.get("SUBFIT_CACHE_DIR"):
        return [Path(chosen)]
    return [HERE / "__pycache__", platformdirs.user_cache_path("subfit")]


def _link(code: bytes) -> tuple[int, object]:
    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process().export_symbol(ENTRY)
    library = builder.link(_linker(), uuid4().hex)
    return library[ENTRY], library


def _store(name: str, content: bytes) -> None:
    for folder in folders():
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            partial = folder / f"{uuid4().hex}.partial"
            partial.write_bytes(content)
            partial.replace(folder / name)
            return


def _fingerprint(call: Kind, functions: Sequence[Function]) -> str:
    """Of all that the code depends on: sources, their constants, the arguments' types and the processor."""
    files = dict.fromkeys([*sorted(HERE.glob("*.py")), *(Path(f.__code__.co_filename) for f in functions)])
    constants = [each for f in functions for each in globals_of(f).values() if isinstance(each, int | float)]
    processor = _processor().triple, llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    facts = _named(call), constants, processor, llvmlite.__version__, sys.version
    return hashlib.sha256(b"".join([repr(facts).encode(), *map(Path.read_bytes, files)])).hexdigest()[:32]


def _named(kind: Kind) -> object:
    if isinstance(kind, tuple):
        return [_named(member) for member in kind]
    return (kind.__module__, kind.__qualname__, getattr(kind, "_fields", ())) if callable(kind) else kind


@cache
def _processor() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten(), opt=3, jit=True
    )


@cache
def _linker() -> Any:
    return llvm.create_lljit_compiler(_processor(), suppress_errors=True)


@cache
def _announce() -> None:
    logging.getLogger("subfit").warning("Compiling subfit for this machine. Later runs skip this step.")
