"""`verify`: checks every hash, and recomputes every recorded figure from its grades."""

from collections import Counter
from collections.abc import Container, Iterator
from contextlib import contextmanager
from pathlib import Path

from eval_pipeline.core.common.errors import EvalError, PlainError, log, some
from eval_pipeline.core.common.files import shown
from eval_pipeline.core.common.text import argument
from eval_pipeline.core.project.committed_outputs import check_output_file, output_files, require_output_file
from eval_pipeline.core.project.decisions import (
    KINDS,
    Activation,
    Baseline,
    Calibration,
    CommittedRun,
    Decision,
    Release,
    refuse_shared_names,
    superseded,
)
from eval_pipeline.core.project.project import Project, Suite, Where
from eval_pipeline.core.results.audit import Finding, VerifyResult
from eval_pipeline.core.runs.carried_run import CarriedRun
from eval_pipeline.core.runs.loaded_run import BaselineRun
from eval_pipeline.core.stats.intervals import intervals_of_format
from eval_pipeline.core.store.files import Files
from eval_pipeline.core.store.observations import check_part
from eval_pipeline.core.store.records import Bridge, BridgeHead, Draw, GraderCheck, Night, Record, Run, Sheet
from eval_pipeline.core.store.store import Store
from eval_pipeline.features.audit import recompute
from eval_pipeline.features.bundles.export import left_out_versions, opened_bundle
from eval_pipeline.features.calibration.trials import figures_again, whole_figures
from eval_pipeline.features.erasure.erase import finish_erasures, still_stored
from eval_pipeline.features.leakage.reviews import LeakReview
from eval_pipeline.features.releases.abridge import whole_decision
from eval_pipeline.features.releases.grader_acceptance import check_exceptions


def verify(bundle: Path | str | None = None, *, project: Where = None) -> VerifyResult:
    """Check the repository and its store or, given the path of a bundle from `export`, only that."""
    audit = Audit(of_bundle=bundle is not None)
    if bundle is None:
        project = Project.find(project)
        if not project.suite_names():
            raise PlainError(
                f"There is no suite in {shown(project.datasets)} to verify. Run this inside the repository."
            )
        with audit.checking(None, "an erasure"):
            for erased in finish_erasures(project):
                left = f" Its text is still in {some(erased.remaining)}." * bool(erased.remaining)
                log.info("Finished erasing %s from %s, which was cut short.%s", erased.case, erased.suite, left)
        audit.check_project(project)
    else:
        with opened_bundle(Path(bundle), project) as (project, damage):
            audit.problems += [Finding(what=name, problem=problem) for name, problem in damage.items()]
            audit.check_project(project)
            left_out = left_out_versions(project)
            for finding in audit.problems:
                finding.problem = left_out.get(finding.problem, finding.problem).replace(f"{shown(project.root)}/", "")
    return VerifyResult(ok=not audit.problems, checked=dict(audit.checked), problems=audit.problems, notes=audit.notes)


class Audit:
    """Runs checks, and collects their problems without stopping at the first."""

    def __init__(self, *, of_bundle: bool = False) -> None:
        self._of_bundle = of_bundle
        self.problems: list[Finding] = []
        self.notes: list[str] = []
        self.checked = Counter[str]()

    @contextmanager
    def checking(self, kind: str | None, what: str) -> Iterator[None]:
        """Note an error in this block as a problem, once however often it is raised, and go on."""
        if kind:
            self.checked[kind] += 1
        try:
            yield
        except EvalError as error:
            if all(finding.problem != str(error) for finding in self.problems):
                self.problems.append(Finding(what=what, problem=str(error)))

    def check_project(self, project: Project) -> None:
        with self.checking(None, "the store"):
            store = project.open_store()
            self._check_tables(store.files, store.tables())
            for name in sorted({*project.suite_names(), *store.suites()}):
                suite = Suite(project, name)
                with self.checking(None, name):
                    self.check_snapshots(suite)
                    self._check_stored_files(suite)
                decisions = self.check_decisions(suite)
                self._check_records(suite)
                self._check_holdout(suite)
                with self.checking(None, name):
                    self._check_cited_results(suite, decisions)

    def _check_tables(self, files: Files, names: list[str]) -> None:
        def check(name: str) -> None:
            with self.checking(None, name):
                files.read_checked(name)

        files.each(check, names)
        self.checked += Counter({"data files": len(names)})

    def _check_holdout(self, suite: Suite) -> None:
        with self.checking(None, suite.name):
            if not _has_access(suite):
                masked = next(manifest for manifest in suite.versions if suite.load(manifest).masked)
                suite.access.refuse_lost(masked.version)
                self.notes.append(
                    f"{suite.name} is sealed, and there is no access to it from here. Its scores were checked, and its "
                    "cases and outputs were not."
                )
            elif suite.store.sealed and suite.versions:
                suite.access.remember()
                tables = Store(suite.store.sealed).tables()
                self._check_tables(suite.store.sealed, [name for name in tables if name.split("/")[1] == suite.name])
            if suite.erasures and _has_access(suite) and (left := still_stored(suite)):
                raise PlainError(
                    f"This store still holds the erased case {left[0]}. Run: eval-pipeline erase {suite.name} "
                    f'{argument(left[0])} --reason "…"'
                )

    def check_snapshots(self, suite: Suite) -> None:
        for manifest in suite.versions:
            with self.checking("snapshots", f"{suite.name}@{manifest.version}"):
                recompute.check_snapshot(suite.folder, suite.load(manifest))

    def _check_stored_files(self, suite: Suite) -> None:
        """The cases' files that git does not have."""
        in_store = (suite.load(manifest) for manifest in suite.versions if manifest.case_files_in_store)
        if keys := sorted({key for snapshot in in_store for key in snapshot.file_sizes}):
            self.checked["data files"] += len(keys)
            suite.case_files.require(keys)

    def check_decisions(self, suite: Suite, merged: Container[Path] = ()) -> list[Decision]:
        """An abridged decision takes seconds to recompute, so a `merged` one is checked only by its hashes."""
        decisions: dict[Path, Decision] = {}
        paths = {path: kind for kind in KINDS for path in suite.decisions.paths(kind)}
        for path, kind in paths.items():
            with self.checking("decisions", path.name):
                decisions[path] = suite.decisions.read(path, kind)
        for path in sorted(suite.decisions.folder.glob("scores-*.json")):
            with self.checking(None, path.name):
                suite.decisions.check_scores(path)
        for path in output_files(suite):
            with self.checking("files of outputs", path.name):
                check_output_file(suite, path)
        for path in suite.decisions.paths(LeakReview):  # these may cite a draft, and outlast `renumber`
            with self.checking("decisions", path.name):
                suite.decisions.read(path, LeakReview)
        former = superseded(suite.decisions)
        for kind in KINDS:
            for path in former.paths(kind):
                with self.checking("decisions", path.name):
                    former.read(path, kind)
        with self.checking(None, suite.name):
            releases = [decision for decision in decisions.values() if isinstance(decision, Release)]
            refuse_shared_names(suite.decisions, releases)
        present = {path.stem[-12:] for path in paths}
        for path, decision in decisions.items():
            with self.checking(None, path.name), intervals_of_format(decision.format):
                if lost := [cited[:12] for cited in decision.cites() if cited[:12] not in present]:
                    raise PlainError(f"{shown(path)} cites the decision {lost[0]}, which is gone. Restore it from git.")
                recompute.check_version(suite, decision)
                if isinstance(decision, Baseline):
                    if decision.measured.outputs:
                        require_output_file(suite, decision.measured.outputs)
                    if decision.carried:
                        CarriedRun(suite, decision).check(shown(path))
                record = decision.measured if isinstance(decision, Baseline) else decision
                if isinstance(record, CommittedRun | Release) and record.left_out and path in merged:
                    continue
                if isinstance(decision, Baseline):
                    recompute.check_committed_run(BaselineRun(suite, decision.measured, shown(path)), shown(path))
                elif isinstance(decision, Release):
                    self.notes += recompute.check_release(suite, decision)
                elif isinstance(decision, Calibration) and _has_access(suite):
                    recompute.require_match(whole_figures(suite, decision), figures_again(suite, decision), shown(path))
                elif isinstance(decision, Activation):
                    whole_decision(suite, decision)  # which checks its labels against their digest
                    check_exceptions(suite, decision)
        return list(decisions.values())

    def _check_cited_results(self, suite: Suite, decisions: list[Decision]) -> None:
        """A missing result is a problem only if it left traces in this store. Otherwise another store may have it."""
        store, absent = suite.store, []
        runs, bridges = store.all(Run, suite.name), store.all(BridgeHead, suite.name)
        baselines = {decision.id: decision.measured for decision in decisions if isinstance(decision, Baseline)}
        candidates = [decision.candidate for decision in decisions if isinstance(decision, Release)]
        cited, baseline_draws = [*baselines.values(), *candidates], {kept.draw.id for kept in baselines.values()}
        lost: list[tuple[type[Record], str]] = []
        for run, draw in ((kept.run, kept.draw) for kept in cited if not store.has(Run, suite.name, kept.run.id)):
            left_grades = store.files.exists(run.grades) and all(other.grades != run.grades for other in runs)
            # A draw comes with its first run, unless it is a baseline's and was restated from the decision. A
            # bundle may hold only a later run of it, as a night's does, and its index shows what it has lost.
            since = [other.created_at for other in runs if other.draw == run.draw]
            explained = since and (min(since) < run.created_at or run.draw in baseline_draws or self._of_bundle)
            # A recorded system's draw has the same id in every store, and only its time says which store made it.
            stored = store.get(Draw, suite.name, draw.id) if store.has(Draw, suite.name, draw.id) else None
            if left_grades or (stored and stored.created_at == draw.created_at and not explained):
                lost.append((Run, run.id))
            else:
                absent.append(run.id)
        anchored = {anchor.new_run for bridge in bridges for anchor in bridge.anchors}
        unexplained = {run.id for run in runs if run.kind == "restated" and run.id not in anchored}
        for activation in (decision for decision in decisions if isinstance(decision, Activation)):
            if activation.bridge and not store.has(Bridge, suite.name, activation.bridge):
                if activation.baseline in baselines and baselines[activation.baseline].run.id in unexplained:
                    lost.append((Bridge, activation.bridge))
                else:
                    absent.append(activation.bridge)
        for kind, name in dict.fromkeys(lost):
            path = store.files.shown(store.name(kind, suite.name, name))
            problem = f"{path}, which a decision cites, is gone. Restore it from a backup."
            self.problems.append(Finding(what=name, problem=problem))
        if absent:
            self.notes.append(
                f"This store lacks {some(list(dict.fromkeys(absent)))}. The decisions that cite them were checked "
                "against their own scores."
            )

    def _check_records(self, suite: Suite) -> None:
        store = suite.store
        digests, access = set[str](), False
        with self.checking(None, suite.name):
            digests, access = {manifest.digest for manifest in suite.versions}, _has_access(suite)
        for name in store.files.walk(f"reads/{suite.name}"):
            with self.checking(None, name):
                check_part(store.files, name)
        unchecked = 0
        for kind in (Draw, Run, Bridge, Night, Sheet, GraderCheck):
            for record_id in store.ids(kind, suite.name):
                with self.checking(f"{kind.__name__.lower()}s", record_id):
                    record = store.get(kind, suite.name, record_id)
                    with intervals_of_format(record.format):
                        if isinstance(record, Run):
                            _require_parts(store, record, texts=access)
                            if record.digest in digests:
                                recompute.check_run(suite, record)
                            unchecked += record.digest not in digests
                        elif isinstance(record, Bridge) and {record.old_digest, record.new_digest} <= digests:
                            recompute.check_bridge(suite, record)
                        elif isinstance(record, Night):
                            recompute.check_night(suite, record)
        if unchecked:
            self.notes.append(
                f"{unchecked} runs of {suite.name} are of a draft, or of a version that this checkout lacks. Their "
                "hashes were checked, and their scores were not recomputed."
            )


def _require_parts(store: Store, run: Run, *, texts: bool) -> None:
    store.get(Draw, run.suite, run.draw)
    needed = [(store.files, name) for name in (run.grades, *run.reads)]
    needed += [(store.texts, name) for name in run.outputs if texts]
    if lost := [name for files, name in needed if not files.exists(name)]:
        raise PlainError(f"{lost[0]}, which {run.id} rests on, is gone. Restore it from a backup.")


def _has_access(suite: Suite) -> bool:
    return not (suite.is_holdout and any(suite.load(manifest).masked for manifest in suite.versions))
