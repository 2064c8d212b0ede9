"""The model-written word lists in `lexicon/`: diagnoses, drugs, anatomy and ordinary words."""

import re
from importlib.resources import files

_FOLDER = files(__package__).joinpath("lexicon")


def entries_of(text: str) -> list[str]:
    """Return the entries of a list, which bars or line breaks separate."""
    return re.split(r"[|\n]", text.strip())


def list_names() -> list[str]:
    """Return the names of the word lists."""
    names = (file.name for file in _FOLDER.iterdir())
    return sorted(name.removesuffix(".txt") for name in names if name.endswith(".txt"))


def word_list(name: str) -> list[str]:
    """Return the entries of one word list."""
    return entries_of(_FOLDER.joinpath(f"{name}.txt").read_text("utf-8"))
