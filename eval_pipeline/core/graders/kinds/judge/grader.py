"""The judge behind the graders' interface. What needs Jinja is imported late, so that other suites start sooner."""

from pathlib import Path

from eval_pipeline.core.common import cells
from eval_pipeline.core.common.errors import EvalError, PlainError, suggest
from eval_pipeline.core.common.files import read_text
from eval_pipeline.core.contracts.cases import Cases
from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.contracts.graders import GraderDraft, Question, score_of
from eval_pipeline.core.graders.cached import CachedGrader, GradingContext
from eval_pipeline.core.graders.kinds.judge.settings import STARTER, Example, JudgeSettings
from eval_pipeline.core.tables.reader import read_table

_STARTERS = Path(__file__).with_name("starters")


class Judge(JudgeSettings, frozen=True, kw_only=True, tag="judge"):
    @property
    def file_patterns(self) -> list[str]:
        return [self.examples] if self.examples else []

    def _prompt_text(self, draft: GraderDraft) -> tuple[str, str]:
        if not self.prompt.startswith(STARTER):
            return super()._prompt_text(draft)
        starters, where = {STARTER + path.stem: path for path in _STARTERS.glob("*.md")}, draft.where("prompt")
        if self.prompt not in starters:
            raise PlainError(f"{where}: there is no such starter prompt. {suggest(self.prompt, sorted(starters))}")
        if self.range != (0, 1) or self.parser != "json":
            raise PlainError(f"{where}: a starter prompt scores 0 or 1, as JSON. Drop `range` and `parser`.")
        return read_text(starters[self.prompt]), where

    def _check_variables(self, used: set[str], where: str) -> None:
        if not used & {"output", "contexts", "tool_calls"}:
            raise PlainError(f"{where} never shows the judge the output. Add {{{{ output }}}} to it.")

    def _examples(self, draft: GraderDraft) -> list[Example]:
        if self.examples is None:
            return []
        table = read_table(draft.folder, self.examples, Example.__struct_fields__)
        for column in ("output", "score"):
            table.require(column, f"a header in graders.{draft.name}.examples")
        scores = table.require("score", "a header")
        table.columns[scores] = table.with_points(scores)
        for field, read in (("input", draft.case_cells.read_inputs), ("reference", draft.case_cells.read_references)):
            if named := table.find(field):
                read(table, named)
        columns = [
            cells.decode(table.columns[named]) if (named := table.find(field)) else [None] * len(table)
            for field in Example.__struct_fields__
        ]
        examples = []
        for index, (given, reference, output, verdict, reason) in enumerate(zip(*columns, strict=True)):
            score = score_of(cells.text_of(verdict), self.range)
            if score is None:
                raise EvalError(
                    f"{table.where(index)}: '{verdict}' is not a score. Write pass, fail or a number in `range`."
                )
            given, reference = (None if value == "" else value for value in (given, reference))
            examples.append(Example(given, reference, output, score, cells.text_of(reason or "")))
        return examples

    def question_for(self, metric: str) -> Question:
        """People's labels on a criterion are kept by its words, so they outlast a change of any other."""
        question = super().question_for(metric)
        if self.part is None:
            return question
        return question._replace(text=f"Does the output meet this criterion? {self.criteria[self.part].strip()}")

    def check(self, contract: Contract, metric: str, cases: Cases) -> None:
        from eval_pipeline.core.graders.kinds.judge.calls import ScoringPrompts

        ScoringPrompts(self, contract, metric).check(cases)

    def cached(self, contract: Contract, metric: str, context: GradingContext) -> CachedGrader:
        from eval_pipeline.core.graders.kinds.judge.calls import CachedJudge, ScoringPrompts

        return CachedJudge(ScoringPrompts(self, contract, metric), contract, metric, context)
