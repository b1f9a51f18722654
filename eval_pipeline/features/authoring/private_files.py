"""Keeps a snapshot from copying into git what must stay out of it: files that git ignores, and API keys."""

import os
from pathlib import Path

import msgspec

from eval_pipeline.core.common import git
from eval_pipeline.core.common.errors import PlainError, some
from eval_pipeline.core.common.files import publish, read_normalized, shown
from eval_pipeline.core.common.globs import matching
from eval_pipeline.core.common.json_values import texts_in
from eval_pipeline.core.common.key_search import find_key
from eval_pipeline.core.contracts.case_files import FOLDER
from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.contracts.snapshots import CASES, LARGE, MANIFEST, SETTINGS, holds_case_text, snapshot_folder
from eval_pipeline.core.contracts.source_files import absolute
from eval_pipeline.core.graders.kinds.recorded import recorded_graders
from eval_pipeline.core.project.git_ignored import ignored_case_files, is_meant_for_git
from eval_pipeline.core.project.project import Suite


def check_copies(suite: Suite, draft: Contract) -> list[Path]:
    """Refuse code, prompts and settings that git must not get. Returns the files of cases, verdicts and labels that git
    ignores, unless the settings ask for their content in git."""
    folder, spec = suite.folder, draft.spec
    data = _data_files(suite, draft)
    # Any text in the settings may name a file.
    named = [absolute(folder, name) for name in (SETTINGS, *draft.sources, *texts_in(msgspec.to_builtins(spec)))]
    for pattern in (pattern for grader in spec.graders.values() for pattern in grader.file_patterns):
        named += [absolute(path.parent, path.name) for path in matching(folder, pattern)]
    # A grader may depend on the file of cases, which is then copied like its code.
    depended_on = {absolute(folder, name) for name in draft.sources if not holds_case_text(name)}
    copied = sorted({path for path in named if os.path.isfile(path)} - (data - depended_on))  # noqa: PTH113 - any text
    ignored = set(git.ignored(suite.project.root, {*copied, *data}))
    if folder / SETTINGS in ignored:  # the suite as a whole stays out of git
        ignored = set()
    if private := [shown(path) for path in copied if path in ignored]:
        raise PlainError(
            f"Git ignores {some(private)}, and a version of {suite.name} would put a copy into git. Read private "
            f"values from environment variables instead or, if anyone may see it: git add --force {private[0]}"
        )
    for path in copied:
        if key := find_key(read_normalized(path)):
            raise PlainError(
                f"{shown(path)}, line {key[0]} holds {key[1]}, and a version of {suite.name} would put it into git. "
                "Read it from an environment variable instead. If it is no key, write it in two parts."
            )
    return [] if suite.is_holdout or spec.keep_cases == "git" else sorted(data & ignored)


def case_files_go_to_git(suite: Suite, draft: Contract) -> bool:
    """Whether a version whose cases are in git has their files there too."""
    if draft.spec.keep_cases == "git":
        return True
    # A stage may keep its parent's cases, whose files are no longer the draft's.
    if draft.file_sizes.keys() - suite.case_files.originals.keys() and suite.versions[-1].case_files_in_store:
        return False
    return sum(draft.file_sizes.values()) <= LARGE and not ignored_case_files(suite)


def _data_files(suite: Suite, draft: Contract) -> set[Path]:
    """The files of cases, verdicts and labels."""
    spec = draft.spec
    tables = [spec.cases.file, *(labels.file for labels in spec.calibration.values())]
    tables += [grader.file for grader in recorded_graders(spec).values()]
    return {absolute(path.parent, path.name) for table in tables for path in matching(suite.folder, table)}


def ignore_draft(suite: Suite, draft: Contract) -> list[Path]:
    """Under `keep_cases: store`, git must not get the cases through the draft either. Returns the files that git now
    ignores, which leaves out any that it tracks already."""
    if draft.spec.keep_cases != "store" or suite.is_holdout:
        return []
    root = suite.project.root
    exposed = [path for path in sorted(_data_files(suite, draft)) if git.would_add(root, path)]
    new = [path for path in exposed if not git.was_ever_tracked(root, path)]
    for path in new:
        git.ignore(path)
    _ignore_case_files(root, {Path(file.path) for file in suite.draft_files()})
    return new


def _ignore_case_files(root: Path, paths: set[Path]) -> None:
    """Their names may be private too, so no rule that git would commit spells one."""
    exposed = git.untracked(root, paths)
    for folder in {path.parent for path in exposed}:
        if paths.issuperset(folder.iterdir()):
            publish(folder / ".gitignore", b"*\n")
        else:
            git.exclude(*(path for path in exposed if path.parent == folder))


def back_up_ignored(suite: Suite, ignored_data: list[Path]) -> None:
    """Back up the draft's ignored files, which `git clean -x` deletes. A snapshot's copy cannot be edited."""
    root, folder = suite.project.root, suite.ignored_draft
    copies = {folder / path.relative_to(root): path for path in ignored_data if path.is_relative_to(root)}
    for copy, path in copies.items():
        publish(copy, path.read_bytes())
    for stale in (path for path in folder.rglob("*") if copies and path.is_file() and path not in copies):
        stale.unlink()


def refuse_uncommitted_copies(suite: Suite, ignored_data: list[Path]) -> None:
    """Refuse an uncommitted version that holds a key, or a copy of a file that git has since been told to ignore."""
    root = suite.project.root
    committed = set(git.files(root, "HEAD", suite.folder)) if git.commit(root, "HEAD") else set()
    for manifest in suite.versions:
        folder = snapshot_folder(suite.folder, manifest.version)
        if folder / MANIFEST in committed or git.ignored(root, [folder / MANIFEST]):
            continue
        code = ((name, copy) for name, copy in manifest.sources.items() if not holds_case_text(copy))
        copies = {absolute(suite.folder, name): folder / copy for name, copy in code}
        ignored = ignored_case_files(suite) if (folder / FOLDER).exists() and not is_meant_for_git(suite) else []
        ignored += git.ignored(root, copies) + ignored_data * (CASES in manifest.files)
        remedy = "Delete that version and freeze again."
        if ignored:
            raise PlainError(
                f"Git ignores {some(list(map(shown, ignored)))}, and would take the copy in {shown(folder)}. {remedy}"
            )
        for copy in copies.values():
            if key := find_key(read_normalized(copy)):
                raise PlainError(f"{shown(copy)}, line {key[0]} holds {key[1]}, and git would take it. {remedy}")
