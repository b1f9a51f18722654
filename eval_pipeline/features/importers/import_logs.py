"""`import`: turns other tools' logs into a suite, with a version per scoring contract and a run per log."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from eval_pipeline.core.calls.meter import Meter
from eval_pipeline.core.common import git
from eval_pipeline.core.common.errors import EvalError, PlainError, UnfinishedError, some
from eval_pipeline.core.common.files import publish, shown
from eval_pipeline.core.common.hashing import hash_bytes
from eval_pipeline.core.common.text import as_list
from eval_pipeline.core.comparison.differences import dataset_changes
from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.contracts.spec import require_name
from eval_pipeline.core.graders.kinds.imported import hidden_judge, unknowns
from eval_pipeline.core.project.draft_edits import edits_drafts
from eval_pipeline.core.project.git_ignored import is_meant_for_git, refuse_copy
from eval_pipeline.core.project.project import Project, Suite, Where
from eval_pipeline.core.results.importers import ImportedLog, ImportedVersion, ImportResult, Skipped
from eval_pipeline.core.runs.draws import Draws
from eval_pipeline.core.runs.history import History
from eval_pipeline.core.runs.scoring import RunRecorder
from eval_pipeline.core.store.records import Draw, RunHead
from eval_pipeline.core.systems.kinds.recorded import RecordedSystem
from eval_pipeline.features.importers import detect, imported_suites, lm_eval_groups
from eval_pipeline.features.importers.compare_logs import scorer_changes
from eval_pipeline.features.importers.graders import Range, choose_metrics, infer_ranges, infer_weighting
from eval_pipeline.features.importers.imported_suites import Recording
from eval_pipeline.features.importers.log import Log, plain_name
from eval_pipeline.features.importers.log_as_run import CASES, LogRun
from eval_pipeline.features.importers.mapped_table import read_mapping


@edits_drafts
def import_logs(
    logs: str | Path | Sequence[str | Path],
    *,
    suite: str | None = None,
    metrics: Sequence[str] = (),
    ranges: Mapping[str, Range] | None = None,
    mapping: str | Path | None = None,
    by: str | None = None,
    project: Where = None,
) -> ImportResult:
    """Turn logs, or folders of them, into a suite per task. `PATH#NAME` picks one system or task.

    `metrics` keeps only these. `ranges` gives the lowest and highest score of those that do not run from 0 to 1.
    `mapping` is a YAML file that names the columns of any other export. Nothing is called.
    """
    if suite is not None:
        require_name(suite, "suite")
    project, ranges = Project.find(project), ranges or {}
    names = [logs] if isinstance(logs, str | Path) else list(logs)
    loaded, skipped = _read(names, mapping, as_list(metrics), ranges)
    unknown = unknowns(*(log.graders for log in loaded))
    result = ImportResult(
        suites=[], versions=[], rows=[], skipped=skipped, changed=False, unknown=unknown, notes=[], next_steps=[]
    )
    author = project.person(by, otherwise="import")
    # Every suite is checked before any is written.
    groups = _by_suite(loaded, suite)
    imports = [_SuiteImport(Suite(project, name), group, ranges, result) for name, group in groups.items()]
    for suite_import in imports:
        try:
            suite_import.run(author)
        except EvalError as error:
            if not result.changed:
                raise
            raise UnfinishedError(f"{error} The logs that came before it are imported.") from None
    return result


def _read(
    names: list[str | Path], mapping: str | Path | None, metrics: Sequence[str], ranges: Mapping[str, Range]
) -> tuple[list[Log], list[Skipped]]:
    columns = read_mapping(Path(mapping)) if mapping else None
    sources = [detect.find_logs(name, columns) for name in names]
    logs = [log for source in sources for log in source.logs]
    if len(names) > 1 and not any(detect.split_choice(name)[1] for name in names):  # a shell may list a group's files
        logs = lm_eval_groups.merge_groups(logs, whole=False)
    infer_weighting(logs)
    choose_metrics(logs, metrics, ranges)
    unscored = [
        Skipped(path=shown(log.path), reason=" ".join(["it has no scores to import.", *log.remarks]))
        for log in logs
        if not log.graders
    ]
    if len(unscored) == len(logs):
        why = f"{unscored[0].path}: {unscored[0].reason} " if unscored else ""
        raise EvalError(f"{why}Name the log of a scored run, or a folder of them.")
    skipped = (path for source in sources for path in source.skipped)
    others = [Skipped(path=shown(path), reason="not a log of results.") for path in skipped]
    return sorted((log for log in logs if log.graders), key=lambda log: log.time or ""), unscored + others


def _by_suite(logs: list[Log], suite: str | None) -> dict[str, list[Log]]:
    tasks = sorted({plain_name(log.task) for log in logs if log.task and log.system is not None})
    if suite and len(tasks) > 1:
        raise EvalError(
            f"The logs are of several tasks ({some(tasks)}), and a suite holds one. Leave out --suite for a suite per "
            "task, or pick one as PATH#TASK."
        )
    groups = defaultdict(list)
    for log in logs:
        groups[suite or plain_name(log.task or log.tool)].append(log)
    return groups


def _versions(suite: Suite) -> list[Contract]:
    """The suite's versions in the order that a log is matched against them: the active one, then newest first."""
    newest_first = suite.versions[::-1]
    return list(map(suite.load, sorted(newest_first, key=lambda manifest: manifest is not suite.active)))


class _SuiteImport:
    """The import of one suite's logs. Constructing it checks them, and `run` writes."""

    def __init__(self, suite: Suite, logs: list[Log], ranges: Mapping[str, Range], result: ImportResult) -> None:
        self._suite, self._result = suite, result
        if suite.is_holdout:
            raise PlainError(
                f"{suite.name} is a holdout, and imported outputs go into git. Use --suite NAME for another."
            )
        result.notes += infer_ranges(logs, ranges, _versions(suite))
        self._logs = list({log_run.key: log_run for log_run in map(LogRun, logs)}.values())
        for log_run in self._logs:
            log_run.isolate_hidden_judges()
            if erased := {erasure.case for erasure in suite.erasures}.intersection(log_run.cases.id.to_pylist()):
                raise PlainError(
                    f"{shown(log_run.log.path)} holds what was erased from {suite.name} ({some(sorted(erased))}), and "
                    "importing it would bring that back. Run the tool without those cases."
                )
        if unmatched := next((log_run for log_run in self._logs if not self._matching_version(log_run)), None):
            imported_suites.check_can_add_version(suite, unmatched)
        ignored = [] if is_meant_for_git(suite) else git.ignored(suite.project.root, [log.path for log in logs])
        self._private = {log_run for log_run in self._logs if log_run.log.path in ignored}
        for log_run in self._private if suite.versions else ():
            if not self._matching_version(log_run):
                refuse_copy(suite, shown(log_run.log.path), suite.folder / CASES)
        systems = {log_run: plain_name(log_run.log.system) for log_run in self._logs if log_run.log.system}
        self._system_names = {log_run: imported_suites.free_name(suite, name) for log_run, name in systems.items()}
        self._recordings = {log_run: imported_suites.recording_of(log_run) for log_run in self._system_names}

    def _matching_version(self, log_run: LogRun) -> Contract | None:
        return next(filter(log_run.fits, _versions(self._suite)), None)

    def run(self, author: str) -> None:
        project, name, result = self._suite.project, self._suite.name, self._result
        self._suite.store.create()
        with self._suite.store.files.holding(f"the import of {name}"):
            self._suite = Suite(project, name)
            before = {manifest.version for manifest in self._suite.versions}
            # A run that stopped early joins the version of one that finished, if there is one.
            for log_run in sorted(self._logs, key=lambda log_run: log_run.log.absent > 0):
                if not self._matching_version(log_run):
                    imported_suites.check_can_add_version(self._suite, log_run)
                    private = log_run in self._private or bool(self._private and not before)
                    imported_suites.add_version(self._suite, log_run, author, private=private)
                    self._suite, result.changed = Suite(project, name), True
            versions = {log_run: version for log_run in self._logs if (version := self._matching_version(log_run))}
            rows = self._record_runs(versions)
        used = {version.version for version in versions.values()}
        result.suites.append(name)
        numbers = [manifest.version for manifest in self._suite.versions if manifest.version in used]
        result.versions += [self._describe(number, number not in before) for number in numbers]
        result.rows += rows
        if ignored := sorted({shown(log_run.log.path) for log_run in self._private}):
            result.notes.append(
                f"Git ignores {some(ignored, 3)}, so it gets no cases or outputs from there, and other machines need "
                "the store. To commit them, import a copy that git does not ignore in its place."
            )
        active = self._suite.load(self._suite.active)
        trials = [log_run for log_run in versions if log_run.is_trial_of(active)]
        if full_runs := [row for log_run, row in zip(versions, rows, strict=True) if log_run not in trials]:
            result.next_steps += _next_steps(self._suite, full_runs)
        for log_run in trials:
            result.notes.append(
                f"{log_run.log.path.name} was limited to {len(log_run.cases):,} of the {len(active.cases):,} cases "
                f"of {active.name}. Run them all to gate it, or compare the logs with --shared."
            )
        hidden = sorted({name for run in self._logs for name, grader in run.graders.items() if hidden_judge(grader)})
        if hidden:
            result.notes.append(
                f"A log that does not show the model and prompt of its judge ({some(hidden)}) has a version to itself. "
                "Name both in the tool's settings, or import the other metrics alone with --metric."
            )

    def _record_runs(self, versions: dict[LogRun, Contract]) -> list[ImportedLog]:
        suite, rows = self._suite, []
        # An import is free, so a judge that the user added to the suite is not called.
        recorder = RunRecorder(History(suite), Meter(max_calls=0))
        runs = (run for run in recorder.history.runs if run.kind == "run")
        earlier = [(run, suite.store.get(Draw, suite.name, run.draw)) for run in runs]
        done = {(run.fingerprint, draw.definition.get("revision")): run for run, draw in earlier}
        for log_run, version in versions.items():
            run = done.get((version.manifest.fingerprint, log_run.key))
            summary, new = log_run.summary(), run is None and bool(self._recordings.get(log_run))
            if new:
                others = self._other_recordings(log_run, versions, earlier)
                run = self._save_run(recorder, log_run, version, others)
                self._result.changed = True
            elif run is None and summary.system:
                summary.notes.append("Nothing in it was answered, so it has no run.")
            summary.system = self._system_names.get(log_run)
            fields: dict[str, Any] = msgspec.structs.asdict(summary) | {"run": run.id if run else None, "new": new}
            rows.append(ImportedLog(**fields, suite=suite.name, version=version.version))
        return rows

    def _other_recordings(
        self, log_run: LogRun, versions: dict[LogRun, Contract], earlier: list[tuple[RunHead, Draw]]
    ) -> list[Recording]:
        """The same system's recordings for other versions: those of this import, and each earlier version's newest."""
        system = self._system_names[log_run], log_run.log.settings
        fingerprint = versions[log_run].manifest.fingerprint
        files = {
            run.fingerprint: self._suite.folder / draw.definition["file"]
            for run, draw in earlier
            if (run.system, draw.definition.get("settings", {})) == system and run.fingerprint != fingerprint
            if draw.definition.get("file", "").startswith(imported_suites.IMPORTED_FOLDER)
        }
        return [imported_suites.read_recording(path) for path in files.values() if path.exists()] + [
            lines
            for other, lines in self._recordings.items()
            if (self._system_names[other], other.log.settings) == system
            and versions[other].manifest.fingerprint != fingerprint
        ]

    def _save_run(self, recorder: RunRecorder, log_run: LogRun, version: Contract, others: list[Recording]) -> RunHead:
        suite, name, log = self._suite, self._system_names[log_run], log_run.log
        merged = imported_suites.merge_recordings(self._recordings[log_run], set(version.cases.id.to_pylist()), others)
        content = msgspec.json.Encoder(order="deterministic").encode_lines([merged[key] for key in sorted(merged)])
        measured: set[Any] = {name for line in merged.values() for name in line.measured}
        spec = RecordedSystem(
            file=f"{imported_suites.IMPORTED_FOLDER}{name}-{hash_bytes(content)[:10]}.jsonl",
            repeat="repeat",
            recorded_for=version.version,
            revision=log_run.key,
            settings=log.settings,
            measurements={name: f"measured.{name}" for name in sorted(measured)},
        )
        if log_run in self._private:
            git.ignore(suite.folder / spec.file)
        publish(suite.folder / spec.file, content)
        imported_suites.define_systems(suite, {name: spec})
        source = Draws(recorder.history).new(suite.systems.resolve(name, spec))
        # Saved here, since the checks before calls would ask for the keys of judges that are not going to be called.
        if not suite.store.has(Draw, suite.name, source.draw.id):
            if log.time:  # today's commit says nothing of the code that ran then
                draw = msgspec.structs.replace(source.draw, created_at=log.time, commit=None, dirty=None)
                source = replace(source, draw=draw)
            suite.store.save(source.draw)
        return recorder.score(version, source, "run").run

    def _describe(self, number: str, new: bool) -> ImportedVersion:
        version = self._suite.contract(f"{self._suite.name}@{number}")
        manifest, diff = version.manifest, self._suite.parent_diff(version)
        return ImportedVersion(
            suite=manifest.suite,
            version=number,
            fingerprint=manifest.fingerprint,
            change_class=manifest.change_class,
            cases=manifest.cases,
            ranges=version.ranges,
            units=version.units,
            changes=", ".join(dataset_changes(diff) + scorer_changes(diff)) if diff else "",
            new=new,
        )


def _next_steps(suite: Suite, rows: list[ImportedLog]) -> list[str]:
    """For the version of the newest log: make it active, name a baseline, and gate."""
    ran = [row for row in rows if row.run]
    if not ran:
        name = f"{suite.name}@{rows[-1].version}"
        return [f"eval-pipeline run {name} --system NAME    # once it is defined in {shown(suite.systems.path)}"]
    last = ran[-1]
    version, active = suite.contract(f"{suite.name}@{last.version}"), suite.active
    versions, steps = suite.versions[: suite.versions.index(version.manifest) + 1], []
    if active in versions[:-1]:
        has_anchor = any(run.system == last.system for run in History(suite).under(suite.load(active)))
        anchor = f" --anchor {last.run}" if has_anchor else ""
        steps += [f"bridge {suite.name}@{active.version} {version.name}{anchor}"]
        unapproved = (manifest for manifest in versions if manifest.digest not in suite.approved)
        steps += [f"approve {suite.name}@{manifest.version}" for manifest in unapproved]
        steps += [f"activate {version.name}"]
    complete = [row for row in ran if row.version == last.version and not any(total.unscored for total in row.totals)]
    if not suite.baselines and complete:
        steps.append(f'bless {complete[0].run} --reason "The run to beat"')
    if suite.baselines or (complete and complete[0] is not last):
        steps.append(f"gate {last.run}")
    return [f"eval-pipeline {step}" for step in steps]
