"""The leaderboard as text: a table per metric, then the slices' leaders, the ranks' history and who is missing."""

from collections import defaultdict

from eval_pipeline.core.common.errors import counted, some
from eval_pipeline.core.contracts.cases import ALL
from eval_pipeline.core.contracts.environment import is_of_environment
from eval_pipeline.core.render.document import Document, Heading, paragraph, table
from eval_pipeline.core.render.numbers import Scale, covering, money, price_lines, scale_of, scales_of
from eval_pipeline.core.results.leaderboard import Leaderboard, RankChange, RankRow, Unranked

_MOST_SLICES = 12


def leaderboard_report(board: Leaderboard) -> Document:
    by_slice: dict[str, dict[str, list[RankRow]]] = defaultdict(lambda: defaultdict(list))
    for row in board.leaderboard:
        by_slice[row.metric][row.slice].append(row)
    names, document = system_names(board), Document()
    for metric, slices in by_slice.items():
        scale, shown = scale_of(board, metric), ALL if ALL in slices else next(iter(slices))
        rows = slices.pop(shown)
        unit = scale.unit + ", lower is better" * (metric in board.lower_is_better)
        where = counted(rows[0].n, "case") + f" of {shown}" * (shown != ALL)
        document.append(Heading(f"{board.suite}@{board.version}, {metric} ({unit}), on {where}"))
        document += _ranking(rows, scale, names) + _leaders(slices, scale, names)
    notes = _legend(board) if board.leaderboard else [f"No system has a whole run under {board.suite}@{board.version}."]
    return document + paragraph(notes) + leaderboard_notes(board)


def leaderboard_notes(board: Leaderboard) -> Document:
    """What follows the tables: how the ranks have moved, and who is missing."""
    return _rank_changes(board) + _unranked(board.unranked) + paragraph([*price_lines(board.prices), *board.notes])


def system_names(board: Leaderboard) -> dict[str, str]:
    """What to call each run: its system, and its id too where a system is there twice."""
    systems = {row.run: row.system for row in board.leaderboard}
    listed = list(systems.values())
    return {run: system if listed.count(system) == 1 else f"{system} ({run})" for run, system in systems.items()}


def rank_range(row: RankRow) -> str:
    return str(row.rank) if row.best_rank == row.worst_rank else f"{row.best_rank} to {row.worst_rank}"


def _seconds(value: float | None, row: RankRow) -> str:
    return f"{value:.3g} s" if value is not None and (row.p95_seconds or 0) >= 0.001 else ""


def _ranking(rows: list[RankRow], scale: Scale, names: dict[str, str]) -> Document:
    lines = [
        (
            *(str(row.rank), rank_range(row), names[row.run] + " (baseline)" * row.baseline),
            scale.score_or_bounds(row.estimate, row.at_least, row.at_most),
            scale.interval(row.lower, row.upper),
            "" if row.cost is None else "at least " * bool(row.unpriced_calls) + money(row.cost),
            *(_seconds(row.median_seconds, row), _seconds(row.p95_seconds, row)),
        )
        for row in rows
    ]
    header = ["rank", "could be", "system", "score", "95% interval", "cost", "median", "p95"]
    shown = 5 if scale.symbol else len(header)  # a measurement's table would only repeat them
    return table(header[:shown], [line[:shown] for line in lines], "rrlrrrrr"[:shown])


def _leaders(slices: dict[str, list[RankRow]], scale: Scale, names: dict[str, str]) -> Document:
    """A line per slice. Of many slices, only those that rule out the most systems."""
    if len(names) == 1:
        return []
    contenders = {name: sum(row.best_rank == 1 for row in rows) for name, rows in slices.items()}
    shown, lines = list(slices), []
    if len(slices) > _MOST_SLICES:
        telling = (name for name in slices if contenders[name] < len(names))
        shown = sorted(telling, key=contenders.__getitem__)[:_MOST_SLICES]
    for name in shown:
        rows, top = slices[name], slices[name][0]
        first = [names[row.run] for row in rows if row.rank == 1]
        score = scale.score_or_bounds(top.estimate, top.at_least, top.at_most)
        leader = first[0] if len(first) == 1 else f"{len(first)} tied"
        lines.append((name, f"{top.n:,}", leader, score, f"{contenders[name]} of {len(rows)}"))
    document = table(["slice", "cases", "first", "score", "could be first"], lines, "lrlrr")
    if hidden := len(slices) - len(shown):
        rest = counted(hidden, "more slice") if shown else f"In each of {hidden:,} slices, any system could be first"
        document.append(f"{rest}. `compare` shows one with --slice NAME, and all with --json.")
    return document


def _legend(board: Leaderboard) -> list[str]:
    lines = ["'could be' is the range of ranks that the cases leave open. A table's ranges all hold together at 95%."]
    if any(row.estimate is None for row in board.leaderboard):
        lines.append("A score with unscored cases is a range, and is ranked by its worse end.")
    if any(row.unpriced_calls and row.cost is not None for row in board.leaderboard):
        lines.append("A cost is 'at least' where calls failed or have no price.")
    if judges := {name: models for name, models in board.judge_models.items() if not is_of_environment(name)}:
        served = "; ".join(f"{metric}: {', '.join(models)}" for metric, models in judges.items())
        lines.append(f"Graded by {served}.")
    return lines


def _places(moved: int | None) -> str:
    return "unknown" if moved is None else f"{'up' if moved > 0 else 'down'} {abs(moved)}" if moved else ""


def _moved(change: RankChange) -> bool:
    return change.rank != change.previous_rank or bool(change.by_ruler)


def _rank_changes(board: Leaderboard) -> Document:
    document: Document = []
    for metric, scale in scales_of(board).items():
        if not (changes := [change for change in board.rank_changes if change.metric == metric]):
            continue
        old = covering(scale, *(change.previous_score for change in changes))
        lines = [
            (
                *(change.system, str(change.previous_rank), str(change.rank)),
                *(_places(change.by_ruler), _places(change.by_outputs)),
                *(old.score(change.previous_score), scale.score(change.score)),
            )
            for change in filter(_moved, changes)
        ]
        title = f"{metric} since {board.previous_version}: {len(lines) or 'none'} of {len(changes)} ranks moved"
        header = ["system", "rank then", "now", "by the ruler", "by new outputs", "score then", "now"]
        document += [Heading(title), *table(header, lines, "lrrllrr")]
    return document


def _unranked(entries: list[Unranked]) -> Document:
    """Why each is left out, and then the commands, those that differ only in their system joined into one."""
    if not entries:
        return []
    by_reason, by_command = defaultdict(list), defaultdict(list)
    for entry in entries:
        by_reason[entry.reason].append(entry.system)
        start, option, rest = entry.command.partition(" --system ")
        system = rest.removesuffix(" --reuse")
        by_command[start, rest[len(system) :]].append(option + system)
    reasons = [f"{some(systems, 20)}: {reason}." for reason, systems in by_reason.items()]
    commands = [start + "".join(options) + end for (start, end), options in by_command.items()]
    return [
        Heading(f"{counted(len(entries), 'system')} not ranked"),
        "\n".join([*reasons, *(f"To rank: {command}" for command in commands)]),
    ]
