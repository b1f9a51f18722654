"""The built-in graders of structured outputs: `json_schema`, `json_fields`, `evidence` and `tool_calls`."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, ClassVar, Literal

from eval_pipeline.core.common.cells import text_of
from eval_pipeline.core.common.errors import some
from eval_pipeline.core.common.json_values import ENVELOPE, UnusableError, as_json, select
from eval_pipeline.core.common.settings import stated
from eval_pipeline.core.common.transcripts import transcript_of
from eval_pipeline.core.contracts.graders import FrozenGrader, GraderDraft, read_schema
from eval_pipeline.core.contracts.source_files import absolute, relative
from eval_pipeline.core.graders.answers.json_documents import json_in, same
from eval_pipeline.core.graders.answers.reasons import NoAnswerError, shortened
from eval_pipeline.core.graders.builtin import BuiltInGrader, ReferenceGrader, Scorer
from eval_pipeline.core.sandbox.schemas import Schema, check_schema
from eval_pipeline.core.systems.outputs import output_text
from eval_pipeline.core.tables.column_paths import parse_nested

_encode = json.JSONEncoder(ensure_ascii=False).encode


def _document(output: Any) -> Any:
    """The JSON that an output carries, inside the conventional `{text, contexts, tool_calls}` or on its own.

    Raises NoAnswerError.
    """
    if isinstance(output, dict) and "text" in output:
        text, others = output["text"], output.keys() - {"text"}
        is_envelope = others & {"contexts", "tool_calls", "usage"} or (others and others <= ENVELOPE)
        # {"text": "hello"} may be the very document that was asked for.
        if is_envelope or transcript_of(output) or (isinstance(text, str) and _holds_json(text)):
            output = text
    try:
        return json_in(output)
    except ValueError as error:
        raise NoAnswerError(f"it is not JSON ({error})") from None


def _holds_json(text: str) -> bool:
    """An object or a list, even a broken one. "[1] says so" is prose."""
    return bool(re.match(r'\s*(?:\{|\[\s*["{]|```)', text)) or isinstance(_structured(_fenced(text)), dict | list)


def _fenced(output: Any) -> Any:
    """The JSON in the output's one fenced block, or else the output."""
    if isinstance(output, str) and "```" in output:
        with suppress(ValueError):
            return json_in(output)
    return output


def _shown(value: Any) -> str:
    return shortened(_encode(value))


class _JsonScorer(Scorer):
    def select(self, output: Any, path: str) -> Any:
        return select(_fenced(output), path)


def _structured(value: Any) -> Any:
    """Text as the list or object that it holds, if it holds one."""
    if not isinstance(value, str) or not value.lstrip().startswith(("[", "{", "```")):
        return value
    try:
        return as_json(value)
    except ValueError:
        parsed = parse_nested(value)
        return value if parsed is None else parsed


def _names(text: str) -> list[str]:
    """A list as people type one into a cell: a, b or [a; b]."""
    names = re.split("[;,]", text.strip().removeprefix("[").removesuffix("]"))
    if any(mark in name for name in names for mark in '{}[]"'):
        raise ValueError("it is neither valid JSON nor a plain list such as `a, b`")
    return [name.strip() for name in names if name.strip()]


def _listed(value: Any, key: str) -> list[Any] | None:
    """A list given by itself, or under `key`; as JSON, or as text that holds JSON."""
    value = _structured(value)
    items = value.get(key) if isinstance(value, dict) else value
    return items if isinstance(items, list) else None


class JsonSchema(BuiltInGrader, frozen=True, kw_only=True, tag="json_schema"):
    revision: ClassVar[int] = 2
    schema: str | dict[str, Any]

    def freeze(self, draft: GraderDraft) -> FrozenGrader:
        if not isinstance(self.schema, str):
            check_schema(self.schema, draft.where())
            return super().freeze(draft)
        schema, content = read_schema(draft.folder / self.schema)
        path = relative(absolute(draft.folder, self.schema), draft.folder)
        return FrozenGrader(stated(self) | {"schema": schema}, {path: content})

    def scorer(self, files: Iterable[bytes] = ()) -> Scorer:
        return JsonSchemaScorer(json.loads(*files) if isinstance(self.schema, str) else self.schema)


class JsonSchemaScorer(_JsonScorer):
    expectation = "JSON that fits the schema"

    def __init__(self, schema: Any) -> None:
        self._schema = Schema(schema)
        self._parsed: dict[str, Any] = {}  # the documents of the prepared outputs that are text

    def prepare(self, pairs: Iterable[Any]) -> None:
        documents, self._parsed = [], {}
        for _, output in pairs:
            try:
                documents.append(_document(output))
            except NoAnswerError:  # scoring the output raises it again
                continue
            if type(output) is str:
                self._parsed[output] = documents[-1]
        self._schema.prefetch(documents)

    def score(self, expected: None, output: Any) -> tuple[float, str]:
        document = self._parsed[output] if type(output) is str and output in self._parsed else _document(output)
        fault = self._schema.fault(document)
        return fault is None, _shown(document) + (f", where {fault}" if fault else "")


class JsonFieldsScorer(_JsonScorer):
    def __init__(self, grader: "JsonFields") -> None:
        self._grader = grader

    def expect(self, reference: Any) -> list[dict[str, Any]]:
        documents = _structured(reference)
        options = documents if isinstance(documents, list) else [documents]
        if not options or not all(isinstance(option, dict) and option for option in options):
            raise ValueError("it is not a JSON object with fields")
        try:
            return [{f: select(option, f) for f in self._grader.fields or ()} or option for option in options]
        except UnusableError:
            raise ValueError(f"it lacks one of the fields {', '.join(self._grader.fields or ())}") from None

    def _matches(self, document: Any, field: str, value: Any) -> bool:
        try:
            return same(select(document, field) if self._grader.fields else document[field], value)
        except (UnusableError, KeyError, TypeError):
            return False

    def score(self, expected: list[dict[str, Any]], output: Any) -> tuple[float, str]:
        document = _document(output)
        results = []
        for fields in expected:
            missed = [name for name, value in fields.items() if not self._matches(document, name, value)]
            results.append(((len(fields) - len(missed)) / len(fields), missed))
        share, wrong = max(results)
        read = _shown(document) + (f", which differs in {shortened(', '.join(wrong))}" if wrong else "")
        return share if self._grader.match == "share" else share == 1, read


class JsonFields(ReferenceGrader, frozen=True, kw_only=True, tag="json_fields"):
    scorer_class = JsonFieldsScorer
    revision: ClassVar[int] = 2
    fields: list[str] | None = None
    match: Literal["share", "all"] = "share"

    @property
    def gives_pass_or_fail(self) -> bool:
        return self.match == "all" or len(self.fields or ()) == 1


class EvidenceScorer(Scorer):
    def __init__(self, grader: "Evidence") -> None:
        self._grader = grader

    @staticmethod
    def _ids(items: list[Any]) -> list[str]:
        """Raises KeyError for an object with no id."""
        ids = (item["id"] if isinstance(item, dict) else item for item in items)
        return list(dict.fromkeys(text for id_ in ids if id_ is not None and (text := text_of(id_).strip())))

    def expect(self, reference: Any) -> set[str]:
        items = _listed(reference, "ids")
        if items is None and isinstance(reference, str):
            items = _names(reference)
        try:
            ids = set(self._ids(items or []))
        except KeyError:
            raise ValueError("one of its items has no 'id'") from None
        if not ids:
            raise ValueError("it is not a list of evidence ids")
        return ids

    def score(self, expected: set[str], output: Any) -> tuple[float, str]:
        cited = self._grader.of == "cited"
        items = _listed(output, "citations" if cited else "contexts")
        if items is None and cited and isinstance(document := _fenced(output), dict):
            items = _listed(document, "citations")
        if items is None and cited:
            marks = re.findall(r"\[([^\[\]\n]{1,200})\]", output_text(output))
            items = [part for mark in marks for part in re.split("[;,]", mark)]
        if items is None:
            raise UnusableError("the output has no list of 'contexts'")
        try:
            given = self._ids(items)[: self._grader.k]
        except KeyError:
            raise UnusableError("an item of the output's evidence has no 'id'") from None
        hits = len(expected.intersection(given))
        shares = {"recall": hits / len(expected), "precision": hits / len(given) if given else 0.0}
        return (shares | {"all": hits == len(expected), "any": hits > 0})[self._grader.measure], _shown(given)


class Evidence(ReferenceGrader, frozen=True, kw_only=True, tag="evidence"):
    scorer_class = EvidenceScorer
    of: Literal["cited", "retrieved"] = "retrieved"
    measure: Literal["recall", "precision", "all", "any"] = "recall"
    k: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.k is not None and self.k < 1:
            raise ValueError("`k` must be 1 or more.")

    @property
    def revision(self) -> int:
        return 2 if self.of == "cited" else 1

    @property
    def gives_pass_or_fail(self) -> bool:
        return self.measure in ("all", "any")


Call = tuple[str, Any]  # a name and its arguments; None where they are not given
_ARGUMENTS = ("arguments", "args", "input", "parameters")
_SHOWN_CALLS = 5


def _shown_call(call: Call) -> str:
    name, arguments = call
    return name if arguments is None else f"{name}({_shown(arguments)})"


class ToolCallsScorer(_JsonScorer):
    def __init__(self, grader: "ToolCalls") -> None:
        self._grader = grader

    @staticmethod
    def _call(call: Any, keys: tuple[str, ...] = _ARGUMENTS) -> Call:
        """A bare name, `{name, arguments}`, or a call as OpenAI or Anthropic write it."""
        if isinstance(call, str):
            return call.strip(), None
        if isinstance(call, dict) and isinstance(call.get("function"), dict):
            call = call["function"]
        if not isinstance(call, dict) or not isinstance(call.get("name"), str):
            raise ValueError("it is not a list of tool names or of {name, arguments} objects")
        arguments = next((call[key] for key in keys if key in call), None)
        return call["name"], as_json(arguments or {}) if arguments is not None else None

    def _calls(self, value: Any) -> list[Any]:
        value = _structured(value)
        if (transcript := transcript_of(value)) and not transcript.others.get("tool_calls"):
            return transcript.calls
        listed = _listed(value, "tool_calls")
        if listed is not None:  # Anthropic lists what the model says among its calls
            return [c for c in listed if not (isinstance(c, dict) and c.get("type") in ("text", "thinking"))]
        return [value] if isinstance(value, dict) and value.keys() & {"name", "function"} else []

    def expect(self, reference: Any) -> list[Call]:
        reference = _structured(reference)
        listed = _names(reference) if isinstance(reference, str) else _listed(reference, "tool_calls")
        calls = [reference] if listed is None else listed
        expected = [self._call(call, (*_ARGUMENTS, "kwargs")) for call in calls]  # as τ-bench has them
        for call, (_, arguments) in zip(calls, expected, strict=True):
            # Arguments under another key would go unchecked, and any would pass.
            known = {"name", "id", "type", "function", *_ARGUMENTS}
            if arguments is None and isinstance(call, dict) and (strays := sorted(call.keys() - known)):
                raise ValueError(f"a call has '{strays[0]}' where 'arguments' is expected")
        return expected

    def _fits(self, wanted: Call, given: Call) -> bool:
        if wanted[0] != given[0] or wanted[1] is None or self._grader.arguments == "ignore":
            return wanted[0] == given[0]
        arguments = given[1] or {}
        if self._grader.arguments == "subset" and isinstance(wanted[1], dict) and isinstance(arguments, dict):
            arguments = {key: value for key, value in arguments.items() if key in wanted[1]}
        return same(wanted[1], arguments)

    def score(self, expected: list[Call], output: Any) -> tuple[float, str]:
        try:
            given = [self._call(call) for call in self._calls(output) or self._calls_in_prose(output)]
        except ValueError:
            raise NoAnswerError("a tool call has no name, or its arguments are not JSON") from None
        if len(given) <= _SHOWN_CALLS:
            return self._are_made(expected, given), ", ".join(map(_shown_call, given)) or "no call"
        missing = next((wanted for wanted in expected if not any(self._fits(wanted, call) for call in given)), None)
        read = f", none of which is {_shown_call(missing)}" if missing else f": {some([name for name, _ in given])}"
        return self._are_made(expected, given), f"{len(given)} calls{read}"

    def _calls_in_prose(self, output: Any) -> list[Any]:
        """A fenced block may be any data, so only objects with a name and arguments count as calls."""
        calls = self._calls(_fenced(output))
        return [call for call in calls if isinstance(call, dict) and call.keys() & {"function", *_ARGUMENTS}]

    def _are_made(self, expected: list[Call], given: list[Call]) -> bool:
        if len(given) != len(expected) and not self._grader.extra_calls:
            return False
        if self._grader.ordered:
            rest = iter(given)
            return all(any(self._fits(wanted, call) for call in rest) for wanted in expected)
        serving: dict[int, Call] = {}

        def assign(wanted: Call, tried: set[int]) -> bool:
            """Find a call for `wanted`, moving earlier matches aside where they have another."""
            for place, call in enumerate(given):
                if place not in tried and self._fits(wanted, call):
                    tried.add(place)
                    if place not in serving or assign(serving[place], tried):
                        serving[place] = wanted
                        return True
            return False

        return all(assign(wanted, set()) for wanted in expected)


class ToolCalls(ReferenceGrader, frozen=True, kw_only=True, tag="tool_calls"):
    scorer_class = ToolCallsScorer
    revision: ClassVar[int] = 2
    accepts_empty_list: ClassVar[bool] = True  # it means: call nothing
    ordered: bool = False
    extra_calls: bool = False
    arguments: Literal["exact", "subset", "ignore"] = "exact"
