"""`pretrain` and `recipe`."""

from typer import Typer

app = Typer()
