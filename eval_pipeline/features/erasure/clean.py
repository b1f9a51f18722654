"""`clean`: removing what killed commands left behind. Only what is known to be a leftover is touched."""

import re
import shutil
import time
from pathlib import Path

from eval_pipeline.core.common import record_format
from eval_pipeline.core.common.errors import PlainError
from eval_pipeline.core.common.files import STAGING, shown
from eval_pipeline.core.project.project import Project, Where
from eval_pipeline.core.results.erasure import CleanResult, Kind, Leftover
from eval_pipeline.core.store.files import MARKER, Entry, Files
from eval_pipeline.core.store.records import Record
from eval_pipeline.core.store.scratch import sweep

_FOLDERS = (
    "draws|turns|outputs|verdicts|runs|grades|bridges|nights|bundles|alerts|reasons|annotations|reviews|sheets|pool"
)
_KINDS: dict[Kind, str] = {
    "staging": rf"(({_FOLDERS}|last-read)/(.+/)?)?{STAGING}",
    "grades": r"grades/[^/]+/[0-9a-f]{32}\.parquet",
    "bundle": r"bundles/[^/]+/[\d-]+-night-[0-9a-f]+\.zip",
    "lock": r"locks/[0-9a-f]{32}",
}


def clean(*, older_than: float = 24, dry_run: bool = False, project: Where = None) -> CleanResult:
    """Remove half-written files, grades and bundles that no record cites, and idle locks.

    They must not have changed for `older_than` hours. Outputs, turns, verdicts, journals and cases always stay.
    """
    if not 1 <= older_than < float("inf"):
        raise PlainError("--older-than must be at least 1 hour, or a running command could lose what it is writing.")
    repository = Project.find(project)
    if not repository.suite_names():
        raise PlainError(f"There is no suite in {shown(repository.datasets)}. Run this inside the repository.")
    files, seconds = repository.open_store().files, older_than * 3600
    result = CleanResult(dry_run=dry_run, older_than=older_than, rows=[], bytes=0, too_young=0)
    if files.exists(MARKER):
        _clean_store(repository, files, files.now() - seconds, result)
    _clean_repository(repository, time.time() - seconds, result)
    if not dry_run:
        sweep()
    result.bytes = sum(row.bytes for row in result.rows if row.kind != "lock")
    return result


def _clean_store(project: Project, files: Files, before: float, result: CleanResult) -> None:
    entries = files.entries("")
    cited = _cited(project, files, entries)
    leftovers = {
        entry.name: (kind, entry)
        for entry in entries
        for kind, pattern in _KINDS.items()
        if re.fullmatch(pattern, entry.name) and Path(entry.name).name not in cited
    }
    result.too_young += sum(entry.modified >= before for kind, entry in leftovers.values() if kind != "lock")

    def remove(name: str) -> bool:
        kind = leftovers[name][0]
        # Looked at again: equal grades have one name, so a new run may just have written this very file.
        if not (current := files.entry(name)) or current.modified >= before:
            return False
        if kind == "lock":
            return files.remove_lock(name, dry=result.dry_run)
        if not result.dry_run:
            files.delete(name)
        return True

    old = [name for name, (_, entry) in leftovers.items() if entry.modified < before]
    for name, removed in zip(old, files.each(remove, old), strict=True):
        kind, entry = leftovers[name]
        result.rows += [Leftover(kind=kind, path=files.shown(name), bytes=entry.size)] if removed else []


def _cited(project: Project, files: Files, entries: list[Entry]) -> set[str]:
    """Each file that any record of any kind mentions. A damaged run or night could cite anything, so it is an error."""

    def mentions(content: bytes) -> list[bytes]:
        names_files = b".parquet" in content or b".zip" in content  # far faster than the pattern
        return re.findall(rb"[\w-]+\.(?:parquet|zip)\b", content) if names_files else []

    def in_store(name: str) -> list[bytes]:
        content = files.read(name)
        if name.startswith(("runs/", "nights/")):
            record_format.load_checked(content, Record, files.shown(name))
        return mentions(content)

    names = (entry.name for entry in entries)
    records = [name for name in names if name.endswith(".json") and not name.startswith("dagster/")]
    decisions = [mentions(path.read_bytes()) for path in project.datasets.glob("*/decisions/*.json")]
    return {name.decode() for cited in (*files.each(in_store, records), *decisions) for name in cited}


def _clean_repository(project: Project, before: float, result: CleanResult) -> None:
    """Snapshots, decisions and new suites are staged beside where they belong."""
    suites = [project.datasets / name for name in project.suite_names()]
    for folder in (project.root, project.datasets, *suites, *(suite / "decisions" for suite in suites)):
        for path in sorted(folder.glob(".*.tmp")):
            if not re.fullmatch(STAGING, path.name) or path.is_symlink():
                continue
            try:
                parts = [(part.lstat(), part.is_file()) for part in (path, *path.rglob("*"))]
            except FileNotFoundError:  # it has just been published
                continue
            if max(status.st_mtime for status, _ in parts) >= before:
                result.too_young += 1
                continue
            size = sum(status.st_size for status, is_file in parts if is_file)
            result.rows.append(Leftover(kind="staging", path=shown(path), bytes=size))
            if not result.dry_run:
                shutil.rmtree(path) if path.is_dir() else path.unlink()
