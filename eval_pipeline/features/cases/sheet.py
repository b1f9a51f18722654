"""Writing the rows of `cases` as a spreadsheet."""

from pathlib import Path
from typing import Any

from eval_pipeline.core.common.errors import PlainError
from eval_pipeline.core.common.files import shown
from eval_pipeline.core.common.transcripts import transcript_text
from eval_pipeline.core.project.project import Suite
from eval_pipeline.core.render.values import readable
from eval_pipeline.core.results.cases import CasesResult, SuspectsResult

_FORMATS = (".xlsx", ".csv", ".tsv")


def check_sheet(path: Path) -> Path:
    if path.suffix.lower() not in _FORMATS:
        raise PlainError(f"--out {path} cannot hold a sheet. Name a file that ends in one of: {', '.join(_FORMATS)}")
    if path.exists():
        raise PlainError(f"{shown(path)} exists already, and may hold someone's notes. Name another file with --out.")
    return path


def write_rows(suite: Suite, path: Path, result: CasesResult | SuspectsResult) -> str:
    from eval_pipeline.core.project.git_ignored import keep_quotes_from_git
    from eval_pipeline.core.tables.write_xlsx import write_sheet

    path.parent.mkdir(parents=True, exist_ok=True)
    keep_quotes_from_git(suite, path)
    write_sheet(path, {name: [_cell(name, getattr(row, name)) for row in result.rows] for name in result.columns})
    return shown(path)


def _cell(name: str, value: Any) -> str | float | None:
    """Our own figures are numbers. A user's value is text, so that a long number keeps its digits."""
    is_figure = name.removeprefix("baseline_") in ("score", "draw", "repeat", "agreeing", "with_reference", "chance")
    if name.endswith("output") and (conversation := transcript_text(value)):
        return conversation
    return value if is_figure or value is None else readable(value)
