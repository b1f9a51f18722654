"""`approve`, `diff` and `tag`: confirming a version's change class, comparing two, and tagging one in git."""

from msgspec.structs import asdict

from eval_pipeline.core.common import git
from eval_pipeline.core.common.errors import EvalError, PlainError, PlainUnfinishedError
from eval_pipeline.core.common.files import shown
from eval_pipeline.core.common.text import argument
from eval_pipeline.core.contracts.change_classes import summarize
from eval_pipeline.core.contracts.contract import DRAFT
from eval_pipeline.core.contracts.snapshots import MANIFEST, snapshot_folder
from eval_pipeline.core.project.approval import check_reviewer, same_person
from eval_pipeline.core.project.decisions import Approval
from eval_pipeline.core.project.project import Project, Where
from eval_pipeline.core.results.authoring import ApproveResult, DetailedDiff
from eval_pipeline.core.results.base import Done
from eval_pipeline.features.authoring.edits import edits
from eval_pipeline.features.releases.activate import activate as activate_version
from eval_pipeline.features.releases.activate import require_reasons
from eval_pipeline.features.releases.baselines import Consent


def approve(
    version: str,
    *,
    by: str | None = None,
    activate: bool = False,
    break_reason: str | None = None,
    accept_undecided: str | None = None,
    yes: Consent = False,
    max_cost: float | None = None,
    max_calls: int | None = None,
    same_system: bool = False,
    project: Where = None,
) -> ApproveResult:
    """Confirm a snapshot's class. Approving twice records nothing new.

    With `activate`, the version is then made the default. The options after it are those of `activate`.
    """
    options = {
        "--break": break_reason,
        "--accept-undecided": accept_undecided,
        "--max-cost": max_cost,
        "--max-calls": max_calls,
    }
    given = [f"{name} {argument(str(value))}" for name, value in options.items() if value is not None]
    given += ["--same-system"] * same_system + ["--yes"] * (yes is True)
    if given and not activate:
        raise PlainError(f"{given[0].split()[0]} is an option of the activation. Add --activate, or leave it out.")
    require_reasons(break_reason, accept_undecided)
    result = _approve(version, by, project)
    if not activate:
        return result
    name = f"{result.suite}@{result.version}"
    try:
        result.activation = activate_version(
            name,
            break_reason=break_reason,
            accept_undecided=accept_undecided,
            yes=yes,
            max_cost=max_cost,
            max_calls=max_calls,
            same_system=same_system,
            by=by,
            project=project,
        )
    except EvalError as error:
        if result.path is None:  # a first version, for which nothing was recorded
            raise
        step = " ".join(["eval-pipeline activate", name, *given, *([f"--by {argument(by)}"] if by else [])])
        raise PlainUnfinishedError(
            f"{result.by} approved {name} as {result.change_class}, in {result.path}, but it is not active. {error}\n"
            f"To finish: {step}"
        ) from None
    return result


def _approve(version: str, by: str | None, project: Where) -> ApproveResult:
    suite = Project.find(project).suite(version)
    if version.partition("@")[2] in ("", DRAFT):
        example = f"{suite.name}@{suite.versions[-1].version}" if suite.versions else "SUITE@VERSION, once it is frozen"
        raise PlainError(f"Name the frozen version to approve, such as {example}.")
    snapshot, person = suite.contract(version), suite.project.person(by)
    manifest, changes = snapshot.manifest, suite.parent_diff(snapshot)
    approval = None
    if changes:
        check_reviewer(snapshot, person)
        approvals = [earlier for earlier in suite.decisions.all(Approval) if earlier.digest == manifest.digest]
        approval = next((earlier for earlier in approvals if same_person(earlier.by, person)), None)
        if approval is None:
            new = Approval(**suite.decision_fields(snapshot, person), change_class=manifest.change_class)
            approval = suite.decisions.record(new)
    return ApproveResult(
        suite=suite.name,
        version=manifest.version,
        digest=manifest.digest,
        change_class=manifest.change_class,
        author=manifest.author,
        reason=manifest.reason,
        by=person,
        diff=summarize(changes) if changes else None,
        proposal=manifest.proposal,
        path=shown(suite.decisions.path(approval)) if approval else None,
    )


def diff(old: str, new: str | None = None, *, project: Where = None) -> DetailedDiff:
    """The cases, components and texts that differ between two versions, either of which may be `SUITE@draft`.

    Without `new`, the draft is compared with `old` or, if that names no version, with the latest one.
    """
    suite = Project.find(project).suite(old)
    if new is None:
        if not suite.versions:
            raise PlainError(
                f"{suite.name} has no version to compare its draft with. Make the first: "
                f'eval-pipeline freeze {suite.name} --reason "First version"'
            )
        new = f"{suite.name}@{DRAFT}"
        old = f"{suite.name}@{suite.versions[-1].version}" if old in (suite.name, new) else old
    changes = suite.diff(suite.contract(old), suite.contract(new))
    return DetailedDiff(**asdict(summarize(changes)), edits=edits(changes))


def tag(version: str, *, project: Where = None) -> Done:
    """Tag the commit that holds a snapshot as `SUITE/vVERSION`."""
    suite = Project.find(project).suite(version)
    if version.partition("@")[2] == DRAFT:
        raise PlainError("A draft has no version to tag. Freeze it and commit it first.")
    manifest, root = suite.contract(version).manifest, suite.project.root
    folder, name = snapshot_folder(suite.folder, manifest.version), f"{suite.name}/v{manifest.version}"
    commit = git.last_commit_of(root, [folder / file for file in (MANIFEST, *manifest.files)])
    if commit is None:
        raise PlainError(f"{shown(folder)} is not committed, so no commit can be tagged with it. Commit it first.")
    tagged = git.commit(root, f"refs/tags/{name}")
    if tagged is None:
        git.tag(root, name, commit, f"{manifest.reason}\n\nDigest: {manifest.digest}")
    elif tagged != commit:
        raise PlainError(f"{name} tags another commit, {tagged[:12]}. To move it, first run: git tag --delete {name}")
    return Done(message=f"{name} tags {commit[:12]}. Share it with: git push origin {name}")
