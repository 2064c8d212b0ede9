"""`predict`, `evaluate` and `score`."""

from typer import Typer

app = Typer()
