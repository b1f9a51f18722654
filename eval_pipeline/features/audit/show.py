"""`show`: finds one record by its name or id. Of a holdout it gives only aggregates."""

from pathlib import Path
from typing import Any

import msgspec

from eval_pipeline.core.common.errors import EvalError, PlainError
from eval_pipeline.core.project.decisions import (
    KINDS,
    Decision,
    Decisions,
    Release,
    kind_of,
    refuse_shared_names,
    superseded,
)
from eval_pipeline.core.project.project import Project, Suite, Where
from eval_pipeline.core.results.audit import ShowResult
from eval_pipeline.core.runs.history import RUN_ID, History, suite_of_run
from eval_pipeline.core.store.records import Bridge
from eval_pipeline.features.releases.abridge import whole_decision

# The fields that name or quote single cases. A bridge's notes quote the errors of its anchors.
_HIDDEN = {"problems", "unstable", "failed_cases", "reviewed_disagreements", "affected_ids", "case_reasons", "packed"}
_HIDDEN_BY_KIND = {"bridge": {"notes"}}
# These are keyed by the user's own names, and say nothing of single cases.
_SETTINGS = {"settings", "definition", "components", "graders", "slices", "ranges", "judge_models"}


def show(name: str, *, project: Where = None) -> ShowResult:
    """One record: a snapshot, a run, a bridge by its id, a release by its name, or any decision by its id or file."""
    project = Project.find(project)
    suites = [project.suite(suite) for suite in project.suite_names()]
    owner, _, rest = name.partition("/")
    matches: list[tuple[str, Any]] = []
    for suite in suites:
        current = _decisions_named(suite.decisions, name)
        named = current or _decisions_named(superseded(suite.decisions), name)[-1:]
        refuse_shared_names(suite.decisions, [decision for decision in named if isinstance(decision, Release)])
        expand = whole_decision if current else _expand_superseded
        matches += [(kind_of(decision), expand(suite, decision)) for decision in named]
        if name.startswith("bridge-") and name in suite.store.ids(Bridge, suite.name):
            matches.append(("bridge", suite.store.get(Bridge, suite.name, name).result))
    if len(matches) > 1:
        raise PlainError(f"Several records are called {name}. Write SUITE/NAME, or more of the id.")
    if not matches and (rest or RUN_ID.fullmatch(name)):
        matches.append(("run", History(suite_of_run(project, name)).find(name).run))
    if not matches and owner.partition("@")[0] in project.suite_names():
        matches.append(("snapshot", project.suite(name).contract(name).manifest))
    if not matches:
        raise PlainError(f"Nothing is called '{name}'. Give SUITE@VERSION, a run, a bridge's id or a release's name.")
    kind, record = matches[0][0], msgspec.to_builtins(matches[0][1])
    is_holdout = project.suite(record["suite"]).is_holdout
    return ShowResult(kind=kind, record=aggregates(kind, record) if is_holdout else record)


def _expand_superseded(suite: Suite, decision: Decision) -> Decision:
    """Expand an abridged decision, or leave it as it is if the version that its rows come from is gone."""
    try:
        return whole_decision(suite, decision)
    except EvalError:
        return decision


def _decisions_named(decisions: Decisions, name: str) -> list[Decision]:
    return [
        decision
        for kind in KINDS
        for decision in decisions.all(kind)
        if (isinstance(decision, Release) and name in (decision.name, f"{decision.suite}/{decision.name}"))
        or Path(name).name.removesuffix(".json") == decisions.path(decision).stem
        or (len(name) >= 8 and decision.id.startswith(name))
    ]


def aggregates(kind: str, value: Any) -> Any:
    """The record with every field emptied that names or quotes single cases."""
    if isinstance(value, list | tuple):
        return [aggregates(kind, item) for item in value]
    if not isinstance(value, dict):
        return value
    hidden = _HIDDEN | _HIDDEN_BY_KIND.get(kind, set())
    return {
        key: type(item)() if key in hidden else item if key in _SETTINGS else aggregates(kind, item)
        for key, item in value.items()
    }
