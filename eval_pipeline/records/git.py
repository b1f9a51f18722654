"""What git knows about the user, the working tree and earlier commits."""

import io
import subprocess
import tarfile
from pathlib import Path

from eval_pipeline.records.errors import EvalError


def _run(root: Path, *arguments: str) -> bytes:
    try:
        done = subprocess.run(["git", "--literal-pathspecs", "-C", str(root), *arguments], capture_output=True)
    except OSError as error:
        raise EvalError(f"This needs git, which cannot be run ({error}). Install it.") from None
    if done.returncode:
        raise EvalError(f"git {arguments[0]} failed: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout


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
    """The commit, and whether the tree differs from it."""
    head = commit(root, "HEAD")
    return (head, bool(_optional(root, "--no-optional-locks", "status", "--porcelain"))) if head else (None, None)


def commit(root: Path, revision: str) -> str | None:
    return _optional(root, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")


def require_commit(root: Path, revision: str) -> str:
    if found := commit(root, revision):
        return found
    raise EvalError(f"git does not know '{revision}' here. Check the name; in CI, fetch the history (fetch-depth: 0).")


def merge_base(root: Path, revision: str) -> str:
    """Where this branch left `revision`."""
    other = require_commit(root, revision)
    return _optional(root, "merge-base", "HEAD", other) or other


def extract(root: Path, at: str, path: str, into: Path) -> None:
    """Write `path` as it was at a commit. Nothing is written if it was not there."""
    if _text(root, "ls-tree", at, "--", path):
        with tarfile.open(fileobj=io.BytesIO(_run(root, "archive", at, "--", path))) as archive:
            archive.extractall(into, [member for member in archive if member.isfile()], filter="data")


def changed_since(root: Path, at: str) -> set[Path]:
    edited = _text(root, "diff", "--name-only", "--no-renames", "--relative", "-z", at)
    new = _text(root, "ls-files", "--others", "--exclude-standard", "-z")
    return {root / name for name in f"{edited}\0{new}".split("\0") if name}


def last_commit_of(root: Path, path: Path) -> str | None:
    """The commit that holds this path as it now is; None if it has uncommitted changes."""
    if _text(root, "status", "--porcelain", "--ignored", "--", str(path)):
        return None
    return _optional(root, "log", "-1", "--format=%H", "--", str(path))


def tag(root: Path, name: str, at: str, message: str) -> None:
    _run(root, "tag", "--annotate", "--message", message, "--", name, at)
