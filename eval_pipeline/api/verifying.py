"""`verify`: every hash is checked, and every recorded number is worked out again from the grades beneath it."""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from eval_pipeline.api.baselines import Kept
from eval_pipeline.api.bundles import opened_bundle
from eval_pipeline.api.gating import judged
from eval_pipeline.api.history import History, Scored
from eval_pipeline.api.project import Project, Suite, Where
from eval_pipeline.api.releasing import categories
from eval_pipeline.api.walks import anchor_scores
from eval_pipeline.comparison.bridge import bridge_rows
from eval_pipeline.comparison.frame import Frame
from eval_pipeline.comparison.scores import Scorecard
from eval_pipeline.contracts.snapshots import check_whole
from eval_pipeline.execution.runner import Runner
from eval_pipeline.governance.decisions import KINDS, Baseline, Decision, Measured, Release
from eval_pipeline.records.errors import EvalError
from eval_pipeline.records.files import shown
from eval_pipeline.records.rulings import Finding, VerifyResult
from eval_pipeline.store.records import Bridge, Draw, Record, Run


def verify(bundle: Path | str | None = None, *, project: Where = None) -> VerifyResult:
    """Check the repository and its store or, given the path of a bundle from `export`, only that."""
    audit = Audit()
    if bundle is None:
        found = Project.find(project)
        if not found.suite_names():
            raise EvalError(f"There is no suite in {shown(found.datasets)} to verify. Run this inside the repository.")
        audit.everything(found)
    else:
        with opened_bundle(Path(bundle)) as (found, damage):
            audit.problems += [Finding(what=name, problem=problem) for name, problem in damage.items()]
            audit.everything(found)
            for finding in audit.problems:
                finding.problem = finding.problem.replace(f"{found.root}/", "")
    return VerifyResult(ok=not audit.problems, checked=dict(audit.checked), problems=audit.problems, notes=audit.notes)


class Audit:
    def __init__(self) -> None:
        self.problems: list[Finding] = []
        self.notes: list[str] = []
        self.checked = Counter[str]()

    @contextmanager
    def checking(self, kind: str | None, what: str) -> Iterator[None]:
        """One damaged thing must not hide the next, and all that rests on it need not repeat it."""
        if kind:
            self.checked[kind] += 1
        try:
            yield
        except EvalError as error:
            if all(finding.problem != str(error) for finding in self.problems):
                self.problems.append(Finding(what=what, problem=str(error)))

    def everything(self, project: Project) -> None:
        with self.checking(None, "the store"):
            store = project.open_store()
            for name in store.tables():
                with self.checking("data files", name):
                    store.files.read_checked(name)
            for name in sorted({*project.suite_names(), *store.suites()}):
                suite = Suite(project, name)
                with self.checking(None, name):
                    self.snapshots(suite)
                    self.decisions(suite)
                self.records(suite)

    def snapshots(self, suite: Suite) -> None:
        for manifest in suite.line:
            with self.checking("snapshots", f"{suite.name}@{manifest.version}"):
                check_whole(suite.folder, suite.load(manifest))

    def decisions(self, suite: Suite) -> None:
        found: dict[Path, Decision] = {}
        paths = {path: kind for kind in KINDS for path in suite.decisions.paths(kind)}
        for path, kind in paths.items():
            with self.checking("decisions", path.name):
                found[path] = suite.decisions.read(path, kind)
        present = {path.stem[-12:] for path in paths}
        for path, decision in found.items():
            with self.checking(None, path.name):
                if lost := [cited[:12] for cited in decision.cites() if cited[:12] not in present]:
                    raise EvalError(f"{shown(path)} cites the decision {lost[0]}, which is gone. Restore it from git.")
                suite.by_digest(decision.digest, shown(path))
                if isinstance(decision, Baseline):
                    self._measured(suite, decision.measured, shown(path))
                elif isinstance(decision, Release):
                    self.release(suite, decision)

    def _measured(self, suite: Suite, measured: Measured, where: str) -> Kept:
        kept, store = Kept(suite, measured), suite.store
        scorecard = Scorecard(kept.contract, kept.contract.cases.members["all"])
        scores = {metric: kept.scores(metric) for metric in kept.contract.spec.graders}
        _agree(measured.run.rows, [row for item in scores.items() for row in scorecard.estimates(*item)], where)
        if store.has(Run, suite.name, measured.run.id):
            stored = Scored(suite, kept.contract, store.get(Run, suite.name, measured.run.id))
            for metric, bounds in scores.items():
                if (stored.scores(metric).low != bounds.low).any() or (stored.scores(metric).high != bounds.high).any():
                    raise EvalError(f"{where} has other scores for {measured.run.id} than the store has.")
        return kept

    def release(self, suite: Suite, release: Release) -> None:
        where = shown(suite.decisions.path(release))
        candidate = self._measured(suite, release.candidate, where)
        _agree(release.categories, categories(candidate), where)
        if not (release.baseline and release.rows):
            return
        baseline = Kept(suite, release.baseline.measured)
        candidate.contract = suite.by_digest(release.digest)
        history = History(suite, until=release.at)
        _, _, verdict, rows = judged(history, baseline, candidate)
        if verdict == "not_comparable" != release.verdict and not history.of_draw(candidate, baseline.run.draw):
            self.notes.append(f"{release.name} used a restated run that is not in this store; its gate was not redone.")
            return
        # Wording may differ between releases of this tool; figures and verdicts may not.
        fields = ("metric", "slice", "label", "verdict", "n", "baseline", "candidate", "delta", "lower", "upper")
        again = [{name: getattr(row, name) for name in fields} for row in rows]
        _agree({"verdict": release.verdict, "rows": release.rows}, {"verdict": verdict, "rows": again}, where)

    def records(self, suite: Suite) -> None:
        store = suite.store
        digests: set[str] = set()
        with self.checking(None, suite.name):
            digests = {manifest.digest for manifest in suite.line}
        foreign = 0
        kinds: tuple[tuple[type[Record], str], ...] = ((Draw, "draws"), (Run, "runs"), (Bridge, "bridges"))
        for kind, plural in kinds:
            for record_id in store.ids(kind, suite.name):
                with self.checking(plural, record_id):
                    record = store.get(kind, suite.name, record_id)
                    if isinstance(record, Run):
                        store.get(Draw, suite.name, record.draw)
                        if lost := [name for name in (record.grades, *record.outputs) if not store.files.exists(name)]:
                            raise EvalError(
                                f"{lost[0]}, which {record_id} rests on, is gone. Restore it from a backup."
                            )
                        if record.digest in digests:
                            self._run(suite, record)
                        foreign += record.digest not in digests
                    elif isinstance(record, Bridge) and {record.old_digest, record.new_digest} <= digests:
                        self._bridge(suite, record)
        if foreign:
            self.notes.append(
                f"{foreign} runs of {suite.name} are of a draft, or of a version that this checkout lacks. Their "
                "hashes were checked, and their scores were not worked out again."
            )

    def _run(self, suite: Suite, run: Run) -> None:
        scored = Scored(suite, suite.by_digest(run.digest), run)
        chosen = suite.store.chosen_cases(run, scored.contract.cases)
        _agree(run.rows, Scorecard(scored.contract, chosen).rows(scored.grades), run.id)

    def _bridge(self, suite: Suite, bridge: Bridge) -> None:
        old, new = suite.by_digest(bridge.old_digest), suite.by_digest(bridge.new_digest)
        frame, grading = Frame(suite.diff(old, new), {}), Runner(suite.store, dry=True).grading
        recorded = {(row["metric"], row["slice"], row["anchor"]): row for row in bridge.result["rows"]}
        for anchor in bridge.anchors:
            before, after = (
                Scored(suite, contract, suite.store.get(Run, suite.name, run))
                for contract, run in ((old, anchor.old_run), (new, anchor.new_run))
            )
            scores = anchor_scores(grading, anchor.name, before, after)
            for row in (row for metric in new.spec.graders for row in bridge_rows(frame, metric, scores)):
                then, again = recorded[row.metric, row.slice, row.anchor], msgspec.to_builtins(row)
                # Grades that only the split needed may have been had then and not now, or the reverse.
                split = not (row.unattributed_reason or then["unattributed_reason"])
                skipped = ("effect_intervals", "unattributed_reason", *(() if split else ("effects", "interaction")))
                _agree(then, {name: value for name, value in again.items() if name not in skipped}, bridge.id)


def _agree(recorded: Any, computed: Any, where: str) -> None:
    """Everything in `computed` must be in the record."""
    pending = [("", msgspec.to_builtins(recorded), msgspec.to_builtins(computed))]
    while pending:
        path, then, now = pending.pop()
        if isinstance(then, dict) and isinstance(now, dict):
            pending += [(f"{path}.{key}", then.get(key), value) for key, value in now.items()]
        elif isinstance(then, list | tuple) and isinstance(now, list | tuple) and len(then) == len(now):
            pending += [(f"{path}[{index}]", *pair) for index, pair in enumerate(zip(then, now, strict=True))]
        elif then != now and not (
            isinstance(then, int | float)
            and isinstance(now, float)
            and math.isclose(then, now, rel_tol=1e-9, abs_tol=1e-9)
        ):
            raise EvalError(
                f"{where} records {str(then)[:60]} at {path.lstrip('.')}, and its grades give {str(now)[:60]}."
            )
