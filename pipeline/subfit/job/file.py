"""Reading a job from YAML.

Every scalar but null stays the text that was typed, so `no`, `01` and `2020-01-01` are sound labels. The
job's types then decide what is a number.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from subfit.limits import MAX_JOB_BYTES, MAX_JOB_DEPTH
from subfit_io.errors import JobError, SubfitError

Key = tuple[str, ...]

_NULLS = ("", "~", "null", "Null", "NULL")
_NO_BREAK = re.compile("(^|:)\N{NO-BREAK SPACE}")
_SYNTAX_HELP = (
    "Use plain spaces, not tabs or no-break spaces; write `key: value`; and put single quotes around a value "
    "that starts with punctuation or holds a colon or a backslash."
)


@dataclass(frozen=True)
class JobFile:
    path: Path
    keys: dict[str, Any]
    lines: dict[Key, int]

    @contextmanager
    def citing_lines(self) -> Iterator[None]:
        """Start an error about a key with its file and line, or its section's if the key is absent."""
        try:
            yield
        except SubfitError as error:
            if key := error.key:
                while key and key not in self.lines:
                    key = key[:-1]
                error.args = (_cited(self.path, self.lines.get(key), str(error)),)
            raise


def read_job_file(path: Path) -> JobFile:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_JOB_BYTES + 1)
    except OSError as error:
        raise JobError(f"Cannot read the job file {path}: {error.strerror}. Check the path.") from None
    if len(content) > MAX_JOB_BYTES:
        raise _at(path, None, f"A job file may hold at most {MAX_JOB_BYTES:,} bytes. Is this the data?")
    reader = _Reader(path, YAML(typ="safe", pure=True).parse(content))
    try:
        keys = reader.document()
    except ReaderError:
        raise _at(path, None, "This is not UTF-8 text. A job is a YAML file, saved as UTF-8.") from None
    except AssertionError:  # how ruamel.yaml refuses a %YAML line
        raise _at(path, None, "Only YAML 1.1 and 1.2 are known. Remove the %YAML line.") from None
    except MarkedYAMLError as error:
        mark = error.context_mark if "simple key" in str(error.context) else error.problem_mark
        raise _at(path, mark.line + 1, f"Not valid YAML: {error.problem}. {_SYNTAX_HELP}") from None
    if not isinstance(keys, dict):
        raise _at(path, None, "A job needs the keys `data:` and `model:`, and this file has no keys.")
    return JobFile(path, keys, reader.lines)


def _at(path: Path, line: int | None, message: str) -> JobError:
    return JobError(_cited(path, line, message))


def _cited(path: Path, line: int | None, message: str) -> str:
    return f"{path}, line {line}: {message}" if line else f"{path}: {message}"


class _Reader:
    """Builds values from the parser's events, so that the limits hold before anything large exists."""

    def __init__(self, path: Path, stream: Iterator[Any]) -> None:
        self.path = path
        self.stream = stream
        self.lines: dict[Key, int] = {}
        self.anchors: dict[str, tuple[Any, int]] = {}
        self.size = 0  # characters so far, with each alias written out

    def document(self) -> Any:
        found = None
        for event in self.stream:
            if isinstance(event, events.NodeEvent) and (value := self._value(event, (), 0)) is not None:
                if found is not None:
                    raise self._refuse(event, "A second job starts here. Keep one job to a file.")
                found = value
        return found

    def _value(self, event: Any, key: Key, depth: int) -> Any:
        if depth > MAX_JOB_DEPTH:
            raise self._refuse(event, f"The job is nested more than {MAX_JOB_DEPTH} levels deep, the limit.")
        if isinstance(event, events.AliasEvent):
            return self._alias(event)
        if event.tag is not None and event.tag != "tag:yaml.org,2002:str":
            raise self._refuse(event, "A job has no YAML tags. Put quotes around a value that starts with !")
        if isinstance(event, events.ScalarEvent) and not event.style and _NO_BREAK.search(event.value):
            raise self._refuse(event, "A no-break space, as in text pasted from the web. Type a plain space.")
        start = self.size
        value: Any = None
        self.size += 1
        if isinstance(event, events.MappingStartEvent):
            value = self._mapping(key, depth + 1)
        elif isinstance(event, events.SequenceStartEvent):
            value = [self._value(item, key, depth + 1) for item in self._children()]
        elif event.style or event.tag or event.value not in _NULLS:
            value = event.value.strip() if event.style in ("|", ">") else event.value
            self.size += len(value)
        if event.anchor:
            self.anchors[event.anchor] = value, self.size - start
        return value

    def _mapping(self, parent: Key, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        for event in self._children():
            name = self._value(event, parent, depth)
            if not isinstance(name, str):
                raise self._refuse(event, "A key should be text. Put quotes around it.")
            key = (*parent, name)
            if name in mapping:
                raise self._refuse(
                    event, f"The key {name!r} is repeated from line {self.lines[key]}. Keep one."
                )
            self.lines[key] = event.start_mark.line + 1
            mapping[name] = self._value(next(self.stream), key, depth)
        return mapping

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self.anchors:
            raise self._refuse(event, "A value that starts with * is a YAML alias. Put quotes around it.")
        value, size = self.anchors[event.anchor]
        self.size += size
        if self.size > MAX_JOB_BYTES:
            raise self._refuse(event, f"Aliases expand this job past the limit of {MAX_JOB_BYTES:,} bytes.")
        return value

    def _children(self) -> Iterator[Any]:
        while not isinstance(event := next(self.stream), events.CollectionEndEvent):
            yield event

    def _refuse(self, event: Any, message: str) -> JobError:
        return _at(self.path, event.start_mark.line + 1, message)
