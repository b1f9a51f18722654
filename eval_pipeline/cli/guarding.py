"""Commands for sealed and personal data."""

import typer

app = typer.Typer()
