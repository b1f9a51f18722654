"""Snapshots and git: `renumber` after two branches froze the same version, and `tag`."""

import json
import shutil
import tempfile
from pathlib import Path

from eval_pipeline.api.project import Project, Where
from eval_pipeline.api.versioning import freeze
from eval_pipeline.contracts.classes import strictest, summarize
from eval_pipeline.contracts.manifest import Manifest
from eval_pipeline.contracts.snapshots import MANIFEST, read_line, snapshot_folder
from eval_pipeline.records import git, stored
from eval_pipeline.records.errors import EvalError
from eval_pipeline.records.files import shown
from eval_pipeline.records.results import FreezeResult
from eval_pipeline.records.rulings import Done

# Where the other side of a merge or rebase is, while it is under way and just after.
_SIDES = ("HEAD", "MERGE_HEAD", "REBASE_HEAD", "HEAD^1", "HEAD^2")


def renumber(suite: str, *, onto: str, project: Where = None) -> FreezeResult:
    """Keep the snapshots that the git revision `onto` has, and freeze the merged draft after them in place of this
    branch's own, with their author, reasons and class. The new version needs approving again."""
    found = Project.find(project)
    folder, name = found.suite(suite).folder, found.suite(suite).name
    with tempfile.TemporaryDirectory(prefix="eval-pipeline-") as temporary:

        def at(revision: str) -> Path:
            git.extract(found.root, revision, f"datasets/{name}", Path(temporary, revision))
            return Path(temporary, revision, "datasets", name)

        theirs = at(git.require_commit(found.root, onto))
        kept = read_line(theirs) if theirs.is_dir() else []
        sides = [at(commit) for commit in dict.fromkeys(git.commit(found.root, side) for side in _SIDES) if commit]
        own = _manifests([folder, *sides], {manifest.digest for manifest in kept})
        if not kept or not own or own[0].parent_digest == kept[-1].digest:
            raise EvalError(
                f"The versions of {name} already follow on from those in {onto}. There is nothing to renumber."
            )

        # What is replaced is moved aside, never deleted, and comes back if the freeze is refused.
        aside = found.store_folder / "renumbered" / f"{name}-{stored.now().replace(':', '')}"
        stale = [path for path in folder.glob("v[0-9]*.*.*") if path.is_dir()]
        stale += [p for p in folder.glob("decisions/*.json") if any(m.digest.encode() in p.read_bytes() for m in own)]
        found.open_store().create()
        (aside / "decisions").mkdir(parents=True)
        for path in stale:
            shutil.move(path, aside / path.relative_to(folder))
        try:
            for manifest in kept:
                shutil.copytree(snapshot_folder(theirs, manifest.version), snapshot_folder(folder, manifest.version))
            result = _freeze_like(found, name, own)
        except BaseException:
            for manifest in kept:
                shutil.rmtree(snapshot_folder(folder, manifest.version), ignore_errors=True)
            for path in stale:
                shutil.move(aside / path.relative_to(folder), path)
            shutil.rmtree(aside)
            raise
    versions = ", ".join(manifest.version for manifest in own)
    result.notes.append(f"This replaces this branch's {versions}, now in {shown(aside)} with any decisions on it.")
    return result


def _manifests(folders: list[Path], known: set[str]) -> list[Manifest]:
    found = {}
    for path in (path for folder in folders for path in folder.glob(f"v*/{MANIFEST}")):
        try:
            json.loads(content := path.read_bytes())
        except ValueError:  # it has conflict markers; each side's own copy is in git
            continue
        manifest = stored.load(content, Manifest, shown(path))
        found[manifest.digest] = manifest
    return sorted((found[digest] for digest in found.keys() - known), key=lambda manifest: manifest.created_at)


def _freeze_like(project: Project, name: str, own: list[Manifest]) -> FreezeResult:
    suite = project.suite(name)
    summary = summarize(suite.diff(suite.load(suite.line[-1]), suite.draft))
    claimed, changed = strictest(m.change_class for m in own if m.change_class), set(summary.changed_ids())
    reasons = {case: why for m in own if m.proposal for case, why in m.proposal.case_reasons.items() if case in changed}
    return freeze(
        name,
        reason="; ".join(manifest.reason for manifest in own),
        change_class=claimed if claimed in summary.allowed_classes else summary.suggested_class,
        by=own[-1].author,
        case_reasons=reasons,
        project=project,
    )


def tag(version: str, *, project: Where = None) -> Done:
    """Tag the commit that holds a snapshot as `SUITE/vVERSION`."""
    suite = Project.find(project).suite(version)
    manifest, root = suite.contract(version).manifest, suite.project.root
    folder, name = snapshot_folder(suite.folder, manifest.version), f"{suite.name}/v{manifest.version}"
    commit = git.last_commit_of(root, folder)
    if commit is None:
        raise EvalError(f"{shown(folder)} is not committed, so no commit can be tagged with it. Commit it first.")
    if git.commit(root, f"refs/tags/{name}") != commit:
        git.tag(root, name, commit, f"{manifest.reason}\n\nDigest: {manifest.digest}")
    return Done(message=f"{name} tags {commit[:12]}. Share it with: git push origin {name}")
