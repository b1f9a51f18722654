"""Moving cases' files between drafts and to the sealed location, and finding other copies of them."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any

from eval_pipeline.core.common import cells
from eval_pipeline.core.common.errors import EvalError
from eval_pipeline.core.common.files import publish
from eval_pipeline.core.contracts.case_files import CaseFiles
from eval_pipeline.core.contracts.file_types import PREFIX, identify, media_type, replace_handles
from eval_pipeline.core.project.project import Project, Suite

COPIES = "files"  # a folder beside the file of cases


class MovingFiles:
    """The files of cases that go to the draft whose file of cases is in `folder`."""

    def __init__(self, files: CaseFiles, folder: Path) -> None:
        self._files, self._folder, self.names = files, folder, dict[str, str]()

    def with_paths(self, value: Any) -> Any:
        """A case's value with the new path of each file in place of its handle."""
        return cells.decode_value(replace_handles(cells.encode_value(value), self._name))

    def _name(self, key: str) -> str:
        if key not in self._files.names:
            return PREFIX + key
        return self.names.setdefault(key, name_of_copy(self._files.names[key], key))

    @contextmanager
    def written(self) -> Iterator[None]:
        """Write the copies, and take them away again if the block fails."""
        new = {key: path for key, name in self.names.items() if not (path := self._folder / name).exists()}
        try:
            for key, path in new.items():
                publish(path, self._files.read(key))
            yield
        except BaseException:
            remove(new.values())
            raise


def name_of_copy(name: str, key: str) -> str:
    """The path of a file that is copied into a draft. It has a part of the hash, so that it replaces no other."""
    stem = PurePosixPath(name.replace("\\", "/")).stem.removesuffix(f"-{key[:8]}")
    return f"{COPIES}/{stem}-{key[:8]}.{key.partition('.')[2]}"


def remove(paths: Iterable[Path]) -> None:
    """Delete files, and the folder of any that was the last in it."""
    for path in paths:
        path.unlink(missing_ok=True)
        with suppress(OSError):
            path.parent.rmdir()


def copies_among(paths: Iterable[Path], sizes: Mapping[str, int]) -> list[Path]:
    """The files that have the content of any of these keys. Only those of a fitting size are read."""
    wanted = set(sizes.values())
    # Text may have been saved with other line ends.
    suffixes = {f".{key.partition('.')[2]}" for key in sizes if media_type(key) == "text/plain"}
    copies = []
    for path in paths if sizes else ():
        with suppress(OSError):
            size = path.stat().st_size
            fits = size in wanted or (path.suffix.lower() in suffixes and size <= 2 * max(wanted) + 3)
            if fits and (identified := identify(path)) and identified[0] in sizes:
                copies.append(path)
    return copies


def open_keys(project: Project) -> set[str]:
    """The keys of the files that any suite has, or has had, in the open."""
    keys = set[str]()
    for name in project.suite_names():
        with suppress(EvalError):
            if not (suite := Suite(project, name)).is_holdout:
                keys.update(key for manifest in suite.versions for key in suite.load(manifest).file_sizes)
                keys.update(file.key for file in suite.draft_files())
    return keys
