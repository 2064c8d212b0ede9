"""The `geistmed` command: parse, call the library, print.

Commands import the library inside their bodies, so that `--help` answers without torch.
"""

from geistmed.cli.app import main

__all__ = ["main"]
