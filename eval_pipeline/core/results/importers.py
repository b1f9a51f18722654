"""What `import` returns."""

from eval_pipeline.core.results.base import ChangeClass, Result, Row
from eval_pipeline.core.results.scoring import LogRow


class ImportedLog(LogRow, kw_only=True):
    """`run` is null for a file of cases, and for a log in which nothing was answered."""

    suite: str
    version: str
    run: str | None
    new: bool


class ImportedVersion(Row, kw_only=True):
    suite: str
    version: str
    fingerprint: str
    change_class: ChangeClass | None
    cases: int
    ranges: dict[str, tuple[float, float]]
    units: dict[str, str] = {}  # of the metrics that are measurements
    changes: str  # from its parent
    new: bool


class Skipped(Row, kw_only=True):
    path: str
    reason: str


class ImportResult(Result, kw_only=True):
    suites: list[str]
    versions: list[ImportedVersion]
    rows: list[ImportedLog]
    skipped: list[Skipped]
    changed: bool
    unknown: list[str]  # what the logs do not record of their rulers
    notes: list[str]
    next_steps: list[str]
