"""The `geistmed` command: parse, call the library, print.

`options.py` derives options from a settings class, and `app.py` makes one program of the commands
in `clinical.py`, `family.py`, `inference.py` and `publishing.py`. Those reach the library by its
public names, which load on their first use. So a command imports only what it needs.
"""

from geistmed.cli.app import main

__all__ = ["main"]
