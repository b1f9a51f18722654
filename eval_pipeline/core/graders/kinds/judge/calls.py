"""Asking a judge for a verdict: filling in its prompt, and using structured output where its server has it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.core.calls.attachments import Attachments, holds_inline_file
from eval_pipeline.core.calls.http.address import Address
from eval_pipeline.core.calls.http.exchange import Request
from eval_pipeline.core.calls.providers.provider import Message, UnsupportedError
from eval_pipeline.core.calls.providers.registry import provider_for
from eval_pipeline.core.calls.replies import SCHEMA_FAILED, Answer, CallError, paragraphs
from eval_pipeline.core.common import cells
from eval_pipeline.core.common.errors import EvalError, PlainError, RenderError
from eval_pipeline.core.common.hashing import hash_each
from eval_pipeline.core.common.json_values import texts_in
from eval_pipeline.core.contracts.cases import Cases
from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.contracts.endpoints import names_function
from eval_pipeline.core.contracts.file_types import PREFIX, keys_in, media_type
from eval_pipeline.core.graders.cached import CachedEndpointGrader, GradingContext, Job, Verdict
from eval_pipeline.core.graders.kinds.judge.replies import NoVerdictError, read_named, read_verdict, split_reply
from eval_pipeline.core.graders.kinds.judge.settings import ChatGrader, JudgeSettings, frozen_brief
from eval_pipeline.core.graders.kinds.judge.shown_output import ShownOutput, as_judged, has_text, with_conversation
from eval_pipeline.core.results.case_scores import Indices
from eval_pipeline.core.results.scoring import CUT_OFF_REASONS, REFUSAL_REASONS
from eval_pipeline.core.sandbox.patterns import Patterns
from eval_pipeline.core.sandbox.templates import Template
from eval_pipeline.core.systems.outputs import output_text


class Prompts(ABC):
    """A frozen brief, ready to be filled in, and the form of the reply that it asks for."""

    def __init__(self, judge: ChatGrader, contract: Contract, metric: str) -> None:
        self.judge, self.title = judge, f"The judge '{judge.block_name(metric)}'"
        self.brief = frozen_brief(contract, metric)
        self._template = Template(self.brief.prompt, self.title, judge.variables)
        self.patterns = Patterns()
        self.address = partial(judge.address, self.title, contract, metric)

    def render(self, case: dict[str, Any], outputs: list[Any]) -> str:
        rubric = "\n\n".join(filter(None, (self.brief.rubric, cells.text_of(case.get("rubric") or ""))))
        return self._template.render(case | {"rubric": rubric} | self._shown(case, outputs))

    @abstractmethod
    def _shown(self, case: dict[str, Any], outputs: list[Any]) -> dict[str, Any]:
        """The variables that come from the outputs."""

    @abstractmethod
    def opening(self) -> list[Message]:
        """The messages before each case."""

    @abstractmethod
    def schema(self) -> dict[str, Any]: ...

    @abstractmethod
    def read(self, reply: str, graded: str, part: str | None) -> tuple[float, str | None]:
        """The score and the reason. Raises NoVerdictError."""

    def check(self, cases: Cases) -> None:
        """Fill the prompt in for every case, as far as that can be done without outputs."""
        if names_function(self.judge.model):
            self.address().check()
        columns = self.judge.reads(cases)[: len(self.judge.sees)]
        for index, parts in enumerate(zip(*map(cells.each_value, columns), strict=True)):
            try:
                self._template.try_out(dict(zip(self.judge.sees, parts, strict=True)))
            except RenderError as error:
                raise EvalError(
                    f"{self.title}: its prompt does not fit the case {cases.id[index]} ({error}). Fix either."
                ) from None


class ScoringPrompts(Prompts):
    """Those of a `judge`, which gives one output a score, or one for each criterion."""

    judge: JudgeSettings

    def _shown(self, case: dict[str, Any], outputs: list[Any]) -> dict[str, Any]:
        (output,) = outputs
        parts = output if isinstance(output, dict) else {}
        values = {"output": ShownOutput(parts) if has_text(output) else output}
        values["tool_calls"] = parts.get("tool_calls", [])
        if "contexts" in parts:
            values["contexts"] = parts["contexts"]
        elif isinstance(given := case.get("input"), dict) and (keys := given.keys() & {"context", "contexts"}):
            values["contexts"] = given[max(keys)]  # the suite supplies them, not the system
        return values

    def opening(self) -> list[Message]:
        """The reply's format, then each example as a turn and its answer."""
        judge, messages = self.judge, []
        if judge.parser == "json":
            messages.append({"role": "system", "content": self._format()})
        for example in self.brief.examples:
            verdict = msgspec.json.encode({"reason": example.reason, "score": _whole_as_int(example.score)}).decode()
            shown = self.render(
                {"input": example.input, "reference": example.reference}, [with_conversation(example.output)]
            )
            messages.append({"role": "user", "content": shown})
            messages.append({"role": "assistant", "content": verdict if judge.parser == "json" else example.reason})
        return messages

    def _format(self) -> str:
        judge, (low, high) = self.judge, self.judge.range
        scale = " or ".join(f"{score:g}" for score in judge.allowed_scores) or f"a number from {low:g} to {high:g}"
        verdict = f'"reason", a short explanation, then "score", {scale}.'
        if not judge.criteria:
            return f"Reply with one JSON object and nothing else: {verdict}"
        criteria = "\n".join(f'"{name}": {judge.criteria[name].strip()}' for name in judge.parts)
        return (
            f"The criteria are:\n{criteria}\n\nReply with one JSON object and nothing else. It has a key for each "
            f"criterion, whose value is an object: {verdict} Unless a criterion says otherwise, {high:g} means that "
            f"it is fully met, and {low:g} that it is not met."
        )

    def schema(self) -> dict[str, Any]:
        allowed = [_whole_as_int(score) for score in self.judge.allowed_scores]
        score = {"type": "number"} | ({"enum": allowed} if allowed else {})
        verdict = object_schema({"reason": {"type": "string"}, "score": score})
        return object_schema(dict.fromkeys(self.judge.parts, verdict)) if self.judge.parts else verdict

    def read(self, reply: str, graded: str, part: str | None) -> tuple[float, str | None]:
        if part:
            return read_named(self.judge, part, reply, graded)
        return read_verdict(self.judge, reply, graded, self.patterns)

    def check(self, cases: Cases) -> None:
        try:
            self.opening()
        except RenderError as error:
            raise EvalError(f"{self.title}: its prompt does not fit its examples ({error}). Fix either.") from None
        for number, example in enumerate(self.brief.examples if self.judge.parser != "json" else (), 1):
            # Its reason is shown as the judge's whole reply, so it must teach the format that the parser reads.
            with suppress(NoVerdictError):
                if read_verdict(self.judge, example.reason, "", self.patterns)[0] == example.score:
                    continue
            raise EvalError(
                f"{self.title}: with a `parser` pattern, an example's `reason` is shown as the whole reply, and that "
                f"of example {number} does not give its score, {example.score:g}. Add the verdict to it."
            )
        super().check(cases)


def object_schema(properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def _whole_as_int(score: float) -> float:
    return int(score) if score.is_integer() else score


class CachedJudge(CachedEndpointGrader):
    def __init__(self, prompts: Prompts, contract: Contract, metric: str, context: GradingContext) -> None:
        judge = prompts.judge
        super().__init__(judge, contract, metric, context)
        self._judge, self._prompts, self._provider = judge, prompts, provider_for(judge.api, judge.model)
        self._wants_schema = judge.parser == "json" and judge.structured is not False
        self._with_schema = self._provider.with_schema(judge.settings, self._prompts.schema())

    def address(self) -> Address:
        return self._prompts.address()

    def check_before_calls(self) -> None:
        """Its protocol must carry each type of file that it will see."""
        super().check_before_calls()
        contract = self._contract
        keys = keys_in(*self._judge.reads(contract.cases)) if contract.listed_files else []
        for kind, key in {media_type(key): key for key in keys}.items():
            asked = Attachments(contract.case_files).attach([{"role": "user", "content": PREFIX + key}])
            try:
                self._provider.body(self._judge.model, asked, {})
            except UnsupportedError as error:
                raise PlainError(
                    f"{self.title} cannot be sent the cases' {kind} files: {error}. Give it another `api`, or leave "
                    "the input out of its prompt."
                ) from None

    def _keyed(self, columns: list[pa.Array], repeat: Indices) -> tuple[pa.Array, pa.Array]:
        """Release 0.2.0 showed a judge base64 as text, and a verdict that it stored so must not be found again."""
        jobs, keys = super()._keyed(columns, repeat)
        if pc.any(with_file := holds_inline_file(jobs)).as_py():
            keys = pc.if_else(with_file, hash_each(cells.join(keys, " with files")), keys)
        return jobs, keys

    def _as_read(self, outputs: pa.Array) -> pa.Array:
        return as_judged(outputs, self._prompts.brief.prompt)

    @contextmanager
    def _sending(self) -> Iterator[Callable[[list[Job]], None]]:
        self._opening, self._secrets = self._prompts.opening(), self._client.address.secrets
        self._schema_works: bool | None = self._judge.structured  # None until a reply has shown it
        self._rejected: set[str] = set()  # the jobs that are tried without the schema, to see if that was the cause
        self._sent_with_schema: set[str] = set()
        with super()._sending() as send:
            yield send

    def _case_and_outputs(self, job: Job) -> tuple[dict[str, Any], list[Any]]:
        values, sees = cells.decode_value(job[1]), self._judge.sees
        return dict(zip(sees, values, strict=False)), values[len(sees) :]

    def request(self, job: Job) -> Request:
        files, (case, outputs) = Attachments(self._contract.case_files), self._case_and_outputs(job)
        try:
            prompt = self._prompts.render(files.for_template(case), files.for_template(outputs))
        except RenderError as error:
            raise CallError("final", f"the judge's prompt does not fit this output: {error}") from None
        structured = self._wants_schema and (
            self._schema_works or (self._schema_works is None and job[0] not in self._rejected)
        )
        (self._sent_with_schema.add if structured else self._sent_with_schema.discard)(job[0])
        settings = self._with_schema if structured else self._judge.settings
        try:
            asked = files.attach([{"role": "user", "content": prompt}])
            body = self._provider.body(self._judge.model, [*self._opening, *asked], settings)
        except UnsupportedError as error:
            raise CallError("final", f"the judge cannot be sent this case: {error}") from None
        return Request(msgspec.json.encode(body), structured=structured)

    def adapt(self, job: Job, request: Request) -> bool:
        """A server that has no structured output rejects the request for it. So does one that dislikes the prompt."""
        if request.structured and not self._schema_works:
            self._rejected.add(job[0])
            return True
        return False

    def read(self, body: bytes, content_type: str) -> Answer:
        answer = self._provider.read(body)
        if answer.stop_reason == SCHEMA_FAILED:  # no outage: the reply is stored, and its verdict discarded
            answer.failure = None
        return answer

    def verdict(self, job: Job, answer: Answer, part: str | None = None) -> Verdict:
        # One reply with the schema shows that it works. Until then, a success without it shows that it does not.
        self._schema_works = self._schema_works or job[0] in self._sent_with_schema
        self._sent_with_schema.discard(job[0])
        reply = self._secrets.from_answer(output_text(answer.value))
        case, outputs = self._case_and_outputs(job)
        graded = "\n".join([*map(cells.text_of, outputs), *texts_in([*outputs, case.get("input")])])
        reasoning = paragraphs(self._secrets.from_answer(answer.reasoning or ""), split_reply(reply, graded)[1])
        try:
            _require_whole(answer.stop_reason)
            score, reason = self._prompts.read(reply, graded, part)
        except NoVerdictError as error:
            return Verdict(None, f"the judge's reply has no verdict: {error}", reply, reasoning)
        return Verdict(score, reason, reply, reasoning)

    def verdicts(self, job: Job, answer: Answer) -> list[Verdict]:
        return [self.verdict(job, answer, part) for part in self._parts]


def _require_whole(stop_reason: str | None) -> None:
    reason = (stop_reason or "").lower()
    if reason in CUT_OFF_REASONS:
        raise NoVerdictError("it was cut off at the token limit")
    if reason in REFUSAL_REASONS:
        raise NoVerdictError(f"it was refused or filtered ({stop_reason})")
    if reason == SCHEMA_FAILED:
        raise NoVerdictError(f"the server says to discard it ({stop_reason})")
