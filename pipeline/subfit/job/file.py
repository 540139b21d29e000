"""Reading a job from YAML, and the overrides that `--set` gives.

Every scalar but null stays the text that was typed, so `no`, `01` and `2020-01-01` are sound labels. The
job's types then decide what is a number.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from subfit.job.schema import SECTION_OF, Key
from subfit.limits import MAX_JOB_BYTES, MAX_JOB_DEPTH
from subfit_io.errors import JobError, SubfitError

_NULLS = ("", "~", "null", "Null", "NULL")
_NO_BREAK = re.compile("(^|:)\N{NO-BREAK SPACE}")
_YAML_VALUE = re.compile(r"""[\[{].*|'([^']|'')*'|"([^"\\]|\\.)*\"""", re.DOTALL)
"""A list, a mapping or one quoted text. The shell has taken the quotes off any other override."""
_SYNTAX_HELP = (
    "Use plain spaces, not tabs or no-break spaces; write `key: value`; and put single quotes around a value "
    "that starts with punctuation or holds a colon or a backslash."
)


@dataclass(frozen=True)
class JobFile:
    """A job's keys, and where each was written. A job that was given as a dict has no path or lines."""

    path: Path | None
    keys: Mapping[str, Any]
    lines: dict[Key, int] = field(default_factory=dict)
    options: dict[Key, str] = field(default_factory=dict)
    """The keys that were overridden, each with its option."""

    def overridden(self, override: str) -> "JobFile":
        """With one `key=value` set. The key is dotted, as data.csv.decimal, and may leave out its section."""
        name, equals, text = (piece.strip() for piece in override.partition("="))
        if not (equals and re.fullmatch(r"\w+(\.[^.].*)?", name)):
            raise JobError("--set takes KEY=VALUE, as in --set estimator.seed=3.")
        section, option = SECTION_OF.get(name.partition(".")[0]), f"--set {name}"
        depth = 3 if name.startswith("models.") else 2  # past it, dots belong to a column's name
        key = tuple((f"{section}.{name}" if section else name).split(".", depth))
        value = None if _is_null(text, key) else text
        if _YAML_VALUE.fullmatch(text):
            value = _Reader(option, text.encode(errors="replace"), numbered=False).document(key)
        if (keys := _with_value(_with_formula_key(self.keys, key), key, value)) is None:
            raise JobError(f"{option}: This key lies inside a list or a single value. Set all of that.")
        return replace(self, keys=keys, options={key: option} | self.options)

    @contextmanager
    def citing_lines(self) -> Iterator[None]:
        """Start an error about a key with the place where the key was written."""
        try:
            yield
        except SubfitError as error:
            if error.key and (place := self._place(error.key)):
                error.args = (f"{place}: {error}",)
            raise

    def _place(self, key: Key) -> str | None:
        """Its option; or else its line, or its section's if the key is absent."""
        for overridden, option in self.options.items():
            if key[: len(overridden)] == overridden[: len(key)]:
                return option
        while key and key not in self.lines:
            key = key[:-1]
        return _cited(self.path, self.lines.get(key)) if self.path else None


def _is_null(text: str, key: Key) -> bool:
    """A database's NULL is a common marker of missing cells, and must not select the default."""
    return text in _NULLS and (key, text) != (("data", "csv", "missing"), "NULL")


def _with_formula_key(keys: Mapping[str, Any], key: Key) -> Mapping[str, Any] | None:
    """A model that is written as its formula alone is given keys, if one of those is to be set."""
    models = keys.get("models") if key[0] == "models" and key[2:] else None
    if isinstance(models, Mapping) and isinstance(formula := models.get(key[1]), str):
        return _with_value(keys, key[:2], {"formula": formula})
    return keys


def _with_value(keys: object, key: Key, value: object) -> dict[str, Any] | None:
    """A copy, since YAML aliases share their values; or None if the way leads through what has no keys."""
    if not isinstance(keys := {} if keys is None else keys, Mapping):
        return None
    if key[1:] and (value := _with_value(keys.get(key[0]), key[1:], value)) is None:
        return None
    return {**keys, key[0]: value}


def read_job_file(path: Path) -> JobFile:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_JOB_BYTES + 1)
    except OSError as error:
        raise JobError(f"Cannot read the job file {path}: {error.strerror}. Check the path.") from None
    if len(content) > MAX_JOB_BYTES:
        raise _at(path, None, f"A job file may hold at most {MAX_JOB_BYTES:,} bytes. Is this the data?")
    reader = _Reader(path, content)
    keys = reader.document()
    if not isinstance(keys, dict):
        raise _at(path, None, "A job needs the keys `data:` and `model:`, and this file has no keys.")
    return JobFile(path, keys, reader.lines)


def _at(source: Path | str, line: int | None, message: str) -> JobError:
    return JobError(f"{_cited(source, line)}: {message}")


def _cited(source: Path | str, line: int | None) -> str:
    return f"{source}, line {line}" if line else str(source)


class _Reader:
    """Builds values from the parser's events, so that the limits hold before anything large exists."""

    def __init__(self, source: Path | str, content: bytes, *, numbered: bool = True) -> None:
        self.source, self.numbered = source, numbered
        self.stream: Iterator[Any] = YAML(typ="safe", pure=True).parse(content)
        self.lines: dict[Key, int] = {}
        self.anchors: dict[str, tuple[Any, int]] = {}
        self.size = 0  # characters so far, with each alias written out

    def document(self, key: Key = ()) -> Any:
        try:
            return self._only_value(key)
        except ReaderError:
            raise self._at(None, "This is not UTF-8 text. A job is a YAML file, saved as UTF-8.") from None
        except AssertionError:  # how ruamel.yaml refuses a %YAML line
            raise self._at(None, "Only YAML 1.1 and 1.2 are known. Remove the %YAML line.") from None
        except MarkedYAMLError as error:
            mark = error.context_mark if "simple key" in str(error.context) else error.problem_mark
            raise self._at(mark, f"Not valid YAML: {error.problem}. {_SYNTAX_HELP}") from None

    def _only_value(self, key: Key) -> Any:
        found = None
        for event in self.stream:
            if isinstance(event, events.NodeEvent) and (value := self._value(event, key, 0)) is not None:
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
            value = self._list(key, depth + 1)
        elif event.style or event.tag or not _is_null(event.value, key):
            value = event.value.strip() if event.style in ("|", ">") else event.value
            self.size += len(value)
        if event.anchor:
            self.anchors[event.anchor] = value, self.size - start
        return value

    def _list(self, parent: Key, depth: int) -> list[Any]:
        items: list[Any] = []
        for event in self._children():
            key = (*parent, str(len(items)))
            self.lines[key] = event.start_mark.line + 1
            items.append(self._value(event, key, depth))
        return items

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
        return self._at(event.start_mark, message)

    def _at(self, mark: Any, message: str) -> JobError:
        return _at(self.source, mark.line + 1 if mark and self.numbered else None, message)
