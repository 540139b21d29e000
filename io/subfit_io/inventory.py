"""The files behind a table, as they were when a job began."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os.path import commonprefix

from subfit_io.storage.files import Stamp
from subfit_io.storage.scratch import Scratch

Notice = tuple[str, str]
"""A warning's code and message."""


@dataclass(frozen=True)
class Inventory:
    """For a format whose files hold all the columns, and are checked as they are read."""

    known: Mapping[str, Stamp] = field(default_factory=dict)

    snapshot: str | None = None
    """The format and version of a table that keeps its history."""

    def require(self, columns: Sequence[str]) -> None:
        """Fail unless the files of these columns are all there. From now on they count as read."""

    def verify(self) -> None:
        """Fail if a file has changed since. Call this after the last pass."""

    def close(self) -> None:
        """Remove any copy that was made for reading."""

    def stamps(self) -> Mapping[str, Stamp]:
        """Of the files that are read, by location."""
        return self.known

    def notices(self) -> list[Notice]:
        return []

    def fingerprint(self) -> str:
        """SHA-256 of the files' sizes, versions and paths below the folder that holds them all."""
        stamps = self.stamps()
        root = commonprefix(list(stamps)).rfind("/") + 1  # noqa: RUF071 (cut back to a whole folder)
        listed = sorted(
            (location[root:], stamp.size, repr(stamp.version)) for location, stamp in stamps.items()
        )
        return hashlib.sha256(ascii(listed).encode()).hexdigest()


@dataclass(frozen=True)
class Copied(Inventory):
    """For data that are read from a private copy."""

    copy: Scratch | None = None

    def close(self) -> None:
        if self.copy:
            self.copy.remove()
