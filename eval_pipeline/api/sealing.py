"""Keeping a holdout's draft in the sealed location."""

import shutil
from pathlib import Path

from eval_pipeline.api.project import Suite
from eval_pipeline.contracts.graders import Recorded
from eval_pipeline.contracts.sources import absolute
from eval_pipeline.contracts.spec import SuiteSpec, read_spec
from eval_pipeline.execution.system_spec import RecordedSystem
from eval_pipeline.execution.systems import read_entries
from eval_pipeline.records import git, stored
from eval_pipeline.records.errors import EvalError, some
from eval_pipeline.records.files import shown
from eval_pipeline.records.globs import matching

REPLACED = ".replaced"


def _data_files(spec: SuiteSpec) -> list[str]:
    graded = [grader.file for grader in spec.graders.values() if isinstance(grader, Recorded)]
    return [spec.cases.file, *graded, *(source.file for source in spec.calibration.values())]


def seal_draft(suite: Suite) -> list[str]:
    """Move the files of cases, verdicts, labels and recorded outputs out of git's reach. Returns what to tell."""
    return _seal(suite, [*_data_files(read_spec(suite.folder / "suite.yaml")), *_recorded_files(suite)])


def seal_outputs(suite: Suite) -> list[str]:
    return _seal(suite, _recorded_files(suite))


def _recorded_files(suite: Suite) -> list[str]:
    return [spec.file for spec in read_entries(suite.systems.path).values() if isinstance(spec, RecordedSystem)]


def _seal(suite: Suite, patterns: list[str]) -> list[str]:
    root, target = suite.project.root, suite.sealed_draft
    found = {absolute(path.parent, path.name) for pattern in patterns for path in matching(suite.folder, pattern)}
    found = {
        path for path in found if path.is_relative_to(root) and not path.is_relative_to(suite.project.sealed_folder)
    }
    inside = sorted(path for path in found if path.is_relative_to(suite.folder))
    if outside := [shown(path) for path in sorted(found - set(inside)) if not git.ignores(root, path)]:
        raise EvalError(
            f"{some(outside)} holds a holdout's text where git can take it. Move it into {shown(suite.folder)}, from "
            "where it is sealed, or out of the repository, and mend its path in the settings."
        )
    if not inside:
        return []
    suite.project.create_sealed_folder()
    committed = [shown(path) for path in inside if git.has_known(root, path)]
    for path in inside:
        _move(path, target, path.relative_to(suite.folder))
    notes = [
        f"Moved {some([shown(path) for path in inside])} to {shown(target)}. Edit it there; the settings still find it."
    ]
    if committed:
        notes.append(
            f"Git has seen {some(committed)}, so whoever can read its history can read the holdout. Take it out of the "
            "index and the history, or replace these cases."
        )
    return notes


def _move(path: Path, target: Path, name: Path) -> None:
    if (target / name).exists():  # it may have edits that were never frozen
        aside = target / REPLACED / stored.now().replace(":", "") / name
        aside.parent.mkdir(parents=True, exist_ok=True)
        (target / name).rename(aside)
    (target / name).parent.mkdir(parents=True, exist_ok=True)
    shutil.move(path, target / name)
