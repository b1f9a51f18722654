"""The systems of a suite: reading systems.yaml, and loading a system by its name."""

from collections.abc import Callable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Literal

import msgspec

from eval_pipeline.core.common.errors import PlainError, suggest
from eval_pipeline.core.common.files import shown
from eval_pipeline.core.common.settings import convert, read_yaml
from eval_pipeline.core.common.text import argument
from eval_pipeline.core.store.records import Draw
from eval_pipeline.core.systems.files_read import Workspace
from eval_pipeline.core.systems.kinds.registry import AnySystem
from eval_pipeline.core.systems.matrix import expand_matrix
from eval_pipeline.core.systems.system import SuiteContext, System, SystemSpec


@dataclass(frozen=True)
class Source:
    """Where a run's outputs come from: a draw, and the system that can add to it, or None if that is gone."""

    name: str
    draw: Draw
    system: System | None
    vouched_by: str | None = None
    gone: str = "the system that made this draw has changed or is gone"
    resumed: bool = False  # continued on the word of `vouched_by`
    # For a draw whose only evidence is its served model: `hold` abandons it at a reply from another model, and
    # `confirm` also makes sure that there is a reply.
    trial: Literal["hold", "confirm"] | None = None


def read_entries(path: Path) -> dict[str, SystemSpec]:
    """systems.yaml with each matrix expanded. A recorded entry may still stand for several columns of its file."""
    document = (read_yaml(path) if path.exists() else None) or {}
    if not isinstance(document, dict):
        raise PlainError(f"{shown(path)}: write a block of `key: value` lines, with a system's name as each key.")
    entries: dict[str, SystemSpec] = {}
    for key, written in document.items():
        for name, entry in expand_matrix(key, written, f"{shown(path)}, key '{key}.matrix'"):
            if name in entries:
                raise _defined_twice(path, name)
            entries[name] = convert(entry, AnySystem, path, key)
    return entries


def _defined_twice(path: Path, name: str) -> PlainError:
    return PlainError(f"{shown(path)} defines the system '{name}' twice. Rename one.")


def is_pattern(name: str) -> bool:
    return any(sign in name for sign in "*?[")


@dataclass
class Systems(SuiteContext):
    read: Callable[[Path], dict[str, SystemSpec]] = read_entries
    _loaded: dict[bytes, System] = field(default_factory=dict)

    @cached_property
    def workspace(self) -> Workspace:
        return Workspace(self.folder)

    @cached_property
    def specs(self) -> dict[str, SystemSpec]:
        specs: dict[str, SystemSpec] = {}
        for key, entry in self.read(self.path).items():
            for name, spec in entry.expand(key, self).items():
                if name in specs:
                    raise _defined_twice(self.path, name)
                specs[name] = spec
        return specs

    def matching(self, pattern: str) -> list[str]:
        """The names that a name or a pattern such as `trial-*` stands for, in the order of the file."""
        if pattern in self.specs or not is_pattern(pattern):
            return [pattern]
        if names := [name for name in self.specs if fnmatchcase(name, pattern)]:
            return names
        raise PlainError(f"{shown(self.path)} has no system that matches '{pattern}'. {suggest(pattern, self.specs)}")

    def get(self, name: str) -> System:
        if name not in self.specs:
            if made := [other for other in self.specs if other.startswith(f"{name}-")][1:]:
                raise PlainError(
                    f"{shown(self.path)} has no system '{name}', but {len(made) + 1} whose names start so, such as "
                    f"'{made[0]}'. Name one, or give `run` them all as {argument(f'{name}-*')}."
                )
            example = f" Add one such as `{name}: {{kind: python, call: 'app.py:answer'}}`."
            raise PlainError(
                f"{shown(self.path)} has no system '{name}'."
                + (f" {suggest(name, self.specs)}" if self.specs else example)
            )
        return self.resolve(name, self.specs[name])

    def resolve(self, name: str, spec: SystemSpec) -> System:
        """Load a definition, with today's files and environment."""
        spec = spec.with_environment()
        key = msgspec.json.encode([name, spec])
        if key not in self._loaded:
            self._loaded[key] = spec.load(name, self)
        return self._loaded[key]
