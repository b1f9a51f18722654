"""The gate's verdict in plain words."""

from eval_pipeline.core.common.errors import counted
from eval_pipeline.core.contracts.cases import ALL
from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.render.numbers import Scale, ratio_note, scale_of
from eval_pipeline.core.results.releases import CarriedBaseline, GateResult, GateRow

NOT_COMPARABLE = "The candidate and the baseline were not measured with the same ruler."


def carried_note(carried: CarriedBaseline, version: str) -> str:
    """What the baseline's scores rest on, and how to complete them. `version` is a full name."""
    kept = counted(carried.kept, "case")
    parts = [
        f"The baseline's outputs were graded on {kept}."
        if carried.is_regraded
        else f"The baseline's scores on {kept} were carried over from {carried.measured_under}, and not measured again."
    ]
    if carried.changed:
        parts.append(
            f"On {counted(carried.changed, 'changed case')} it may have any score, so a pass must hold with it at its "
            "best, and a failure with it at its worst."
        )
    if carried.added:
        parts.append(f"It has no score on {counted(carried.added, 'added case')}, which the gate keeps apart.")
    if carried.changed or carried.added:
        needs = "its system is as it was" if carried.is_regraded else "the store has its outputs"
        parts.append(
            f"To complete it, bless a new run of the system to beat or, where {needs}, run: eval-pipeline restate "
            f"{version}"
        )
    return " ".join(parts)


def leading_row(result: GateResult) -> GateRow | None:
    """The row that the verdict is told by, of those that block."""
    blocking = [row for row in result.rows if row.blocks and row.verdict == result.verdict]
    return min(blocking, key=lambda row: (bool(row.waived_by), row.slice != ALL, not row.required), default=None)


class GateWording:
    def __init__(self, result: GateResult, contract: Contract) -> None:
        self._result, self._contract = result, contract

    def summary(self) -> str:
        verdict = self._result.verdict
        if verdict == "pass":
            return self._pass()
        if verdict == "not_comparable":
            return NOT_COMPARABLE
        if (row := leading_row(self._result)) is None:
            return "Undecided: this run covers only part of the suite, so it cannot pass."
        return self._fail(row) if verdict == "fail" else self._undecided(row)

    def _sign(self, row: GateRow) -> int:
        return self._contract.metrics[row.metric].sign

    def _largest_drop(self, row: GateRow, *, beyond: bool = False) -> float:
        """The drop at the worse end of the row's interval, or of the population's."""
        limits = (row.population_lower, row.population_upper) if beyond else (row.lower, row.upper)
        return -min((limit or 0) * self._sign(row) for limit in limits)

    def _scale(self, row: GateRow) -> Scale:
        return scale_of(self._result, row.metric)

    def _word(self, row: GateRow) -> str:
        return "rise" if row.metric in self._result.units else "drop"

    def _allowed(self, row: GateRow) -> str:
        scale, allowed = self._scale(row), row.allowed
        if scale.symbol:
            return f"{scale.score(allowed)} is allowed"
        return (
            f"{allowed * 100:g} {'is' if allowed == 0.01 else 'are'} allowed"
            if scale.percent
            else f"{allowed:g} is allowed"
        )

    def _subject(self, row: GateRow) -> str:
        """Which row is meant, where there is a choice."""
        metric = [row.metric] * (len(self._result.ranges) > 1)
        return " on ".join([*metric, *([row.slice] * (row.slice != ALL))])

    def _scope(self, row: GateRow) -> str:
        total = len(self._contract.cases.members[row.slice]) - row.added
        sample = f", going by {row.n:,} of {total:,}" if self._result.tier != "full" and row.n < total else ""
        if self._result.claim == "population":
            return f"on cases like these{sample}"
        return (
            f"on the suite's cases{sample}"
            if sample
            else f"on these {counted(row.n, 'case')}{' as recorded' * (row.method == 'exact')}"
        )

    def _pass(self) -> str:
        rows = [row for row in self._result.rows if row.slice == ALL]
        row = max(rows, key=lambda row: (row.required, self._largest_drop(row) / row.allowed))
        drop, scale, word = self._largest_drop(row), self._scale(row), self._word(row)
        of = f" in {subject}" if (subject := self._subject(row)) else ""
        opening, bound = "No worse", f"any {word}{of} is under {scale.amount(drop)}, and {self._allowed(row)}"
        if drop <= 0:
            bound = f"there is no {word}{of}"
        elif row.method == "exact":
            how = "at most" if row.bounded else "exactly"
            opening, bound = "Close enough", f"the {word}{of} is {how} {scale.amount(drop)}, and {self._allowed(row)}"
        elif all((limit or 0) * self._sign(row) < 0 for limit in (row.lower, row.upper)):
            opening = "Close enough"  # it is surely worse
        summary = f"{opening} {self._scope(row)}: {bound}."
        if row.population_lower is not None:
            beyond = self._largest_drop(row, beyond=True)
            doubt = (
                f"a {word} of up to {scale.amount(beyond)} is not ruled out"
                if beyond > 0
                else f"a {word} is ruled out too"
            )
            summary += f" Beyond these {counted(row.n, 'case')}, {doubt}."
        if row.added:
            summary += f" That leaves out {counted(row.added, 'added case')}, with no baseline."
        return summary

    def _change(self, row: GateRow) -> str:
        scale = self._scale(row)
        interval = "" if row.method == "exact" else f" ({scale.change_interval(row.lower, row.upper)})"
        return f"{scale.change(row.delta)}{' points' * scale.percent}{interval}{ratio_note(row, 'to')}"

    def _fail(self, row: GateRow) -> str:
        subject = self._subject(row) or "the score"
        if row.cause != "drop":
            return f"Not good enough: {f'for {self._subject(row)}, ' * bool(self._subject(row))}{row.why}."
        if row.delta is None:  # some scores are unknown, which the interval allows for
            scale = self._scale(row)
            change = f"between {scale.change(row.lower)} and {scale.change(row.upper)}{' points' * scale.percent}"
            return f"Worse {self._scope(row)}: {subject} changed by {change}. A proven {self._word(row)} fails."
        is_small = abs(row.delta) < row.allowed
        rule = "A proven drop fails, even within the margin" if is_small else f"Only {self._allowed(row)}"
        return f"Worse {self._scope(row)}: {subject} changed by {self._change(row)}. {rule}."

    def _undecided(self, row: GateRow) -> str:
        subject = self._subject(row) or "the score"
        if row.cause != "interval" or row.delta is None:
            return f"Undecided: {f'for {self._subject(row)}, ' * bool(self._subject(row))}{row.why}."
        leaning = "leaning worse" if row.delta * self._sign(row) < 0 else "not leaning worse"
        drop = self._scale(row).amount(self._largest_drop(row))
        return (
            f"Undecided {self._scope(row)}, and {leaning}: {subject} changed by {self._change(row)}. "
            f"A {self._word(row)} of up to {drop} is not ruled out, and {self._allowed(row)}."
        )
