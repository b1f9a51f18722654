"""The content of a suite's case files, wherever it is kept, and the list of them that each version has."""

import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import pyarrow as pa

from eval_pipeline.core.common import cells
from eval_pipeline.core.common.errors import EvalError, counted
from eval_pipeline.core.common.hashing import hash_bytes
from eval_pipeline.core.contracts.file_types import PREFIX, identify, replace_handles
from eval_pipeline.core.contracts.find_case_files import NamedFile, create_local_folder

LISTING, FOLDER = "case-files.jsonl", "case-files"  # in a snapshot
SHOWN_DIGITS = 8  # of a file's hash, after its name


class ListedFile(msgspec.Struct, order=True, frozen=True, gc=False):
    """A line of the listing. No component covers it, so a new name for the same content is no change."""

    id: str  # of the case
    key: str
    name: str
    size: int


def dump_listing(files: Iterable[ListedFile]) -> bytes:
    return msgspec.json.Encoder().encode_lines(sorted(set(files)))


load_listing = msgspec.json.Decoder(ListedFile).decode_lines


def listing_of(found: list[NamedFile], ids: list[str]) -> bytes:
    return dump_listing(ListedFile(ids[file.row], file.key, file.name, file.size) for file in found)


def is_content_of(key: str, content: bytes) -> bool:
    return key.startswith(hash_bytes(content)[:32])


@dataclass
class CaseFiles:
    """One suite's files by key. Its contracts share it, since a bridge gives one's cases to another's graders."""

    folder: Path | None = None  # the suite's
    local_folder: Path | None = None
    from_store: Callable[[str], bytes | None] = lambda key: None
    originals: dict[str, str] = field(default_factory=dict)  # the paths of the draft's, once that is read
    _listings: list[bytes] = field(default_factory=list)
    _present: set[str] = field(default_factory=set)
    _names: dict[str, str] = field(default_factory=dict)
    _frozen: list[Path] | None = None  # the versions' folders of files

    def add_listing(self, listing: bytes) -> None:
        self._listings.append(listing)
        self._frozen = None  # its version may be new

    @property
    def names(self) -> dict[str, str]:
        """Of the files of every contract that has been loaded."""
        while self._listings:
            self._names |= {file.key: file.name for file in reversed(load_listing(self._listings.pop(0)))}
        return self._names

    def find(self, key: str) -> bytes | None:
        """The content, from the first copy that still has the key's hash."""
        return next((copy for copy in self._copies(key) if copy is not None and is_content_of(key, copy)), None)

    def _copies(self, key: str) -> Iterator[bytes | None]:
        with suppress(KeyError, OSError):
            yield (identify(Path(self.originals[key])) or ("", None))[1]
        if (frozen := self._frozen) is None:  # listed once, since the suite's folder may hold all the draft's files
            frozen = self._frozen = list(self.folder.glob(f"v*/{FOLDER}")) if self.folder else []
        for folder in frozen:
            with suppress(OSError):
                yield (folder / key).read_bytes()
        yield self.from_store(key)

    def read(self, key: str) -> bytes:
        if (content := self.find(key)) is None:
            raise self._lacking([key])
        return content

    def require(self, keys: Iterable[str]) -> None:
        wanted = [key for key in dict.fromkeys(keys) if key not in self._present]
        if lacking := [key for key in wanted if self.find(key) is None]:
            raise self._lacking(lacking)
        self._present.update(wanted)

    def _lacking(self, keys: list[str]) -> EvalError:
        name = self.names.get(keys[0], keys[0])
        if keys[0] in self.originals:
            return EvalError(f"The file '{name}' has changed since the command began. Give the command again.")
        others = f" So are those of {counted(len(keys) - 1, 'more file')}." * (len(keys) > 1)
        return EvalError(
            f"The frozen copy of the file '{name}' is missing here, or damaged.{others} Files that are large or "
            "that git ignores are not in git: point EVAL_PIPELINE_STORE at the store that they were frozen into. "
            f"Restore any other from git, to the version's folder {FOLDER}. "
            "If its case was erased, pull that change."
        )

    def named(self, column: pa.Array) -> pa.Array:
        """JSON cells for people to read, with each file's name and the start of its hash in place of its handle."""
        if not self.names:
            return column
        return cells.texts([cell and replace_handles(cell, self._shown_name) for cell in column.to_pylist()])

    def _shown_name(self, key: str) -> str:
        return f"{self.names.get(key, 'file')} ({key[:SHOWN_DIGITS]})"


class TemporaryCopies:
    """Files for the user's code, which can then neither change one nor use its name, which may give the answer away."""

    def __init__(self, files: CaseFiles) -> None:
        self._files = files
        self._folder: Path | None = None

    def with_paths(self, cell: str) -> str:
        """A JSON cell with the path of a copy in place of each handle."""
        return replace_handles(cell, self._path) if self._files.names else cell

    def _path(self, key: str) -> str:
        if key not in self._files.names or not (home := self._files.local_folder):
            return PREFIX + key
        if self._folder is None:
            create_local_folder(home)
            self._folder = Path(tempfile.mkdtemp(dir=home))
        if not (path := self._folder / key).exists():
            path.write_bytes(self._files.read(key))
        return str(path)

    def close(self) -> None:
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)
        self._folder = None
