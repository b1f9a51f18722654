"""Finding the run for `gate`, `bless` and `release`, where `SUITE/SYSTEM` must be a run of the system as it is now."""

from dataclasses import replace

from eval_pipeline.core.calls.functions.function import check_function
from eval_pipeline.core.calls.observer import SOURCE, versions_of
from eval_pipeline.core.common.errors import EvalError, PlainError
from eval_pipeline.core.common.text import argument
from eval_pipeline.core.graders.kinds.python import unpacked
from eval_pipeline.core.runs.draws import Draws
from eval_pipeline.core.runs.history import History
from eval_pipeline.core.runs.loaded_run import LoadedRun
from eval_pipeline.core.store.records import NIGHT_DRAW
from eval_pipeline.core.systems.kinds.registry import kind_of


def current_run(history: History, name: str) -> LoadedRun:
    """The run that the name picks, or else the system's latest run that today's code and graders would still give."""
    latest = history.find(name)
    if follows := latest.run.follows:
        first = next((run.id for run in reversed(history.runs) if run.draw == follows), "the run that it follows")
        raise PlainError(f"{latest.run.id} is only a further draw, made to measure noise. Name {first} instead.")
    if history.names_one_run(name):
        return latest.require_stored()
    suite, contract, system_name = history.suite, latest.contract, latest.run.system

    if kind_of(latest.draw).is_in_process and system_name not in suite.systems.specs:
        raise PlainError(
            f"'{system_name}' is a function that was passed to `run` in Python, so nothing shows what it is now. Name "
            f"its run by its id, such as the latest, {latest.run.id}."
        )

    def refusal(why: str, run: LoadedRun, option: str = "") -> EvalError:
        return PlainError(
            f"{contract.name} has no run of '{system_name}' as it is now: {why}. Make one: eval-pipeline run "
            f"{contract.name} --system {argument(system_name)}{option}. To use the latest run all the same, name it by "
            f"its id, {run.run.id}."
        )

    try:
        system = suite.systems.get(system_name)
    except EvalError as error:
        raise refusal(str(error).rstrip(".?"), latest) from None
    draws, commit = Draws(history), suite.git_state[0]
    runs = (history.load(head, contract) for head in history.named(contract, system_name))
    chosen = None
    for run in (run for run in runs if draws.is_same(system, run.draw, contract)):
        if chosen and run.run.draw.startswith(NIGHT_DRAW) and not chosen.run.draw.startswith(NIGHT_DRAW):
            break
        # What is behind a URL may have been built from the branch, so a run of this very commit says the most.
        if not chosen or run.draw.commit == commit:
            chosen = run
        if not system.endpoint or run.draw.commit == commit:
            break
    if chosen is None:
        raise refusal(str(draws.change_since(latest.draw, system)), latest)
    if change := _grader_change(history, chosen):
        raise refusal(change, chosen, " --reuse")
    return chosen


def _grader_change(history: History, loaded: LoadedRun) -> str | None:
    """What is known, without grading anything, to have changed beneath one of the run's Python graders."""
    run, newest = loaded.run, history.under(loaded.contract)[-1]
    for metric, grader in loaded.contract.spec.graders.items():
        if grader.scored_by == "code" and run.judge_models.get(metric) != newest.judge_models.get(metric):
            return f"the grader '{metric}' has changed since its latest was graded"
        used = run.grader_packages.get(metric, {})
        versions = versions_of(list(used))
        # Only the grader's own process finds a module whose folder it adds to `sys.path`.
        if hidden := [name for name in used if name.startswith(SOURCE) and name not in versions]:
            contract = loaded.contract
            with (
                unpacked(contract, metric, contract.cases, versions.update) as function,
            ):
                check_function(replace(function, packages=hidden))
        for package, installed in ((name, versions[name]) for name in used if name in versions):
            if installed != used[package]:
                return f"its latest was graded with {package} {used[package]}, and {installed} is installed"
    return None
