"""`check`: what a pull request must get right, and which of its changes call for a run. It needs no store."""

import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import msgspec

from eval_pipeline.core.common import git
from eval_pipeline.core.common.errors import EvalError, PlainError, some
from eval_pipeline.core.common.files import shown
from eval_pipeline.core.common.globs import matching
from eval_pipeline.core.common.settings import stated
from eval_pipeline.core.contracts import source_files
from eval_pipeline.core.contracts.change_classes import summarize
from eval_pipeline.core.contracts.contract import Contract, Manifest
from eval_pipeline.core.contracts.endpoints import PACING
from eval_pipeline.core.contracts.snapshots import MANIFEST, SETTINGS, read_versions, snapshot_folder
from eval_pipeline.core.contracts.source_files import names_in_code, relative
from eval_pipeline.core.contracts.spec import read_spec
from eval_pipeline.core.project.decisions import Baseline, Decisions, Release, superseded
from eval_pipeline.core.project.draft_files import recorded_systems
from eval_pipeline.core.project.project import Project, Suite, Where
from eval_pipeline.core.results.audit import CheckResult, Finding, Trigger
from eval_pipeline.core.store.records import Draw
from eval_pipeline.core.systems.catalog import read_entries
from eval_pipeline.core.systems.draw_identity import with_reads
from eval_pipeline.core.systems.files_read import concerns, declared, differences, observed
from eval_pipeline.core.systems.system import System, SystemSpec
from eval_pipeline.features.audit.verify import Audit
from eval_pipeline.features.authoring.private_files import check_copies, refuse_uncommitted_copies
from eval_pipeline.features.holdouts.copies import refuse_open_copies
from eval_pipeline.features.importers.imported_suites import IMPORTED_FOLDER

Changes = dict[str | None, dict[str, list[str]]]  # per system, and under None for the suite itself
# A setting or file has the first kind whose pattern its name matches.
_KINDS = {
    "safety policy": "safety|policy|guard|moderat|refus",
    "retrieval": "retriev|index|chunk|embed|rerank|corpus|vector",
    "tools": "tool|function_call|permission",
    "schema": "schema|response_format|output_config|^output$",
    "prompt": "prompt|^system$|instruction|template|^body$",
    "model": "model|url|revision|^kind$|temperature|top_[pk]|max_.*tokens|seed|reasoning|thinking",
}
_COMPONENTS = {
    "references": "reference",
    "cases": "cases",
    "rubric": "grader",
    "schema": "schema",
    "thresholds": "threshold",
    **dict.fromkeys(("slices", "weights", "aggregation", "runner", "environment"), "scoring"),
}


def check(base: str | None = None, *, approvals: bool = True, project: Where = None) -> CheckResult:
    """Changes are counted from the git revision `base`, or else from the active version and the baseline."""
    project, audit, triggers = Project.find(project), Audit(), []
    if not project.suite_names() and not base:
        raise PlainError(f"There is no suite in {shown(project.datasets)} to check. Run this inside the repository.")
    base_revision = _BaseRevision(project, base) if base else None
    if base_revision:
        for path in base_revision.removed_records():
            problem = f"{shown(path)} is in {base}, and was replaced or removed. Records only grow: restore it."
            audit.problems.append(Finding(what=path.name, problem=problem))
    for name in project.suite_names():
        with audit.checking(None, name):
            suite = project.suite(name)
            audit.check_snapshots(suite)
            # A decision's name is its hash, so one that the base has by name is the same.
            audit.check_decisions(suite, merged=base_revision.files if base_revision else ())
            for manifest in suite.versions if approvals else ():
                if manifest.digest not in suite.approved:
                    version = f"{name}@{manifest.version}"
                    problem = f"{version} is not approved. A reviewer runs: eval-pipeline approve {version}"
                    audit.problems.append(Finding(what=version, problem=problem))
            with audit.checking(None, name):
                _require_frozen(suite)
            with audit.checking(None, name):
                if _has_draft(suite):
                    refuse_uncommitted_copies(suite, check_copies(suite, suite.draft))
            with audit.checking(None, name):
                if suite.is_holdout and suite.has_draft:
                    refuse_open_copies(suite, suite.draft_cases())
            changes = base_revision.changes(suite) if base_revision else _since_baseline(suite)
            for system, kinds in changes.items():
                triggers += [Trigger(suite=name, system=system, kind=kind, detail=some(kinds[kind])) for kind in kinds]
    return CheckResult(ok=not audit.problems, suites=project.suite_names(), problems=audit.problems, triggers=triggers)


def _require_frozen(suite: Suite) -> None:
    if not suite.versions:
        raise PlainError(f'{suite.name} has never been frozen. Run: eval-pipeline freeze {suite.name} --reason "…"')
    summary = summarize(suite.diff(suite.load(suite.versions[-1]), _draft(suite)))
    if summary.components:
        raise PlainError(
            f"The draft of {suite.name} has changed ({', '.join(summary.components)}) with no new version and "
            f'changelog. Run: eval-pipeline freeze {suite.name} --class {summary.suggested_class} --reason "…"'
        )
    _ = suite.active, suite.baseline  # each raises if a merge has left two of them


def _has_draft(suite: Suite) -> bool:
    """Whether the draft's cases are here. Those that are kept out of git are absent from a fresh checkout."""
    if suite.is_holdout or not (suite.versions and suite.versions[-1].stored):
        return suite.has_draft
    file = read_spec(suite.folder / SETTINGS).cases.file
    return bool(matching(suite.folder, file))


def _draft(suite: Suite) -> Contract:
    """The draft or, if its cases are not here, the latest version once its settings are seen to be the same."""
    if _has_draft(suite):
        return suite.draft
    latest = suite.load(suite.versions[-1])
    frozen = read_spec(snapshot_folder(suite.folder, latest.version) / SETTINGS)
    now = read_spec(suite.folder / SETTINGS)
    if msgspec.structs.replace(now, nightly=frozen.nightly) != frozen:
        raise PlainError(
            f"The settings of {suite.name} have changed. Someone with access to its cases must freeze them."
        )
    return latest


def _was_superseded(path: Path) -> bool:
    """Whether a release record was superseded by another of the same name."""
    decisions = Decisions(path.parent)
    with suppress(EvalError):
        moved = superseded(decisions).read(superseded(decisions).folder / path.name, Release)
        return any(other.name.casefold() == moved.name.casefold() for other in decisions.all(Release))
    return False


class _BaseRevision:
    """The suites as they were where this branch began. Errors there are ignored, or no branch could fix them."""

    def __init__(self, project: Project, revision: str) -> None:
        root, self._datasets = project.root, project.datasets
        start = git.merge_base(root, revision)
        self._root, self._start = root, start
        self.files, self._changed = git.files(root, start, self._datasets), git.changed_since(root, start)
        self._versions: dict[str, list[Manifest]] = {}
        self._systems: dict[str, dict[str, SystemSpec]] = {}
        with tempfile.TemporaryDirectory(prefix="eval-pipeline-") as temporary:
            for pattern in (f"*/v*/{MANIFEST}", "*/systems.yaml"):
                git.extract(root, start, self._datasets, pattern, Path(temporary))
            for folder in Path(temporary).iterdir():
                with suppress(EvalError):
                    self._versions[folder.name] = read_versions(folder)
                with suppress(EvalError):
                    self._systems[folder.name] = read_entries(folder / "systems.yaml")

    def removed_records(self) -> Iterator[Path]:
        """The base's snapshots and decisions that are gone or replaced. Edits are caught by their hashes."""
        for name, versions in self._versions.items():
            folder = self._datasets / name
            for manifest in versions:
                path = snapshot_folder(folder, manifest.version) / MANIFEST
                if not path.is_file() or manifest.digest.encode() not in path.read_bytes():
                    yield path.parent
            digests = [manifest.digest.encode() for manifest in versions]
            for path in self.files:
                if path.parent == superseded(Decisions(folder / "decisions")).folder and not path.exists():
                    yield path
                if path.parent == folder / "decisions" and path.suffix == ".json" and not path.exists():
                    content = git.read(self._root, self._start, path)
                    if any(digest in content for digest in digests) and not _was_superseded(path):
                        yield path

    def changes(self, suite: Suite) -> Changes:
        versions, before = self._versions.get(suite.name), self._systems.get(suite.name, {})
        changes: Changes = {}
        if versions:
            changes[None] = _contract_triggers(versions[-1].components, _draft(suite).manifest.components)
        for name, spec in read_entries(suite.systems.path).items():
            if name not in before:
                changes[name] = {"system": ["new"]}
                continue
            now, patterns = stated(spec), [*spec.file_patterns()]
            if spec.has_code:
                system = suite.systems.get(name)
                patterns += [part.removeprefix("file ") for part in system.parts if part.startswith("file ")]
                patterns += _edited_reads(suite, system, self._changed) if spec.watches_files else []
            edited = dict.fromkeys(file for pattern in patterns for file in self._edited(suite.folder, pattern))
            changes[name] = _system_triggers(stated(before[name]), now, edited)
        return changes

    def _edited(self, folder: Path, pattern: str) -> list[str]:
        """The changed files that a file's name, a folder or a glob covers, deleted ones too."""
        target = source_files.absolute(folder, pattern)
        if target.is_file():
            return [pattern] * (target in self._changed)
        glob = source_files.relative(target, folder).replace("**/", "*")
        names = (source_files.relative(path, folder) for path in self._changed)
        return sorted(name for name in names if fnmatchcase(name, glob) or fnmatchcase(name, f"{glob}/*"))


def _readable_systems(suite: Suite) -> dict[str, SystemSpec]:
    """A holdout's recorded outputs are sealed with its cases, and a clone lacks those that git ignores."""
    files = (spec.file for spec in recorded_systems(suite))
    if _has_draft(suite) and all(matching(suite.folder, file) for file in files if file.startswith(IMPORTED_FOLDER)):
        return suite.systems.specs
    return {name: spec for name, spec in read_entries(suite.systems.path).items() if not spec.is_recorded}


def _since_baseline(suite: Suite) -> Changes:
    if not suite.versions:
        return {}
    changes: Changes = {None: _contract_triggers(suite.active.components, _draft(suite).manifest.components)}
    if (baseline := suite.baseline) is None:
        return changes
    draw, name = baseline.measured.draw, baseline.measured.run.system
    if spec := _readable_systems(suite).get(name):
        system = suite.systems.resolve(name, spec)
        now = stated(system.spec)
        parts = _changed_parts(suite, draw, system)
        # The parts that changed while the system's entry did not: the text of a prompt, or a file.
        edited_files = [part.removeprefix("file ") for part in parts if now.get(part) == draw.definition.get(part)]
        changes[name] = _system_triggers(draw.definition, now, edited_files)
    return changes


def _system_triggers(old: dict[str, Any], new: dict[str, Any], changed_files: Iterable[str]) -> dict[str, list[str]]:
    """`old` and `new` are a system's entries in systems.yaml. Settings that only pace its calls do not count."""
    before, after = (
        {key: value for key, value in side.items() if key not in ("settings", *PACING)} | side.get("settings", {})
        for side in (old, new)
    )
    names = [name for name in {**before, **after} if before.get(name) != after.get(name)]
    triggers: dict[str, list[str]] = {}
    for name in (*names, *changed_files):
        role = next((key for key in ("prompt", "system") if new.get(key) == name), name)
        kind = next((kind for kind, pattern in _KINDS.items() if re.search(pattern, role, re.IGNORECASE)), "system")
        triggers.setdefault(kind, []).append(name)
    return triggers


def _contract_triggers(old: dict[str, str], new: dict[str, str]) -> dict[str, list[str]]:
    """`old` and `new` are the components' hashes."""
    triggers: dict[str, list[str]] = {}
    for name in {**old, **new}:
        kind = "grader" if name.startswith(("grader:", "metric:")) else _COMPONENTS.get(name)
        if kind and old.get(name) != new.get(name):
            triggers.setdefault(kind, []).append(name)
    return triggers


def _edited_reads(suite: Suite, system: System, changed: Iterable[Path]) -> list[str]:
    """The changed files that the system was seen to read in an earlier run, or that its code names. Nothing is run."""
    draws = [baseline.measured.draw for baseline in suite.decisions.all(Baseline)]
    draws += [release.candidate.draw for release in suite.decisions.all(Release)]
    with suppress(EvalError, OSError):  # `check` needs no store
        newest = {draw.system: draw for draw in suite.store.all(Draw, suite.name)}
        draws += [with_reads(suite.store, draw) for draw in newest.values()]
    call = stated(system.spec)["call"]
    reads = {name for draw in draws if draw.definition.get("call") == call for name in observed(draw.parts)}
    # A system that has never run in this checkout shows its files only in its text.
    named = {name.rpartition("/")[2] for _, name in names_in_code(system.files)}
    paths = sorted(relative(path, suite.folder) for path in changed)
    return [path for path in paths if concerns(reads, path) or Path(path).name in named]


def _changed_parts(suite: Suite, draw: Draw, system: System) -> list[str]:
    """The parts of a decision's draw that today's system no longer has."""
    parts = differences(declared(draw.parts), system.parts)
    return parts + [f"file {path}" for path in suite.systems.workspace.changed(observed(draw.parts))]
