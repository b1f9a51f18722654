"""`check`: what a pull request must get right, and which of its changes call for a run. It needs no store."""

import tempfile
from pathlib import Path
from typing import Any

from eval_pipeline.api.project import Project, Suite, Where
from eval_pipeline.api.verifying import Audit
from eval_pipeline.contracts import sources
from eval_pipeline.contracts.classes import summarize
from eval_pipeline.contracts.endpoints import PACING
from eval_pipeline.contracts.snapshots import read_line
from eval_pipeline.execution.systems import read_entries
from eval_pipeline.governance.triggers import contract_triggers, system_triggers
from eval_pipeline.records import git
from eval_pipeline.records.config import stated
from eval_pipeline.records.errors import EvalError, some
from eval_pipeline.records.files import shown
from eval_pipeline.records.rulings import CheckResult, Trigger

Changes = dict[str | None, dict[str, list[str]]]  # per system, and under None for the suite itself


def check(base: str | None = None, *, approvals: bool = True, project: Where = None) -> CheckResult:
    """Changes are counted from the git revision `base`, or else from the baseline."""
    found, audit, triggers = Project.find(project), Audit(), []
    if not found.suite_names() and not base:
        raise EvalError(f"There is no suite in {shown(found.datasets)} to check. Run this inside the repository.")
    with tempfile.TemporaryDirectory(prefix="eval-pipeline-") as temporary:
        earlier, changed = Path(temporary), set[Path]()
        if base:
            start = git.merge_base(found.root, base)
            git.extract(found.root, start, "datasets", earlier)
            changed = git.changed_since(found.root, start)
            for path in sorted(_records(earlier)):
                if (now := found.root / path.relative_to(earlier)) in changed:
                    with audit.checking(None, now.name):
                        raise EvalError(
                            f"{shown(now)} is in {base}, and was changed or removed. Records only grow: restore it."
                        )
        for name in found.suite_names():
            with audit.checking(None, name):
                suite = found.suite(name)
                audit.snapshots(suite)
                audit.decisions(suite)
                for manifest in suite.line if approvals else ():
                    with audit.checking(None, name):
                        if manifest.digest not in suite.approved:
                            version = f"{name}@{manifest.version}"
                            raise EvalError(
                                f"{version} is not approved. A reviewer runs: eval-pipeline approve {version}"
                            )
                with audit.checking(None, name):
                    _require_frozen(suite)
                changes = _since(suite, earlier / "datasets" / name, changed) if base else _since_baseline(suite)
                triggers += [
                    Trigger(suite=name, system=system, kind=kind, detail=some(names))
                    for system, kinds in changes.items()
                    for kind, names in kinds.items()
                ]
    return CheckResult(ok=not audit.problems, suites=found.suite_names(), problems=audit.problems, triggers=triggers)


def _records(root: Path) -> list[Path]:
    """The files of snapshots and decisions."""
    folders = [*(path.parent for path in root.glob("datasets/*/v*/manifest.json")), *root.glob("datasets/*/decisions")]
    return [path for folder in folders for path in folder.rglob("*") if path.is_file()]


def _require_frozen(suite: Suite) -> None:
    if not suite.line:
        raise EvalError(f'{suite.name} has never been frozen. Run: eval-pipeline freeze {suite.name} --reason "…"')
    summary = summarize(suite.diff(suite.load(suite.line[-1]), suite.draft))
    if summary.components:
        raise EvalError(
            f"The draft of {suite.name} has changed ({', '.join(summary.components)}) with no new version and "
            f'changelog. Run: eval-pipeline freeze {suite.name} --class {summary.suggested_class} --reason "…"'
        )
    _ = suite.active, suite.baseline  # either raises where a merge left two


def _definition(entry: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in entry.items() if key not in PACING}


def _since(suite: Suite, earlier: Path, changed: set[Path]) -> Changes:
    line = read_line(earlier) if earlier.is_dir() else []
    changes: Changes = {None: contract_triggers(line[-1].components, suite.draft.manifest.components) if line else {}}
    before, systems = read_entries(earlier / "systems.yaml"), suite.systems
    for name, spec in read_entries(systems.path).items():
        if name not in before:
            changes[name] = {"system": ["new"]}
            continue
        now = stated(spec)
        files = [now[key] for key in ("prompt", "system", "file") if key in now and "\n" not in now[key]]
        if now["kind"] != "recorded":
            files += [part.removeprefix("file ") for part in systems.get(name).parts if part.startswith("file ")]
        edited = [file for file in files if sources.absolute(suite.folder, file) in changed]
        changes[name] = system_triggers(_definition(stated(before[name])), _definition(now), edited)
    return changes


def _since_baseline(suite: Suite) -> Changes:
    if (baseline := suite.baseline) is None:
        return {}
    then, draw, name = suite.by_digest(baseline.digest).manifest, baseline.measured.draw, baseline.measured.run.system
    changes: Changes = {None: contract_triggers(then.components, suite.draft.manifest.components)}
    if name in suite.systems.specs:
        system = suite.systems.get(name)
        now = stated(system.spec)
        parts = [part for part in {**draw.parts, **system.parts} if draw.parts.get(part) != system.parts.get(part)]
        # What changed though its entry reads the same: the text of a prompt, or a file.
        inner = [part.removeprefix("file ") for part in parts if now.get(part) == draw.definition.get(part)]
        changes[name] = system_triggers(_definition(draw.definition), _definition(now), inner)
    return changes
