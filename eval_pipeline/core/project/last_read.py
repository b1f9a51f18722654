"""Local copies of a suite's manifests and settings, which stand in for a file that can no longer be read."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from eval_pipeline.core.common.errors import EvalError
from eval_pipeline.core.common.files import publish
from eval_pipeline.core.store.lasting import STORE

T = TypeVar("T")


class LastRead:
    def __init__(self, root: Path, folder: Path) -> None:
        self._home, self._folder = root / STORE, folder
        self._readable: dict[Path, Path] = {}  # by the place of its copy
        self.faults: dict[Path, EvalError] = {}  # of the files that could not be read

    def read(self, path: Path, parse: Callable[[Path], T], copy_name: str = "") -> T:
        """The file, or else its copy. `copy_name` gives a reader that is stricter than others a copy of its own."""
        copy = self._copy_of(path.with_name(copy_name or path.name))
        try:
            parsed = parse(path)
        except EvalError as error:
            self.faults[path] = error
            with suppress(EvalError):
                if copy.exists():
                    return parse(copy)
            raise
        self._readable[copy] = path
        return parsed

    def source(self, path: Path) -> Path:
        """The file that was read for this path."""
        return self._copy_of(path) if path in self.faults else path

    def _copy_of(self, path: Path) -> Path:
        return self._home / "last-read" / path.relative_to(self._folder.parent)

    def keep(self) -> None:
        """Copy the files that could be read. Commands that only read do not call this, and so write nothing.

        A checkout whose store is elsewhere, and that Dagster does not serve, is given no folder for this.
        """
        for copy, path in self._readable.items() if self._home.exists() else ():
            with suppress(OSError):  # a read-only checkout, or a file that is optional
                content = path.read_bytes()
                if not copy.exists() or copy.read_bytes() != content:
                    publish(copy, content)
