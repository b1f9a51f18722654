"""Dagster's own state for a repository. It holds no result, so it can be deleted at any time."""

from pathlib import Path

import dagster as dg

from eval_pipeline.api.project import STORE, Project
from eval_pipeline.records.files import publish

_SETTINGS = b"""\
telemetry:
  enabled: false
nux:
  enabled: false
"""


def home(project: Project) -> Path:
    """$DAGSTER_HOME. Its dagster.yaml is written once, and is then the user's to edit."""
    folder = project.root / STORE / "dagster"
    if not (folder / "dagster.yaml").exists():
        project.open_store().create()  # first, or the store would take its folder for the user's and not ignore it
        publish(folder / ".gitignore", b"*\n")
        publish(folder / "dagster.yaml", _SETTINGS)
    return folder


def open_instance(project: Project) -> dg.DagsterInstance:
    return dg.DagsterInstance.from_config(str(home(project)))
