"""What git knows about the user and the working tree. All of it is optional."""

import subprocess
from pathlib import Path


def _git(root: Path, *arguments: str) -> str | None:
    try:
        done = subprocess.run(["git", "-C", str(root), *arguments], capture_output=True, text=True, errors="replace")
    except OSError:
        return None
    return done.stdout.strip() if done.returncode == 0 else None


def user(root: Path) -> str | None:
    return _git(root, "config", "user.name") or None


def state(root: Path) -> tuple[str | None, bool | None]:
    """The commit, and whether the tree differs from it."""
    commit = _git(root, "rev-parse", "--verify", "HEAD")
    if commit is None:
        return None, None
    return commit, bool(_git(root, "--no-optional-locks", "status", "--porcelain"))
