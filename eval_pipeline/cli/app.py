"""The Typer app that commands add themselves to, and what they share: the form of `--help`, progress and Ctrl-C."""

import sys
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, TypeVar

import typer
from typer.core import TyperCommand, TyperGroup

from eval_pipeline.core.calls.progress import Task, Watcher, watcher
from eval_pipeline.core.common.errors import EvalError
from eval_pipeline.core.common.text import printable

if TYPE_CHECKING:
    from rich.table import Table

F = TypeVar("F", bound=Callable[..., Any])
SECTIONS = {
    "Start": ("demo", "init", "import", "status"),
    "Change a suite": ("patch", "drop", "freeze", "diff", "approve", "check", "renumber", "tag"),
    "Measure": ("run", "cases", "compare", "bridge", "restate", "nightly"),
    "Decide": ("activate", "bless", "gate", "waive", "release"),
    "Use people's labels": ("review", "calibrate", "estimate"),
    "Grow and guard the cases": ("pool", "split", "leakage", "reveal", "retire", "scan", "erase"),
    "Look back": ("report", "history", "show", "sql", "verify", "export"),
    "Tools": ("ui", "clean", "schema", "completion"),
}


class _Bars(Watcher):
    """Live progress bars, for a terminal. Anywhere else progress is plain lines."""

    def __init__(self) -> None:
        from rich.console import Console
        from rich.live import Live

        self._tasks: list[Task] = []
        self._live = Live(self, console=Console(stderr=True), transient=True, redirect_stdout=False)

    def start(self, task: Task) -> None:
        self._tasks.append(task)
        self._live.start()

    def update(self, task: Task) -> None:
        """The display reads the tasks on its own clock."""

    def end(self, task: Task) -> None:
        self._tasks.remove(task)
        if not self._tasks:
            self._live.stop()

    def __rich__(self) -> "Table":
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        grid = Table.grid(padding=(0, 1))
        for task in list(self._tasks):
            grid.add_row(Text(printable(task.title)), ProgressBar(task.total or 1, task.done, 20), Text(task.details()))
        return grid


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Typer would keep the last of an option that is given twice, and drop the rest in silence."""
        given = Counter(self.make_parser(ctx).parse_args(list(args))[2])
        for option, times in given.items():
            if times > 1 and not (option.multiple or getattr(option, "is_flag", False) or ctx.resilient_parsing):
                raise EvalError(f"{option.opts[0]} is given {times} times, and takes one value. Give it once.")
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        try:
            with ExitStack() as stack:
                if sys.stderr.isatty():
                    stack.callback(watcher.reset, watcher.set(_Bars()))
                return super().invoke(ctx)
        except KeyboardInterrupt:  # Typer would exit in silence, and `execute` says how to continue
            raise typer.Abort from None

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        """Arguments as the docs write them. Typer would add braces, and Python's types."""
        return [*(str(param.metavar) for param in self.params if param.param_type_name == "argument"), "[OPTIONS]"]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        shown: list[Any] = [param for param in self.get_params(ctx) if param.get_help_record(ctx)]
        arguments = [param for param in shown if param.param_type_name == "argument" and param.help]
        options = [param for param in shown if param.param_type_name == "option"]
        _write_section(formatter, "Arguments", [(argument.metavar, argument.help) for argument in arguments])
        _write_section(formatter, "Options", [option.get_help_record(ctx) for option in options])
        _write_words(formatter)


class _Group(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if not args:
            print(ctx.get_help())
            raise typer.Exit(2)
        return super().parse_args(ctx, args)

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        """List the commands by section, each with the first line of its help."""
        width = max(map(len, self.commands))
        for title, names in ({"Commands": tuple(self.commands)} if ctx.parent else SECTIONS).items():
            rows = [(name.ljust(width), str(self.commands[name].help).splitlines()[0]) for name in names]
            _write_section(formatter, title, rows)
        _write_words(formatter)


def _write_words(formatter: Any) -> None:
    from eval_pipeline.core.render.glossary import definitions

    meanings = definitions([formatter.getvalue()])
    _write_section(formatter, "Words", [(f"{word}:", f"{meaning}.") for word, meaning in meanings.items()])


def _write_section(formatter: Any, title: str, rows: list[Any]) -> None:
    if rows:
        with formatter.section(title):
            formatter.write_dl(rows)


class Commands(typer.Typer):
    def __init__(self, **settings: Any) -> None:
        super().__init__(cls=_Group, **settings)

    def command(self, name: str | None = None, **settings: Any) -> Callable[[F], F]:
        return super().command(name, cls=_Command, **settings)


app = Commands(
    help="Versioned LLM evals: was it the system that moved, or the ruler?\n\nNew here? Run `eval-pipeline demo`.",
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    add_completion=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _print_version(asked: bool) -> None:
    if asked:
        import importlib.metadata

        print(importlib.metadata.version("eval-pipeline"))
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(False, "--version", help="Print the version.", callback=_print_version, is_eager=True),
) -> None:
    pass
