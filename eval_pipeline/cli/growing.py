"""Commands that grow a suite."""

import typer

app = typer.Typer()
