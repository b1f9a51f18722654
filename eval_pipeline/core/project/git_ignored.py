"""What git ignores stays out of git when a command copies or quotes it."""

from collections.abc import Sequence
from pathlib import Path

from eval_pipeline.core.common import git
from eval_pipeline.core.common.errors import PlainError, log
from eval_pipeline.core.common.files import shown
from eval_pipeline.core.common.globs import matching
from eval_pipeline.core.common.text import argument
from eval_pipeline.core.contracts.spec import read_spec
from eval_pipeline.core.project.draft_files import data_patterns
from eval_pipeline.core.project.project import Suite
from eval_pipeline.core.store.records import Draw


def is_meant_for_git(suite: Suite) -> bool:
    """Whether the settings ask for the suite's data in git, wherever it came from."""
    settings = suite.folder / "suite.yaml"
    return settings.exists() and read_spec(settings).keep_cases == "git"


def refuse_copy(suite: Suite, source: str, target: Path) -> None:
    """Refuse to copy cases from a file that git ignores to one that git takes."""
    if suite.is_holdout or is_meant_for_git(suite) or not git.would_add(suite.project.root, target):
        return
    raise PlainError(
        f"Git ignores {source}, and this would copy cases from there to {shown(target)}, which git takes. If they may "
        f"be committed, set `keep_cases: git` in {shown(suite.folder / 'suite.yaml')}. Otherwise add the draft's file "
        f"to .gitignore and, if it is tracked, run: git rm --cached {argument(shown(target))}"
    )


def has_private_text(suite: Suite) -> bool:
    """Whether its reports can quote cases, outputs or labels that are kept out of git. A holdout's quote none."""
    if suite.is_holdout:
        return False
    if any(manifest.stored or manifest.case_files_in_store for manifest in suite.versions):
        return True
    if not (suite.folder / "suite.yaml").exists() or is_meant_for_git(suite):
        return False
    files = [path for pattern in data_patterns(suite) for path in matching(suite.folder, pattern)]
    return bool(git.ignored(suite.project.root, files) or ignored_case_files(suite))


def ignored_case_files(suite: Suite) -> list[Path]:
    """The files that the draft's cases name, and that git would not take."""
    paths = {Path(file.path) for file in suite.draft_files()}
    return sorted(paths.difference(git.committable_files(suite.project.root))) if paths else []


def ignored_sources(suite: Suite, draw: Draw) -> list[Path]:
    """The files behind a draw that git ignores, and that its outputs may quote."""
    files = [suite.folder / part.removeprefix("file ") for part in draw.parts if part.startswith("file ")]
    files += [path for path in suite.systems.workspace.files_read(draw.parts) if not path.name.startswith(".env")]
    files += [suite.folder / name for name in [draw.definition.get("file")] if isinstance(name, str)]
    root = suite.project.root
    files = [path.resolve() for path in files if path.is_file() and path.resolve().is_relative_to(root.resolve())]
    return [] if is_meant_for_git(suite) or not files else git.ignored(root, files)


def keep_from_git(paths: Sequence[Path]) -> None:
    """Have git ignore files that are about to be written, because they quote text that git does not have."""
    for path in paths:
        if git.exclude(path):
            log.info(
                "Git will ignore %s, since it may quote private text. `git add --force` overrides that.", shown(path)
            )


def keep_quotes_from_git(suite: Suite, *paths: Path) -> None:
    """Have git ignore a report, bundle or sheet of this suite, if it may quote private text."""
    if any(git.locate(path.resolve().parent) for path in paths) and has_private_text(suite):
        keep_from_git(paths)
