"""The entry point: exit statuses, and errors without tracebacks."""

import gc
import importlib
import logging
import os
import pkgutil
import signal
import sys
from collections.abc import Callable
from functools import cache

import typer

from eval_pipeline.cli import commands
from eval_pipeline.cli.app import app
from eval_pipeline.cli.output import print_error, print_json
from eval_pipeline.core.common.errors import EvalError, log


def _usage_message(error: typer.TyperException) -> str:
    message, context = error.format_message(), getattr(error, "ctx", None)
    full_stop = "" if message.endswith((".", "?", "?)")) else "."
    return f"{message}{full_stop} See: {context.command_path if context else 'eval-pipeline'} --help"


@cache
def command_tree() -> Callable[..., int | None]:
    """Every command, built once. Each module of `commands/` adds its own to `app` when it is imported."""
    for module in pkgutil.iter_modules(commands.__path__):
        importlib.import_module(f"{commands.__name__}.{module.name}")
    return typer.main.get_command(app)


def execute(arguments: list[str]) -> int:
    """Run a command and return its exit status."""
    asked = ""
    try:
        return int(command_tree()(arguments, prog_name="eval-pipeline", standalone_mode=False) or 0)
    except EvalError as error:
        message, status, asked = str(error), error.exit_code, error.question
    except typer.TyperException as error:
        message, status = _usage_message(error), 2
    except (KeyboardInterrupt, typer.Abort):
        message, status = (
            "Interrupted. Finished work is kept, and the same command continues it (`run` may need --resume).",
            4,
        )
    except OSError as error:
        message, status = f"{error}. Finished work is kept; fix the cause and run the same command again.", 4
    except Exception as error:
        if os.environ.get("EVAL_PIPELINE_DEBUG"):
            raise
        message = (
            f"This is a bug in eval-pipeline: {error!r}. Set EVAL_PIPELINE_DEBUG=1 to see where. Finished work is kept."
        )
        status = 4
    print_error(message.removeprefix(asked and f"{asked} "))  # only a reader of --json has not just seen the question
    if "--json" in arguments:
        print_json({"error": message, "exit": status})
    return status


def main() -> None:
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Imports alone make about 200,000 objects. They and decoded rows leave too few cycles to look for.
    gc.set_threshold(400_000, 20, 100)
    status = execute(sys.argv[1:])
    gc.freeze()  # spares the interpreter its last collections
    sys.exit(status)
