"""Commands for editors and shells."""

import typer

app = typer.Typer()
