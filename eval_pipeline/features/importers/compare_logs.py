"""`compare` on two logs of another tool, which needs no repository, and the wording of what differs between logs."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from msgspec.structs import replace

from eval_pipeline.core.common import cells
from eval_pipeline.core.common.errors import EvalError, counted, some
from eval_pipeline.core.common.files import shown
from eval_pipeline.core.common.hashing import hash_value
from eval_pipeline.core.common.settings import stated
from eval_pipeline.core.common.text import as_list
from eval_pipeline.core.comparison.compare import Comparison, Explained, listed_flips
from eval_pipeline.core.comparison.contract_pair import ContractPair
from eval_pipeline.core.comparison.differences import dataset_changes, system_changes
from eval_pipeline.core.comparison.same_outputs import MOVED, moved_ruler
from eval_pipeline.core.contracts.cases import Cases
from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.contracts.diff import Diff
from eval_pipeline.core.graders.kinds.imported import Imported, hidden_judge, unknowns
from eval_pipeline.core.results.case_scores import Indices, slots_of
from eval_pipeline.core.results.scoring import CompareResult, CompareRow, Differs, Side
from eval_pipeline.features.importers import detect
from eval_pipeline.features.importers.graders import Range, choose_metrics, infer_ranges, infer_weighting
from eval_pipeline.features.importers.log import Log
from eval_pipeline.features.importers.log_as_run import LogRun
from eval_pipeline.features.importers.mapped_table import read_mapping


def compare_logs(
    baseline: str | Path,
    candidate: str | Path | None,
    max_flips: int,
    only_shared: bool,
    metrics: Sequence[str],
    ranges: Mapping[str, Range],
    mapping: str | Path | None,
) -> CompareResult:
    logs = _two_logs(baseline, candidate, mapping)
    choose_metrics(logs, as_list(metrics), ranges)
    for log in logs:
        if log.system is None or not log.graders:
            why = "".join(f" {remark}" for remark in log.remarks)
            raise EvalError(f"{shown(log.path)} has no scores to compare.{why} Name the log of a scored run.")
    infer_weighting(logs)
    notes = infer_ranges(logs, ranges)
    old, new = map(LogRun, logs)
    shared = new.shared_with(old.cases)
    if only_shared and not len(shared):
        raise EvalError("The logs share no case with the same input and reference. Run both systems on the same cases.")
    diff = Diff(*_contracts(old, new, shared if only_shared else None))
    if only_shared:
        counts = " and ".join(f"{len(side.contract.cases):,}" for side in (old, new))
        notes.append(f"This covers only the {counted(len(shared), 'shared case')}, of {counts} in the logs.")
    contracts = ContractPair(diff, _hidden_judges(diff))
    comparisons = [_comparison(contracts, metric, old, new) for metric in new.graders]

    def outputs(_: Comparison, places: Indices) -> tuple[Explained, Explained]:
        earlier = cells.positions(diff.new.cases.id.take(places), diff.old.cases.id)
        before, after = _outputs(old, diff.old.cases, earlier), _outputs(new, diff.new.cases, places)
        # A log's reasons are not read.
        return [(output, None) for output in before], [(output, None) for output in after]

    flips, flip_count = listed_flips(comparisons, max_flips, outputs)
    unknown = unknowns(old.graders, new.graders)
    others = _differing(old.log.context, new.log.context)
    if changed := int(diff.metadata_changed.sum()):
        others.insert(0, f"the metadata of {counted(changed, 'case')}")
    if others:
        unknown.append(f"Whether these differences reach a scorer: {some(others)}.")
    names = [log.system or "" for log in logs]
    system = system_changes(names[0], _setting_hashes(old.log.settings), names[1], _setting_hashes(new.log.settings))
    rescored = [f"'{comparison.metric}': {MOVED}" for comparison in comparisons if comparison.moved_ruler]
    differs = [
        Differs(what="dataset", detail=", ".join(dataset_changes(diff))),
        Differs(what="grader", detail=", ".join(scorer_changes(diff) + rescored)),
        Differs(what="system", detail=system or (f"from {names[0]} to {names[1]}" if names[0] != names[1] else "")),
    ]
    return CompareResult(
        suite=new.log.task or new.log.tool,
        baseline=_side(old, diff.old),
        candidate=_side(new, diff.new),
        differs=[entry for entry in differs if entry.detail],
        rows=[_row(comparison, row, len(shared)) for comparison in comparisons for row in comparison.rows],
        flips=flips,
        flip_count=flip_count,
        lower_is_better=[name for name, grader in new.graders.items() if grader.better == "lower"],
        ranges=diff.new.ranges,
        units=diff.new.units,
        unknown=unknown,
        logs=[old.summary(), new.summary()],
        shared=len(shared),
        notes=notes,
    )


def _two_logs(baseline: str | Path, candidate: str | Path | None, mapping: str | Path | None) -> list[Log]:
    columns = read_mapping(Path(mapping)) if mapping else None
    logs = detect.find_logs(baseline, columns).logs
    if candidate is None or str(candidate) == str(baseline):
        if len(logs) == 2:
            return sorted(logs, key=lambda log: log.time or "")
        if candidate is None and len(logs) == 1:
            raise EvalError(f"{baseline} holds one run. Name a second log, the candidate's.")
    first, candidate = detect.single_log(baseline, logs), candidate or baseline
    return [first, detect.single_log(candidate, detect.find_logs(candidate, columns).logs)]


def _contracts(old: LogRun, new: LogRun, shared: Indices | None) -> tuple[Contract, Contract]:
    if shared is not None:
        places = cells.positions(new.cases.id.take(shared), old.cases.id)
        return old.contract_of(old.cases.take(places)), new.contract_of(new.cases.take(shared))
    # A run that stopped early was meant to have the other's cases, if it has as many and none besides.
    if old.log.absent and not new.log.absent and old.has_cases_of(new.contract):
        return old.contract_of(new.cases), new.contract
    if new.log.absent and not old.log.absent and new.has_cases_of(old.contract):
        return old.contract, new.contract_of(old.cases)
    return old.contract, new.contract


def _hidden_judges(diff: Diff) -> dict[str, str]:
    graders = diff.old.spec.graders, diff.new.spec.graders
    hidden = {new: hidden_judge(graders[1][new]) or hidden_judge(graders[0][old]) for new, old in diff.metrics.items()}
    return {metric: f"the logs show a judge, but not its {parts}" for metric, parts in hidden.items() if parts}


def _never_attribute() -> NoReturn:
    raise AssertionError("a log is never scored again")


def _comparison(contracts: ContractPair, metric: str, old: LogRun, new: LogRun) -> Comparison:
    earlier = contracts.diff.metrics.get(metric)
    return Comparison(
        contracts=contracts,
        metric=metric,
        baseline=old.scores(earlier, contracts.old.cases) if earlier else None,
        candidate=new.scores(metric, contracts.new.cases),
        restated=None,
        mixed_scores=_never_attribute,
        anchors=dict,
        unfit="two logs have no anchors",
        command="",
        moved_ruler=moved_ruler(
            contracts.diff, metric, old.answers(earlier, contracts.old.cases), new.answers(metric, contracts.new.cases)
        )
        if earlier and metric not in contracts.drift
        else None,
    )


def _row(comparison: Comparison, row: CompareRow, shared: int) -> CompareRow:
    """Reword a refusal so that its remedy is in the other tool, since a log cannot be scored again here."""
    contracts, metric = comparison.contracts, comparison.metric
    if row.label == "direct":
        return row
    if comparison.moved_ruler:
        return replace(row, reason=f"{row.reason}. Score both runs with the same scorer.")
    if metric not in contracts.diff.metrics:
        return replace(row, reason="only the candidate's log has this metric. Choose the others with --metric")
    sizes = len(contracts.old.cases), len(contracts.new.cases)
    remedies = []
    if shared < max(sizes):
        remedy = "compare those alone with --shared, or run" if shared else "run"
        remedies.append(
            f"The logs share {counted(shared, 'case')} of {sizes[0]:,} and {sizes[1]:,}: {remedy} both systems on the "
            "same cases and references"
        )
    if metric in contracts.drift:
        remedies.append("Name the judge's model and prompt in the tool's settings, and score both runs again")
    elif contracts.grader_changed(metric):
        remedies.append("Score both runs with the same scorer")
    if contracts.diff.component_changed("runner"):
        remedies.append("Run both with the same number of repeats")
    if contracts.old.spec.weights != contracts.new.spec.weights:
        remedies.append("Run both with the same `weight_by_size`")
    reason = (contracts.changes(metric)[0] or "").replace("the runner settings changed", "the repeats differ")
    return replace(row, reason=". ".join([reason, *remedies]) + ".")


def _side(log_run: LogRun, contract: Contract) -> Side:
    log = log_run.log
    return Side(run=shown(log.path), version="log", digest=contract.manifest.fingerprint, system=log.system or "")


def _outputs(log_run: LogRun, cases: Cases, places: Indices) -> list[Any]:
    repeats = log_run.log.repeats
    rows = log_run.slots(cases)[slots_of(places, repeats)]
    outputs_by_case = [[log_run.samples[row].output for row in case] for case in np.reshape(rows, (-1, repeats))]
    return [outputs[0] for outputs in outputs_by_case] if repeats == 1 else outputs_by_case


def _setting_hashes(settings: dict[str, Any]) -> dict[str, str]:
    """A hash for each setting, and for each of those one level further down."""
    parts: dict[str, str] = {}
    for name, value in settings.items():
        inner = {f"{name}.{key}": item for key, item in value.items()} if isinstance(value, dict) else {name: value}
        parts |= {key: hash_value(item) for key, item in inner.items()}
    return parts


def _differing(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    before, after = _setting_hashes(old), _setting_hashes(new)
    return [part for part in before | after if before.get(part) != after.get(part)]


def scorer_changes(diff: Diff) -> list[str]:
    changes = []
    for name, how in diff.graders.items():
        sides = (diff.old.spec.graders[diff.metrics[name]], diff.new.spec.graders[name]) if how == "changed" else ()
        imported = [grader for grader in sides if isinstance(grader, Imported)]
        described = [stated(grader, without=("scorer",)) | grader.scorer for grader in imported]
        if len(described) == 2:
            parts = _differing(*described)
            how = "has a judge that its log does not show" if parts == ["only_in"] else f"changed ({some(parts, 5)})"
        changes.append(f"'{name}' {how}")
    before, after = diff.old.spec.runner.repeats, diff.new.spec.runner.repeats
    if before != after:
        changes.append(f"the repeats went from {before} to {after}")
    return changes
