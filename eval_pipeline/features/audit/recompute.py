"""Recomputes a record's figures and a snapshot's hashes, for `verify`. Each check raises at the first difference."""

import math
from operator import attrgetter
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.core.calls.meter import Meter
from eval_pipeline.core.common import cells
from eval_pipeline.core.common.errors import EvalError, PlainError, counted
from eval_pipeline.core.common.files import shown
from eval_pipeline.core.comparison.bridge import bridge_rows, rank_changes
from eval_pipeline.core.comparison.contract_pair import ContractPair
from eval_pipeline.core.comparison.derived_grades import panels, with_derived
from eval_pipeline.core.comparison.scores import SliceScores
from eval_pipeline.core.contracts.case_files import FOLDER, is_content_of
from eval_pipeline.core.contracts.cases import ALL, Cases
from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.contracts.fingerprints import draft_manifest, graded_hashes
from eval_pipeline.core.contracts.snapshots import (
    CASES,
    MANIFEST,
    case_chunks,
    missing_from_store,
    require_file,
    snapshot_folder,
    was_edited,
    without_erased,
)
from eval_pipeline.core.graders.cached import GradingContext
from eval_pipeline.core.graders.grading import GradingSession
from eval_pipeline.core.project.decisions import Approval, Calibration, Decision, Erasure, Exposure, Release
from eval_pipeline.core.project.project import Suite
from eval_pipeline.core.results.releases import GateRow
from eval_pipeline.core.results.scoring import REPLY_COUNTS
from eval_pipeline.core.runs.attribution import anchor_scores
from eval_pipeline.core.runs.carried_run import baseline_run
from eval_pipeline.core.runs.history import History
from eval_pipeline.core.runs.loaded_run import BaselineRun, LoadedRun, ruler_drift
from eval_pipeline.core.runs.measurements import at_prices
from eval_pipeline.core.store.records import Bridge, Night, Run
from eval_pipeline.features.releases.abridge import ReleaseTables, whole_decision
from eval_pipeline.features.releases.gate_verdict import gate_draws

# Wording may differ between releases of this tool; figures and verdicts may not.
_GATE_FIELDS = (
    *("metric", "slice", "label", "verdict", "blocks", "margin", "budget", "minimum"),
    *("n", "baseline", "candidate", "restated_baseline", "delta", "lower", "upper", "improved", "regressed"),
)
_read_gate_fields = attrgetter(*_GATE_FIELDS)
_UNRECORDED = {"environment": 0.0}  # an effect that release 0.2.0 did not know, and that was never there
_TOLERANCE = {"rel_tol": 1e-9, "abs_tol": 1e-9}


def check_version(suite: Suite, decision: Decision) -> None:
    where = shown(suite.decisions.path(decision))
    contract = suite.by_digest(decision.digest, where)
    if not isinstance(decision, Approval | Calibration | Exposure | Erasure) and decision.digest not in suite.approved:
        raise PlainError(f"{where} rests on an approval of {contract.name}, which is gone. Restore it from git.")


def check_committed_run(committed: BaselineRun, where: str) -> None:
    suite, run = committed.suite, committed.whole().run
    read = attrgetter(*committed.estimates[0])
    estimates = [tuple(row.values()) for row in committed.estimates]
    if list(map(read, run.rows)) != estimates:  # the exact test is far quicker
        require_match(run.rows, committed.estimates, where)
    if suite.store.has(Run, suite.name, run.id):
        stored = at_prices(LoadedRun(suite, committed.contract, suite.store.get(Run, suite.name, run.id)), run.prices)
        if not all(
            np.array_equal(stored.scores(metric).low, committed.scores(metric).low)
            and np.array_equal(stored.scores(metric).high, committed.scores(metric).high)
            and stored.scores(metric).has_samples_of(committed.scores(metric), stored.chosen)
            for metric in committed.contract.metrics
        ) or _differs(run, msgspec.structs.replace(stored.run, problems=[], unstable=[])):
            raise PlainError(f"{where} and the store disagree about {run.id}.")


def _differs(first: object, second: object) -> bool:
    """Compare with a tolerance, since figures computed on another machine may differ in their last bits."""
    try:
        require_match(first, second, "")
        require_match(second, first, "")
    except EvalError:
        return True
    return False


def check_release(suite: Suite, release: Release) -> list[str]:
    """Check a release's copies, scores and verdict. Returns notes on the rows that cannot be recomputed."""
    where = shown(suite.decisions.path(release))
    check_version(suite, release)
    for copy in filter(None, (release.baseline, release.activation, *release.exceptions)):
        path = suite.decisions.path(copy)
        original = suite.decisions.read(path, type(copy))
        if original != copy and _differs(whole_decision(suite, original), whole_decision(suite, copy)):
            raise PlainError(f"{where} misquotes {path.name}.")
    tables = ReleaseTables(suite, release)
    candidate = tables.candidate
    check_committed_run(candidate, where)
    require_match(tables.categories, tables.derived_categories, where)
    release = msgspec.structs.replace(release, rows=tables.rows)
    waived = {waiver.slice for waiver in release.exceptions}
    if release.decision == "released" and (
        release.verdict == "not_comparable" or any(row.blocks and row.slice not in waived for row in release.rows)
    ):
        raise PlainError(f"{where} records a release that its gate and its exceptions do not allow.")
    if not (release.baseline and release.rows):
        require_match(release, {"verdict": "not_comparable"}, where)
        return []
    candidate.contract = suite.by_digest(release.digest)
    baseline = baseline_run(suite, release.baseline, candidate.contract)
    drift = ruler_drift(suite.diff(baseline.contract, candidate.contract), baseline, candidate)
    if baseline.run.fingerprint == candidate.run.fingerprint and not drift:
        verdict, rows = tables.gate_from_git
    else:
        history = History(suite, until=release.at)
        draws, _ = gate_draws(history, baseline, candidate, candidate.further, tables.exposures)
        verdict, rows = draws.verdict, draws.rows
    # Only a direct row follows from the record alone. The others need runs that this store may never have had.
    unverifiable = [
        place
        for place, (then, now) in enumerate(zip(release.rows, rows, strict=False))
        if (then.label != "direct" and now.label in ("bridged", "not_comparable") and not now.no_baseline)
        or (then.label == "not_comparable" and release.verdict == then.label != now.label)
    ]
    # Format 1 let unscored cases pass. Its figures are checked, and such a verdict is left as it was recorded.
    lenient = [
        place
        for place, (then, now) in enumerate(zip(release.rows, rows, strict=False))
        if release.format == 1 and now.unscored and not then.blocks and now.verdict == "inconclusive"
    ]
    if release.format == 1:  # it called a slice that fell a pass, so long as the slice did not block
        for then, now in zip(release.rows, rows, strict=False):
            if then.verdict == "pass" and not (now.blocks or now.unscored):
                now.verdict = "pass"
    same = list(map(_read_gate_fields, release.rows)) == list(map(_read_gate_fields, rows))
    if same and release.verdict == verdict and not (unverifiable or lenient):
        return []
    recomputed = _gate_figures(rows)
    for place in lenient:
        del recomputed[place]["verdict"], recomputed[place]["blocks"]
    for place in unverifiable:
        recomputed[place] = {}
    require_match({"rows": _gate_figures(release.rows)}, {"rows": recomputed}, where)
    if not (unverifiable or lenient):
        require_match({"verdict": release.verdict}, {"verdict": verdict}, where)
    notes = {
        "across two contracts that this store cannot recompute": unverifiable,
        "whose unscored cases would keep it from passing today": lenient,
    }
    return [f"{release.name} has {counted(len(places), 'row')} {what}." for what, places in notes.items() if places]


def _gate_figures(rows: list[GateRow]) -> list[dict[str, Any]]:
    return [dict(zip(_GATE_FIELDS, _read_gate_fields(row), strict=True)) for row in rows]


def check_run(suite: Suite, run: Run) -> None:
    loaded = LoadedRun(suite, suite.by_digest(run.digest), run)
    contract = loaded.contract
    require_match(run.metrics, list(contract.metrics), run.id)
    grades = with_derived(contract, loaded.grades)
    for name in contract.spec.metrics:
        if not np.array_equal(grades[name].score, loaded.grades[name].score, equal_nan=True):
            raise PlainError(f"{run.id} has other scores for '{name}' than its graders give. Restore its grades.")
    rows = SliceScores(contract, suite.store.chosen_cases(run, contract.cases)).rows(grades)
    unscored = max(row.grader_error + row.missing for row in rows if row.slice == ALL)
    for row, recorded in zip(rows, run.rows, strict=False):  # reply counts cannot be recomputed from scores
        for field in (*REPLY_COUNTS, "order_dependent"):
            setattr(row, field, getattr(recorded, field))
    about = {"version": contract.version, "fingerprint": contract.manifest.fingerprint}
    require_match(run, about | {"rows": rows, "unscored": unscored, "panels": panels(contract, grades)}, run.id)


def check_night(suite: Suite, night: Night) -> None:
    for row in night.result.rows:
        run = suite.store.get(Run, suite.name, row.run)
        totals = [total for total in run.rows if (total.metric, total.slice) == (row.metric, ALL)]
        require_match([row], totals, night.id)


def check_bridge(suite: Suite, bridge: Bridge) -> None:
    old, new = suite.by_digest(bridge.old_digest), suite.by_digest(bridge.new_digest)
    grading = GradingSession(GradingContext(suite.store, Meter(), dry=True, labels_until=bridge.created_at))
    diff, anchors, drift = suite.diff(old, new), [], dict[str, str]()
    for anchor in bridge.anchors:
        before, after = (
            LoadedRun(suite, contract, suite.store.get(Run, suite.name, run))
            for contract, run in ((old, anchor.old_run), (new, anchor.new_run))
        )
        anchors.append(anchor_scores(grading, anchor.name, before, after))
        drift |= ruler_drift(diff, before, after)
    contracts, ranks = ContractPair(diff, drift), []
    recorded = {(row["metric"], row["slice"], row["anchor"]): row for row in bridge.result["rows"]}
    for metric in new.metrics:
        by_anchor = [bridge_rows(contracts, metric, anchor) for anchor in anchors]
        for row in (row for rows in by_anchor for row in rows):
            then, recomputed = recorded.get((row.metric, row.slice, row.anchor), {}), msgspec.to_builtins(row)
            # The grades that only attribution needs may have been in the store then and not now, or the reverse.
            skipped = set[str]()
            if row.unattributed_reason or then.get("unattributed_reason"):
                skipped |= {"effects", "interaction", "effect_intervals", "unattributed_reason"}
            if bridge.format == 1 and diff.weights_changed(diff.slice_cores[row.slice]):  # it left the weights out
                skipped |= {"shift", "lower", "upper", "finding"}
            if "new_bounds" not in then:  # an earlier release wrote it, and ranked without them
                row.old_bounds = row.new_bounds = recomputed["old_bounds"] = recomputed["new_bounds"] = None
            require_match(then, {name: value for name, value in recomputed.items() if name not in skipped}, bridge.id)
        ranks += rank_changes(contracts, metric, by_anchor)
    require_match(bridge.result, {"rank_changes": ranks}, bridge.id)


def require_match(recorded: Any, computed: Any, where: str) -> None:
    """Raise unless the record has everything in `computed`, with floats compared to within rounding."""
    if recorded == computed:
        return
    pending = [("", msgspec.to_builtins(recorded), msgspec.to_builtins(computed))]
    while pending:
        path, then, now = pending.pop()
        if then == now:
            continue
        if isinstance(then, dict) and isinstance(now, dict):
            if now.items() <= then.items():
                continue
            pending += [(f"{path}.{key}", then.get(key, _UNRECORDED.get(key)), value) for key, value in now.items()]
        elif isinstance(then, list | tuple) and isinstance(now, list | tuple) and len(then) == len(now):
            pending += [(f"{path}[{index}]", *pair) for index, pair in enumerate(zip(then, now, strict=True))]
        elif not (isinstance(then, int | float) and isinstance(now, float) and math.isclose(then, now, **_TOLERANCE)):
            raise PlainError(
                f"{where} records {str(then)[:60]} at {path.lstrip('.')}, and its grades give {str(now)[:60]}."
            )


def check_snapshot(folder: Path, snapshot: Contract) -> None:
    """Check what loading does not: that no file was added, and that the manifest's hashes match the cases."""
    manifest, path = snapshot.manifest, snapshot_folder(folder, snapshot.version)
    in_folder = {} if manifest.case_files_in_store else {f"{FOLDER}/{key}": key for key in snapshot.file_sizes}
    for file in sorted(path.rglob("*")):
        name = file.relative_to(path).as_posix()
        ignored = file.name.startswith(".") or "__pycache__" in file.parts
        if file.is_file() and not ignored and name not in (MANIFEST, *manifest.files) and name not in in_folder:
            raise PlainError(f"{shown(file)} was added to a frozen snapshot. Remove it.")
    if snapshot.masked:
        return
    for name, key in in_folder.items():
        if not is_content_of(key, require_file(path / name).read_bytes()):
            raise was_edited(path / name)
    written = Cases.from_jsonl(case_chunks(path / CASES)) if CASES in manifest.files else snapshot.cases
    cases = without_erased(written, snapshot.tombstones)
    if not written.input.equals(cases.input):
        raise PlainError(f"{shown(path / CASES)} holds a case that was erased. Run `eval-pipeline erase` on it again.")
    hashes, components = graded_hashes(snapshot.spec, cases), manifest.components
    if tombstones := [snapshot.tombstones.get(case) for case in cases.id.filter(cases.erased).to_pylist()]:
        rows = [[tomb.reference, *tomb.read] if tomb else [""] * len(hashes) for tomb in tombstones]
        pairs = zip(hashes, zip(*rows, strict=True), strict=True)
        hashes = [pc.replace_with_mask(column, pa.array(cases.erased), cells.texts(saved)) for column, saved in pairs]
    recomputed = draft_manifest(manifest.suite, snapshot.spec, cases, manifest.graders, components, hashes)
    if tombstones:  # this hash needs the erased text, so the erasure's hash of the file is checked instead
        recomputed.components["metadata"] = components["metadata"]
    recorded = manifest.fingerprint, components, manifest.slices
    if (recomputed.fingerprint, recomputed.components, recomputed.slices) != recorded:
        raise was_edited(path / MANIFEST) if CASES in manifest.files else missing_from_store(manifest, CASES)
    if not cases.to_table().equals(snapshot.cases.to_table()):
        folder_name = f"cases/{manifest.suite}/{manifest.files[CASES][:32]}"
        raise PlainError(f"The store's copy of the cases of {snapshot.name} is wrong. Delete its folder {folder_name}.")
