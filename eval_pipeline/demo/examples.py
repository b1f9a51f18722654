"""The suites that ship with the package, and the new folder that one is played in."""

import shutil
from itertools import count
from pathlib import Path

from eval_pipeline.core.common.errors import EvalError
from eval_pipeline.core.common.files import shown
from eval_pipeline.core.project.project import Project
from eval_pipeline.core.store.lasting import STORE

AUTHOR = "demo"


def shipped_suite(name: str) -> Path:
    """Inside the package once installed, and beside it in a checkout."""
    package = Path(__file__).parents[1]
    return next(path for base in (package, package.parent) if (path := base / "datasets" / name).is_dir())


def new_project(folder: Path | None, suite: str) -> Project:
    """A project with that suite's draft, and none of its versions."""
    names = (Path("eval-pipeline-demo" + (f"-{number}" if number > 1 else "")) for number in count(1))
    root = (folder or next(name for name in names if not name.exists())).resolve()
    if root.exists() and (root.is_file() or any(root.iterdir())):
        raise EvalError(f"{shown(root)} is not an empty folder. Name a new one.")
    project = Project(root, root / STORE)
    shutil.copytree(
        shipped_suite(suite), project.datasets / suite, ignore=shutil.ignore_patterns("v*", "decisions", "__pycache__")
    )
    project.open_store().create()
    return project
