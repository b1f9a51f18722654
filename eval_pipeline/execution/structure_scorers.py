"""Built-in graders of structured outputs: JSON, evidence and tool calls."""

import re
from typing import Any

from eval_pipeline.contracts import graders
from eval_pipeline.contracts.schemas import validator
from eval_pipeline.execution.scorers import Scorer, UnusableError, as_json, output_text, same, select
from eval_pipeline.records.cells import text_of


def _document(output: Any) -> Any:
    """The JSON that an output carries, inside the conventional `{text, contexts, tool_calls}` or on its own."""
    if isinstance(output, dict) and "text" in output and len(output) > 1 and output.keys() <= _ENVELOPE:
        output = output["text"]
    return as_json(output)


_ENVELOPE = {"text", "contexts", "tool_calls", "citations"}


def _listed(value: Any, key: str) -> list[Any] | None:
    """A list given by itself, or under `key`; as JSON, or as text that holds JSON."""
    if isinstance(value, str) and value.lstrip()[:1] in ("[", "{"):
        try:
            value = as_json(value)
        except ValueError:
            return None
    found = value.get(key) if isinstance(value, dict) else value
    return found if isinstance(found, list) else None


class JsonSchema(Scorer):
    def __init__(self, schema: Any) -> None:
        self._validator = validator(schema)

    def score(self, expected: None, output: Any) -> float:
        try:
            document = _document(output)
        except ValueError:
            return 0.0
        return self._validator.is_valid(document)


class JsonFields(Scorer):
    def __init__(self, grader: graders.JsonFields) -> None:
        self._grader = grader

    def expect(self, reference: Any) -> list[dict[str, Any]]:
        documents = as_json(reference)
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

    def score(self, expected: list[dict[str, Any]], output: Any) -> float:
        try:
            document = _document(output)
        except ValueError:
            return 0.0
        share = max(sum(self._matches(document, *field) for field in o.items()) / len(o) for o in expected)
        return share if self._grader.match == "share" else share == 1


class Evidence(Scorer):
    def __init__(self, grader: graders.Evidence) -> None:
        self._grader = grader

    @staticmethod
    def _ids(items: list[Any]) -> list[str]:
        ids = (text_of(item.get("id", item) if isinstance(item, dict) else item).strip() for item in items)
        return list(dict.fromkeys(ids))

    def expect(self, reference: Any) -> set[str]:
        items = _listed(reference, "ids")
        if items is None and isinstance(reference, str):
            items = list(filter(str.strip, re.split("[;,]", reference)))
        if not items:
            raise ValueError("it is not a list of evidence ids")
        return set(self._ids(items))

    def score(self, expected: set[str], output: Any) -> float:
        cited = self._grader.of == "cited"
        items = _listed(output, "citations" if cited else "contexts")
        if items is None and cited:
            marks = re.findall(r"\[([^\[\]\n]{1,200})\]", output_text(output))
            items = [part for mark in marks for part in re.split("[;,]", mark)]
        if items is None:
            raise UnusableError("the output has no list of 'contexts'")
        given = self._ids(items)[: self._grader.k]
        hits = len(expected.intersection(given))
        if self._grader.measure == "precision":
            return hits / len(given) if given else 0.0
        return {"recall": hits / len(expected), "all": hits == len(expected), "any": hits > 0}[self._grader.measure]


Call = tuple[str, Any]  # a name and its arguments; None where they are not given


class ToolCalls(Scorer):
    def __init__(self, grader: graders.ToolCalls) -> None:
        self._grader = grader

    @staticmethod
    def _call(call: Any) -> Call:
        """A bare name, `{name, arguments}`, or a call as OpenAI or Anthropic write it."""
        if isinstance(call, str):
            return call.strip(), None
        if isinstance(call, dict) and isinstance(call.get("function"), dict):
            call = call["function"]
        if not isinstance(call, dict) or not isinstance(call.get("name"), str):
            raise ValueError("it is not a list of tool names or of {name, arguments} objects")
        arguments = next((call[key] for key in ("arguments", "args", "input") if key in call), None)
        return call["name"], as_json(arguments or {}) if arguments is not None else None

    def _calls(self, value: Any) -> list[Any]:
        listed = _listed(value, "tool_calls")
        if listed is not None:
            return listed
        return [value] if isinstance(value, dict) and value.keys() & {"name", "function"} else []

    def expect(self, reference: Any) -> list[Call]:
        if isinstance(reference, str) and reference.lstrip()[:1] in ("[", "{"):
            reference = as_json(reference)
        listed = _listed(reference, "tool_calls")
        return [self._call(call) for call in ([reference] if listed is None else listed)]

    def _fits(self, wanted: Call, given: Call) -> bool:
        if wanted[0] != given[0] or wanted[1] is None or self._grader.arguments == "ignore":
            return wanted[0] == given[0]
        arguments = given[1] or {}
        if self._grader.arguments == "subset" and isinstance(wanted[1], dict) and isinstance(arguments, dict):
            arguments = {key: value for key, value in arguments.items() if key in wanted[1]}
        return same(wanted[1], arguments)

    def score(self, expected: list[Call], output: Any) -> float:
        try:
            given = [self._call(call) for call in self._calls(output)]
        except ValueError:
            return 0.0
        if len(given) != len(expected) and not self._grader.extra_calls:
            return 0.0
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
