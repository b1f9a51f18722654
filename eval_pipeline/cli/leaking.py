"""Commands that look for leakage."""

import typer

app = typer.Typer()
