"""The text report of `run`: one run with its gate, or several with their leaderboard."""

from collections import defaultdict

from eval_pipeline.core.common.errors import counted, some
from eval_pipeline.core.common.text import argument
from eval_pipeline.core.render.document import Document, Heading, paragraph, table
from eval_pipeline.core.render.leaderboard import leaderboard_report
from eval_pipeline.core.render.numbers import calls_made, spending_lines
from eval_pipeline.core.results.leaderboard import RankedRuns
from eval_pipeline.core.results.releases import GatedRun
from eval_pipeline.core.results.scoring import RunResult
from eval_pipeline.core.runs.report import panel_lines, problem_lines, run_report
from eval_pipeline.features.releases.gate_report import gate_report


def report_of_run(result: RunResult | RankedRuns) -> Document:
    if isinstance(result, RankedRuns):
        return _several(result)
    return run_report(result) + (gate_report(result.gate) if isinstance(result, GatedRun) else [])


def _several(result: RankedRuns) -> Document:
    document: Document = [Heading(f"{counted(len(result.runs), 'run')}, {calls_made(result.calls)}")]
    document += paragraph(spending_lines(result)) + paragraph(_remarks(result.runs))
    document += gates_report([run for run in result.runs if isinstance(run, GatedRun)])
    document += leaderboard_report(result)
    if result.leaderboard:
        first = result.leaderboard[0]
        name = f"{result.suite}@{result.version}/{first.system}" if result.runs[0].whole else first.run
        document.append(f"To read a system's failures: eval-pipeline cases {argument(name)} --failed")
    return document


def gates_report(gated: list[GatedRun]) -> Document:
    """A line for each system's verdict. It quotes no case."""
    if not gated:
        return []
    verdicts = [(run.system, run.run, run.verdict, run.gate.reason or run.gate.summary) for run in gated]
    notes = list(dict.fromkeys(note for run in gated for note in run.gate.notes))
    return [
        Heading(f"Gate: {sum(run.verdict == 'pass' for run in gated)} of {len(gated)} pass"),
        *table(["system", "run", "verdict", "why"], verdicts, "llll", deciding=len(verdicts)),
        *paragraph([*notes, "For a run's slices and flipped cases: eval-pipeline gate RUN"]),
    ]


def _remarks(runs: list[RunResult]) -> list[str]:
    """Each run's problems and notes. One that several have is said once."""
    systems = defaultdict(list)
    for run in runs:
        for line in (*panel_lines(run.panels), *problem_lines(run), *run.notes):
            systems[line].append(run.system)
    return [f"{some(names, 3)}: {line}" for line, names in systems.items()]
