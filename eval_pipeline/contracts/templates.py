"""Prompts: Jinja templates in its sandbox. A case's text is only ever a value, never a template."""

import re
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from jinja2 import StrictUndefined, TemplateError, TemplateSyntaxError, Undefined, meta, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

from eval_pipeline.records.cells import text_of
from eval_pipeline.records.errors import EvalError, suggest
from eval_pipeline.records.files import read_text


class RenderError(Exception):
    """A template does not fit this case."""


class _Environment(ImmutableSandboxedEnvironment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        # `input.items` means the column called items, not the method.
        return obj[attribute] if isinstance(obj, dict) and attribute in obj else super().getattr(obj, attribute)


def _as_text(value: Any) -> str:
    return str(value) if isinstance(value, Undefined) else "" if value is None else text_of(value)


def _no_json(value: Any) -> None:
    str(value)  # an undefined value raises here, under its own name
    raise TypeError(f"a {type(value).__name__} cannot be written as JSON")


@cache
def _environment(escape: Callable[[str], str]) -> _Environment:
    environment = _Environment(undefined=StrictUndefined, finalize=lambda value: escape(_as_text(value)))
    environment.policies["json.dumps_kwargs"] = {"sort_keys": True, "ensure_ascii": False, "default": _no_json}
    del environment.globals["lipsum"], environment.filters["random"]  # a prompt must be the same every time
    return environment


class Template:
    def __init__(self, text: str, where: str, names: tuple[str, ...], escape: Callable[[str], str] = str) -> None:
        environment = _environment(escape)
        try:
            self._tree = environment.parse(text)
            self.variables = meta.find_undeclared_variables(self._tree)
            self._template = environment.from_string(text)
        except TemplateSyntaxError as error:
            raise EvalError(
                f"{where}, line {error.lineno}: {error.message} Mend the template; literal braces go between "
                "{% raw %} and {% endraw %}."
            ) from None
        if unknown := sorted(self.variables - set(names)):
            raise EvalError(
                f"{where} uses '{unknown[0]}', and sees only {', '.join(names)}. A column of a many-column input is "
                f"input.NAME. {suggest(unknown[0], names)}"
            )
        if any(self._tree.find_all((nodes.Include, nodes.Import, nodes.FromImport, nodes.Extends))):
            raise EvalError(f"{where} includes another template, which would not be hashed. Put its text in this one.")
        self._globals = dict(environment.globals)

    def tests_for(self, name: str) -> bool:
        """Whether the template has an `if` on this variable, and so can do without it."""
        tests = [node.test for node in self._tree.find_all(nodes.If)]
        return any(isinstance(n, nodes.Name) and n.name == name for t in tests for n in (t, *t.find_all(nodes.Name)))

    def try_out(self, values: dict[str, Any]) -> None:
        """Look up the fields that the template always takes from these variables, such as `input.question`."""
        for name, path in self._fields:
            if name in values:
                value = values[name]
                for step in path:
                    value = self._template.environment.getitem(value, step)
                    if isinstance(value, Undefined):
                        raise RenderError(f"{name} has no '{'.'.join(map(str, path))}'")

    @cached_property
    def _fields(self) -> list[tuple[str, list[Any]]]:
        # Only plain `{{ a.b }}` outside any block: an `if` or a `default` may be there to allow for a gap.
        shown = [node for part in self._tree.body if isinstance(part, nodes.Output) for node in part.nodes]
        fields = []
        for node in shown:
            path: list[Any] = []
            while isinstance(node, nodes.Getattr) or (
                isinstance(node, nodes.Getitem) and isinstance(node.arg, nodes.Const)
            ):
                path.insert(0, node.attr if isinstance(node, nodes.Getattr) else node.arg.as_const())
                node = node.node
            if path and isinstance(node, nodes.Name) and node.name in self.variables:
                fields.append((node.name, path))
        return fields

    def render(self, values: dict[str, Any]) -> str:
        try:
            # A shared context skips the copying of globals that is most of the cost of a short template.
            context = self._template.new_context(self._globals | values, shared=True)
            return "".join(self._template.root_render_func(context))
        except (TemplateError, TypeError, ValueError, ArithmeticError, LookupError, RecursionError) as error:
            raise RenderError(str(error)) from None


def prompt_text(folder: Path, prompt: str) -> str:
    """A `prompt` is a file's path, or the text itself where it cannot be a file's name."""
    return prompt if is_inline(prompt) else read_text(folder / prompt)


def is_inline(prompt: str) -> bool:
    return "\n" in prompt or "{{" in prompt or (" " in prompt and not re.search(r"\.\w{1,8}$", prompt))
