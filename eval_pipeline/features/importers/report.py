"""The text report of `import`: the versions and runs that it made, and whether the totals match the logs'."""

from collections.abc import Sequence
from pathlib import PurePath

from eval_pipeline.core.common.errors import counted, some
from eval_pipeline.core.render.document import Document, Heading, paragraph, table
from eval_pipeline.core.render.numbers import PERCENT, Scale, minute, scales_of
from eval_pipeline.core.results.importers import ImportedLog, ImportResult
from eval_pipeline.core.results.scoring import LogRow, Total


def log_notes(logs: Sequence[LogRow]) -> list[str]:
    """Each remark once, with the logs that it is about."""
    logs_by_note: dict[str, list[str]] = {}
    for log in logs:
        ambiguous = sum(other.system == log.system for other in logs) > 1
        name = log.system if log.system and not ambiguous else PurePath(log.path).name
        for note in [*log.notes, *(_difference(total) for total in log.totals if total.reason)]:
            logs_by_note.setdefault(note, []).append(name)
    lines = [f"{some(list(dict.fromkeys(names)), 3)}: {note}" for note, names in logs_by_note.items()]
    totals = [total for log in logs for total in log.totals]
    if not any(total.agrees for total in totals):
        return lines
    if all(total.agrees for total in totals):
        return ["Every total equals the log's own.", *lines]
    return [*lines, "Every other total equals the log's own."]


def _difference(total: Total) -> str:
    if total.stated is None:
        return f"'{total.metric}' is unchecked: {total.reason}."
    return f"'{total.metric}' differs from the log's {total.stated:.6g}: {total.reason}."


def import_report(result: ImportResult) -> Document:
    document: Document = []
    for version in result.versions:
        rows = [row for row in result.rows if (row.suite, row.version) == (version.suite, version.version)]
        about = [counted(version.cases, "case"), version.change_class, "new" if version.new else "already there"]
        document.append(Heading(f"{version.suite}@{version.version} ({', '.join(filter(None, about))})"))
        document += [f"Changed: {version.changes}."] if version.changes else []
        metrics = list(dict.fromkeys(total.metric for row in rows for total in row.totals))
        lines = []
        for row in rows:
            if row.run:
                scores = [_score(row, metric, scales_of(version).get(metric, PERCENT)) for metric in metrics]
                state = "" if row.new else "already there"
                lines.append((row.system or "", minute(row.time or ""), row.run, state, *scores))
        document += table(["system", "time (UTC)", "run", "", *metrics], lines, "llll" + "r" * len(metrics))
    document += [Heading("What is unknown"), "\n".join(result.unknown)] if result.unknown else []
    skipped: dict[str, list[str]] = {}
    for entry in result.skipped:
        skipped.setdefault(entry.reason, []).append(entry.path)
    notes = [*log_notes(result.rows), *result.notes]
    notes += [f"Skipped {some(paths, 3)}: {reason}" for reason, paths in skipped.items()]
    notes += [] if result.changed else ["All of this was imported before, so nothing changed."]
    document += paragraph(notes)
    return document + (["\n  ".join(["Next:", *result.next_steps])] if result.next_steps else [])


def _score(row: ImportedLog, metric: str, scale: Scale) -> str:
    total = next((total for total in row.totals if total.metric == metric), None)
    return "" if total is None else scale.score(total.estimate) or f"{total.unscored:,} unscored"
