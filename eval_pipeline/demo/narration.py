"""The demo's narration. Every figure in it comes from the results."""

from eval_pipeline.core.common.text import argument
from eval_pipeline.core.render.comparison import flips
from eval_pipeline.core.render.document import Document, Heading, table
from eval_pipeline.core.render.numbers import PERCENT
from eval_pipeline.core.results.audit import VerifyResult
from eval_pipeline.core.results.authoring import FreezeResult
from eval_pipeline.core.results.bridges import BridgeResult
from eval_pipeline.core.results.releases import GateResult, ReleaseResult
from eval_pipeline.core.results.scoring import CompareResult
from eval_pipeline.features.scoring.compare_report import split, verdict


def _command(result: CompareResult) -> str:
    sides = (f"{result.suite}@{side.version}/{side.system}" for side in (result.baseline, result.candidate))
    return f"$ eval-pipeline compare {' '.join(sides)}"


def _refusal(refused: CompareResult) -> Document:
    return [
        Heading("2. eval-pipeline refuses to say"),
        _command(refused),
        Heading("What differs"),
        *table([], [(entry.what, entry.detail) for entry in refused.differs], "ll"),
        verdict(refused.rows[0], PERCENT, lower_is_better=False),
        "",
    ]


def the_week(first: FreezeResult, changes: list[FreezeResult], refused: CompareResult) -> Document:
    row = refused.rows[0]
    correction, redesign = changes
    fixed = len(correction.diff.reference_changed) if correction.diff else 0
    return [
        Heading("1. A good week?"),
        f"A team tests its ticket router on {first.cases} support tickets. Version {first.version} of that test\n"
        f"gives the production model {PERCENT.score(row.baseline)}%. Then, in one week, the team:\n"
        f"  - fixes {fixed} wrong labels (version {correction.version} of the test),\n"
        f'  - loosens the grader, so that "refund or billing" counts as "refund" (version {redesign.version}),\n'
        "  - and switches to a cheaper model.\n"
        f"The new model scores {PERCENT.score(row.candidate)}%. Is it better?",
        *_refusal(refused),
    ]


def the_answer(bridge: BridgeResult, explained: CompareResult) -> Document:
    row = explained.rows[0]
    moved = [
        (r.anchor, PERCENT.score(r.old_full), PERCENT.score(r.new_full), PERCENT.change(r.shift))
        for r in bridge.rows
        if r.slice == "all"
    ]
    return [
        Heading("3. A bridge measures the ruler"),
        "It grades the older models' same answers under both versions. Whatever moves is the test's doing.\n"
        f"$ eval-pipeline bridge {bridge.suite}@{bridge.old_version} {bridge.suite}@{bridge.new_version}",
        *table(["model", f"under {bridge.old_version}", f"under {bridge.new_version}", "moved by"], moved, "lrrr"),
        Heading("4. Now the comparison has an answer"),
        _command(explained),
        *split(row, explained, PERCENT),
        Heading(f"The score rose, but {verdict(row, PERCENT, lower_is_better=False)}"),
        *flips(explained),
        "",
    ]


def the_extension(frozen: FreezeResult, bridge: BridgeResult) -> Document:
    labels = {label.slice: label.label for label in bridge.labels}
    rows = [
        (row.slice, PERCENT.score(row.old_full) or "none", PERCENT.score(row.new_full), labels[row.slice])
        for row in bridge.rows
        if row.anchor == bridge.anchors[0].name
    ]
    added = len(frozen.diff.added) if frozen.diff else 0
    return [
        Heading("5. It works the other way too"),
        f"Version {frozen.version} adds {added} German tickets. The model is the same, yet its score falls.",
        *table(["tickets", f"under {bridge.old_version}", f"under {bridge.new_version}", "label"], rows, "lrrl"),
        "direct: the same test on both sides, so compare as it is.\n"
        "restated: the test changed, so compare with the old model's new score.",
        "",
    ]


def the_decisions(decided: list[tuple[GateResult, ReleaseResult]], audit: VerifyResult, folder: str) -> Document:
    rows = [
        (
            *(gate.candidate.system, PERCENT.score(row.baseline), PERCENT.score(row.candidate)),
            *(PERCENT.change_interval(row.lower, row.upper), gate.verdict, release.decision),
        )
        for gate, release in decided
        for row in gate.rows[:1]
    ]
    return [
        Heading("6. The gate decides, on one ruler"),
        f"Activating version {decided[0][0].version} scored the baseline, production, again. Two models now\n"
        "try to replace it: the cheaper candidate, and one that knows more German.\n"
        "$ eval-pipeline gate RUN && eval-pipeline release RUN --name NAME",
        *table(["model", "baseline", "score", "change, 95% interval", "gate", "record"], rows, "lrrrll"),
        "Both records are files to commit. `eval-pipeline verify` has worked out every number in them again, and\n"
        + ("they hold." if audit.ok else "found damage."),
        Heading("See for yourself"),
        *change_to(folder),
        "This writes the verdict, the trend and the flipped cases to one HTML file, to pass around:\n"
        f"$ eval-pipeline report {decided[0][0].suite}",
        "Each snapshot, grader run, bridge and release is an asset in Dagster, and so is tonight's rerun:\n"
        "$ eval-pipeline ui",
    ]


def change_to(folder: str) -> list[str]:
    return [] if folder == "." else [f"$ cd {argument(folder)}"]


def the_helpful_customer(refused: CompareResult) -> Document:
    solved, reliably, *_ = refused.rows
    rows = [
        (text, PERCENT.score(row.baseline), PERCENT.score(row.candidate))
        for text, row in (("conversations solved", solved), ("requests solved 4 times in 4 (pass^4)", reliably))
    ]
    return [
        Heading("1. A better agent?"),
        "A shop's agent cancels and refunds orders with tools, and is tested against a simulated customer.\n"
        f"In version {refused.candidate.version} of the test, a customer who lacks the order's number gives an email "
        "address.\nNobody has touched the agent.",
        *table(["", *(f"under {side.version}" for side in (refused.baseline, refused.candidate))], rows, "lrr"),
        *_refusal(refused),
    ]


def the_environment(bridge: BridgeResult, explained: CompareResult, folder: str) -> Document:
    row, suite = explained.rows[0], bridge.suite
    return [
        Heading("3. A bridge measures the customer"),
        "Old transcripts say nothing of a new customer, so it has the old agent hold every conversation again.\n"
        f"$ eval-pipeline bridge {suite}@{bridge.old_version} {suite}@{bridge.new_version}\n{_command(explained)}",
        *split(row, explained, PERCENT),
        "The agent slips at random, so no two runs of it score quite the same.",
        Heading("See for yourself"),
        *change_to(folder),
        "This shows the conversations that failed, turn by turn:\n"
        f"$ eval-pipeline cases {suite}@{bridge.old_version}/production --failed --metric solved",
        "These move the baseline to the new customer, and gate another agent on pass^4 and cost:\n"
        f"$ eval-pipeline activate {suite}@{bridge.new_version} --yes\n"
        f"$ eval-pipeline run {suite} --system careful --gate",
    ]
