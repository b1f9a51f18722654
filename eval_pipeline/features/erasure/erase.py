"""`erase`: one case's text leaves the draft, the store and every snapshot, which a tombstone keeps verifiable."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.core.common import cells
from eval_pipeline.core.common.errors import EvalError, PlainError, some
from eval_pipeline.core.common.files import publish, read_normalized, shown
from eval_pipeline.core.common.hashing import hash_bytes, hash_each
from eval_pipeline.core.common.text import argument
from eval_pipeline.core.contracts.calibration_sets import Item, file_of, load_items
from eval_pipeline.core.contracts.case_files import LISTING, dump_listing, load_listing
from eval_pipeline.core.contracts.cases import Cases
from eval_pipeline.core.contracts.changelog import changelog_without
from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.contracts.fingerprints import graded_hashes
from eval_pipeline.core.contracts.provenance import Provenance
from eval_pipeline.core.contracts.snapshots import CASES, CHANGELOG, cases_in_git, snapshot_folder, without_erased
from eval_pipeline.core.contracts.tombstones import Tombstone, erased
from eval_pipeline.core.graders.kinds.recorded import recorded_graders
from eval_pipeline.core.project.case_removal import Removal, header_of
from eval_pipeline.core.project.committed_outputs import without_case
from eval_pipeline.core.project.decisions import Erasure
from eval_pipeline.core.project.draft_edits import edits_drafts, locking_drafts
from eval_pipeline.core.project.moved_files import copies_among
from eval_pipeline.core.project.pending_reasons import with_reasons, without_reasons
from eval_pipeline.core.project.project import Project, Suite, Where
from eval_pipeline.core.results.erasure import EraseResult
from eval_pipeline.core.store.erasing import Eraser, ids_with_text, stored_texts
from eval_pipeline.core.store.records import Night
from eval_pipeline.core.tables.edit_rows import rewrite
from eval_pipeline.features.bundles.export import store_night
from eval_pipeline.features.erasure.case_files import FileErasure
from eval_pipeline.features.erasure.remaining_text import (
    EraseLog,
    erase_logs,
    files_with_text,
    search_for_case,
    searched_files,
)
from eval_pipeline.features.pool.candidates import forget
from eval_pipeline.features.releases.baselines import Consent, require_consent

_GIT_NOTE = (
    "Git history still holds every version of these files that was committed. It needs its own rewrite (with git "
    "filter-repo, say), and then a fresh clone for everyone."
)
_COPIES_NOTE = (
    "Exported bundles, reports, sheets and backups are not touched. Run this on every other machine with a store of "
    "its own."
)
SnapshotEdit = tuple[Tombstone | None, dict[str, bytes]]  # the tombstone, and each changed file's new content


@edits_drafts
def erase(
    suite: str, case: str, *, reason: str, by: str | None = None, yes: Consent = False, project: Where = None
) -> EraseResult:
    """Remove a case's input, reference, metadata, outputs and reasons for good. Its hashes and scores stay.

    A case that `retire` or `split` took to another suite goes from there too.
    """
    target = Project.find(project).suite(suite)
    if "@" in suite or not reason.strip():
        command = f'eval-pipeline erase {target.name} ID --reason "…"'
        raise PlainError(f"A case is erased from every version, for a reason. Write: {command}")
    project = target.project
    person, named, all_cases = project.person(by), _SuiteErasure(target, case), _all_cases(project)
    log = EraseLog(suite=target.name, case=case, reason=reason.strip(), by=person)
    earlier = next((old for old in erase_logs(project) if (old.suite, old.case) == (target.name, case)), None)
    if not (earlier or named.tombstones or named.draft_edits or ids_with_text(target.store, target.name, [case])):
        elsewhere = dict.fromkeys(name for name, cases in all_cases if _has(cases, case))
        remedy = f"{some(list(elsewhere))} has one." if elsewhere else "Check the id."
        raise PlainError(f"No version or draft of {target.name} has a case '{case}'. {remedy}")
    same_input = _same_input_cases(all_cases, named)
    plans = [named, *(_SuiteErasure(project.suite(name), case) for name, other_id in same_input if other_id == case)]
    names = [plan.suite.name for plan in plans]
    require_consent(yes, f"Erasing {case} from {' and '.join(names)} cannot be undone.")

    inputs = [value for plan in plans for value in plan.inputs]
    answers = [value for plan in plans for value in plan.answers]
    search = search_for_case(inputs, answers, (column for plan in plans for column in plan.texts_of_others()))
    searched, files = searched_files(project), FileErasure(project, [plan.suite for plan in plans], case)
    holders = [*files_with_text(search, searched), *copies_among(searched, files.unique)]
    log.add_holders(project, [*holders, *(earlier.unchanged(project) if earlier else ())])
    log.save(project)
    for plan in reversed(plans):  # the named suite leads to the others, so a second try needs it
        plan.apply(person, reason.strip(), files)
    originals = files.remove_originals()
    records = (path for plan in plans for path in plan.suite.decisions.paths(Erasure))  # a reason may quote the case
    remaining = sorted({*log.unchanged(project), *files_with_text(search, {*holders, *records})})
    log.finished, log.holders = True, {}
    log.add_holders(project, remaining)
    log.save(project)
    notes = [_COPIES_NOTE] if all(plan.suite.is_holdout for plan in plans) else [_GIT_NOTE, _COPIES_NOTE]
    notes += [*files.notes(), *(note for plan in plans for note in plan.notes())]
    notes += [
        f"The case {other_id} of {name} has the same input. If it is the same case: eval-pipeline erase {name} "
        f'{argument(other_id)} --reason "…"'
        for name, other_id in same_input
        if other_id != case
    ]
    notes += [
        f"The holdout {name} has a case with this id, and cannot be read from here. If it is the same case, someone "
        "with access must erase it there."
        for name in _unreadable_holdouts(project, case)
    ]
    return EraseResult(
        suite=target.name,
        case=case,
        versions=[snapshot.version for snapshot in named.snapshots if snapshot.manifest.digest in named.tombstones],
        other_suites=names[1:],
        changed=list(map(shown, [*(path for plan in plans for path in plan.changed), *originals])),
        stored_files=sum(plan.stored_files for plan in plans),
        path=named.record_path,
        remaining=list(map(shown, remaining)),
        notes=notes,
    )


def finish_erasures(project: Project) -> Iterator[EraseResult]:
    """Finish each erasure that was confirmed in this checkout, and then cut short."""
    if all(log.finished for log in erase_logs(project)):
        return
    with locking_drafts(project):  # it may be under way
        for log in erase_logs(project):
            if not log.finished and log.suite in project.suite_names():
                yield erase(log.suite, log.case, reason=log.reason, by=log.by, yes=True, project=project)


def still_stored(suite: Suite) -> list[str]:
    """The erased cases that this store still holds. An id that a new case has been given since does not count."""
    latest = suite.load(suite.versions[-1])
    reused = set(latest.cases.id.filter(~latest.cases.erased).to_pylist())
    erased = [erasure.case for erasure in suite.erasures if erasure.case not in reused]
    return ids_with_text(suite.store, suite.name, erased)


def _has(cases: Cases, case: str) -> bool:
    return bool(pc.any(pc.equal(cases.id, case)).as_py())


def _as_in_git(suite: Suite, snapshot: Contract) -> Contract:
    """An erasure on another branch has changed the store's copy of the cases, and a tombstone needs the frozen text."""
    if CASES not in snapshot.manifest.files or not snapshot.cases.erased.any():
        return snapshot
    cases = without_erased(cases_in_git(suite.folder, snapshot.manifest) or snapshot.cases, snapshot.tombstones)
    return replace(snapshot, load_cases=lambda: cases)


def _all_cases(project: Project) -> list[tuple[str, Cases]]:
    """The cases of each version and draft that can be read. The last search through the files covers the rest."""
    all_cases = []
    for name in project.suite_names():
        with suppress(EvalError):
            suite = project.suite(name)
            for manifest in suite.versions:
                all_cases.append((name, suite.load(manifest).cases))
            all_cases.append((name, suite.draft_cases()))
    return all_cases


def _unreadable_holdouts(project: Project, case: str) -> list[str]:
    has_case = {}
    for name in project.suite_names():
        with suppress(EvalError):
            suite = project.suite(name)
            if not any(erasure.case == case for erasure in suite.erasures):
                versions = map(suite.load, suite.versions)
                has_case[name] = any(version.masked and _has(version.cases, case) for version in versions)
    return [name for name, has in has_case.items() if has]


def _same_input_cases(all_cases: list[tuple[str, Cases]], plan: "_SuiteErasure") -> list[tuple[str, str]]:
    """The suite and id of each other case with this input. One under this id may be half erased already."""
    matches: dict[tuple[str, str], None] = {}
    for name, cases in all_cases:
        same = cells.is_in(cases.input_hash, plan.hashes)
        for case in cases.id.filter(same & (~cases.erased | cells.mask(pc.equal(cases.id, plan.case)))).to_pylist():
            matches[name, case] = None
    return [match for match in matches if match != (plan.suite.name, plan.case)]


class _SuiteErasure:
    """The erasure of a case from one suite. Every edit is worked out before anything is written."""

    def __init__(self, suite: Suite, case: str) -> None:
        self.suite, self.case = suite, case
        readable = (suite.require_readable(suite.load(manifest)) for manifest in suite.versions)
        self.snapshots = [_as_in_git(suite, snapshot) for snapshot in readable]
        self.changed: list[Path] = []
        self.stored_files = 0
        self.record_path: str | None = None
        removal = Removal(suite, [case])
        removal.from_cases()
        frozen = [snapshot for snapshot in self.snapshots if _has(snapshot.cases, case)]
        self.inputs = [*removal.inputs, *(given for old in frozen for given in self._cells_in(old, "input"))]
        self.hashes: list[str] = hash_each(cells.encode(self.inputs)).to_pylist()
        self.hashes += [old.cases.input_hash.filter(pc.equal(old.cases.id, case))[0].as_py() for old in frozen]
        self.other_inputs = [removal.other_inputs, *map(self._inputs_of_others, self.snapshots[-1:])]
        texts = self._unique_inputs(self.other_inputs)
        self._find_answers(removal, frozen)
        for source, table, rows in removal.joined(texts):
            if output := table.find(source.output):
                self.answers += cells.decode(table.columns[output].filter(rows))
                self._other_answers.append(table.columns[output].filter(~rows))
            removal.drop(table, rows, header_of(source), source.encoding)
        removal.from_earlier_copies(texts)
        self.draft_edits = removal.contents()
        plans = {old.manifest.digest: self._plan(old) for old in self.snapshots}
        self._files = {digest: files for digest, (_, files) in plans.items()}
        self.tombstones = {digest: tombstone for digest, (tombstone, _) in plans.items() if tombstone}

    def _find_answers(self, removal: Removal, frozen: list[Contract]) -> None:
        """The case's references and outputs, and the references of the others."""
        outputs = stored_texts(self.suite.store, self.suite.name, [self.case], of_these=True)
        self.answers = [*removal.references, *(output for column in outputs for output in cells.decode(column))]
        self.answers += [reference for old in frozen for reference in self._cells_in(old, "reference")]
        self._other_answers = [removal.other_references]
        self._committed_outputs, own, others = without_case(self.suite, self.case)
        self.answers += [output for column in own for output in cells.decode(column)]
        self._other_answers += others
        self._other_answers += [s.cases.reference.filter(pc.not_equal(s.cases.id, self.case)) for s in self.snapshots]

    def texts_of_others(self) -> Iterator[pa.Array]:
        yield from (*self.other_inputs, *self._other_answers)
        yield from stored_texts(self.suite.store, self.suite.name, [self.case], of_these=False)

    def _cells_in(self, snapshot: Contract, column: str) -> list[Any]:
        """The case's values in a column. Loading hides them once an erasure is recorded, so read the files."""
        manifest = snapshot.manifest
        copies: list[Cases | None] = [snapshot.cases]
        if self.case in snapshot.tombstones:
            copies = [self.suite.store.snapshot_parts(self.suite.name).cases((manifest.files | manifest.stored)[CASES])]
            copies += [cases_in_git(self.suite.folder, manifest)] if CASES in manifest.files else []
        rows = ((copy, cells.mask(pc.equal(copy.id, self.case)) & ~copy.erased) for copy in copies if copy is not None)
        return [value for cases, is_case in rows for value in cells.decode(getattr(cases, column).filter(is_case))]

    def _inputs_of_others(self, snapshot: Contract) -> pa.Array:
        return snapshot.cases.input.filter(pc.not_equal(snapshot.cases.id, self.case))

    def _unique_inputs(self, others: list[pa.Array]) -> set[str]:
        """The case's inputs that no other case has, by which rows of outputs and verdicts are removed."""
        own, theirs = cells.stripped_text(cells.encode(self.inputs)), cells.stripped_text(cells.concat(others))
        return set(own.to_pylist()) - set(theirs.filter(pc.is_in(theirs, own)).to_pylist())

    def _plan(self, snapshot: Contract) -> SnapshotEdit:
        changelog = read_normalized(snapshot_folder(self.suite.folder, snapshot.version) / CHANGELOG)
        return _without_case(snapshot, self.case, self._unique_inputs([self._inputs_of_others(snapshot)]), changelog)

    def apply(self, person: str, reason: str, files: FileErasure) -> None:
        """Write the edits. Text by which other rows are found goes last, so that a retry finds them all."""
        suite, eraser = self.suite, Eraser(self.suite.store, self.suite.name, [self.case])
        suite.store.create()
        with suite.store.files.holding(suite.name):
            self._record(person, reason)  # first: it lets each file load both as it was and as it will be
            eraser.run()
            self.changed += files.remove_copies(suite)
            forgotten = not suite.is_holdout and forget(suite, [self.case], self.hashes)
            if self.snapshots and _has(self.snapshots[-1].cases, self.case):
                self.draft_edits |= with_reasons(suite.folder, {self.case: "erased"}, replace=True)
            else:
                self.draft_edits |= without_reasons(suite.folder, [self.case])
            for path, content in self._committed_outputs.items():
                publish(path, content)
                self.changed.append(path)
            self._rewrite_snapshots(cases=False)
            for path, content in self.draft_edits.items():
                if not path.exists() or path.read_bytes() != content:
                    rewrite(path, content)
                    self.changed.append(path)
            self._rewrite_snapshots(cases=True)
            eraser.cases()
            _rebuild_bundles(suite.project.suite(suite.name))
        self.stored_files = eraser.changed + bool(forgotten)

    def _record(self, person: str, reason: str) -> None:
        """A second try needs no new record, unless it gives a file content that no erasure has cited."""
        suite, earlier = self.suite, [old for old in self.suite.erasures if old.case == self.case]
        if any(not _is_cited(old, self.case, self.tombstones.get(old.manifest.digest)) for old in self.snapshots):
            cited = suite.decision_fields(self.snapshots[-1], person)
            erasure = Erasure(**cited, case=self.case, reason=reason, tombstones=self.tombstones)
            earlier = [suite.decisions.record(erasure)]
        self.record_path = shown(suite.decisions.path(earlier[-1])) if earlier else None

    def _rewrite_snapshots(self, *, cases: bool) -> None:
        for snapshot in self.snapshots:
            for name, content in self._files[snapshot.manifest.digest].items():
                if (name == CASES) != cases:
                    continue
                if name in snapshot.manifest.stored:
                    self.suite.store.snapshot_parts(self.suite.name).put_source(snapshot.manifest.stored[name], content)
                elif read_normalized(path := snapshot_folder(self.suite.folder, snapshot.version) / name) != content:
                    publish(path, content)
                    self.changed.append(path)

    def notes(self) -> list[str]:
        name, notes = self.suite.name, []
        if derived := self._derived():
            notes.append(f"Derived from it, and perhaps quoting it: {some(derived)}. Erase each that does.")
        if self.snapshots and _has(self.snapshots[-1].cases, self.case):
            notes.append(
                f'New runs need a version without it: eval-pipeline freeze {name} --class correction --reason "…"'
            )
        return notes

    def _derived(self) -> list[str]:
        ids: dict[str, None] = {}
        for snapshot in self.snapshots:
            cases, rules = snapshot.cases, snapshot.spec.provenance or Provenance()
            if (parents := rules.read(cases.metadata, "parent").get("parent")) is not None:
                ids |= dict.fromkeys(cases.id.filter(pc.equal(parents, self.case)).to_pylist())
        return list(ids)


def _rebuild_bundles(suite: Suite) -> None:
    """Write each night's bundle again, since it holds the snapshots. A holdout's has no text."""
    files, nights = suite.store.files, {night.result.bundle: night for night in suite.store.all(Night, suite.name)}
    for name in () if suite.is_holdout else [entry.name for entry in files.entries(f"bundles/{suite.name}")]:
        if name in nights:
            store_night(suite, name, {row.run for row in nights[name].result.rows})
        else:  # a killed night left it
            files.delete(name)


def _is_cited(snapshot: Contract, case: str, tombstone: Tombstone | None) -> bool:
    """Whether the erasures on record already allow for all that this tombstone does."""
    if tombstone is None:
        return True
    known = {file for other in snapshot.tombstones.values() for file in other.files.items()}
    return case in snapshot.tombstones and known >= tombstone.files.items()


def _without_case(snapshot: Contract, case: str, inputs: set[str], changelog: bytes) -> SnapshotEdit:
    """The new content of each file that holds the case. `inputs` has its input in every version, as text."""
    files: dict[str, bytes] = {}
    for metric, grader in recorded_graders(snapshot.spec).items():
        path, keys = snapshot.manifest.graders[metric].files[0], inputs if grader.input else {case}
        lines = snapshot.sources[path].splitlines(keepends=True)
        files[path] = b"".join(line for line in lines if msgspec.json.decode(line)[0] not in keys)
    for path in map(file_of, snapshot.spec.calibration):
        # In the same order, which the recorded scores follow.
        items = [_blank(item) if item.id == case else item for item in load_items(snapshot.sources[path])]
        files[path] = "".join(cells.encode_value(msgspec.to_builtins(item)) + "\n" for item in items).encode()
    if LISTING in snapshot.sources:
        files[LISTING] = dump_listing(file for file in load_listing(snapshot.sources[LISTING]) if file.id != case)
    files = {snapshot.manifest.sources[path]: new for path, new in files.items() if new != snapshot.sources[path]}
    if (new := changelog_without(changelog, [case])) != changelog:
        files[CHANGELOG] = new
    (place,) = cells.positions(cells.texts([case]), snapshot.cases.id)
    if place >= 0 and CASES in snapshot.manifest.files:
        files[CASES] = b"".join(erased(snapshot.cases, {case: None}).to_jsonl())
    if place < 0 and not files:
        return snapshot.tombstones.get(case), {}
    earlier = snapshot.tombstones.get(case)
    file_hashes = (earlier.files if earlier else {}) | {name: hash_bytes(new) for name, new in files.items()}
    tombstone = Tombstone("", "", [], file_hashes)
    if earlier:
        tombstone.input, tombstone.reference, tombstone.read = earlier.input, earlier.reference, earlier.read
    elif place >= 0:
        only_case = Cases.from_table(snapshot.cases.to_table().slice(place, 1))
        tombstone.input = only_case.input_hash[0].as_py()
        tombstone.reference, *tombstone.read = (column[0].as_py() for column in graded_hashes(snapshot.spec, only_case))
    return tombstone, files


def _blank(item: Item) -> Item:
    labels = [msgspec.structs.replace(label, reason="") for label in item.labels]
    return Item(id=item.id, input=None if item.input is None else "erased", output=None, labels=labels)
