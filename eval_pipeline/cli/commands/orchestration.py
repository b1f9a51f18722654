"""Commands that start Dagster: its UI, and the demo."""

from pathlib import Path
from typing import Annotated

import typer

import eval_pipeline as api
from eval_pipeline.cli.app import app
from eval_pipeline.cli.options import Json
from eval_pipeline.cli.output import print_error, print_json
from eval_pipeline.core.common.errors import UnfinishedError


@app.command()
def ui(
    port: Annotated[int, typer.Option(min=1, max=65535, metavar="N", help="The port on 127.0.0.1.")] = 3000,
    as_json: Json = False,
) -> int:
    """Open this repository's suites in Dagster, on loopback."""
    from eval_pipeline.orchestration.server import serve

    announced = []

    def announce(url: str) -> None:
        announced.append(url)
        if as_json:
            print_json({"url": url})
        else:
            print(f"Dagster is at {url}\nCtrl-C stops it.", flush=True)

    try:
        serve(api.Project.find(), port, announce)
    except UnfinishedError as error:
        if not announced:
            raise
        print_error(str(error))  # the URL was this command's one JSON object
        return error.exit_code
    return 0


@app.command()
def demo(
    folder: Annotated[Path | None, typer.Argument(metavar="[DIR]")] = None,
    agent: Annotated[bool, typer.Option("--agent", help="Play the example of a tool-using agent.")] = False,
    as_json: Json = False,
) -> int:
    """Play the whole story offline, in a new folder."""
    from eval_pipeline.core.render.terminal import show

    if agent:
        from eval_pipeline.demo.agent import play
    else:
        from eval_pipeline.demo.replay import play

    result = play(folder, lambda document: None if as_json else show(document))
    if as_json:
        print_json(result)
    return 0
