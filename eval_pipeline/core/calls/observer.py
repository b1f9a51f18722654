"""Sees, from inside the worker, which of the repository's files and which packages the user's code depends on.

It is loaded by `worker.py`, and like it imports nothing of eval-pipeline. Paths are plain text, for speed.
"""

# ruff: noqa: PTH100, PTH112, PTH118, PTH202, PTH206

import importlib.util
import os
import re
import sys
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

Stamp = tuple[int, int] | None  # a file's size and time of change, or None if it is absent
# `read`, `listed`, `probed` or `wrote` with a path and its stamp; `connected`; a grader's `package` with its version;
# or a system's `module` with its place. From a cluster also `lacked`, with a path that the system's copy did not have.
Observation = tuple[str, str, Any]

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT
_NOT_THE_USERS = (".git", "site-packages", "dist-packages", "__pycache__", ".eval-pipeline", ".eval-pipeline-sealed")
_IMPORT_MACHINERY = ("importlib", "_frozen_importlib", "pkg_resources")
_WORD = re.compile(r"[\w./-]+")
_LONGEST_SCRIPT = 100_000  # bytes
SOURCE = "source of "  # prefixes a module that has no version but the hash of its files
_stat = os.stat


def stamp_of(path: str) -> Stamp:
    try:
        status = _stat(path)
    except (OSError, ValueError):
        return None
    return status.st_size, status.st_mtime_ns


class Observer:
    def __init__(self, repository: str, copies: str | None, packages: list[str] | None) -> None:
        """`copies` is the folder of a grader's frozen files, or of a system's files on a cluster. Only a grader has
        `packages`, which are reported even if unused."""
        self._repository, self._copies = os.path.join(repository, ""), copies and os.path.join(copies, "")
        installed = (os.path.join(prefix, "") for prefix in {sys.prefix, sys.base_prefix})
        frozen = None if packages is None else self._copies
        self._ignored = tuple(f for f in (*installed, frozen) if f and not self._repository.startswith(f))
        self._watched = (self._copies, self._repository) if self._copies and not frozen else (self._repository,)
        self._pending: deque[Observation] = deque()
        self._stamps: dict[tuple[str, str], Stamp] = {}
        self._databases: set[str] = set()
        self._scripts: set[str] = set()
        self._generated: set[str] = set()  # modules that it wrote itself, as PyTorch does in a temporary folder
        self._has_children = self._has_connected = False
        self._wanted_packages, self._module_count = packages, 0
        self._modules = {name.partition(".")[0] for name in sys.modules} | sys.stdlib_module_names
        self._locate = cache(self._watched_path)

    def start(self) -> None:
        handlers: dict[str, Callable[..., object]] = {
            "open": self._on_open,
            "sqlite3.connect": self._on_database,
            "subprocess.Popen": self._on_child_process,
            **dict.fromkeys(("os.system", "os.fork", "os.posix_spawn"), lambda *_: self._on_child_process(None, ())),
            **dict.fromkeys(("os.listdir", "os.scandir"), self._on_listing),
            **dict.fromkeys(("os.mkdir", "os.remove", "os.rmdir"), lambda *given: self._on_write(given[0], given[-1])),
            "os.rename": lambda *given: self._on_write(given[1], given[-1]),
            "socket.connect": self._on_socket,
        }

        def hook(event: str, arguments: tuple[Any, ...]) -> None:
            if event in handlers:
                with suppress(OSError, ValueError):  # the call itself will say what is wrong with the path
                    handlers[event](*arguments)

        def stat(path: Any, **options: Any) -> os.stat_result:
            """Python has no audit event for asking whether a file exists."""
            if options.get("dir_fd") is None:
                self._record("probed", path)
            return _stat(path, **options)

        for supporting in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
            supporting |= {stat} if _stat in supporting else set()
        os.stat = stat
        sys.addaudithook(hook)

    def _watched_path(self, path: str) -> str | None:
        if path.endswith(".pyc") and "__pycache__" in path:
            path = importlib.util.source_from_cache(path)
        if not (path + os.sep).startswith(self._watched):
            path = os.path.realpath(path)
        folder = next(filter((path + os.sep).startswith, self._watched), None)
        if folder is None or (path + os.sep).startswith(self._ignored):
            return None
        parts = path[len(folder) :].split(os.sep)
        return None if any(part in _NOT_THE_USERS or part.endswith("-info") for part in parts) else path

    def _record(self, kind: str, given: object) -> str | None:
        """Record a use of a path. Returns the path if it is in the repository."""
        if not isinstance(given, str | bytes | os.PathLike):
            return None
        if (path := self._locate(os.path.abspath(os.fsdecode(given)))) is None:
            return None
        is_known = (kind, path) in self._stamps
        if is_known and kind != "read":
            return path
        stamp = stamp_of(path)
        if not is_known or stamp != self._stamps[kind, path]:
            self._stamps[kind, path] = stamp
            # What a child process writes cannot be seen, so a file that changes beside one is taken for its work.
            self._pending.append(("wrote" if is_known and self._has_children else kind, path, stamp))
        return path

    def _on_open(self, path: object, _: object, flags: int) -> None:
        if flags & _WRITING and isinstance(path, str | Path) and str(path).endswith(".py"):
            self._generated.add(os.path.abspath(path))
        self._record("wrote" if flags & _WRITING else "read", path)

    def _on_write(self, path: object, folder_descriptor: int | None) -> None:
        if folder_descriptor in (-1, None):  # or else the path is not from the working folder
            self._record("wrote", path)

    def _on_socket(self, _: object, address: object) -> None:
        if isinstance(address, tuple) and not self._has_connected:
            self._has_connected = True
            self._pending.append(("connected", "", None))

    def _on_listing(self, path: object) -> None:
        """Importing lists every folder on the path, and depends only on the modules that it then reads."""
        folder, frame = "." if path is None else path, sys._getframe(2)
        for _ in range(3):  # pathlib may stand between the caller and the listing
            if frame.f_globals.get("__name__", "").startswith(_IMPORT_MACHINERY):
                return
            if not frame.f_globals.get("__name__", "").startswith("pathlib") or frame.f_back is None:
                break
            frame = frame.f_back
        self._record("listed", folder)

    def _on_database(self, database: object) -> None:
        if isinstance(database, str) and database.startswith("file:"):
            database = unquote(urlsplit(database).path)
        if database not in ("", ":memory:") and (path := self._record("read", database)):
            self._databases.add(path)

    def _on_child_process(self, program: Any, arguments: Any, folder: Any = None, *_: object) -> None:
        """What another program reads cannot be seen, but the files that its command and its script name can."""
        words = [program, *([arguments] if isinstance(arguments, str | bytes | os.PathLike) else arguments)]
        command = [os.fsdecode(word) for word in words if word and len(str(word)) < 4096]
        for script in self._record_named([*command, *_WORD.findall(" ".join(command))], folder):
            if script not in self._scripts and os.path.getsize(script) < _LONGEST_SCRIPT:
                self._scripts.add(script)
                self._record_named(_WORD.findall(Path(script).read_text(errors="replace")), folder)
        self._has_children = True

    def _record_named(self, words: list[str], folder: Any) -> list[str]:
        paths = (os.path.join(os.fsdecode(folder or "."), word) for word in set(words))
        files = (path for path in paths if stamp_of(path) and not os.path.isdir(path))
        return [path for path in (self._record("read", file) for file in files) if path]

    def take(self) -> list[Observation] | None:
        """All that was seen since the last time."""
        for path in self._databases:  # SQLite writes without Python's knowledge
            if stamp_of(path) != self._stamps["read", path] or (stamp_of(f"{path}-wal") or (0,))[0]:
                self._record("wrote", path)
        if len(sys.modules) != self._module_count:
            self._record_packages()
        return [self._pending.popleft() for _ in range(len(self._pending))] if self._pending else None

    def _record_packages(self) -> None:
        names = {name.partition(".")[0] for name in list(sys.modules)} - self._modules
        places = {name: _place_of(sys.modules.get(name)) for name in names}
        outside = {
            name: place
            for name, place in places.items()
            if place and place not in self._generated and not place.startswith(self._copies or "\0")
        }
        if self._wanted_packages is None:
            self._pending += [("module", name, place) for name, place in outside.items() if not self._locate(place)]
        elif outside or self._wanted_packages:
            versions = versions_of([*packages_of(outside), *self._wanted_packages])
            self._pending += [("package", name, version) for name, version in versions.items()]
            self._wanted_packages = []
        self._modules |= {name.partition(".")[0] for name in list(sys.modules)}
        self._module_count = len(sys.modules)


def _place_of(module: object) -> str | None:
    """A package's folder or a module's file, unless it is the worker or one of Python's own that no list names."""
    attributes = getattr(module, "__dict__", {})  # a lazy module answers to any attribute
    place = attributes.get("__file__") or next(iter(attributes.get("__path__") or ()), None)
    if (
        not isinstance(place, str)
        or module is sys.modules["__main__"]
        or Path(place).parent == Path(os.__file__).parent
    ):
        return None
    return place.removesuffix(f"{os.sep}__init__.py")


def packages_of(places: dict[str, str]) -> list[str]:
    """The packages that provide the modules at these places. One that is installed in place can change under its
    version, and one that is not installed has none, so there the source counts too."""
    from importlib import metadata

    @cache
    def listings() -> list[tuple[metadata.Distribution, list[str], str]]:
        """Each package with the modules that it declares, or else with its list of files."""
        declared = ((one, (one.read_text("top_level.txt") or "").split()) for one in metadata.distributions())
        return [(one, top, "" if top else f"\n{one.read_text('RECORD')}") for one, top in declared]

    def providers(module: str) -> list[metadata.Distribution]:
        """As `metadata.packages_distributions` tells, without its slow making of a path for each installed file."""
        code = re.compile(rf"\n{re.escape(module)}(/.*|\.[^/\n]*)?\.(py|so|pyd),")
        return [one for one, top, files in listings() if module in top or code.search(files)]

    names = []
    for module, place in places.items():
        packages = list(metadata.distributions(name=module))[:1]
        packages = packages or [metadata.distribution(one.name) for one in providers(module)]
        names += [package.name for package in packages]
        folders = tuple(os.path.join(str(package.locate_file("")), "") for package in packages)
        if not (place.startswith(folders) or f"-packages{os.sep}" in place):
            names.append(SOURCE + module)
    return names


def versions_of(names: list[str]) -> dict[str, str]:
    """The version of each of these packages that is installed."""
    from importlib import metadata

    def version(name: str) -> str | None:
        if not name.startswith(SOURCE):
            return next((package.version for package in metadata.distributions(name=name)), None)
        with suppress(ImportError, ValueError):
            if spec := importlib.util.find_spec(name.removeprefix(SOURCE)):
                return hash_source(spec.submodule_search_locations or [spec.origin or ""])
        return None

    return {name: number for name in names if (number := version(name))}


def hash_source(places: Iterable[str]) -> str | None:
    """A hash of a module's file, or of the Python files in a package's folders. None if they are absent."""
    import hashlib

    files = [file for place in map(Path, places) for file in (place.rglob("*.py") if place.is_dir() else [place])]
    with suppress(OSError):
        texts = (file.read_bytes().replace(b"\r\n", b"\n") for file in sorted(files))
        return hashlib.sha256(b"\0".join(texts)).hexdigest()[:12]
    return None
