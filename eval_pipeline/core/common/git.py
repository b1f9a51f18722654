"""What git knows about the user, the working tree and earlier commits."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from eval_pipeline.core.common.errors import EvalError, PlainError
from eval_pipeline.core.common.files import publish

_PATHS_AT_ONCE = 200  # on one command line


class Repository(NamedTuple):
    top: Path  # of the working tree
    folder: Path  # git's own, which all worktrees share


def locate(start: Path) -> Repository | None:
    """The repository that holds a folder. It reads git's files, so the answer is the same where git cannot be run."""
    top = next((folder for folder in (start, *start.parents) if os.path.lexists(folder / ".git")), None)
    if top is None:
        return None
    folder = top / ".git"
    if folder.is_file():  # a worktree or a submodule
        folder = top / os.fsdecode(folder.read_bytes()).removeprefix("gitdir:").strip()
    if not os.path.lexists(folder / "HEAD"):
        return None
    if (folder / "commondir").is_file():
        folder /= os.fsdecode((folder / "commondir").read_bytes()).strip()
    return Repository(top, folder.resolve())


def _run(root: Path, *arguments: str) -> bytes:
    try:
        process = subprocess.run(["git", "--literal-pathspecs", "-C", str(root), *arguments], capture_output=True)
    except OSError as error:
        raise PlainError(f"This needs git, which cannot be run ({error}). Install it.") from None
    if process.returncode:
        command = next(argument for argument in arguments if not argument.startswith("-"))
        raise PlainError(f"git {command} failed: {process.stderr.decode(errors='replace').strip()}")
    return process.stdout


def _text(root: Path, *arguments: str) -> str:
    return _run(root, *arguments).decode(errors="replace").strip()


def _optional(root: Path, *arguments: str) -> str | None:
    try:
        return _text(root, *arguments) or None
    except EvalError:
        return None


def user(root: Path) -> str | None:
    return _optional(root, "config", "user.name")


def state(root: Path) -> tuple[str | None, bool | None]:
    """The current commit, and whether the working tree is dirty. Both are None outside a repository."""
    head = commit(root, "HEAD") if locate(root) or "GIT_DIR" in os.environ else None
    return (head, bool(_optional(root, "--no-optional-locks", "status", "--porcelain"))) if head else (None, None)


def commit(root: Path, revision: str) -> str | None:
    """The id of the commit that a revision names, or None."""
    return _optional(root, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")


def require_commit(root: Path, revision: str) -> str:
    if commit_id := commit(root, revision):
        return commit_id
    raise PlainError(f"git does not know '{revision}' here. Check the name; in CI, fetch the history (fetch-depth: 0).")


def merge_base(root: Path, revision: str) -> str:
    """Where this branch left `revision`."""
    other = require_commit(root, revision)
    return _optional(root, "merge-base", "HEAD", other) or other


def merge_sides(root: Path) -> list[str]:
    """The commits that a merge or rebase is joining, or that a merge has just joined."""
    names = ["HEAD", "MERGE_HEAD", "REBASE_HEAD", *(("HEAD^1", "HEAD^2") if commit(root, "HEAD^2") else ())]
    return [commit_id for commit_id in dict.fromkeys(commit(root, name) for name in names) if commit_id]


def _paths(start: Path, listing: bytes) -> list[Path]:
    return [start / os.fsdecode(name) for name in listing.split(b"\0") if name]


def files(root: Path, at: str, folder: Path) -> list[Path]:
    """The files that were under `folder` at a commit."""
    return _paths(root, _run(root, "ls-tree", "-r", "--name-only", "-z", at, "--", str(folder.relative_to(root))))


def read(root: Path, at: str, path: Path) -> bytes:
    """A file as a checkout of that commit would have it. `git archive` would leave out what is `export-ignore`."""
    inside = _text(root, "rev-parse", "--show-prefix") + path.relative_to(root).as_posix()
    return _run(root, "cat-file", "--filters", f"{at}:{inside}")


def extract(root: Path, at: str, folder: Path, pattern: str, into: Path) -> None:
    """Copy the matching files of `folder`, as they were at a commit. A `*` also matches slashes."""
    for path in files(root, at, folder):
        if fnmatchcase(name := path.relative_to(folder).as_posix(), pattern):
            (into / name).parent.mkdir(parents=True, exist_ok=True)
            (into / name).write_bytes(read(root, at, path))


def changed_since(root: Path, at: str) -> set[Path]:
    """The files that differ from a commit or are untracked, in the whole repository around `root`."""
    top = Path(os.path.normpath(root / _text(root, "rev-parse", "--show-cdup")))
    edited = _run(top, "diff", "--name-only", "--no-renames", "-z", at, "--")
    return set(_paths(top, edited + _run(top, "ls-files", "--others", "--exclude-standard", "-z")))


def last_commit_of(root: Path, paths: list[Path]) -> str | None:
    """The commit that holds these files as they now are; None if any has uncommitted changes."""
    if _text(root, "status", "--porcelain", "--ignored", "--", *map(str, paths)):
        return None
    return _optional(root, "log", "-1", "--format=%H", "--", *map(str, paths))


def tag(root: Path, name: str, at: str, message: str) -> None:
    _run(root, "tag", "--annotate", "--cleanup=whitespace", "--message", message, "--", name, at)


@contextmanager
def _working_tree(root: Path) -> Iterator[tuple[Path, list[str]]]:
    """The top of the tree, and git's options for it. A folder with no repository gets an empty, temporary one."""
    if repository := locate(root):
        yield repository.top, []
        return
    with tempfile.TemporaryDirectory(prefix="eval-pipeline-") as empty:
        _run(Path(empty), "init", "--bare", "--template=", "--quiet")
        yield root, [f"--git-dir={empty}", f"--work-tree={root}"]


def ignored(root: Path, paths: Iterable[Path]) -> list[Path]:
    """Those of these files that git ignores, or that are links to such a file. A tracked file is never ignored."""
    if not (repository := locate(root)) and not shutil.which("git"):
        return []
    top = repository.top if repository else root
    spellings = {path: {path.parent.resolve() / path.name, path.resolve()} for path in paths}
    inside = sorted({str(spelling) for both in spellings.values() for spelling in both if spelling.is_relative_to(top)})
    ignored_paths: set[Path] = set()
    with _working_tree(root) as (top, options):
        for start in range(0, len(inside), _PATHS_AT_ONCE):
            listing = ["ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--"]
            ignored_paths.update(_paths(top, _run(top, *options, *listing, *inside[start : start + _PATHS_AT_ONCE])))
    return [path for path, both in spellings.items() if both & ignored_paths]


def would_add(root: Path, path: Path) -> bool:
    """Whether this existing file is in the working tree, and not ignored."""
    repository = locate(root)
    return path.resolve().is_relative_to(repository.top if repository else root) and not ignored(root, [path])


def untracked(root: Path, paths: set[Path]) -> list[Path]:
    """Those of these files that git neither tracks nor ignores."""
    return sorted(paths.intersection(_working_files(root, "--others"))) if paths else []


def tracked(root: Path, paths: set[Path]) -> list[Path]:
    return sorted(paths.intersection(_working_files(root, "--cached"))) if paths else []


def ignore(path: Path) -> None:
    """Have git ignore a file in every clone, through the .gitignore beside it."""
    _add_rules(path.parent / ".gitignore", path.name)


def exclude(path: Path, *beside: Path) -> bool:
    """Have git ignore files of one folder in this clone, with no change to commit. Returns whether that took a rule."""
    path = path.resolve()
    repository = locate(path.parent)
    if not repository or path.is_relative_to(repository.folder) or not os.access(repository.folder, os.W_OK):
        return False
    names = (one.resolve().relative_to(repository.top).as_posix() for one in (path, *beside))
    return _add_rules(repository.folder / "info" / "exclude", *names)


def _add_rules(rules: Path, *names: str) -> bool:
    # No rule can hold a line break, so a wildcard stands for one.
    wanted = {os.fsencode("/" + re.sub(r"[\r\n]", "?", re.sub(r"[\\*?\[ ]", r"\\\g<0>", name))) for name in names}
    content = rules.read_bytes() if rules.exists() else b""
    if not (new := sorted(wanted.difference(content.splitlines()))):
        return False
    publish(rules, content + b"\n" * (content[-1:] not in (b"", b"\n")) + b"\n".join(new) + b"\n")
    return True


def committable_files(root: Path) -> list[Path]:
    """The files of the whole working tree that `git add --all` would have in the next commit."""
    return [path for path in _working_files(root, "--cached", "--others") if path.is_file() and not path.is_symlink()]


def _working_files(root: Path, *kinds: str) -> list[Path]:
    if not locate(root) and not shutil.which("git"):
        return []
    with _working_tree(root) as (top, options):
        return list(dict.fromkeys(_paths(top, _run(top, *options, "ls-files", "-z", *kinds, "--exclude-standard"))))


def staged(root: Path) -> Iterator[tuple[Path, bytes]]:
    """The files that were added for the next commit, and their content in the index."""
    if repository := locate(root):
        top = repository.top
        listing = ["diff", "--cached", "--name-only", "--no-renames", "--ignore-submodules", "--diff-filter=AM", "-z"]
        for path in _paths(top, _run(top, *listing)):
            yield path, _run(top, "cat-file", "blob", f":0:{path.relative_to(top).as_posix()}")


def was_ever_tracked(root: Path, path: Path) -> bool:
    """Whether the file is in the index, or in any commit."""
    return any(_optional(root, *command, "--", str(path)) for command in (["ls-files"], ["log", "--all", "-1"]))
