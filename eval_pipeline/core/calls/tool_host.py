"""Holds an instance of the user's class of tools for each conversation, inside a worker.

Like `worker.py`, it imports nothing of eval-pipeline. A job has all the conversation's earlier calls, so that an
instance which a kill or a crash has lost can be made again.
"""

import importlib.util
import inspect
import re
import typing
from collections.abc import Callable
from types import ModuleType
from typing import Annotated, Any

import msgspec

_UNNAMED = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


def _parameters(method: Callable[..., Any], *, skip: int = 0) -> dict[str, tuple[Any, bool]]:
    """Each parameter's type, and whether it is required."""
    hints = typing.get_type_hints(method, include_extras=True)
    return {
        one.name: (hints.get(one.name, Any), one.default is one.empty)
        for one in list(inspect.signature(method).parameters.values())[skip:]
        if one.kind not in _UNNAMED
    }


def _schema_of_model(kind: Any) -> Any:
    if not hasattr(kind, "model_json_schema"):
        raise NotImplementedError
    schema = kind.model_json_schema()
    return _inlined(schema, schema.pop("$defs", {}))


def _inlined(schema: Any, definitions: dict[str, Any]) -> Any:
    """The schema without `$ref`, which not every server follows."""
    if isinstance(schema, list):
        return [_inlined(item, definitions) for item in schema]
    if not isinstance(schema, dict):
        return schema
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        return _inlined(definitions.get(name, {}), {**definitions, name: {}})  # a type inside itself is left open
    return {key: _inlined(value, definitions) for key, value in schema.items()}


def _schema(hint: Any) -> dict[str, Any]:
    schema = msgspec.json.schema(hint, schema_hook=_schema_of_model)
    notes = [note for note in typing.get_args(hint) if typing.get_origin(hint) is Annotated and isinstance(note, str)]
    return dict(_inlined(schema, schema.pop("$defs", {}))) | ({"description": notes[0]} if notes else {})


class ToolHost:
    def __init__(self, module: ModuleType, name: str, case_type: type, encode: Callable[[Any], bytes]) -> None:
        tools = getattr(module, name)
        if not inspect.isclass(tools):
            raise TypeError(f"{name} is no class")
        assert module.__spec__
        self._spec, self._name, self._case_type, self._encode = module.__spec__, name, case_type, encode
        self._code = compile(inspect.getsource(module), str(module.__file__), "exec", dont_inherit=True)
        self._takes_case = bool(inspect.signature(tools).parameters)
        self._schemas = {
            tool: self._describe(tools, tool)
            for tool, _ in inspect.getmembers(tools, inspect.isroutine)
            if not tool.startswith("_") and tool != "state"
        }
        if not self._schemas:
            raise TypeError(f"{name} has no public method, and so no tool")
        self._instances: dict[str, tuple[Any, int]] = {}  # each with the number of calls that it has had
        self._loop: Any = None

    @staticmethod
    def _describe(tools: type, name: str) -> dict[str, Any]:
        if not re.fullmatch(r"\w{1,64}", name, re.ASCII):
            raise TypeError(f"the tool {name} needs a name of up to 64 ASCII letters, digits and '_'")
        method = getattr(tools, name)
        parameters = _parameters(method, skip=inspect.isfunction(inspect.getattr_static(tools, name)))
        schema = {
            "type": "object",
            "properties": {parameter: _schema(hint) for parameter, (hint, _) in parameters.items()},
            "required": [parameter for parameter, (_, is_required) in parameters.items() if is_required],
        }
        described = {"name": name, "description": inspect.getdoc(method) or "", "parameters": schema}
        return {"type": "function", "function": described}

    def __call__(self, job: dict[str, Any] | None) -> Any:
        """The schemas for no job, a call's `result`, or for a job without a call the final `state`."""
        if job is None:
            return list(self._schemas.values())
        (instance, count), reply = self._instances.pop(job["id"], (None, -1)), dict[str, Any]()
        if count != len(job["earlier"]):
            instance = self._new_instance(job["case"])
            reply["replayed"] = [self._result(instance, *call) for call in job["earlier"]]
        if job["call"]:
            reply["result"] = self._result(instance, *job["call"])
            self._instances[job["id"]] = instance, len(job["earlier"]) + 1
        elif inspect.getattr_static(instance, "state", None) is not None:
            reply["state"] = self._awaited(state() if callable(state := instance.state) else state)
        return reply

    def _new_instance(self, case: dict[str, Any]) -> Any:
        """The file is run again, so that no global or class attribute carries one conversation into the next."""
        module = importlib.util.module_from_spec(self._spec)
        exec(self._code, vars(module))
        tools = getattr(module, self._name)
        return tools(self._case_type(case)) if self._takes_case else tools()

    def _result(self, instance: Any, name: str, arguments: Any) -> str:
        """A ValueError is the caller's mistake, and is told to it. Any other error is the tools' own."""
        if name not in self._schemas:
            return f"Error: there is no tool '{name}'. The tools are: {', '.join(self._schemas)}."
        method = getattr(instance, name)
        try:
            value = self._awaited(method(**_converted(arguments, method)))
        except ValueError as error:
            return f"Error: {error}"
        return value if isinstance(value, str) else self._encode(value).decode()

    def _awaited(self, value: Any) -> Any:
        if not inspect.iscoroutine(value):
            return value
        import asyncio  # late: it doubles the time that a worker takes to start

        self._loop = self._loop or asyncio.Runner()
        return self._loop.run(value)


def _converted(arguments: Any, method: Callable[..., Any]) -> dict[str, Any]:
    """The arguments as the types in the signature. Raises ValueError."""
    if not isinstance(arguments, dict):
        raise ValueError("the arguments are not a JSON object.")
    parameters = _parameters(method)
    converted = {name: value for name, value in arguments.items() if name not in parameters}
    if converted and not inspect.getfullargspec(method).varkw:
        known = ", ".join(parameters) or "none"
        raise ValueError(f"there is no argument '{next(iter(converted))}'. The arguments are: {known}.")
    for name, (hint, is_required) in parameters.items():
        if name in arguments:
            try:
                converted[name] = msgspec.convert(arguments[name], hint, dec_hook=_as_model)
            except msgspec.ValidationError as error:
                raise ValueError(f"the argument '{name}' is wrong: {error}.") from None
        elif is_required:
            raise ValueError(f"the argument '{name}' is missing.")
    return converted


def _as_model(kind: Any, value: Any) -> Any:
    return kind.model_validate(value)
