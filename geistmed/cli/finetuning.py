"""`finetune` and `search`."""

from typer import Typer

app = Typer()
