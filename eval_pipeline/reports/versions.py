"""Reports on drafts and snapshots."""

from eval_pipeline.records.errors import counted, some
from eval_pipeline.records.results import ApproveResult, DiffResult, FreezeResult, InitResult, StatusResult, SuiteStatus
from eval_pipeline.records.text import clipped
from eval_pipeline.reports.document import Document, Heading, table
from eval_pipeline.reports.figures import calls_made


def init_report(result: InitResult) -> Document:
    columns = [(role, names if isinstance(names, str) else ", ".join(names)) for role, names in result.columns.items()]
    return [
        Heading(f"Started {result.path} with {counted(result.cases, 'case')}"),
        *table(["role", "column"], columns, "ll"),
        "\n".join([*result.notes, f"Next: {result.next_step}"]),
    ]


def _changes(diff: DiffResult) -> Document:
    cases = {
        "added": diff.added,
        "removed": diff.removed,
        "input changed": diff.input_changed,
        "reference changed": diff.reference_changed,
        "metadata changed": diff.metadata_changed,
    }
    rows = [(what, f"{counted(len(ids), 'case')}: {some(ids, 5)}") for what, ids in cases.items() if ids]
    for kind, changed in (("grader", diff.graders), ("slices", diff.slices)):
        for how in dict.fromkeys(changed.values()):
            rows.append((f"{kind} {how}", some([name for name in changed if changed[name] == how], 5)))
    return table([], [*rows, ("components", ", ".join(diff.components))], "ll")


def diff_report(diff: DiffResult) -> Document:
    if not diff.components:
        return [f"{diff.old} and {diff.new} are the same."]
    return [Heading(f"From {diff.old} to {diff.new}"), *_changes(diff), f"Suggested class: {diff.suggested_class}"]


def freeze_report(result: FreezeResult) -> Document:
    kind = result.change_class or "first version"
    return [
        Heading(f"Froze {result.suite}@{result.version} ({kind}, {counted(result.cases, 'case')})"),
        *(_changes(result.diff) if result.diff else []),
        f"Fingerprint {result.fingerprint[:12]}. Commit {result.path}.\nNext: {result.next_step}",
    ]


def approve_report(result: ApproveResult) -> Document:
    name = f"{result.suite}@{result.version}"
    if result.diff is None:
        return [f"{name} is the first version and needs no approval."]
    return [
        Heading(f"{result.by} approved {name} as: {result.change_class}"),
        *_changes(result.diff),
        f"Frozen by {result.author}: {result.reason}\nCommit {result.path}.",
    ]


def status_report(result: StatusResult) -> Document:
    if not result.rows:
        return [
            "There is no suite here. Start one with `eval-pipeline init NAME --from FILE`, or try `eval-pipeline demo`."
        ]
    return [block for row in result.rows for block in _suite_status(row)]


def _suite_status(status: SuiteStatus) -> Document:
    if status.error:
        return [Heading(f"{status.suite} cannot be read"), status.error]
    versions = [
        (
            row.version + (" (active)" if row.version == status.active else ""),
            row.change_class or "first",
            f"{row.cases:,}",
            "yes" if row.approved else "no",
            clipped(row.reason, 60),
        )
        for row in status.versions[-10:]
    ]
    document = [Heading(status.suite), *table(["version", "class", "cases", "approved", "reason"], versions, "llrll")]
    if status.diff and status.bridge_calls:
        document += [Heading(f"The draft differs from {status.latest}"), *_changes(status.diff)]
        state = f"Suggested class: {status.suggested_class}. A bridge would cost {calls_made(status.bridge_calls)}."
    else:
        state = f"The draft is the same as {status.latest}." if status.latest else "The draft has never been frozen."
    return [*document, f"{state}\nNext: {status.next_step}"]
