"""The hidden folder beside a file of predictions: what its rows were made with, and what they have cost."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ..core.paths import write_atomically
from ..core.wording import printable
from ..errors import UsageError
from .outputs import has_content

FORMAT_VERSION = 1


class Workspace:
    """`settings` is everything that changes a row, by the name that its user knows it under."""

    def __init__(self, out: Path, settings: Mapping[str, Any]) -> None:
        self._out, self._settings = out, dict(settings)
        self.folder = out.with_name(f".{out.name}.bbadapt")
        #: It outlives a kill, so that restarts stay under one cap.
        self.spending = self.folder / "spending.json"
        self._record = self.folder / "job.json"

    def check(self) -> None:
        """Raise unless the rows that are there can stand beside new ones."""
        if not has_content(self._out):
            return
        try:
            record = json.loads(self._record.read_bytes())
            newer, settings = record["format_version"] > FORMAT_VERSION, dict(record["settings"])
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            raise self.refusal("no record beside it says that `predict --out` wrote it") from None
        if newer:
            raise self.refusal("a newer bbadapt wrote it")
        if changed := [name for name, value in self._settings.items() if settings.get(name) != value]:
            raise self.refusal(f"its rows were made with another {' and '.join(changed)}")

    def refusal(self, cause: str) -> UsageError:
        return UsageError(
            printable(f"{self._out} cannot be continued: {cause}. Give another --out, or delete the file.")
        )

    @contextmanager
    def held(self) -> Iterator[None]:
        """Be the file's only writer. Leaving without an error ends the job, and with it the count."""
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.folder / "lock").acquire(blocking=False)
        except Timeout:
            raise UsageError(
                printable(f"Another command is writing {self._out}. Wait until it has finished.")
            ) from None
        with lock:
            self.check()
            if not self._out.exists():
                self.spending.unlink(missing_ok=True)
            record = {"format_version": FORMAT_VERSION, "settings": self._settings}
            write_atomically(self._record, json.dumps(record, indent=1).encode())
            yield
            self.spending.unlink(missing_ok=True)
