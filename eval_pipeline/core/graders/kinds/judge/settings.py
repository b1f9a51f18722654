"""A judge's block in suite.yaml, and its brief: the prompt, rubric and examples, which are frozen as one file."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import msgspec
import pyarrow as pa

from eval_pipeline.core.calls.functions.as_model import function_address
from eval_pipeline.core.calls.http.address import Address, chat_address
from eval_pipeline.core.calls.providers.registry import provider_for
from eval_pipeline.core.common import cells, record_format
from eval_pipeline.core.common.errors import PlainError
from eval_pipeline.core.common.files import read_text, shown
from eval_pipeline.core.common.settings import Settings, stated
from eval_pipeline.core.contracts.cases import Cases
from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.contracts.endpoints import PACING, ApiName, chat_service, check_chat, names_function
from eval_pipeline.core.contracts.graders import FrozenGrader, GraderDraft, check_parts
from eval_pipeline.core.contracts.source_files import FrozenCode, freeze_code
from eval_pipeline.core.graders.grader import EndpointGrader
from eval_pipeline.core.graders.kinds.text import check_pattern

if TYPE_CHECKING:
    from eval_pipeline.core.sandbox.templates import Template

STARTER = "starter:"  # starts the name of a prompt that ships with the package


class Parser(Settings, frozen=True, kw_only=True):
    """For a judge that does not reply in JSON: the verdict is the pattern's first group."""

    pattern: str
    scores: dict[str, float] = {}

    def __post_init__(self) -> None:
        check_pattern(self.pattern, "pattern")
        if not re.compile(self.pattern).groups:
            raise ValueError("`pattern` needs a group around the verdict, as in 'GRADE: (\\w+)'.")


class Example(msgspec.Struct):
    input: Any
    reference: Any
    output: Any
    score: float
    reason: str


class Brief(msgspec.Struct):
    """All the text that a judge is given besides the case and the output."""

    prompt: str
    rubric: str
    examples: list[Example]


class ChatGrader(EndpointGrader, frozen=True, kw_only=True):
    """The settings of every kind that fills in a prompt and asks a chat model."""

    variables: ClassVar[tuple[str, ...]]  # those that its prompt may use
    default_prompt: ClassVar[str]  # a file of default_prompts/
    reads_text: ClassVar[bool] = True
    api: ApiName = "openai"
    base_url: str | None = None
    model: str
    depends_on: list[str] = []
    prompt: str = ""
    rubric: str | None = None
    rubric_column: str | None = None
    parser: Literal["json"] | Parser = "json"
    structured: bool | None = None  # None: where the server has it
    sees: list[str] = []  # the parts of a case that its prompt uses; worked out when the draft is read

    def __post_init__(self) -> None:
        super().__post_init__()
        check_chat(self, self.model, self.base_url)
        if self.depends_on and not names_function(self.model):
            raise ValueError("`depends_on` lists the files of a `model` that is a Python function. Remove it.")
        self._check_within_range(self.parser.scores.values() if isinstance(self.parser, Parser) else ())

    def _check_within_range(self, scores: Iterable[float]) -> None:
        if not all(self.range[0] <= score <= self.range[1] for score in scores):
            raise ValueError("`levels` and the parser's `scores` must lie within `range`.")

    @property
    def allowed_scores(self) -> list[float]:
        """Empty if any number in its range will do."""
        return []

    @property
    def service(self) -> str:
        return chat_service(self.api, self.model, self.base_url)

    @property
    def revision(self) -> int:
        # Revision 1 gave Anthropic's models 4,096 tokens by default, which cut their thinking off.
        return 2 if self.api == "anthropic" and "max_tokens" not in self.settings else 1

    @property
    def columns_read(self) -> list[str]:
        return [self.rubric_column] if self.rubric_column else []

    def reads(self, cases: Cases) -> list[pa.Array]:
        parts = {"input": cases.input, "reference": cases.reference_text}
        if self.rubric_column:
            parts["rubric"] = cells.quote_scalars(cases.column(self.rubric_column))
        return [parts[name] for name in self.sees]

    def freeze(self, draft: GraderDraft) -> FrozenGrader:
        """Its texts are hashed, and not the names of their files."""
        from eval_pipeline.core.sandbox.templates import Template  # late: Jinja is slow to import

        text, where = self._prompt_text(draft)
        template = Template(text, where, self.variables)
        self._check_variables(template.variables, where)
        brief = Brief(text, self._rubric_text(draft, template, where), self._examples(draft))
        # A prompt that shows the contexts may find them in the input.
        used = template.variables | ({"input"} if "contexts" in template.variables else set())
        sees: list[str] = [part for part in ("input", "reference") if part in used]
        if "reference" in sees and not template.tests_for("reference"):
            draft.refuse_empty("reference", cells.is_empty(draft.cases.reference))
        if self.rubric_column:
            sees.append("rubric")
            column = draft.metadata_column(self.rubric_column, "rubric_column")
            if not brief.rubric and not template.tests_for("rubric"):
                draft.refuse_empty(column, cells.is_empty(draft.cases.column(column)))
        identity = stated(self, without=(*PACING, "prompt", "rubric", "examples", "levels", "sees", "depends_on"))
        identity |= {"brief": msgspec.to_builtins(brief), "levels": self.allowed_scores}
        files, import_roots = {f"judges/{draft.name}.json": record_format.dump(brief)}, []
        if names_function(self.model):
            code, identity["model"], sources = freeze_code(
                self.model, self.depends_on, draft.folder, draft.root, draft.where("model")
            )
            files, import_roots = files | sources, code.import_roots
        return FrozenGrader(identity, files, import_roots, {"sees": sees})

    def address(self, title: str, contract: Contract, metric: str) -> Address:
        provider, entry = provider_for(self.api, self.model), contract.manifest.graders[metric]
        if not names_function(self.model):
            return chat_address(title, self, provider, self.base_url)
        code = FrozenCode(self.model.rpartition(":")[2], entry.files[1:], entry.import_roots)  # after the brief
        return function_address(title, provider, contract, code)

    def _prompt_text(self, draft: GraderDraft) -> tuple[str, str]:
        """The template, and how a message names it."""
        from eval_pipeline.core.sandbox.templates import is_inline, prompt_text

        if not self.prompt:
            return read_text(Path(__file__).with_name("default_prompts") / self.default_prompt), draft.where()
        where = draft.where("prompt") if is_inline(self.prompt) else shown(draft.folder / self.prompt)
        return prompt_text(draft.folder, self.prompt), where

    def _check_variables(self, used: set[str], where: str) -> None:
        """Refuse a prompt that leaves out what is to be judged."""
        raise NotImplementedError

    def _rubric_text(self, draft: GraderDraft, template: "Template", where: str) -> str:
        rubric = read_text(draft.folder / self.rubric) if self.rubric else draft.rubric
        if "rubric" not in template.variables:
            if self.rubric or self.rubric_column:
                raise PlainError(f"{where} never shows the judge its rubric. Add {{{{ rubric }}}} to it.")
            return ""
        if not (rubric or self.rubric_column or template.tests_for("rubric")):
            raise PlainError(
                f"{where} uses a rubric, and there is none. Set `rubric: FILE` or `rubric_column: COLUMN`."
            )
        return rubric

    def _examples(self, draft: GraderDraft) -> list[Example]:
        return []

    def frozen_rubric(self, files: Iterable[bytes], suite_rubric: str) -> str:
        return msgspec.json.decode(next(iter(files)), type=Brief).rubric or suite_rubric

    def case_rubrics(self, cases: Cases) -> pa.Array | None:
        return cases.column(self.rubric_column) if self.rubric_column else None


class JudgeSettings(ChatGrader, frozen=True, kw_only=True):
    variables: ClassVar[tuple[str, ...]] = ("input", "reference", "output", "rubric", "contexts", "tool_calls")
    default_prompt: ClassVar[str] = "criteria.md"
    examples: str | None = None
    levels: list[float] = []
    criteria: dict[str, str] = {}  # each is a metric, and one call scores them all
    part: str | None = None  # filled in when the suite is read

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_within_range(self.levels)
        check_parts(self.criteria, "criteria")
        if not (self.prompt or self.criteria):
            raise ValueError("a judge needs a `prompt`, such as starter:correctness, or `criteria`.")
        for name in (name for name, text in self.criteria.items() if not text.strip()):
            raise ValueError(f"the criterion '{name}' is empty. Write what an output must do to meet it.")
        if self.criteria and (self.examples or self.parser != "json" or self.prompt.startswith(STARTER)):
            raise ValueError(
                "`examples`, a `parser` pattern and a starter prompt each give one score, and `criteria` need several. "
                "Remove them, and put any examples in the `rubric`."
            )

    @property
    def parts(self) -> list[str]:
        return sorted(self.criteria)

    @property
    def allowed_scores(self) -> list[float]:
        return self.levels or ([0.0, 1.0] if self.prompt.startswith(STARTER) else [])

    @property
    def gives_pass_or_fail(self) -> bool:
        scores = {*self.levels, *(self.parser.scores.values() if isinstance(self.parser, Parser) else ())}
        return scores <= set(self.range) if scores else super().gives_pass_or_fail


def frozen_brief(contract: Contract, metric: str) -> Brief:
    return msgspec.json.decode(next(contract.grader_files(metric)), type=Brief)


def frozen_briefs(contract: Contract) -> dict[str, Brief]:
    """Those of all the contract's judges, by name."""
    judges = {one.block_name(name): name for name, one in contract.spec.graders.items() if isinstance(one, ChatGrader)}
    return {name: frozen_brief(contract, metric) for name, metric in judges.items()}
