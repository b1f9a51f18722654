"""Prompt templates, rendered in Jinja's sandbox. A case's text is only ever a value, never a template."""

import operator
import re
from collections.abc import Callable
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any

import jinja2
from jinja2 import StrictUndefined, TemplateError, TemplateSyntaxError, Undefined, meta, nodes
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from eval_pipeline.core.common.cells import text_of
from eval_pipeline.core.common.errors import PlainError, RenderError, suggest
from eval_pipeline.core.common.files import read_text
from eval_pipeline.core.sandbox.time_limit import Allowance, TooSlowError
from eval_pipeline.core.tables.limits import ROW_BYTES, size

_PLAIN_NODES = (
    *(nodes.Output, nodes.TemplateData, nodes.Const, nodes.List, nodes.Name, nodes.Getattr, nodes.Getitem, nodes.Slice),
    *(nodes.If, nodes.CondExpr, nodes.Test, nodes.Compare, nodes.Operand, nodes.And, nodes.Or, nodes.Not, nodes.Concat),
)
_PLAIN_FILTERS = ("default", "tojson", "trim", "lower", "upper", "length", "first", "last", "string")
_FORMATTING_TESTS = ("odd", "even", "divisibleby")  # they use %, which pads a text to any width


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


def _is_plain(tree: nodes.Template) -> bool:
    """Whether the template's work is in proportion to the text that it is given, so that it needs no time limit."""
    for node in tree.find_all(nodes.Node):
        if isinstance(node, nodes.Filter):
            if node.name not in _PLAIN_FILTERS or (node.name != "default" and (node.args or node.kwargs)):
                return False
            # Each `tojson` doubles the backslashes of the one inside it.
            if node.dyn_args or node.dyn_kwargs or len(list(node.find_all(nodes.Filter))) > 3:
                return False
        elif not isinstance(node, _PLAIN_NODES) or (isinstance(node, nodes.Test) and node.name in _FORMATTING_TESTS):
            return False
    return True


@lru_cache(64)
def _compiled(text: str, escape: Callable[[str], str]) -> jinja2.Template:
    return _environment(escape).from_string(text)


def _variables(text: str, escape: Callable[[str], str]) -> set[str] | tuple[int, str | None]:
    """The names that a template uses, or the line and text of its fault. Compiling it works out its constants."""
    try:
        _compiled(text, escape)
        return meta.find_undeclared_variables(_environment(escape).parse(text))
    except TemplateSyntaxError as error:
        return error.lineno, error.message
    except (RecursionError, SyntaxError, ValueError):
        return 1, "it is nested too deeply, or has too long a number."


def _render(text: str, escape: Callable[[str], str], values: dict[str, Any]) -> str:
    template = _compiled(text, escape)
    try:
        # `template.render` copies the globals several times, which is most of the cost of a short template.
        context = Context(template.environment, template.environment.globals | values, None, template.blocks)
        rendered = "".join(template.root_render_func(context))
    except (TemplateError, TypeError, ValueError, ArithmeticError, LookupError, RecursionError) as error:
        raise RenderError(str(error)) from None
    if len(rendered) > ROW_BYTES:
        raise RenderError(f"the template gives over {size(ROW_BYTES)} of text, which is the limit")
    return rendered


class Template:
    """A prompt template. One that loops or calculates is compiled and rendered in the helper process."""

    def __init__(
        self, text: str, where: str, names: tuple[str, ...] | None, escape: Callable[[str], str] = str
    ) -> None:
        """`names` are the variables that it may use, or None for any."""
        self._text, self._escape = text, escape
        try:
            self._tree = _environment(escape).parse(text)
            plain = _is_plain(self._tree)
        except (TemplateSyntaxError, RecursionError, ValueError):  # `_variables` meets it too, and says what it is
            plain = False
        self._call = operator.call if plain else Allowance("the template", "Simplify its loops and arithmetic.").call
        try:
            variables = self._call(_variables, text, escape)
        except TooSlowError as error:
            raise PlainError(f"{where}: {error}") from None
        if isinstance(variables, tuple):
            raise PlainError(
                f"{where}, line {variables[0]}: {variables[1]} Fix the template; literal braces go between "
                "{% raw %} and {% endraw %}."
            )
        self.variables: set[str] = variables
        if names is not None and (unknown := sorted(self.variables - set(names))):
            raise PlainError(
                f"{where} uses '{unknown[0]}', and sees only {', '.join(names)}. A column of a many-column input is "
                f"input.NAME. {suggest(unknown[0], names)}"
            )
        if any(self._tree.find_all((nodes.Include, nodes.Import, nodes.FromImport, nodes.Extends))):
            raise PlainError(f"{where} includes another template, which would not be hashed. Put its text in this one.")

    def tests_for(self, name: str) -> bool:
        """Whether the template has an `if` on this variable, and so can do without it."""
        tests = [node.test for node in self._tree.find_all(nodes.If)]
        return any(isinstance(n, nodes.Name) and n.name == name for t in tests for n in (t, *t.find_all(nodes.Name)))

    def try_out(self, values: dict[str, Any]) -> None:
        """Raise RenderError if these values lack a field that the template always shows, such as `input.question`."""
        for name, path in self._fields:
            if name in values:
                value = values[name]
                for step in path:
                    value = _environment(self._escape).getitem(value, step)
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
            rendered: str = self._call(_render, self._text, self._escape, values)
        except TooSlowError as error:
            raise RenderError(str(error).removesuffix(".")) from None
        return rendered


def prompt_text(folder: Path, prompt: str) -> str:
    """The text of a `prompt` setting, which is either a file's path or the text itself."""
    return prompt if is_inline(prompt) else read_text(folder / prompt)


def is_inline(prompt: str) -> bool:
    return "\n" in prompt or "{{" in prompt or (" " in prompt and not re.search(r"\.\w{1,8}$", prompt))
