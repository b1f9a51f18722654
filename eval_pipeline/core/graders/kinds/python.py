"""The `python` grader: the user's function, run from the contract's own copies of its files.

Its files are frozen, but the packages and the machine beneath them are not. So its stored verdicts are kept by
*behaviour*, as a judge's are by served model, and are reused only while it behaves the same. The first has no name.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from eval_pipeline.core.calls.functions.budget import FunctionBudget
from eval_pipeline.core.calls.functions.frozen import OnPackages, laid_out
from eval_pipeline.core.calls.functions.function import Function, Reply, check_function
from eval_pipeline.core.calls.functions.retries import call_function
from eval_pipeline.core.calls.meter import usual_function_cost
from eval_pipeline.core.calls.progress import Task, tracking
from eval_pipeline.core.common import cells, record_format
from eval_pipeline.core.common.errors import PlainError, UnfinishedError, log, some
from eval_pipeline.core.common.hashing import hash_value
from eval_pipeline.core.common.secrets import Secrets
from eval_pipeline.core.common.settings import stated
from eval_pipeline.core.contracts.cases import Cases
from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.contracts.endpoints import check_concurrency
from eval_pipeline.core.contracts.graders import FrozenGrader, GraderDraft, ScoreSource, check_parts
from eval_pipeline.core.contracts.source_files import FrozenCode, freeze_code
from eval_pipeline.core.graders.cached import CachedGrader, GradingContext, WorkerCheck
from eval_pipeline.core.graders.grader import LocalGrader
from eval_pipeline.core.results.case_scores import Bounds, Floats, Indices, Mask
from eval_pipeline.core.stats.intervals import ALARM_LEVEL, Groups, paired_scale
from eval_pipeline.core.store.observations import Observations
from eval_pipeline.core.systems.outputs import timeout_reason

SAMPLE = 32  # stored verdicts that are graded again before those of a run are reused
_SECOND_OPINIONS = 4


class Python(LocalGrader, frozen=True, kw_only=True, tag="python"):
    scored_by: ClassVar[ScoreSource] = "code"
    call: str
    columns: list[str] | None = None
    depends_on: list[str] = []
    concurrency: int | None = None
    scores: list[str] = []  # the keys of the dict that it returns, if it gives several scores
    part: str | None = None  # filled in when the suite is read

    def __post_init__(self) -> None:
        super().__post_init__()
        check_concurrency(self.concurrency)
        check_parts(self.scores, "scores")

    @property
    def parts(self) -> list[str]:
        return sorted(self.scores)

    @property
    def columns_read(self) -> list[str]:
        return self.columns or []

    def reads(self, cases: Cases) -> list[pa.Array]:
        return [cells.quote(cases.id), cases.input, cases.reference, cells.quote(cases.family), self._metadata(cases)]

    def metadata_read(self, cases: Cases) -> dict[str, pa.Array]:
        return {cells.encode_value(self.columns and sorted(self.columns)): self._metadata(cases)}

    def _metadata(self, cases: Cases) -> pa.Array:
        if self.columns is None:
            return cases.metadata
        return cells.objects({name: cases.column(name) for name in self.columns}, len(cases), skip_empty=True)

    def freeze(self, draft: GraderDraft) -> FrozenGrader:
        for column in self.columns_read:
            draft.metadata_column(column, "columns")
        code, identity, files = freeze_code(self.call, self.depends_on, draft.folder, draft.root, draft.where())
        identity = stated(self, without=("depends_on", "concurrency")) | identity
        identity |= {"scores": self.parts} if self.parts else {}
        return FrozenGrader(identity, files, code.import_roots)

    def check(self, contract: Contract, metric: str, cases: Cases) -> None:
        with unpacked(contract, metric, cases) as function:
            check_function(function)

    def cached(self, contract: Contract, metric: str, context: GradingContext) -> CachedGrader:
        return CachedFunction(contract, metric, context)

    def unanswered(self, contract: Contract, metric: str, outputs: pa.Array, references: pa.Array) -> Mask:
        unanswered = super().unanswered(contract, metric, outputs, references)
        if any(b".reference" in source for source in contract.grader_files(metric)):
            # To a function that reads references, an empty one says that the right answer is to give none.
            unanswered &= ~cells.is_in(references, [cells.NULL, "[]", "{}"])
        return unanswered


@contextmanager
def unpacked(
    contract: Contract, metric: str, cases: Cases, on_packages: OnPackages | None = None
) -> Iterator[Function]:
    grader, entry = contract.spec.graders[metric], contract.manifest.graders[metric]
    assert isinstance(grader, Python)
    title = f"The grader '{grader.block_name(metric)}' of {contract.name} ({grader.call})"
    code = FrozenCode(grader.call.rpartition(":")[2], entry.files, entry.import_roots)
    columns = list(cases.metadata_columns) if grader.columns is None else grader.columns
    with laid_out(contract, code, title, "function(case, output)", on_packages) as function:
        yield replace(function, concurrency=grader.concurrency, columns=columns)


class CachedFunction(CachedGrader):
    role = "python_grader"

    def __init__(self, contract: Contract, metric: str, context: GradingContext) -> None:
        super().__init__(contract, metric, context)
        self._store = context.store
        self._rechecked: dict[str | None, set[str]] = {part: set() for part in self._parts}
        self._behaviour: str | None = None
        self._is_chosen = False
        self._budget = FunctionBudget(f"The grader '{self._name}'", self.role, self._meter)
        self._baselines: dict[str | None, dict[str, str]] = {}

    def add_baseline(self, behaviour: str | None, packages: dict[str, str]) -> None:
        """Note the behaviour that graded a baseline, so that a store without its verdicts starts from there."""
        self._baselines[behaviour] = packages

    def worker_check(self) -> WorkerCheck:
        from eval_pipeline.core.calls.functions import on_dask

        with unpacked(self._contract, self._metric, self._contract.cases) as function:
            return on_dask.check_bundle, on_dask.bundle(function)

    def _cost_per_call(self) -> float | None:
        return usual_function_cost(self._verdicts())

    def served_model(self) -> str | None:
        return self._behaviour if self._is_chosen else next(iter(self._behaviours()), None)

    def packages(self) -> dict[str, str]:
        """The versions of the installed packages that it has used, in its present behaviour."""
        return self._packages_of(self.served_model())

    def _behaviours(self) -> list[str | None]:
        """Newest first."""
        known = self._verdicts()
        seen: list[str | None] = known["served_model"].filter(known["score"].is_valid()).unique().to_pylist()
        return [*(name for name in self._baselines if name not in seen), *seen]

    def _observations(self, behaviour: str | None) -> Observations:
        owner = hash_value([self._contract.call_hash(self._metric), behaviour])[:32]
        return Observations.of(self._store, self._contract.suite, f"grader-{owner}")

    def _packages_of(self, behaviour: str | None) -> dict[str, str]:
        return self._baselines.get(behaviour, {}) | self._observations(behaviour).read()

    def choose_behaviour(self, cases: Cases) -> str | None:
        """The newest behaviour whose packages are installed now, or else a new one."""
        if self._is_chosen:
            return self._behaviour
        used = {behaviour: self._packages_of(behaviour) for behaviour in self._behaviours() or [None]}
        installed: dict[str, str] = {}
        if names := sorted({name for packages in used.values() for name in packages}):
            with unpacked(self._contract, self._metric, cases, installed.update) as function:
                check_function(replace(function, packages=names))
        fitting = [behaviour for behaviour, packages in used.items() if packages.items() <= installed.items()]
        if fitting:
            self._behaviour = fitting[0]
        else:
            changed = [name for name, version in next(iter(used.values())).items() if installed.get(name) != version]
            versions = some([f"{name} {installed.get(name, 'absent')}" for name in changed], 3)
            self._behaviour = f"{versions} ({hash_value(installed)[:6]})"
        self._is_chosen = True
        return self._behaviour

    def _record_packages(self, versions: dict[str, str]) -> None:
        known = self._packages_of(self._behaviour) if versions else {}
        for name in (name for name in versions if known.get(name, versions[name]) != versions[name]):
            raise PlainError(
                f"The grader '{self._name}' has run with both {name} {known[name]} and {versions[name]}. Install "
                "one version on every machine, and run this again."
            )
        self._observations(self._behaviour).add({name: versions[name] for name in versions.keys() - known.keys()})

    def recheck(self, cases: Cases, places: Indices, outputs: pa.Array, repeat: Indices) -> None:
        """Find out whether it still gives these outputs the scores that it gave them before."""
        self._recheck(cases, *self._jobs(self.grader.reads(cases), places, outputs, repeat))

    def _fill_gaps(
        self, cases: Cases, jobs: pa.Array, keys: pa.Array, pinned: Sequence[str | None] | None, part: str | None
    ) -> None:
        if not pinned or self.served_model() in pinned:
            self._recheck(cases, jobs, keys)
        super()._fill_gaps(cases, jobs, keys, pinned, part)

    def _recheck(self, cases: Cases, jobs: pa.Array, keys: pa.Array) -> None:
        if self._dry:
            return
        self.choose_behaviour(cases)
        for part in self._parts:
            self._recheck_part(cases, jobs, keys, part)

    def _recheck_part(self, cases: Cases, jobs: pa.Array, keys: pa.Array, part: str | None) -> None:
        before = self._stored_scores(keys, part)
        if np.isnan(before).all():
            return
        shuffled = np.random.default_rng(len(self._verdicts())).permutation(np.flatnonzero(~np.isnan(before)))
        # A looser grader shows on failures and a stricter one on passes, however rare either is.
        ranked = shuffled[np.argsort(before[shuffled], kind="stable")]
        ends = np.unique(np.concatenate([ranked[: SAMPLE // 2], ranked[-SAMPLE // 2 :]]))
        chosen = keys.take(ends).to_pylist()
        sample = ends[[key not in self._asked and key not in self._rechecked[part] for key in chosen]]
        self._rechecked[part].update(chosen)
        if len(sample) and self._has_changed(cases, jobs, before, sample, shuffled[: 2 * SAMPLE], part):
            log.warning("The grader '%s' now scores stored outputs differently, so the ruler has moved.", self._name)
            self._behaviour = f"the scores that it has given since {record_format.now()[:10]} ({os.urandom(3).hex()})"
            self._asked.clear()

    def _has_changed(
        self, cases: Cases, jobs: pa.Array, before: Floats, sample: Indices, random: Indices, part: str | None
    ) -> bool:
        """Any difference counts, unless the grader disagrees with itself too. Then its mean must have moved."""
        now = self._grade_again(cases, jobs.take(sample), part)
        if not _differ(now, before[sample]).any():
            return False
        times = np.where(_differ(now, before[sample]), 2 * _SECOND_OPINIONS, _SECOND_OPINIONS)
        again = self._grade_again(cases, jobs.take(np.repeat(sample, times)), part)
        if not _differ(again, np.repeat(now, times)).any():
            return True
        shifts = self._grade_again(cases, jobs.take(random), part) - before[random]
        if not len(shifts := shifts[np.isfinite(shifts)]):
            return True
        everyone = np.arange(len(shifts))
        groups = Groups([everyone], np.ones(len(shifts)), everyone)
        shift = groups.estimate(Bounds(shifts, shifts), paired_scale(self.grader.range), ALARM_LEVEL)
        return bool(shift.lower[0] > 0 or shift.upper[0] < 0)

    def _grade_again(self, cases: Cases, jobs: pa.Array, part: str | None) -> Floats:
        """Infinite where it fails, and NaN where an outage or a time-out says nothing of it."""
        scores, reason = np.full(len(jobs), np.nan), ""
        with unpacked(self._contract, self._metric, cases, self._record_packages) as function:
            for replies in call_function(function, jobs, self._budget, self._contract.case_files):
                for reply in replies:
                    score, why = _verdict(reply, self.grader.range, function.timeout, part)
                    if reply.outcome in ("ok", "error"):
                        scores[reply.index] = np.inf if score is None else score
                    reason = why or reason
        if np.isnan(scores).all() or self._budget.stopped:
            reason = self._budget.stopped or reason
            raise UnfinishedError(
                f"The grader '{self._name}' must grade a few stored outputs again before its verdicts are reused, "
                f"and could not: {Secrets().from_message(reason)}. Fix that, and run this again."
            )
        return scores

    def _ask(self, cases: Cases, keys: list[str], jobs: pa.Array) -> None:
        secrets, scale, timeout = Secrets(), self.grader.range, self._contract.spec.runner.timeout
        scored = self._scored_keys() if (has_parts := bool(self.grader.parts)) else set()
        with (
            self._ledger.appending() as append,
            tracking(Task(self._name, len(keys), self._meter.usage, scale)) as task,
            unpacked(self._contract, self._metric, cases, self._record_packages) as function,
        ):
            for replies in call_function(function, jobs, self._budget, self._contract.case_files):
                self._meter.count(self.role, len(replies))
                at, rows, scores = self._now(), [], []
                for reply in replies:
                    if has_parts:
                        verdicts = [_verdict(reply, scale, timeout, part) for part in self._parts]
                        by_row = self._new_rows(keys[reply.index], verdicts, scored)
                    else:  # the same for one score, in less time than a quick function's call takes
                        verdicts = [_verdict(reply, scale, timeout, None)]
                        by_row = [(keys[reply.index], verdicts[0])]
                    used = _used(reply)
                    for key, (score, why) in by_row:
                        rows.append((key, at, score, why and secrets.from_message(why), None, self._behaviour, *used))
                        used = ()  # a call is paid for once
                    scores.append(verdicts[0][0])
                append(rows)
                task.add(scores)


def _used(reply: Reply) -> tuple[float | None, ...]:
    """The tokens and the cost that the function returned, for its verdict's row."""
    return (answer.tokens.input, answer.tokens.output, answer.cost) if (answer := reply.answer) else ()


def _differ(left: Floats, right: Floats) -> Mask:
    return np.asarray(~np.isclose(left, right, rtol=1e-9, atol=1e-9) & ~np.isnan(left) & ~np.isnan(right))


def _verdict(
    reply: Reply, scale: tuple[float, float], timeout: float, part: str | None
) -> tuple[float | None, str | None]:
    """The score, or that of this part, if the function returned a valid one, and the reason."""
    if reply.outcome != "ok":
        return None, reply.value or timeout_reason(timeout)
    score: Any = reply.value
    reason = None
    if part:
        if not isinstance(score, dict) or part not in score:
            return None, f"it returned no '{part}'; return a dict with a key for each of its `scores`"
        score, reason = score[part], score.get("reason")
    if isinstance(score, dict) and "score" in score:
        score, reason = score["score"], score.get("reason") or reason
    reason = cells.text_of(reason) if reason else None
    if isinstance(score, bool):
        return scale[score], reason
    if isinstance(score, int | float) and scale[0] <= score <= scale[1]:
        return float(score), reason
    problem = f"it returned {repr(score)[:80]}; return a bool, or a number from {scale[0]:g} to {scale[1]:g}"
    if isinstance(score, dict) and not part:
        problem += ", or list the dict's keys under `scores` in suite.yaml"
    return None, problem
