"""The second example: an agent stays the same while its simulated customer gets more helpful."""

from collections.abc import Callable
from pathlib import Path

import eval_pipeline as api
from eval_pipeline.core.common.files import shown
from eval_pipeline.core.contracts.snapshots import SETTINGS
from eval_pipeline.core.project.project import Project
from eval_pipeline.core.render.document import Document
from eval_pipeline.core.results.bridges import BridgeResult
from eval_pipeline.core.results.releases import AgentDemoResult
from eval_pipeline.demo import narration
from eval_pipeline.demo.examples import AUTHOR, new_project

SUITE = "shop-agent"


def play(folder: Path | None, show: Callable[[Document], None]) -> AgentDemoResult:
    project = new_project(folder, SUITE)
    old = _freeze_and_run(project, "First version")
    api.bless(f"{old}/production", reason="What is in production", draws=2, by=AUTHOR, project=project)
    settings = project.datasets / SUITE / SETTINGS
    settings.write_bytes(settings.read_bytes().replace(b"customer.py:terse", b"customer.py:helpful"))
    new = _freeze_and_run(project, "A customer who lacks the order's number gives an email address")
    sides = f"{old}/production", f"{new}/production"
    refused = api.compare(*sides, flips=0, project=project)
    show(narration.the_helpful_customer(refused))

    bridge = api.bridge(old, new, project=project)
    assert isinstance(bridge, BridgeResult)
    explained = api.compare(*sides, flips=0, project=project)
    show(narration.the_environment(bridge, explained, shown(project.root)))
    return AgentDemoResult(path=str(project.root), refused=refused, bridge=bridge, explained=explained)


def _freeze_and_run(project: Project, reason: str) -> str:
    """Returns the new version's name."""
    name = f"{SUITE}@{api.freeze(SUITE, reason=reason, by=AUTHOR, project=project).version}"
    api.approve(name, by=AUTHOR, project=project)
    api.run(name, system="production", project=project)
    return name
