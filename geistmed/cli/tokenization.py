"""`fertility` and `tokenizer`."""

from typer import Typer

app = Typer()
