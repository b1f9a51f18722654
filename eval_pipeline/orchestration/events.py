"""How an asset's outcome becomes Dagster's events, checks and failures, wherever the work was done."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

import dagster as dg

from eval_pipeline.core.common.errors import EvalError
from eval_pipeline.core.common.hashing import hash_value
from eval_pipeline.core.common.text import markdown
from eval_pipeline.core.project.error_redaction import redacting_errors
from eval_pipeline.core.results.base import Spending
from eval_pipeline.orchestration import internals
from eval_pipeline.orchestration.metadata import Metadata

CHECKS = {
    "is_intact": "Every file of the snapshot has the hash that it was frozen with.",
    "is_approved": "Someone has confirmed the version's change class.",
    "is_fully_scored": "No case is without an output or a grade.",
    "is_comparable": "Every metric can be compared across the two versions, on the whole set.",
    "can_start": "The backfill needs no person: it stays within the caps, and its anchors can be loaded.",
    "passes_gate": "Every system passes the gate against the baseline.",
    "judges_are_steady": "The judges score a fixed sample of old outputs as they did before.",
    "is_released": "The candidate was released, and not rejected.",
}
Step = dg.AssetCheckResult | dg.MaterializeResult[None]
_STATE_TAG = "eval-pipeline/state"


@dataclass(frozen=True)
class Outcome:
    """`faults` has an entry per check: None where it passed. Only a `complete` one is a materialisation.

    `upstream` has the assets that it depends on, each with the partitions that matter, or with None for all.
    """

    record: str
    key: dg.AssetKey
    partition: str | None = None
    metadata: Callable[[], Metadata] = dict
    version: str = ""
    upstream: Mapping[dg.AssetKey, list[str] | None] = field(default_factory=dict)
    faults: dict[str, str | None] = field(default_factory=dict)
    complete: bool = True
    warnings: frozenset[str] = frozenset()

    def from_asset(self, context: dg.AssetExecutionContext) -> Iterator[Step]:
        """The events for the running asset to yield."""
        if self.complete:
            with as_failure():
                details = self.metadata()
            version, tags = dg.DataVersion(self.version), self._tags(context.instance)
            yield dg.MaterializeResult(metadata=details, data_version=version, tags=tags)
        for check in self._checks():
            yield dg.AssetCheckResult(
                check_name=check.check_name, passed=check.passed, description=check.description, severity=check.severity
            )
        internals.mark_seen(context.instance, self.record)

    def from_outside(self, instance: dg.DagsterInstance) -> None:
        """Report work that no asset did."""
        if self.complete:
            details, tags = self.metadata(), self._tags(instance)
            event = dg.AssetMaterialization(self.key, "Taken from the store.", details, self.partition, tags)
            instance.report_runless_asset_event(event)
        for check in self._checks():
            instance.report_runless_asset_event(check)

    def refresh(self, instance: dg.DagsterInstance) -> None:
        """For what shows a present state, and not a piece of work: report as much as has changed."""
        latest = instance.get_latest_materialization_event(self.key) if self.complete else None
        shown = latest and latest.asset_materialization and (latest.asset_materialization.tags or {}).get(_STATE_TAG)
        if self.complete and shown != self._state(instance):
            self.from_outside(instance)
        for check in self._checks():
            if internals.check_result(instance, self.key, check.check_name) != (check.passed, check.description):
                instance.report_runless_asset_event(check)

    def _checks(self) -> Iterator[dg.AssetCheckEvaluation]:
        for name, fault in self.faults.items():
            severity = dg.AssetCheckSeverity.WARN if name in self.warnings else dg.AssetCheckSeverity.ERROR
            description = markdown(in_fields(fault)) if fault else None
            yield dg.AssetCheckEvaluation(self.key, name, not fault, severity=severity, description=description)

    def _tags(self, instance: dg.DagsterInstance) -> dict[str, str]:
        return internals.version_tags(instance, self.version, self.upstream) | {_STATE_TAG: self._state(instance)}

    def _state(self, instance: dg.DagsterInstance) -> str:
        """It covers what is filled upstream, since Dagster calls an asset unsynced once more of that is."""
        filled = []
        for key, wanted in self.upstream.items():
            present = internals.filled_partitions(instance, key)
            partitions = sorted(present.intersection(wanted) if wanted else present)
            filled.append([key.path, partitions or bool(instance.get_latest_materialization_event(key))])
        return hash_value([self.record, filled])[:32]


def check_specs(key: dg.AssetKey, *names: str) -> list[dg.AssetCheckSpec]:
    return [dg.AssetCheckSpec(name, asset=key, description=CHECKS[name]) for name in names]


def in_fields(message: str) -> str:
    """The message with the launchpad's names for the caps, in place of the command line's."""
    return re.sub(r"--max-(calls|cost)\b", r"max_\1", message)


@contextmanager
def as_failure() -> Iterator[None]:
    """For an asset's body. Our errors already say where, what and the remedy; a traceback would bury that."""
    try:
        with redacting_errors():
            yield
    except EvalError as error:
        raise dg.Failure(in_fields(str(error)), allow_retries=False) from None


def as_eval_error(error: Exception) -> EvalError:
    return error if isinstance(error, EvalError) else EvalError(f"{type(error).__name__}: {error}")


def unfinished(result: Spending, details: Metadata) -> dg.Failure:
    advice = "Some cases are unscored; the report says why. Finished work is kept: fix that, and launch it again."
    return dg.Failure(in_fields(" ".join([*result.stopped, advice])), details)
