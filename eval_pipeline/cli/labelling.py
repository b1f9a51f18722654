"""Commands for people's labels."""

import typer

app = typer.Typer()
