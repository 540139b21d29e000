"""What the commands share: progress bars, and one message for each way to fail."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

import click

from subfit.execution.progress import Progress, silent
from subfit.text import printable
from subfit_io.errors import SubfitError

INTERRUPTED = 130
"""What shells report for Ctrl-C."""


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """One bar for each stage, on standard error if that is a terminal."""
    if not sys.stderr.isatty():
        yield silent
        return
    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeElapsedColumn(),
    )
    tasks: dict[str, bars.TaskID] = {}
    with bars.Progress(*columns, console=Console(stderr=True), transient=True) as display:

        def update(stage: str, done: int, total: int) -> None:
            if stage not in tasks:
                tasks[stage] = display.add_task(stage, total=total)
            display.update(tasks[stage], completed=done, total=total)

        yield update


@contextmanager
def reporting_failures() -> Iterator[None]:
    """Turn a failure into one message and an exit status."""
    try:
        yield
    except SubfitError as error:
        _fail(str(error), error.exit_status)
    except KeyboardInterrupt:
        _fail("Interrupted. Any earlier output is untouched.", INTERRUPTED)
    except MemoryError:
        _fail("Out of memory. Try fewer compute.workers, a smaller sample_size or fewer terms.", 1)
    except (click.ClickException, click.exceptions.Exit, BrokenPipeError):
        raise  # click handles these
    except OSError as error:
        _fail(f"{error}. Check the path, its permissions and the free space.", SubfitError.exit_status)
    except Exception as error:
        if os.environ.get("SUBFIT_TRACEBACK"):
            raise
        _fail(f"A bug in subfit ({type(error).__name__}: {error}). Set SUBFIT_TRACEBACK=1 to see where.", 1)


def _fail(message: str, status: int) -> NoReturn:
    click.echo("\n".join(map(printable, f"Error: {message}".split("\n"))), err=True)
    sys.exit(status)
