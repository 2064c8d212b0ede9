"""`card`, `push` and `plugins`."""

from typer import Typer

app = Typer()
