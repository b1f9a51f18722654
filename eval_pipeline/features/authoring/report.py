"""The text reports of `init`, `status`, `freeze`, `diff` and `approve`."""

import os
from collections import defaultdict
from itertools import groupby

from eval_pipeline.core.common.errors import counted, some
from eval_pipeline.core.common.text import clipped
from eval_pipeline.core.render.document import MOST_ROWS, Card, Cards, Document, Field, Heading, table
from eval_pipeline.core.render.numbers import calls_planned
from eval_pipeline.core.render.values import excerpt, question, readable
from eval_pipeline.core.render.word_diff import changed_words
from eval_pipeline.core.results.authoring import (
    ApproveResult,
    Composition,
    Coverage,
    DetailedDiff,
    DiffResult,
    Edit,
    FreezeResult,
    GatePower,
    InitResult,
    Proposal,
    Rewording,
    StatusResult,
    SuiteStatus,
    UpdateResult,
)
from eval_pipeline.features.holdouts.report import exposure_lines
from eval_pipeline.features.pool.report import tally
from eval_pipeline.features.releases.report import activate_report

SHOWN_EDITS = 20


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
    derived = {name: how for name, how in diff.graders.items() if f"metric:{name}" in diff.components}
    graders = {name: how for name, how in diff.graders.items() if name not in derived}
    for kind, changed in (("grader", graders), ("metric", derived), ("slices", diff.slices)):
        for how in dict.fromkeys(changed.values()):
            rows.append((f"{kind} {how}", some([name for name in changed if changed[name] == how], 5)))
    return table([], [*rows, ("components", ", ".join(diff.components))], "ll")


def _proposal(proposal: Proposal | None) -> Document:
    if proposal is None:
        return []
    by_reason = defaultdict(list)
    for case, reason in proposal.case_reasons.items():
        by_reason[reason].append(case)
    reasons = [(some(cases, 3), clipped(reason, 200)) for reason, cases in by_reason.items()]
    lines = [(title.lower(), text) for title, text in proposal.lines()]
    return [*table([], lines, "ll"), *table(["case", "reason"], reasons, "ll")]


def _gate_power(power: GatePower | None) -> Document:
    if power is None:
        return []
    lines = [
        f"A candidate as good as the baseline would pass the gate about {power.pass_chance:.0%} of the time "
        f"(if {power.flip_rate:.0%} of cases flip), under the claim `{power.claim}`."
    ]
    if power.left_out:
        lines.append(f"That leaves out {some(power.left_out)}, where the chance depends on how much the calls vary.")
    for name, needed in list(power.too_few_for.items())[:3] if power.claim == "population" else ():
        lines.append(f"  {name}: an equal system will often be undecided. It takes at least {needed:,} families.")
    if power.claim != power.strongest_claim:
        lines.append(
            "  The suite is large enough to speak of cases like these, which is the stronger claim: it would pass "
            f"about {power.population_chance:.0%} of the time. Set `gate.claim: population`."
            if power.claim == "suite"
            else "  With `gate.claim: suite`, a pass speaks of these cases alone, and more draws can decide it."
        )
    several = len({row.metric for row in power.rows}) > 1
    for row in sorted(power.rows, key=lambda row: row.chance)[:3]:
        if row.families_needed and row.margin_needed:
            wider = f", or a margin of {row.margin_needed:g} instead of {row.margin:g}" if row.margin_needed < 1 else ""
            lines.append(
                f"  {f'{row.metric} on ' * several}{row.slice}: {row.chance:.0%} with {row.effective_families:,.0f} "
                f"families. For 80% it takes about {row.families_needed:,}{wider}."
            )
    return ["\n".join(lines)]


def diff_report(diff: DiffResult) -> Document:
    if not diff.components:
        return [f"{diff.old} and {diff.new} are the same."]
    edits = _edits(diff.edits) if isinstance(diff, DetailedDiff) else []
    title = Heading(f"From {diff.old} to {diff.new}")
    return [title, *_changes(diff), *edits, f"Suggested class: {diff.suggested_class}"]


def _edits(edits: list[Edit]) -> Document:
    """A card for each of the first cases and graders, with the words that changed."""
    groups = [list(group) for _, group in groupby(edits, key=lambda edit: (edit.id, edit.grader))]
    cards = []
    for group in groups[:SHOWN_EDITS]:
        first = group[0]
        title, fields = first.id or (f"grader {first.grader}" if first.grader else "suite.yaml"), []
        if first.id and all(edit.part != "input" for edit in group):
            fields.append(Field("question", [excerpt(question(first.input), 200)]))
        if first.part in ("added", "removed") and None in (first.old, first.new) and len(group) == 1:
            title += f"  {first.part}"
            fields.append(Field("reference", [excerpt(readable(first.new if first.old is None else first.old), 200)]))
        else:
            fields += [Field(clipped(e.part, 24), [changed_words(readable(e.old), readable(e.new))]) for e in group]
        cards.append(Card(title, [field for field in fields if any(field.texts)]))
    more = [f"These are the first {SHOWN_EDITS}. More are in --json."] * (len(groups) > SHOWN_EDITS)
    return [Cards(cards), *more] if cards else []


def freeze_report(result: FreezeResult) -> Document:
    kind = result.change_class or "first version"
    return [
        Heading(f"Froze {result.suite}@{result.version} ({kind}, {counted(result.cases, 'case')})"),
        *(_changes(result.diff) if result.diff else []),
        *_proposal(result.proposal),
        *_gate_power(result.outlook),
        *result.notes,
        f"Fingerprint {result.fingerprint[:12]}. Commit {result.path}.\nNext: {result.next_step}",
    ]


def approve_report(result: ApproveResult) -> Document:
    name = f"{result.suite}@{result.version}"
    activated = activate_report(result.activation) if result.activation else []
    if result.diff is None:
        return [f"{name} is the first version and needs no approval.", *activated]
    step = "" if activated else f"\nNext: eval-pipeline activate {name}"
    return [
        Heading(f"{result.by} approved {name} as: {result.change_class}"),
        *_changes(result.diff),
        *_proposal(result.proposal),
        f"Frozen by {result.author}: {result.reason}\nCommit {result.path}.{step}",
        *activated,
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
        cost = calls_planned(status.bridge_calls)
        state = f"Suggested class: {status.suggested_class}. A bridge would cost {cost}."
    elif status.changed is None:
        state = "The draft is sealed, and not to be read from here."
    else:
        state = f"The draft is the same as {status.latest}." if status.latest else "The draft has never been frozen."
    state += f" The baseline is {status.baseline}." if status.baseline else ""
    document += _composition(status.suite, status.makeup) if status.makeup else []
    document += ["\n".join(exposure_lines(status.exposure))] if status.exposure else []
    return [*document, *_gate_power(status.outlook), *status.notes, f"{state}\nNext: {status.next_step}"]


def _percent(share: float) -> str:
    return "<1%" if 0 < share < 0.005 else ">99%" if 0.995 <= share < 1 else f"{share:.0%}"


def _composition(suite: str, composition: Composition) -> Document:
    rows = []
    if age := composition.age:
        undated = f"; {composition.cases - age.dated:,} undated" if age.dated < composition.cases else ""
        rows.append(("age", f"median {counted(age.median_days, 'day')}, from {age.first} to {age.last}{undated}"))
    if composition.origins:
        shares = (f"{_percent(count / composition.cases)} {name}" for name, count in composition.origins.items())
        rows.append(("origin", ", ".join(shares)))
    if expired := composition.past_retention:
        rows.append(("past retention", f"{counted(len(expired), 'case')} to erase: {some(expired, 5)}"))
    rows += [(f"coverage of {clipped(coverage.column, 30)}", _gaps(coverage)) for coverage in composition.coverage]
    if waiting := {state: count for state, count in composition.pool.items() if state in ("new", "accepted")}:
        rows.append(("pool", tally(waiting)))
    if composition.pool_past_retention:
        remedy = f"eval-pipeline pool purge {suite} --expired"
        rows.append(("past retention", f"{counted(composition.pool_past_retention, 'candidate')}: {remedy}"))
    return [*table([], rows, "ll"), *composition.notes]


def _gaps(coverage: Coverage) -> str:
    wide = [
        f"{clipped(row.value, 40)}: {_percent(row.suite)} here, {_percent(row.production)} in production"
        for row in coverage.rows
        if abs(row.suite - row.production) >= 0.05 or (not row.suite and row.production >= 0.01)
    ]
    return "; ".join(wide[:3]) or f"differs from production in {_percent(coverage.distance)} of cases"


def update_report(result: UpdateResult) -> Document:
    if undecided := [match for match in result.matches if match.accepted is None]:
        more = len(undecided) - MOST_ROWS
        return [
            Heading(f"Nothing is written yet: {counted(len(undecided), 'case')} may have been reworded"),
            *map(_rewording, undecided[:MOST_ROWS]),
            *([f"{more:,} more are in --json."] if more > 0 else []),
            f"An accepted row keeps the case's id. A refused one replaces it as a new case.\nNext: {result.next_step}",
        ]
    if not result.written:
        return [f"No change: {result.path} has these {counted(result.cases, 'case')} already.", *result.notes]
    groups = {"added": result.added, "removed": result.removed}
    groups |= {f"{column} changed": ids for column, ids in result.changed.items()}
    rows = [(what, f"{counted(len(ids), 'case')}: {some(ids, 3)}") for what, ids in groups.items() if ids]
    rows += [("new columns", some(result.new_columns))] * bool(result.new_columns)
    lines = [*result.notes, f"The file that it replaced is kept as {result.backup}.", f"Next: {result.next_step}"]
    title = f"Updated {result.path}: {counted(result.cases, 'case')}, {result.kept:,} with the id they had"
    return [Heading(title), *table([], rows, "ll"), "\n".join(lines)]


def _rewording(match: Rewording) -> str:
    head = f"{match.id}, row {match.row}, similarity {match.similarity:.2f}"
    if match.old is None or match.new is None:
        return head
    old, new = (" ".join(text.split()) for text in (match.old, match.new))
    # A long text is shown from just before the first difference.
    shared = len(os.path.commonprefix([old, new]))  # noqa: RUF071
    start = max(shared - 40, 0) if max(len(old), len(new)) > 100 else 0
    was, now = ("…" * bool(start) + clipped(text[start:], 100) for text in (old, new))
    if old == new:
        now = "the same text, in a row that differs otherwise" if match.old == match.new else "only white space differs"
        now = f"({now})"
    return f"{head}\n  was: {was}\n  now: {now}"
