"""`verify`: every hash is checked, and every recorded number is worked out again from the grades beneath it."""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from eval_pipeline.api.audit.bundles import opened_bundle
from eval_pipeline.api.history import History, Scored
from eval_pipeline.api.holdouts.erasing import still_stored
from eval_pipeline.api.labels.calibrating import figures_again
from eval_pipeline.api.project import Project, Suite, Where
from eval_pipeline.api.releases.baselines import Kept
from eval_pipeline.api.releases.gating import judged
from eval_pipeline.api.releases.releasing import categories
from eval_pipeline.api.runs.walks import anchor_scores
from eval_pipeline.comparison.bridge import bridge_rows, rank_changes
from eval_pipeline.comparison.frame import Frame, judge_drift
from eval_pipeline.comparison.scores import Scorecard
from eval_pipeline.contracts.snapshots import check_whole
from eval_pipeline.contracts.spec import ALL
from eval_pipeline.execution.runner import Runner
from eval_pipeline.governance.decisions import (
    KINDS,
    Activation,
    Approval,
    Baseline,
    Calibration,
    Decision,
    Erasure,
    Exposure,
    Measured,
    Release,
)
from eval_pipeline.overlap.reviews import LeakReview
from eval_pipeline.records.errors import EvalError, counted, some
from eval_pipeline.records.files import shown
from eval_pipeline.records.results.rulings import Finding, VerifyResult
from eval_pipeline.records.text import argument
from eval_pipeline.store.files import Files
from eval_pipeline.store.records import Bridge, BridgeHead, Draw, Night, Record, Run, Sheet
from eval_pipeline.store.store import Store

# Wording may differ between releases of this tool; figures and verdicts may not.
_GATE_FIELDS = (
    *("metric", "slice", "label", "verdict", "blocks", "margin", "budget", "minimum"),
    *("n", "baseline", "candidate", "restated_baseline", "delta", "lower", "upper", "improved", "regressed"),
)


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
                finding.problem = finding.problem.replace(f"{shown(found.root)}/", "")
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
            self._tables(store.files, store.tables())
            for name in sorted({*project.suite_names(), *store.suites()}):
                suite = Suite(project, name)
                with self.checking(None, name):
                    self.snapshots(suite)
                decisions = self.decisions(suite)
                self.records(suite)
                self.sealed(suite)
                with self.checking(None, name):
                    self._cited_results(suite, decisions)

    def _tables(self, files: Files, names: list[str]) -> None:
        def check(name: str) -> None:
            with self.checking(None, name):
                files.read_checked(name)

        files.each(check, names)
        self.checked += Counter({"data files": len(names)})

    def sealed(self, suite: Suite) -> None:
        with self.checking(None, suite.name):
            if not _has_access(suite):
                self.notes.append(
                    f"{suite.name} is sealed. Its scores were checked, and its cases and outputs were not."
                )
            elif suite.store.sealed:
                tables = Store(suite.store.sealed).tables()
                self._tables(suite.store.sealed, [name for name in tables if name.split("/")[1] == suite.name])
            if suite.erasures and _has_access(suite) and (left := still_stored(suite)):
                raise EvalError(
                    f"This store still holds the erased case {left[0]}. Run: eval-pipeline erase {suite.name} "
                    f'{argument(left[0])} --reason "…"'
                )

    def snapshots(self, suite: Suite) -> None:
        for manifest in suite.line:
            with self.checking("snapshots", f"{suite.name}@{manifest.version}"):
                check_whole(suite.folder, suite.load(manifest))

    def decisions(self, suite: Suite) -> list[Decision]:
        found: dict[Path, Decision] = {}
        paths = {path: kind for kind in KINDS for path in suite.decisions.paths(kind)}
        for path, kind in paths.items():
            with self.checking("decisions", path.name):
                found[path] = suite.decisions.read(path, kind)
        for path in sorted(suite.decisions.folder.glob("scores-*.json")):
            with self.checking(None, path.name):
                suite.decisions.check_scores(path)
        for path in suite.decisions.paths(LeakReview):  # these may cite a draft, and outlast `renumber`
            with self.checking("decisions", path.name):
                suite.decisions.read(path, LeakReview)
        present = {path.stem[-12:] for path in paths}
        for path, decision in found.items():
            with self.checking(None, path.name):
                if lost := [cited[:12] for cited in decision.cites() if cited[:12] not in present]:
                    raise EvalError(f"{shown(path)} cites the decision {lost[0]}, which is gone. Restore it from git.")
                _check_version(suite, decision)
                if isinstance(decision, Baseline):
                    self._measured(suite, decision.measured, shown(path))
                elif isinstance(decision, Release):
                    self.release(suite, decision)
                elif isinstance(decision, Calibration) and _has_access(suite):
                    _agree(decision.figures, figures_again(suite, decision), shown(path))
        return list(found.values())

    def _measured(self, suite: Suite, measured: Measured, where: str) -> Kept:
        kept, store = Kept(suite, measured), suite.store
        scorecard = Scorecard(kept.contract, kept.contract.cases.members[ALL])
        scores = {metric: kept.scores(metric) for metric in kept.contract.spec.graders}
        _agree(measured.run.rows, [row for item in scores.items() for row in scorecard.estimates(*item)], where)
        if store.has(Run, suite.name, measured.run.id):
            stored = Scored(suite, kept.contract, store.get(Run, suite.name, measured.run.id))
            same_run = measured.run == msgspec.structs.replace(stored.run, problems=[], unstable=[])
            if not same_run or not all(
                np.array_equal(stored.scores(metric).low, bounds.low)
                and np.array_equal(stored.scores(metric).high, bounds.high)
                for metric, bounds in scores.items()
            ):
                raise EvalError(f"{where} and the store disagree about {measured.run.id}.")
        return kept

    def release(self, suite: Suite, release: Release) -> None:
        where = shown(suite.decisions.path(release))
        _check_version(suite, release)
        for copy in filter(None, (release.baseline, release.activation, *release.exceptions)):
            path = suite.decisions.path(copy)
            if suite.decisions.read(path, type(copy)) != copy:
                raise EvalError(f"{where} misquotes {path.name}.")
        candidate = self._measured(suite, release.candidate, where)
        _agree(release.categories, categories(candidate), where)
        waived = {waiver.slice for waiver in release.exceptions}
        if release.decision == "released" and (
            release.verdict == "not_comparable" or any(row.blocks and row.slice not in waived for row in release.rows)
        ):
            raise EvalError(f"{where} records a release that its gate and its exceptions do not allow.")
        if not (release.baseline and release.rows):
            _agree(release, {"verdict": "not_comparable"}, where)
            return
        baseline = Kept(suite, release.baseline.measured)
        candidate.contract = suite.by_digest(release.digest)
        exposures = [exposure for exposure in suite.decisions.all(Exposure) if exposure.id in release.exposures]
        _, _, verdict, rows = judged(History(suite, until=release.at), baseline, candidate, exposures)
        again = [{name: getattr(row, name) for name in _GATE_FIELDS} for row in rows]
        # Only a direct row follows from the record alone. The others rest on runs that this store may never have had.
        elsewhere = [
            place
            for place, (then, now) in enumerate(zip(release.rows, rows, strict=False))
            if then.label != "direct" and now.label in ("bridged", "not_comparable")
        ]
        for place in elsewhere:
            again[place] = {}
        _agree(release, {"rows": again} if elsewhere else {"rows": again, "verdict": verdict}, where)
        if elsewhere:
            self.notes.append(
                f"{release.name} has {counted(len(elsewhere), 'row')} across two contracts that this store cannot work "
                "out again."
            )

    def _cited_results(self, suite: Suite, decisions: list[Decision]) -> None:
        """A cited result may be in another machine's store. It was lost from this one if it left traces here."""
        store, absent = suite.store, []
        runs, bridges = store.all(Run, suite.name), store.all(BridgeHead, suite.name)
        baselines = {decision.id: decision.measured.run for decision in decisions if isinstance(decision, Baseline)}
        cited = [*baselines.values(), *(d.candidate.run for d in decisions if isinstance(d, Release))]
        lost: list[tuple[type[Record], str]] = []
        for run in (run for run in cited if not store.has(Run, suite.name, run.id)):
            left_grades = store.files.exists(run.grades) and all(other.grades != run.grades for other in runs)
            # A draw comes with its first run, unless it is a baseline's and was restated from the decision.
            since = [other.created_at for other in runs if other.draw == run.draw]
            explained = since and (min(since) < run.created_at or run.draw in {b.draw for b in baselines.values()})
            if left_grades or (store.has(Draw, suite.name, run.draw) and not explained):
                lost.append((Run, run.id))
            else:
                absent.append(run.id)
        anchored = {anchor.new_run for bridge in bridges for anchor in bridge.anchors}
        unexplained = {run.id for run in runs if run.kind == "restated" and run.id not in anchored}
        for made in (decision for decision in decisions if isinstance(decision, Activation)):
            if made.bridge and not store.has(Bridge, suite.name, made.bridge):
                if made.baseline in baselines and baselines[made.baseline].id in unexplained:
                    lost.append((Bridge, made.bridge))
                else:
                    absent.append(made.bridge)
        for kind, name in dict.fromkeys(lost):
            path = store.files.shown(store.name(kind, suite.name, name))
            problem = f"{path}, which a decision cites, is gone. Restore it from a backup."
            self.problems.append(Finding(what=name, problem=problem))
        if absent:
            self.notes.append(
                f"This store lacks {some(list(dict.fromkeys(absent)))}. The decisions that cite them were checked "
                "against their own scores."
            )

    def records(self, suite: Suite) -> None:
        store = suite.store
        digests, access = set[str](), False
        with self.checking(None, suite.name):
            digests, access = {manifest.digest for manifest in suite.line}, _has_access(suite)
        foreign = 0
        kinds: tuple[tuple[type[Record], str], ...] = (
            (Draw, "draws"),
            (Run, "runs"),
            (Bridge, "bridges"),
            (Night, "nights"),
            (Sheet, "sheets"),
        )
        for kind, plural in kinds:
            for record_id in store.ids(kind, suite.name):
                with self.checking(plural, record_id):
                    record = store.get(kind, suite.name, record_id)
                    if isinstance(record, Run):
                        store.get(Draw, suite.name, record.draw)
                        needed = [
                            (store.files, record.grades),
                            *((store.texts, name) for name in record.outputs if access),
                        ]
                        if lost := [name for files, name in needed if not files.exists(name)]:
                            raise EvalError(
                                f"{lost[0]}, which {record_id} rests on, is gone. Restore it from a backup."
                            )
                        if record.digest in digests:
                            self._run(suite, record)
                        foreign += record.digest not in digests
                    elif isinstance(record, Bridge) and {record.old_digest, record.new_digest} <= digests:
                        self._bridge(suite, record)
                    elif isinstance(record, Night):
                        self._night(suite, record)
        if foreign:
            self.notes.append(
                f"{foreign} runs of {suite.name} are of a draft, or of a version that this checkout lacks. Their "
                "hashes were checked, and their scores were not worked out again."
            )

    def _run(self, suite: Suite, run: Run) -> None:
        scored = Scored(suite, suite.by_digest(run.digest), run)
        contract = scored.contract
        _agree(list(dict.fromkeys(row.metric for row in run.rows)), list(contract.spec.graders), run.id)
        rows = Scorecard(contract, suite.store.chosen_cases(run, contract.cases)).rows(scored.grades)
        unscored = max(row.grader_error + row.missing for row in rows if row.slice == ALL)
        about = {"version": contract.version, "fingerprint": contract.manifest.fingerprint}
        _agree(run, about | {"rows": rows, "unscored": unscored}, run.id)

    def _night(self, suite: Suite, night: Night) -> None:
        for row in night.result.rows:
            run = suite.store.get(Run, suite.name, row.run)
            _agree([row], [r for r in run.rows if (r.metric, r.slice) == (row.metric, ALL)], night.id)

    def _bridge(self, suite: Suite, bridge: Bridge) -> None:
        old, new = suite.by_digest(bridge.old_digest), suite.by_digest(bridge.new_digest)
        diff, grading = suite.diff(old, new), Runner(suite.store, dry=True).grading
        grading.until, anchors, drift = bridge.created_at, [], dict[str, str]()
        for anchor in bridge.anchors:
            before, after = (
                Scored(suite, contract, suite.store.get(Run, suite.name, run))
                for contract, run in ((old, anchor.old_run), (new, anchor.new_run))
            )
            anchors.append(anchor_scores(grading, anchor.name, before, after))
            drift |= judge_drift(diff, before.run.judge_models, after.run.judge_models)
        frame, ranks = Frame(diff, drift), []
        recorded = {(row["metric"], row["slice"], row["anchor"]): row for row in bridge.result["rows"]}
        for metric in new.spec.graders:
            by_anchor = [bridge_rows(frame, metric, anchor) for anchor in anchors]
            for row in (row for rows in by_anchor for row in rows):
                then, again = recorded.get((row.metric, row.slice, row.anchor), {}), msgspec.to_builtins(row)
                # Grades that only the split needed may have been had then and not now, or the reverse.
                whole = not (row.unattributed_reason or then.get("unattributed_reason"))
                skipped = () if whole else ("effects", "interaction", "effect_intervals", "unattributed_reason")
                if "new_bounds" not in then:  # an earlier release wrote it, and ranked without them
                    row.old_bounds = row.new_bounds = again["old_bounds"] = again["new_bounds"] = None
                _agree(then, {name: value for name, value in again.items() if name not in skipped}, bridge.id)
            ranks += rank_changes(frame, metric, by_anchor)
        _agree(bridge.result, {"rank_changes": ranks}, bridge.id)


def _has_access(suite: Suite) -> bool:
    return not (suite.is_holdout and any(suite.load(manifest).masked for manifest in suite.line))


def _check_version(suite: Suite, decision: Decision) -> None:
    where = shown(suite.decisions.path(decision))
    contract = suite.by_digest(decision.digest, where)
    if not isinstance(decision, Approval | Calibration | Exposure | Erasure) and decision.digest not in suite.approved:
        raise EvalError(f"{where} rests on an approval of {contract.name}, which is gone. Restore it from git.")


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
