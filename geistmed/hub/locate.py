"""Finding the files of a model that is given as a folder, a Hub id or a ready name."""

import re
from pathlib import Path

from geistmed.errors import GeistmedError
from geistmed.hub import ready
from geistmed.hub.parts import Located
from geistmed.outputs import PathLike


def locate(name: PathLike, weights: bool = True, code: bool = False) -> Located:
    """Find a folder, or download `owner/name` or `owner/name@revision`, or find it in the cache.

    The name of a ready model gives that model, unless a folder has the same name.
    `code` also fetches what only a copy of the model needs: its adapter and its modelling files.
    """
    given, path = str(name), Path(name).expanduser()
    if given and path.is_dir():
        return Located(given, path, graph=ready.graph_for(path))
    if given in ready.ready_names():
        folder = ready.assembled(given)
        return Located(given, folder, graph=ready.graph_for(folder))
    if path.is_file():
        raise GeistmedError(f"{given} is a file. Give the folder that holds the model.")
    if not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?(@.+)?", given, re.ASCII):
        raise GeistmedError(f"There is no folder '{given}'. Give a model folder or a Hub id.")
    from geistmed.hub.download import download  # The Hub's client is slow to import.

    return download(given, weights, code)
