"""Commands for editors and shells."""

import json
from typing import Annotated

import typer

from eval_pipeline.cli.output import Json, finish, print_json
from eval_pipeline.records.errors import EvalError, suggest

app = typer.Typer()


@app.command()
def schema(
    kind: Annotated[str | None, typer.Argument(metavar="[suite|systems]", show_default=False)] = None,
    write: Annotated[bool, typer.Option("--write", help="Save them in datasets/.schemas/, for editors.")] = False,
    as_json: Json = False,
) -> int:
    """Print the JSON Schema of suite.yaml or systems.yaml."""
    from eval_pipeline.api.versions import editors

    result = editors.schema(kind or (None if write else "suite"), write=write)
    if write or as_json:
        lines = [
            f"An editor finds {name}.yaml's by this first line:\n{editors.schema_comment(name)}"
            for name in result.schemas
        ]
        return finish(result, as_json, lambda _: [f"Wrote {' and '.join(result.written)}.", *map(str.rstrip, lines)])
    print(json.dumps(*result.schemas.values(), indent=1))
    return 0


@app.command()
def completion(
    context: typer.Context,
    shell: Annotated[str, typer.Argument(metavar="bash|zsh|fish", show_default=False)],
    line: Annotated[str | None, typer.Option(hidden=True)] = None,
    as_json: Json = False,
) -> int:
    """Print a script that completes commands, suites and versions.

    For bash, add to ~/.bashrc: eval "$(eval-pipeline completion bash)"
    """
    from eval_pipeline.cli.completing import SCRIPTS, candidates
    from eval_pipeline.records.results.updates import Completion

    if shell not in SCRIPTS:
        raise EvalError(f"There is no completion for '{shell}'. {suggest(shell, SCRIPTS)}")
    if line is not None:
        print("".join(f"{word}\n" for word in candidates(context.find_root().command, line)), end="")
    elif as_json:
        print_json(Completion(shell=shell, script=SCRIPTS[shell]))
    else:
        print(SCRIPTS[shell], end="")
    return 0
