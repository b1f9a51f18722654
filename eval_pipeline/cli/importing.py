"""Commands for other tools' logs."""

import typer

app = typer.Typer()
